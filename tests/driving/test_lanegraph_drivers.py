"""Seeded properties of curves, of the lawful driver, of shrinking and of the search."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

from tether.driving.lanegraph.attack import Attack, CarCommand, Takeover
from tether.driving.lanegraph.driver import _safe_acceleration, time_to
from tether.driving.lanegraph.polyline import Polyline
from tether.settings import build, to_data
from tether.stresstest.own_env.outcome import size_of
from tether.stresstest.own_env.search import IN_FLIGHT, SearchState, TacticSearch
from tether.stresstest.own_env.shrinking import piecewise_constant, shrink

from support.marks import only


def test_a_projection_is_the_nearest_of_many_points_on_the_curve():
    rng = np.random.default_rng(0)
    for _ in range(20):
        curve = Polyline(np.cumsum(rng.uniform(1, 9, 6) * np.exp(1j * rng.normal(0, 1, 6))))
        points = curve.points.mean() + rng.normal(0, 10, 30) + 1j * rng.normal(0, 10, 30)
        along = np.union1d(np.linspace(0, curve.length, 4000), curve.s)
        dense = np.interp(along, curve.s, curve.points)
        found = curve.project(points)
        assert found.distance == pytest.approx(np.abs(points[:, None] - dense).min(1), abs=0.01)
        # Beyond the ends, s and lateral are measured on the straight extension.
        assert np.abs(curve.at(found.s) - points) == pytest.approx(np.abs(found.lateral))
        assert (np.abs(found.lateral) <= found.distance + 1e-9).all()
        assert (
            np.sign(found.lateral) == np.sign(((points - curve.at(found.s)) / found.direction).imag)
        ).all()


def test_the_safe_acceleration_stops_a_car_in_the_room_that_it_has():
    rng = np.random.default_rng(0)
    for _ in range(300):
        speed, braking = rng.uniform(0, 35), rng.uniform(2, 9)
        step_s, headway_s = rng.choice([0.2, 0.5, 1.0]), rng.choice([0, 1.0])
        room_m = speed**2 / (2 * braking) + rng.uniform(0.1, 40)
        for _ in range(round(60 / step_s)):
            acceleration = min(_safe_acceleration(speed, room_m, braking, headway_s, step_s), 4)
            assert headway_s or acceleration >= -braking - 1e-6 or room_m <= 0.01
            if math.isinf(acceleration):
                break
            moving_s = min(step_s, speed / -acceleration) if acceleration < 0 else step_s
            room_m -= speed * moving_s + acceleration * moving_s**2 / 2
            speed = max(speed + acceleration * moving_s, 0)
        assert -1e-6 < room_m < 0.1
        assert speed < 0.5


def test_the_time_to_a_distance_agrees_with_small_steps():
    rng, times = np.random.default_rng(0), np.arange(1, 30_000) * 0.002
    for speed, final, rate, distance_m in rng.uniform((0, 2, 1, 1), (30, 30, 5, 100), (50, 4)):
        acceleration = math.copysign(rate, final - speed)
        speeds = np.clip(speed + acceleration * times, *sorted((speed, final)))
        expected = times[np.searchsorted(speeds.cumsum() * 0.002, distance_m)]
        assert time_to(distance_m, speed, acceleration, final) == pytest.approx(expected, abs=0.03)
    assert time_to(100, 10, -5, 0) == math.inf


def test_constant_stretches_keep_the_change_of_speed():
    rng = np.random.default_rng(0)
    for length, pieces in rng.integers(1, (30, 7), (100, 2)):
        simple = piecewise_constant(values := rng.normal(0, 3, length), pieces)
        assert simple.shape == values.shape
        assert simple.sum() == pytest.approx(values.sum())
        assert np.count_nonzero(np.diff(simple)) < pieces
    stairs = np.repeat([0.0, -6, 2], [4, 2, 5])
    assert (piecewise_constant(stairs, 3) == stairs).all()


def test_shrinking_keeps_only_what_the_failure_needs():
    noise = np.random.default_rng(0).normal(-3, 1, (8, 3)).round(1)
    rows = tuple(tuple(map(CarCommand, row)) for row in noise.tolist())

    def fails_if_car_2_slows(attack):
        cars = [x.car for x in attack.attackers]
        change = sum(row[cars.index(2)].acceleration for row in attack.commands) if 2 in cars else 0
        return attack if change < -15 else None

    smallest = shrink(Attack(0, tuple(map(Takeover, (1, 2, 3))), rows), fails_if_car_2_slows)[-1]
    assert size_of(smallest) == {"attackers": 1, "manoeuvres": 1}
    assert fails_if_car_2_slows(smallest)


def distance_to_optimum(tactics):
    return math.dist((tactics[0].gap, tactics[0].braking, tactics[0].hold), (0.93, 0.1, 0.35))


def searched(search, episodes, between=lambda search: search):
    """The proposals, under a score whose only failures lie in a thousandth of all tactics."""
    proposals = []
    for _ in range(episodes):
        while len(search.pending) < IN_FLIGHT:
            search.propose()
        distance = distance_to_optimum(search.pending[0].tactics)
        outcome = SimpleNamespace(
            judgement=SimpleNamespace(lawful=True, margin_m=15 * distance, spent={}),
            events={"valid_failure_rate": distance < 0.062},
            category=None,
            decisions=20,
            signature="",
        )
        proposals.append(search.learn(outcome))
        search = between(search)
    return proposals


def test_the_search_goes_on_from_its_json_as_if_it_had_not_stopped():
    def through_json(search):
        if search.proposed % 20:
            return search
        fresh = TacticSearch(3, 2, 0.5, "fault")
        fresh.restore(build(SearchState, json.loads(json.dumps(to_data(search.state)))))
        assert fresh.state == search.state
        return fresh

    straight = searched(TacticSearch(3, 2, 0.5, "fault"), 70)
    assert searched(TacticSearch(3, 2, 0.5, "fault"), 70, through_json) == straight
    assert {x.found_by for x in straight} == {"training", "exploration"}


@pytest.mark.parametrize("seed", only(range(3), 0))
def test_the_search_finds_the_optimum_of_a_score_and_returns_to_it(seed):
    search = TacticSearch(seed, 1, 0.5, "fault")
    failures = sum(distance_to_optimum(x.tactics) < 0.062 for x in searched(search, 1000))
    assert failures > 20  # Chance would give one.
    assert distance_to_optimum(search.best()[0]) < 0.062

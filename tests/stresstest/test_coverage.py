"""What was covered: against closed forms and highway-env, and from one pipeline to the other."""

import json

import gymnasium
import numpy as np
import pytest

from tether.driving.attack_task import AttackTask
from tether.driving.highway_env.source import env_source
from tether.driving.lanegraph.recording import Recording, Touch
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.registry import load_scenario
from tether.driving.surroundings import Surroundings
from tether.driving.trajectory import Motion
from tether.settings import build, to_data
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.coverage.batches import BatchExposure
from tether.stresstest.coverage.exposure import Exposure, ExposureState
from tether.stresstest.coverage.parameters import ENCOUNTERS, PARAMETERS
from tether.stresstest.coverage.statement import coverage_of
from tether.stresstest.episodes.attacker_policies import random_lawful
from tether.stresstest.episodes.runner import EpisodeRunner, draw_starts
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.worker import EnvWorker

from support.junctions import Car, graph, judged, record
from support.reports import surroundings


def measured(*scene, **more):
    return Surroundings(*judged(record(*scene, **more)).surroundings.T)


def test_an_approach_is_measured_up_to_its_contact_as_the_closed_form_says():
    others = (
        Car("0 1", 147, 15, lane=1),
        Car("0 1", 70, 25, lane=1),
        Car("0 1", 112, 25, lane=0),
        Car("0 1", 101, 25, lane=2, appears_s=2),
    )
    seen, gap = measured("highway", Car("0 1", 100, 25, lane=1), others), 42 - 10 * np.arange(5)
    assert seen.gap_ahead == pytest.approx(gap)
    assert seen.time_headway == pytest.approx(gap / 25)
    assert seen.time_to_collision == pytest.approx(gap / 10)
    assert seen.closing_speed == pytest.approx(10)
    assert seen.gap_behind == pytest.approx(25)
    assert seen.gap_beside == pytest.approx([7, 7, 0, 0, 0])
    assert seen.cars_nearby.tolist() == [3, 3, 4, 4, 4]
    assert seen.seconds.sum() == pytest.approx(4.2, abs=0.07)
    assert not any(getattr(seen, name).any() for name in ENCOUNTERS)


def test_lane_changes_cut_ins_and_braking_fall_into_their_own_decisions():
    victim = Car("0 1", 100, 20, lane=1, shifts=((1.5, -4),))
    cuts_in = Car("0 1", 140, 20, lane=1, shifts=((4.5, -4),), paces=((7, -3, 17),))
    seen = measured("highway", victim, [cuts_in], seconds=9)
    assert np.flatnonzero(seen.lane_change_left).tolist() == [2]
    assert not seen.lane_change_right.any()
    assert np.flatnonzero(seen.cut_in).tolist() == [5]
    assert seen.leader_acceleration == pytest.approx(
        [0] * 3 + [np.nan] * 3 + [0, -3, 0], nan_ok=True
    )


@pytest.mark.parametrize(
    ("own", "other", "met"),
    [
        ("o0 ir0 il2 o2", "o1 ir1 il3 o3", {"must_yield"}),
        ("o1 ir1 il3 o3", "o0 ir0 il2 o2", {"has_priority"}),
        ("o0 ir0 il2 o2", "o2 ir2 il0 o0", {"oncoming"}),
    ],
)
def test_an_encounter_at_a_junction_is_named_by_who_has_priority(own, other, met):
    seen = measured("intersection", Car(own, 80, 8), [Car(other, 60, 8)], seconds=6)
    assert {name for name in ENCOUNTERS if getattr(seen, name).any()} == met


def test_round_a_bend_the_gap_is_along_the_lane():
    ring = "se ex ee nx ne wx we"
    seen = measured("roundabout", Car(ring, 2, 8), [Car(ring, 42, 8)], seconds=4)
    assert seen.gap_ahead == pytest.approx(35, abs=0.5)


def idles(observation):
    return 1


def test_the_car_ahead_is_the_one_that_highway_env_finds():
    config = {"vehicles_count": 8, "duration": 8, "vehicles_density": 1.5}
    worker = EnvWorker(Setup(env_source("highway-fast-v0", config), idles, EnvScenario()))
    env, leaders = gymnasium.make("highway-fast-v0", config=config).unwrapped, 0
    for seed in range(3):
        seen = Surroundings(*worker.own_traffic(seed).judgement.surroundings.T)
        env.reset(seed=seed)
        for gap, speed in zip(seen.gap_ahead, seen.leader_speed, strict=True):
            own = env.vehicle
            ahead = [x for x in env.road.vehicles if x.lane_index == own.lane_index]
            gaps = [(own.lane_distance_to(x) - 5, x.speed) for x in ahead if x is not own]
            real = min((x for x in gaps if -5 < x[0] < 100), default=(np.nan, np.nan))
            assert (gap, speed) == pytest.approx(real, nan_ok=True)
            leaders += np.isfinite(gap)
            env.step(1)
    assert leaders > 5


def test_both_pipelines_count_the_same_episodes_alike_and_leave_out_unlawful_ones():
    scenario, rng = load_scenario("default").under(), np.random.default_rng(0)
    runner = EpisodeRunner(AttackTask(scenario, "idm"), None)
    played = runner.play(random_lawful(rng), draw_starts(scenario, 60, rng))
    crashes, batch, singly = judge(runner.task, played), BatchExposure(scenario), Exposure()
    batch.enter(played, crashes, "random")
    roles = tuple("victim" if x == scenario.victim else "background" for x in range(scenario.cars))
    lawful = np.flatnonzero(played.last_states.monitor.lawful)
    for row in lawful:
        motion = Motion(*(x[: 5 * played.length[row] + 1, row] for x in played.frames[:4]))
        touches = (Touch(x.frame, scenario.victim, x.other) for x in [crashes[row]] if x)
        cars = roles, np.tile([5.0, 2.0], (len(roles), 1)), motion, (None,) * len(roles)
        recording = Recording(graph("highway"), 0.2, 5, *cars, tuple(touches))
        singly.add(judged(recording).surroundings, "random")
    assert 3 < len(lawful) < 60
    assert batch.state.encounters["cut_in"] > 0
    assert (batch.state.episodes, batch.state.bands, batch.state.encounters) == (
        singly.state.episodes,
        singly.state.bands,
        singly.state.encounters,
    )


def test_the_tally_is_a_histogram_whatever_the_batches_and_survives_a_checkpoint():
    rng = np.random.default_rng(1)
    values = rng.normal(5, 15, (600, len(Surroundings._fields))).round(1)
    values[:, 2:13][rng.random((600, 11)) < 0.3] = np.nan
    values[:, 0], exposure = 1, Exposure()
    for part in np.split(values, [1, 1, 250]):
        stored, exposure = json.dumps(to_data(exposure.state), allow_nan=False), Exposure()
        exposure.restore(build(ExposureState, json.loads(stored)))
        exposure.add(part, "training")
    for name, parameter in PARAMETERS.items():
        column = getattr(Surroundings(*values.T), name)
        counts = np.histogram(column[np.isfinite(column)], [-999, *parameter.edges, 999])[0]
        assert exposure.state.bands[name] == tuple(counts)
        assert exposure.state.ranges[name] == (np.nanmin(column), np.nanmax(column))
    exposure.restore(ExposureState(decisions=9, bands={"own_speed": (4, 5)}))
    assert exposure.state.decisions == 0


def test_untouched_and_thin_bands_are_named():
    exposure = Exposure()
    exposure.add(surroundings(150, leader_speed=20, gap_ahead=3, cut_in=1), "trained", 9)
    exposure.add(surroundings(7, leader_speed=30, gap_ahead=3, oncoming=1), "random")
    coverage = coverage_of(exposure.state, "twin")
    missed, thin = " ".join(coverage["not_searched"]), " ".join(coverage["thinly_searched"])
    assert "car ahead was never below 20 m/s, so standing traffic was not searched." in missed
    assert "The speed of the car ahead was never 23 to 28 m/s." in missed
    assert "The gap to the car behind was never measured" in missed
    assert "No episode had a junction" in missed
    assert "entering" not in missed + thin
    assert "28 to 33 m/s in only 7 decisions. Only 7 decisions had an oncoming car." in thin
    assert (coverage["episodes"], coverage["distance_m"]) == ({"trained": 9, "random": 1}, 157 * 25)
    nothing = coverage_of(Exposure().state, "highway-env")
    assert len(nothing["not_searched"]) == len(PARAMETERS) + len(ENCOUNTERS)

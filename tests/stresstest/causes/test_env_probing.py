"""Scenes that are arranged in highway-env and in its twin, against episodes really driven."""

from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from highway_env.envs.highway_env import HighwayEnvFast
from highway_env.envs.merge_env import MergeEnv
from highway_env.envs.roundabout_env import RoundaboutEnv

import tether
from tether.driving.lanegraph.attack import Attack
from tether.driving.lanegraph.scenario import EnvScenario
from tether.stresstest.causes.probing import Probes
from tether.stresstest.causes.situations import TraceTable
from tether.stresstest.causes.variations import staged
from tether.stresstest.own_env import probing
from tether.stresstest.own_env.compiled.worker import TwinWorker
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.stored import chosen_env
from tether.stresstest.own_env.worker import EnvWorker

LIDAR = {"observation": {"type": "LidarObservation", "cells": 16}}
CONTINUOUS = {"action": {"type": "ContinuousAction"}, "policy_frequency": 5}
extensive = pytest.mark.extensive


class Witness:
    """It notes all that it is shown, and acts on it in a way that any change would upset."""

    seen = None

    def __init__(self, continuous=False):
        self._continuous = continuous

    def reset(self):
        pass

    def act(self, observation):
        Witness.seen.append(np.array(observation))
        total = float(np.abs(observation).sum())
        return [np.sin(total), 0.0] if self._continuous else (1, 3, 4)[int(total * 7) % 3]


def worker_of(make, victim):
    Witness.seen = []
    setup = Setup(chosen_env(make, None, "", {}), victim, EnvScenario(duration_s=6))
    return EnvWorker(setup)


def prober_of(worker, twin=None):
    handling, road_varies = probing.facts(worker)
    assert not road_varies
    real = lambda showings: probing.answers(worker, showings, False)  # noqa: E731
    return SimpleNamespace(handling=handling, answers=twin.answers if twin else real)


def stacked():
    return gymnasium.wrappers.FrameStackObservation(MergeEnv(LIDAR), 2)


@pytest.mark.parametrize(
    ("make", "continuous"),
    [
        (lambda: RoundaboutEnv(LIDAR), False),
        (stacked, False),
        pytest.param(lambda: HighwayEnvFast(LIDAR | CONTINUOUS), True, marks=extensive),
        pytest.param(lambda: MergeEnv(), False, marks=extensive),
        pytest.param("intersection-v0", False, marks=extensive),
    ],
)
def test_an_episode_that_is_shown_again_gives_the_observations_that_it_had(make, continuous):
    victim = (
        Witness(continuous) if make != "intersection-v0" else lambda x: min(Witness().act(x), 2)
    )
    worker = worker_of(make, victim)
    played = worker.replayed(Attack(3))
    table = TraceTable([replace(probing.Traced.of(played).trace, other=None)])
    probes, last = Probes(table, prober_of(worker)), table.ends - 1
    probes.history, Witness.seen = len(table.trace), []
    probed = probes.probe(table.as_played(last, np.array([1])))
    driven = np.array(played.observations[: len(table.trace)])
    assert len(driven) > 2
    np.testing.assert_allclose(Witness.seen[: len(driven)], driven, atol=1e-4)
    assert probed.acceleration == pytest.approx(table.intents.acceleration[last], abs=1e-6)
    # The environment is as it was.
    np.testing.assert_array_equal(worker.replayed(Attack(3)).observations, played.observations)


@pytest.mark.parametrize(
    "config",
    [
        LIDAR,
        pytest.param({}, marks=extensive),
        pytest.param({"observation": {"type": "TimeToCollision", "horizon": 5}}, marks=extensive),
    ],
)
def test_the_twin_shows_changed_scenes_as_highway_env_does(config):
    def victim(observation):
        return (0, 1, 2, 3, 4)[int(float(np.abs(observation).sum()) * 7) % 5]

    worker = worker_of(lambda: RoundaboutEnv(config), victim)
    twin = TwinWorker(worker.setup, worker.simulator, 1, worker.horizon, lambda: None)
    table = TraceTable([x.trace for x in probing.traces(worker, [Attack(1), Attack(2)])])
    probers = prober_of(worker), prober_of(worker, twin)
    scenes = staged(table, 60, probers[0].handling, np.random.default_rng(0))
    real, ours = (Probes(table, prober).probe(scenes) for prober in probers)
    assert len(real.side) > 20 and len(set(real.acceleration.round())) > 2
    # At the ends of a ring's short lanes, highway-env refuses some lane changes.
    assert (real.side == ours.side).mean() > 0.9 and not real.side[real.side != ours.side].any()
    assert np.isclose(real.acceleration, ours.acceleration).mean() > 0.9


def ignores_slow_cars(observation):
    """It slows for a car ahead, unless that is over 6 m/s slower."""
    there, x, y, faster, _ = observation[1:].T
    near = (there > 0) & (x > 0) & (x < 60) & (np.abs(y) < 6) & (faster > -6)
    return 4 if near.any() else 3


@extensive
@pytest.mark.parametrize(("simulator", "steps"), [("compiled", 30_000), ("highway-env", 3000)])
def test_a_run_in_either_simulator_names_the_bug(simulator, steps, tmp_path):
    config = {
        "observation": {"type": "Kinematics", "normalize": False},
        "action": {"type": "DiscreteMetaAction", "target_speeds": [0, 10, 20, 30]},
        "vehicles_count": 4,
        "duration": 15,
    }
    given = {"env": "highway-fast-v0", "highway_config": config, "episodes": 12, "workers": 0}
    summary = tether.stress(
        ignores_slow_cars, simulator=simulator, steps=steps, out=tmp_path, quiet=True, **given
    ).summary
    cause = max(summary["causes"], key=lambda each: each["share"])
    low = next(x["low"] for x in cause["rule"] if x["feature"] == "slower_m_s")
    assert low == pytest.approx(6, abs=1.5) and cause["precision"] >= 0.8
    cases = (tmp_path / "cases.jsonl").read_text().splitlines()
    assert f'"cause": "{cause["id"]}"' in cases[cause["smallest"]["line"] - 1]

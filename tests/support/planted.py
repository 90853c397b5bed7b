"""A short sound driver for the default highway with bugs to switch on, and scenes to show it."""

import functools

import numpy as np

from tether.driving.attack_task import AttackTask
from tether.driving.registry import load_scenario
from tether.driving.simulator import Start
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.probing import SimulatorProber, traces_of
from tether.stresstest.episodes.attacker_policies import random_lawful, steady
from tether.stresstest.episodes.runner import EpisodeRunner, draw_starts
from tether.stresstest.victims import load_victim

LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
SCENARIO = load_scenario("default").under()


def follower(*bugs):
    """It keeps its lane, and slows for any car that is near ahead, in its lane or the next."""

    class Follower:
        def reset(self, first):
            self.braked = np.where(first, 0, getattr(self, "braked", 0))

        def act(self, observations):
            there, x, y, faster, _ = np.moveaxis(observations[:, 1:] * [1, 200, 12, 80, 80], -1, 0)
            near = (there > 0) & (x > 0) & (x < 55) & (np.abs(y) < 6)
            if "slow leader" in bugs:
                near &= faster > -7
            if "left lane" in bugs:
                near &= (observations[:, :1, 2] > 0.1) | (faster < -7)
            brakes = near.any(axis=1)
            if "tires" in bugs:
                brakes &= self.braked < 3
            self.braked = self.braked + brakes
            return np.where(
                brakes, SLOWER, FASTER if "left lane" not in bugs else _cruise(observations)
            )

    return Follower


def _cruise(observations):
    """In the left lane it drives at 25 m/s, and elsewhere at 30."""
    is_left, speed = observations[:, 0, 2] < 0.1, observations[:, 0, 3] * 80
    return np.where(is_left & (speed > 22.5), IDLE, FASTER)


def runner_of(victim):
    loaded = load_victim(victim, SCENARIO.victim_spaces, batched=not isinstance(victim, str))
    return EpisodeRunner(AttackTask(SCENARIO, loaded.driver), loaded.policy, loaded.batched)


def prober_of(victim):
    runner = runner_of(victim)
    return SimulatorProber(runner, runner.task.simulator.handling)


@functools.cache
def failures(*bugs, batches=3):
    """The concrete scenarios and the traces of a follower's valid failures, and other traces."""
    runner, rng, found, others = runner_of(follower(*bugs)), np.random.default_rng(0), [], []
    for _ in range(batches):
        episodes = runner.play(random_lawful(rng), draw_starts(SCENARIO, runner.width, rng))
        crashes = judge(runner.task, episodes)
        for row, trace in enumerate(traces_of(runner.task, episodes, crashes)):
            if crashes[row] and crashes[row].valid:
                found.append((episodes.concrete(row), trace))
            elif not crashes[row]:
                others.append(trace)
    return [x for x, _ in found], [x for _, x in found], others[:40]


def two_cars(victim, ahead_m, lane, speed, own_speed):
    """Episodes with the victim in the middle lane and one steady car, and their traces."""
    runner, count = runner_of(victim), len(ahead_m)
    x, lanes, speeds = (
        np.full((count, 5), 300.0),
        np.ones((count, 5), np.int32),
        np.zeros((count, 5)),
    )
    x[:, 3], lanes[:, 3], speeds[:, 3], speeds[:, 2] = 300 + ahead_m, lane, speed, own_speed
    present = np.tile([False, False, True, True, False], (count, 1))
    episodes = runner.play(
        steady(IDLE), Start(x, lanes, speeds, np.zeros(count, np.int32), present)
    )
    return episodes, traces_of(runner.task, episodes, [None] * count)

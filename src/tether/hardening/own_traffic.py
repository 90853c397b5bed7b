"""What a worker does to measure its victim in the real environment. It needs no JAX."""

from typing import NamedTuple

from tether.policies.guard import GuardedEpisodes
from tether.stresstest.own_env.worker import EnvWorker


class RealEpisode(NamedTuple):
    """One untouched episode."""

    crashed: bool
    arrived: bool
    """Whether the environment ended it as complete, with the victim unhurt and on the road."""
    decisions: int
    total_speed: float
    total_reward: float
    changed: int
    """The actions that a guard replaced."""


def drive(worker: EnvWorker, seed: int) -> RealEpisode:
    simulator, victim = worker.simulator, worker.simulator.victim
    played, core = simulator.play(seed, None, None), simulator.env.core
    arrived = bool(core._is_terminated() and core.vehicle.on_road and not played.crashed)
    totals = len(played.actions), sum(played.speeds), sum(played.rewards)
    changed = victim.changed if isinstance(victim, GuardedEpisodes) else 0
    return RealEpisode(played.crashed, arrived, *totals, changed)

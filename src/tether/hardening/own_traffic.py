"""What a worker does to compare the two policies in the real environment. It needs no JAX."""

from pathlib import Path
from typing import NamedTuple

from tether.driving.highway_env.simulator import HighwayEnvSimulator
from tether.stresstest.own_env.victim import load_env_victim
from tether.stresstest.own_env.worker import EnvWorker


class RealEpisode(NamedTuple):
    """One untouched episode."""

    crashed: bool
    arrived: bool
    """Whether the environment ended it as complete, with the victim unhurt and on the road."""
    decisions: int
    total_speed: float
    total_reward: float


def drive_both(worker: EnvWorker, hardened: Path, seed: int) -> tuple[RealEpisode, RealEpisode]:
    """The worker's own victim, and then the policy in that file."""
    simulator, original = worker.simulator, worker.simulator.victim
    before = _drive(simulator, seed)
    with simulator.env.in_use():
        simulator.victim = load_env_victim(hardened, simulator.env.wrapped)[1]
    try:
        return before, _drive(simulator, seed)
    finally:
        simulator.victim = original


def _drive(simulator: HighwayEnvSimulator, seed: int) -> RealEpisode:
    played, core = simulator.play(seed, None, None), simulator.env.core
    arrived = bool(core._is_terminated() and core.vehicle.on_road and not played.crashed)
    totals = sum(played.speeds), sum(played.rewards)
    return RealEpisode(played.crashed, arrived, len(played.actions), *totals)

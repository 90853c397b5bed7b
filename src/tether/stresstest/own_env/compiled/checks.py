"""Whether the twin agrees with the real environment, on a few episodes that are played in both."""

from collections.abc import Sequence

import numpy as np

from tether.driving.highway_env.simulator import HighwayEnvSimulator, Played
from tether.driving.twin.lockstep import in_lockstep, last_stable_frame
from tether.driving.twin.parity import TOLERANCE, alike, first_difference
from tether.driving.twin.reading.stock import Mismatch
from tether.policies.episodes import EpisodePolicy, Info

_ACTION_TOLERANCE = 1e-3


class _Rehearsed:
    """It takes the actions that the victim took in the twin, and asks what it would do now."""

    reads_env = False

    def __init__(self, victim: EpisodePolicy, actions: Sequence[object]) -> None:
        self._victim, self._actions, self.asked = victim, actions, list[object]()

    def reset(self) -> None:
        self._victim.reset()

    def act(self, observation: object, info: Info) -> object:
        self.asked.append(self._victim.act(observation, info))
        action = self._actions[min(len(self.asked), len(self._actions)) - 1]
        return int(action) if isinstance(action, np.integer) else action


def require_agreement(
    real: HighwayEnvSimulator, episodes: Sequence[Played], decisions: int, is_random: bool
) -> None:
    """`episodes` are the twin's. Each of their frames and observations must be the real one's.

    The victim may act otherwise in a third of them, since a network's batch rounds in its own way.
    """
    victim, unlike = real.victim, 0
    assert victim
    for twin in episodes:
        rehearsed = None if isinstance(victim, str) else _Rehearsed(victim, twin.actions)
        real.victim = rehearsed or victim
        try:
            played = in_lockstep(real, twin, decisions)
        finally:
            real.victim = victim
        if rehearsed is None:
            twin.observations.clear()
        until = last_stable_frame(real, twin)
        if difference := first_difference(twin, played, reordered=True, until=until):
            raise Mismatch(difference.what)
        unlike += bool(rehearsed and not is_random and _acts_otherwise(rehearsed, twin, played))
    if unlike > len(episodes) / 3:
        raise Mismatch("the victim acts differently when it plays many episodes at once")


def _acts_otherwise(victim: _Rehearsed, twin: Played, real: Played) -> bool:
    """For as long as it has seen the same."""
    steps = zip(victim.asked, twin.actions, twin.observations, real.observations, strict=False)
    for asked, taken, ours, theirs in steps:
        if not alike(ours, theirs, TOLERANCE):
            return False
        if not alike(asked, taken, _ACTION_TOLERANCE):
            return True
    return False

"""Versions of the policy during training, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tether.hardening.experience import Experience
from tether.hardening.network import outputs_of, proposals_in
from tether.hardening.settings import HardenSettings
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.settings import Settings

LEAST_SPEED_SHARE = 0.5
_RETURN_MARGIN, _SPEED_MARGIN, _ARRIVALS_MARGIN, _CHANGES_MARGIN = 0.25, 0.06, 0.15, 0.85
"""The first is the part of the return which may be lost that is held back."""


@dataclass(frozen=True)
class OwnDriving(Settings):
    """How a policy does in its own traffic, in the twin."""

    mean_return: float
    mean_speed: float
    arrival_rate: float
    crash_rate: float
    changed_share: float = 0.0
    """Of the victim's actions, by a guard that does not explore."""
    mean_length: float = 1.0

    @property
    def return_size(self) -> float:
        return max(abs(self.mean_return), 1.0)

    @staticmethod
    def of(episodes: Experience, policy: NumpyNetwork) -> "OwnDriving":
        seen, changed = episodes.observations, 0.0
        if (proposed := proposals_in(policy, seen)) is not None:
            changed = float((outputs_of(policy, seen).argmax(1) != proposed.argmax(1)).mean())
        arrived = episodes.terminated & (episodes.faults == 0)
        each = episodes.returns, episodes.speeds, arrived, episodes.faults
        return OwnDriving(*(float(np.mean(x)) for x in (*each, changed, episodes.lengths)))

    def shortfall(self, original: "OwnDriving", goal: HardenSettings) -> float:
        """By what share it most misses the goal in its own traffic, with a margin for the test.

        It is negative if it has room to spare.
        """
        kept = goal.min_return + _RETURN_MARGIN * (1 - goal.min_return)
        shares = [
            (least_return(original.mean_return, kept) - self.mean_return) / original.return_size,
            LEAST_SPEED_SHARE + _SPEED_MARGIN - self.mean_speed / max(original.mean_speed, 1),
        ]
        if original.arrival_rate:
            more = _ARRIVALS_MARGIN * min(original.arrival_rate, original.crash_rate)
            shares.append(original.arrival_rate + more - self.arrival_rate)
        if self.changed_share:
            shares.append(self.excess_changes(goal))
        return max(shares)

    def excess_changes(self, goal: HardenSettings) -> float:
        return self.changed_share - _CHANGES_MARGIN * goal.max_changed

    def over_caution(self, original: "OwnDriving", goal: HardenSettings) -> float:
        """Its `shortfall`, but at most 0 if that may come of crashing."""
        shortfall = self.shortfall(original, goal)
        return min(shortfall, 0) if self.crash_rate > original.crash_rate else shortfall


@dataclass(frozen=True)
class PolicyCandidate(Settings):
    """The policy after so many `steps`, with its likeliest action in each decision."""

    steps: int
    fault_rate: float
    """Against the league's best teams of that moment."""
    driving: OwnDriving


def least_return(original: float, share: float) -> float:
    """What it means to keep a share of a return, which may be negative."""
    return original - (1 - share) * abs(original)


def chosen(candidates: Sequence[PolicyCandidate], fault_limit: float, goal: HardenSettings) -> int:
    """The index of the one to write. The first is the original.

    Only the later half take part, because the earlier ones met attackers that had learned less.
    """

    def merit(index: int) -> tuple[bool, float, float]:
        each = candidates[index]
        is_near = each.driving.shortfall(candidates[0].driving, goal) <= 0
        return is_near, -max(each.fault_rate, fault_limit) * is_near, each.driving.mean_return

    return max(range(max(len(candidates) // 2, 1), len(candidates)), key=merit)

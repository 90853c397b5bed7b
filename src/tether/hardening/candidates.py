"""Versions of the policy during training, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tether.hardening.experience import Experience
from tether.hardening.network import outputs_of, proposals_in
from tether.hardening.settings import HardenSettings
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.settings import Settings

LEAST_SPEED_SHARE, _RETURN_MARGIN, _ARRIVAL_SLACK, _CHANGES_MARGIN = 0.5, 0.25, 0.05, 0.9
"""The second is the part of the return which may be lost that is held back, for the real test."""


@dataclass(frozen=True)
class OwnDriving(Settings):
    """How a policy does in its own traffic, in the twin."""

    mean_return: float
    mean_speed: float
    arrival_rate: float
    crash_rate: float
    changed_share: float = 0.0
    """Of the victim's actions, by a guard that does not explore."""

    @staticmethod
    def of(episodes: Experience, policy: NumpyNetwork) -> "OwnDriving":
        seen, changed = episodes.observations, 0.0
        if (proposed := proposals_in(policy, seen)) is not None:
            changed = float((outputs_of(policy, seen).argmax(1) != proposed.argmax(1)).mean())
        arrived = episodes.terminated & (episodes.faults == 0)
        each = episodes.returns, episodes.speeds, arrived, episodes.faults
        return OwnDriving(*(float(values.mean()) for values in each), changed)

    def is_too_careful(self, original: "OwnDriving", goal: HardenSettings) -> bool:
        """Whether it fails at its job, and not because it crashes."""
        return self.crash_rate <= original.crash_rate and not self.is_near(original, goal)

    def is_near(self, original: "OwnDriving", goal: HardenSettings) -> bool:
        """Whether it still does its job. Some rewards pay nearly as well for standing still."""
        share = goal.min_return + _RETURN_MARGIN * (1 - goal.min_return)
        return (
            self.mean_return >= least_return(original.mean_return, share)
            and self.mean_speed >= LEAST_SPEED_SHARE * original.mean_speed
            and self.arrival_rate >= original.arrival_rate - _ARRIVAL_SLACK
            and self.changed_share <= _CHANGES_MARGIN * goal.max_changed
        )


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
        is_near = each.driving.is_near(candidates[0].driving, goal)
        return is_near, -max(each.fault_rate, fault_limit) * is_near, each.driving.mean_return

    return max(range(max(len(candidates) // 2, 1), len(candidates)), key=merit)

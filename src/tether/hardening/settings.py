"""A hardening run's settings, and the budget of each stage."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from tether.settings import Count, Positive, Seed, Settings, Share, at_most

_DEFAULT_MINUTES, _MINUTES_IN_A_WEEK = 20.0, 7 * 24 * 60
_TEST_STEPS = 3.0
"""With `steps`, a test takes its share of so many times as many."""


class StageLimits(NamedTuple):
    """What one stage may use. It ends when either is spent."""

    minutes: float | None
    steps: int | None


@dataclass(frozen=True)
class HardenSettings(Settings):
    """Those that decide the result, beside the victim and its environment."""

    max_fault_rate: Share = 0.05
    min_return: Share = 0.8
    max_changed: Share = 0.1
    minutes: Annotated[Positive, at_most(_MINUTES_IN_A_WEEK)] | None = None
    steps: Count | None = None
    episodes: Count | None = None
    seed: Seed = 0

    @property
    def total_minutes(self) -> float | None:
        return self.minutes or (None if self.steps else _DEFAULT_MINUTES)

    def budget(self, share: float) -> StageLimits:
        minutes, steps = self.total_minutes, self.steps
        return StageLimits(
            minutes and share * minutes,
            steps and max(int(share * _TEST_STEPS * steps), 1),
        )

    def seed_of(self, stage: str) -> int:
        """Each stage has its own, so that no test meets the starts or the teams of training."""
        return int(np.random.default_rng([self.seed, *stage.encode()]).integers(2**31))

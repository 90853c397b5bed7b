"""A hardening run's settings, and how its budget is shared among its stages."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from tether.settings import Count, Positive, Seed, Settings, Share, at_most

_DEFAULT_MINUTES, _MINUTES_IN_A_WEEK = 20.0, 7 * 24 * 60
BEFORE, AFTER, OWN_TRAFFIC, GATE = 0.035, 0.07, 0.07, 0.05
"""Of the minutes. The first two are for each of three attacks, and training takes what is left."""
_STEPS_FOR_EACH_SHARE = 1 / (3 * BEFORE + 3 * AFTER)


class StageLimits(NamedTuple):
    """What one stage may use. It ends when either is spent."""

    minutes: float | None
    steps: int | None


@dataclass(frozen=True)
class HardenSettings(Settings):
    """Those that decide the result, beside the victim and its environment."""

    max_fault_rate: Share = 0.05
    min_return: Share = 0.8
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
            steps and max(int(share * _STEPS_FOR_EACH_SHARE * steps), 1),
        )

    def seed_of(self, stage: str) -> int:
        """Each stage has its own, so that no test meets the starts or the teams of training."""
        return int(np.random.default_rng([self.seed, *stage.encode()]).integers(2**31))

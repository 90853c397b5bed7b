"""Draw random situations in which the victim can make a mistake, by rejection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tether.driving.handling import Handling
from tether.stresstest.causes.forecast import Forecast
from tether.stresstest.causes.probing import features_of
from tether.stresstest.causes.rules import CauseRule
from tether.stresstest.causes.situations import Situations, TraceTable
from tether.stresstest.causes.variations import shaken, staged, worth_probing

_MOST_TRIES, _MOST_AT_ONCE = 10, 4096
_POOL_FOR_EACH, _INSIDE_SHARE = 3, 2 / 3


@dataclass(frozen=True)
class Sampler:
    """Each method gives fewer situations than it is asked for if they are too rare."""

    table: TraceTable
    handling: Handling
    rng: np.random.Generator
    worst_case_share: float

    def anywhere(self, count: int) -> Situations:
        def draw(size: int) -> Situations:
            drawn = staged(self.table, size, self.handling, self.rng)
            return drawn._replace(
                worst_case=self.rng.random(len(drawn.row)) < self.worst_case_share
            )

        return self._drawn(draw, count)

    def near(
        self, played: Situations, count: int, rule: CauseRule | None = None, misses: int = 0
    ) -> Situations:
        """With a `rule`, those that fail so many of its observable conditions."""

        def draw(size: int) -> Situations:
            chosen = played.take(self.rng.integers(len(played.row), size=size))
            drawn = shaken(self.table, chosen, self.handling, self.rng)
            return drawn.take(_misses(rule, self._features(drawn)) == misses) if rule else drawn

        return self._drawn(draw, count)

    def around(
        self, rules: Sequence[CauseRule], own: Sequence[Situations], count: int
    ) -> list[Situations]:
        """For each rule, situations that meet it, and some that miss one of its conditions.

        Up to half are from anywhere, and the rest are near its `own` mistakes.
        """
        if not rules:
            return []
        pool, found = self.anywhere(_POOL_FOR_EACH * count), []
        features, inside = self._features(pool), round(_INSIDE_SHARE * count)
        for rule, played in zip(rules, own, strict=True):
            parts = []
            for misses, wanted in ((0, inside), (1, count - inside))[: 1 + bool(rule.stated)]:
                rows = np.flatnonzero(_misses(rule, features) == misses)[: wanted // 2]
                parts += [pool.take(rows), self.near(played, wanted - len(rows), rule, misses)]
            found.append(Situations.joined(parts))
        return found

    def _drawn(self, draw: Callable[[int], Situations], count: int) -> Situations:
        parts, tried, found = list[Situations](), 0, 0
        while not parts or (found < count and tried < _MOST_TRIES * count):
            expected = 1.1 * (count - found) * (tried + 2) / (found + 1) if tried else count
            size = int(min(expected, _MOST_TRIES * count - tried, _MOST_AT_ONCE)) + 1
            drawn = draw(size)
            parts.append(drawn.take(worth_probing(self.table, drawn, self.handling)))
            tried, found = tried + size, found + len(parts[-1].row)
        return Situations.joined(parts).take(np.arange(min(count, found)))

    def _features(self, situations: Situations) -> np.ndarray:
        return features_of(self.table, situations, Forecast(self.table, situations, self.handling))


def _misses(rule: CauseRule, features: np.ndarray) -> np.ndarray:
    return rule.observable.misses(features)

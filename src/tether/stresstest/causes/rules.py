"""Rules, which bound a few features of a situation, and the beam search that learns one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tether.stresstest.causes.features import COLUMNS, FEATURES, PLAIN, in_words

_BEAM, _MOST_CONDITIONS, _THRESHOLDS, _FINE_THRESHOLDS = 5, 4, 16, 100
_ENOUGH_PRECISION, _POWER_BELOW, _POWER_ABOVE = 0.96, 7, 2
"""A rule's worth grows as a power of its precision: steeply until that is enough, and then less."""
_KEPT_FOR_EACH_BOUND = dict.fromkeys(FEATURES, 0.91) | dict.fromkeys(PLAIN, 0.94)
_KEPT_FOR_EACH_BOUND["bearing_deg"] = 0.84
"""Of a rule's worth. A bearing can stand in for two distances, which are easier to picture."""
_FREE = "unheeded", "approaching"
"""These go without saying, so they do not lengthen a rule."""


class Condition(NamedTuple):
    """A feature lies between two bounds, which are included. None is no bound."""

    feature: str
    low: float | None
    high: float | None

    def holds(self, features: np.ndarray) -> np.ndarray:
        values = features[:, COLUMNS[self.feature]]
        low, high = -np.inf if self.low is None else self.low, self.high
        return np.asarray((values >= low) & (values <= (np.inf if high is None else high)))

    def __str__(self) -> str:
        return in_words(*self)


class CauseRule(NamedTuple):
    """The situations in which all of some conditions hold."""

    conditions: tuple[Condition, ...] = ()
    weight: float = 1.0
    """Of its claim to a mistake that other rules cover too."""
    signatures: frozenset[int] = frozenset()
    """Those of the mistakes that it was learned for."""

    def covers(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.misses(features) == 0)

    def misses(self, features: np.ndarray) -> np.ndarray:
        """How many of its conditions each situation fails."""
        counts = np.zeros(len(features), int)
        for condition in self.conditions:
            counts += ~condition.holds(features)
        return counts

    def without(self, feature: str) -> "CauseRule":
        return self._replace(conditions=tuple(x for x in self.conditions if x.feature != feature))

    def narrowed_by(self, condition: Condition) -> "CauseRule":
        return self._replace(conditions=(*self.without(condition.feature).conditions, condition))

    def widened_to(self, other: "CauseRule") -> "CauseRule":
        """The least general generalisation: the narrowest rule that covers what either does."""
        shared, theirs = [], {condition.feature: condition for condition in other.conditions}
        for name, low, high in (x for x in self.conditions if x.feature in theirs):
            _, its_low, its_high = theirs[name]
            low = None if low is None or its_low is None else min(low, its_low)
            high = None if high is None or its_high is None else max(high, its_high)
            shared += [Condition(name, low, high)] * (low is not None or high is not None)
        return CauseRule(tuple(shared), signatures=self.signatures | other.signatures)

    @property
    def observable(self) -> "CauseRule":
        """Without the conditions that only a probe of the victim can tell."""
        return self.without("unheeded").without("would_change_lane")

    @property
    def is_of_worst_case(self) -> bool:
        """Whether it may hold where the other car is taken to make its worst lawful move."""
        return not any(x.feature == "worst_case" and not x.low for x in self.conditions)

    @property
    def stated(self) -> tuple[Condition, ...]:
        """The conditions that a description gives."""
        return tuple(x for x in self.conditions if FEATURES[x.feature].label)


class Examples(NamedTuple):
    """What a rule is learned from."""

    features: np.ndarray
    wanted: np.ndarray
    """What it is worth to cover each. The sum is 1."""
    wrong: np.ndarray
    """With `right`, how much it counts that the victim was asked there, and did so."""
    right: np.ndarray


def score(rule: CauseRule, examples: Examples) -> float:
    covered = rule.covers(examples.features)
    totals = (values[covered].sum() for values in examples[1:])
    return float(_quality(*totals) * _brevity(rule))


def learn_rule(examples: Examples, names: Sequence[str], start: CauseRule) -> CauseRule:
    """Narrow a rule by these features, to cover the most of what is wanted with high precision."""
    bins = {name: _Bins(name, examples, _THRESHOLDS) for name in names}
    beam = [start, start.narrowed_by(Condition("unheeded", 1, None))]
    scores = {rule: score(rule, examples) for rule in beam}
    for _ in range(_MOST_CONDITIONS):
        found: dict[frozenset[str], tuple[float, CauseRule]] = {}
        for rule in beam:
            rows = np.flatnonzero(rule.covers(examples.features))
            weights = [values[rows] for values in examples[1:]]
            for name in (x for x in names if rule.without(x) == rule):
                if longer := bins[name].narrowed(rule, rows, weights):
                    key = frozenset(x.feature for x in longer[1].conditions)
                    found[key] = max(found.get(key, longer), longer, key=lambda pair: pair[0])
        best = sorted(found.values(), key=lambda pair: -pair[0])[:_BEAM]
        if not best or best[0][0] < max(scores.values()) / 2:
            break
        beam = [rule for _, rule in best]
        scores |= {rule: value for value, rule in best}
    return refined(max(scores, key=scores.__getitem__), examples)


def narrowed_once(rule: CauseRule, examples: Examples, names: Sequence[str]) -> CauseRule:
    """The rule with the best further condition, if any is worth its place."""
    rows = np.flatnonzero(rule.covers(examples.features))
    inside = Examples(*(values[rows] for values in examples))
    options = [
        _Bins(name, inside, _THRESHOLDS).narrowed(rule, np.arange(len(rows)), list(inside[1:]))
        for name in names
    ]
    best = max(filter(None, options), key=lambda option: option[0], default=(0, rule))[1]
    return refined(best, examples)


def refined(rule: CauseRule, examples: Examples) -> CauseRule:
    """Each condition in turn is dropped, or its bounds are chosen anew and more finely."""
    names = [condition.feature for condition in rule.conditions if condition.feature not in _FREE]
    bins = {name: _Bins(name, examples, _FINE_THRESHOLDS) for name in names}
    for name in names * 2:
        rest = rule.without(name)
        rows = np.flatnonzero(rest.covers(examples.features))
        again = bins[name].narrowed(rest, rows, [values[rows] for values in examples[1:]])
        options = [rest, rule, *([again[1]] if again else [])]
        rule = max(options, key=lambda option: score(option, examples))
    return rule


class _Bins:
    """One feature's examples, sorted between the bounds that are worth trying."""

    def __init__(self, name: str, examples: Examples, thresholds: int) -> None:
        values, self._name = examples.features[:, COLUMNS[name]], name
        known = np.isfinite(values)
        wanted = values[known & (examples.wanted > 0)]
        shares = np.concatenate([[0.01, 0.99], np.linspace(0, 1, thresholds)])
        edges = np.unique(np.quantile(wanted, shares, method="nearest")) if len(wanted) else wanted
        # Even bins lie between the edges, and odd ones on them. The last is for NaN.
        bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right")
        self._edges, self._count = edges.tolist(), 2 * len(edges) + 1
        self._bins = np.where(known, bins, self._count)
        self._firsts = np.concatenate([[0], 2 * np.arange(len(edges)) + 1])
        self._ends = np.concatenate([[self._count], 2 * np.arange(len(edges)) + 2])
        is_bounded = np.arange(len(edges) + 1) > 0
        self._kept = _KEPT_FOR_EACH_BOUND[name] ** np.add.outer(is_bounded, is_bounded, dtype=int)
        self._kept[(self._firsts[:, None] >= self._ends) | ~(is_bounded[:, None] | is_bounded)] = 0

    def narrowed(
        self, rule: CauseRule, rows: np.ndarray, weights: list[np.ndarray]
    ) -> tuple[float, CauseRule] | None:
        """The rule with the best condition on this feature, and its score."""
        bins = self._bins[rows] + 1
        sums = np.array([np.bincount(bins, x, self._count + 2) for x in weights]).cumsum(axis=1)
        within = np.maximum(sums[:, None, self._ends] - sums[:, self._firsts, None], 0)
        scores = _quality(*within) * self._kept
        low, high = np.unravel_index(scores.argmax(), scores.shape)
        if scores[low, high] <= 0:
            return None
        condition = Condition(self._name, *([None, *self._edges][x] for x in (low, high)))
        for known in (x for x in rule.conditions if x.feature == self._name):
            ends = (
                old if new is None else new
                for old, new in zip(known[1:], condition[1:], strict=True)
            )
            condition = Condition(self._name, *ends)
        return float(scores[low, high] * _brevity(rule)), rule.narrowed_by(condition)


def _quality(wanted: np.ndarray, wrong: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The precision is drawn towards a half, so that a few examples do not make a rule."""
    share = (wrong + 1) / (wrong + right + 2) / _ENOUGH_PRECISION
    return np.asarray(wanted * share ** np.where(share < 1, _POWER_BELOW, _POWER_ABOVE))


def _brevity(rule: CauseRule) -> float:
    bounded = (x.feature for x in rule.conditions for end in x[1:] if end is not None)
    return math.prod(_KEPT_FOR_EACH_BOUND[name] for name in bounded if name not in _FREE)

"""Rules as summary.json holds them, and whether two runs have found the same cause."""

from collections.abc import Mapping, Sequence

import numpy as np

from tether.errors import located, unknown
from tether.settings import convert
from tether.store.summary import CauseFigures, StoredCondition
from tether.stresstest.causes.features import COLUMNS, FEATURES
from tether.stresstest.causes.rules import CauseRule, Condition

_LEAST_OVERLAP = 0.5


def stored_rule(rule: CauseRule) -> list[StoredCondition]:
    return [
        {"feature": x.feature, "low": x.low, "high": x.high, "text": str(x)}
        for x in rule.conditions
    ]


def stored_examples(features: np.ndarray) -> list[dict[str, float]]:
    return [
        {name: value for name, value in zip(FEATURES, row, strict=True) if np.isfinite(value)}
        for row in features.tolist()
    ]


def read_rule(stored: object) -> CauseRule:
    conditions = []
    with located("rule"):
        for entry in convert(stored, tuple[Mapping[str, object], ...]):
            if (name := convert(entry.get("feature"), str)) not in FEATURES:
                raise unknown("feature", name, FEATURES)
            bounds = (convert(entry.get(end), float | None) for end in ("low", "high"))
            conditions.append(Condition(name, *bounds))
    return CauseRule(tuple(conditions))


def rule_as_described(cause: Mapping[str, object]) -> CauseRule:
    """A cause's rule. It holds for another car's worst move only if its description says so."""
    rule, worst_case = read_rule(cause.get("rule")), _examples(cause)[:, COLUMNS["worst_case"]]
    if len(worst_case) and worst_case.mean() <= 0.5 and rule.without("worst_case") == rule:
        return rule.narrowed_by(Condition("worst_case", None, 0))
    return rule


def matched(runs: Sequence[Sequence[CauseFigures]]) -> list[list[CauseFigures | None]]:
    """A row for each distinct cause, with its entry in each run that has it.

    Two are the same if each one's rule covers the other's examples, on the whole.
    """
    rows: list[list[CauseFigures | None]] = []
    for column, causes in enumerate(runs):
        overlaps = [
            (max(_overlap(cause, known) for known in row if known), number, place)
            for number, cause in enumerate(causes)
            for place, row in enumerate(rows)
        ]
        waiting = dict(enumerate(causes))
        for overlap, number, place in sorted(overlaps, key=lambda entry: -entry[0]):
            if overlap >= _LEAST_OVERLAP and number in waiting and not rows[place][column]:
                rows[place][column] = waiting.pop(number)
        for cause in waiting.values():
            rows.append([cause if each == column else None for each in range(len(runs))])
    return rows


def _overlap(one: CauseFigures, another: CauseFigures) -> float:
    """The geometric mean, since a broad rule covers the examples of many other causes."""
    return float(np.sqrt(_covered(one, another) * _covered(another, one)))


def _covered(cause: CauseFigures, by: CauseFigures) -> float:
    examples = _examples(cause)
    return float(read_rule(by.get("rule")).covers(examples).mean()) if len(examples) else 0.0


def _examples(cause: Mapping[str, object]) -> np.ndarray:
    with located("examples"):
        examples = convert(cause.get("examples", ()), tuple[Mapping[str, float], ...])
    rows = [[x.get(name, np.nan) for name in FEATURES] for x in examples]
    return np.reshape(rows, (len(rows), len(FEATURES)))

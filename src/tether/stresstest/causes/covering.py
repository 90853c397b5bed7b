"""Sequential covering: each rule explains mistakes that those before it do not.

Rules are learned for one `MistakeSignature` at a time, and then merged where they agree.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tether.stresstest.causes.features import COLUMNS, FEATURES
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.locating import Mistakes
from tether.stresstest.causes.probing import MistakeSignature, Probed
from tether.stresstest.causes.rules import CauseRule, Condition, Examples, learn_rule, narrowed_once

LEAST_PRECISION, _ROUGH, _PRECISE, _SHARP = 0.6, 0.72, 0.87, 0.96
_MOST_RULES, _MOST_LOST_PRECISION, _LEAST_ALONE, _LEAST_KEPT = 6, 0.04, 0.05, 0.9
_STRICTNESS, _LEAST_SHARP_PART, _MORE_EXCEPTIONS = 4, 0.3, 0.5
_BETWEEN = 0.55, 0.75
"""The least share of mistakes between two rules that merge, if they share a bound and if not."""
_CLEARLY_RIGHT, _FEWEST_BETWEEN = 0.3, 15
_FAILURES_WEIGHT = 0.7
"""Of what a rule is to cover. The rest is the mistakes in probes."""
_TASK = "approaching"
"""Yielding and following are different tasks, so each rule is learned for one of them."""


class Covering:
    """Learns the rules for some located `mistakes` from all that has been `probed`."""

    def __init__(self, probed: Probed, mistakes: Mistakes, has_memory: bool) -> None:
        self._probed, self._mistakes = probed, mistakes
        self._names = [name for name, x in FEATURES.items() if has_memory or not x.needs_memory]
        self._names.remove(_TASK)
        self._features = np.vstack([probed.features, mistakes.features])
        self._counts = np.bincount(mistakes.trace)
        self._fewest = int(np.clip(np.count_nonzero(self._counts) // 25, 1, 5))

    def rules(self) -> list[CauseRule]:
        rules = self._merged([self._simplified(x) for x in self._merged(list(self._learned()))])
        return self._needed([rule._replace(weight=self._precision(rule) ** 2) for rule in rules])

    def _learned(self) -> Iterator[CauseRule]:
        """A failure to yield is followed by failures to stop, so it is explained first."""
        mistakes, unexplained = self._mistakes, self._counts > 0
        tasks = [(Condition(_TASK, *ends),) for ends in ((1, None), (None, 0))]
        signatures = [x for x, _ in Counter(mistakes.signature.tolist()).most_common()]
        for task in tasks if mistakes.features[:, COLUMNS[_TASK]].any() else [()]:
            groups = (CauseRule(task, signatures=frozenset([x])) for x in signatures)
            rules = [rule for group in groups for rule in self._covering(group, unexplained)]
            yield from rules
            unexplained = unexplained & ~np.any([*map(self._failures, rules)], axis=0)

    def _covering(self, group: CauseRule, failures: np.ndarray) -> Iterator[CauseRule]:
        """Rules for these failures, as far as their mistakes are in the group."""
        is_open = self._labels(group)[0] & np.isin(self._probed.signature, list(group.signatures))
        waiting = failures & self._failures(group)
        for _ in range(_MOST_RULES):
            if waiting.sum() < self._fewest:
                break
            examples = self._examples(group, is_open, waiting)
            rule = self._sharp_part(learn_rule(examples, self._names, group), examples)
            if not (covered := waiting & self._failures(rule)).any():
                break
            if covered.sum() >= self._fewest and self._precision(rule) >= LEAST_PRECISION:
                yield rule
            waiting &= ~covered
            is_open &= ~rule.covers(self._probed.features)

    def _labels(self, rule: CauseRule) -> tuple[np.ndarray, np.ndarray]:
        """The probes that speak for a rule's cause, and those that speak against it.

        A mistake that needs memory is against a cause that needs none. One that needs none may
        hide a cause that does, and is neither.
        """
        remembered = self._probed.signature >= MistakeSignature.NEEDS_MEMORY
        erred = self._probed.mistake != Mistake.NONE
        if _needs_memory(rule):
            return remembered, ~erred
        return erred & ~remembered, ~erred | remembered

    def _examples(self, within: CauseRule, probes: np.ndarray, failures: np.ndarray) -> Examples:
        """For a rule that is to cover these probes and failures, as far as they are `within`."""
        trace, nothing = self._mistakes.trace, 0.0 * self._mistakes.trace
        own = self._mistakes.claimed(within) * failures[trace] / self._counts[trace]
        parts = (
            (1 - _FAILURES_WEIGHT, probes & within.covers(self._probed.features)),
            (_FAILURES_WEIGHT, own),
        )
        wanted = np.concatenate([weight * x / max(x.sum(), 1e-9) for weight, x in parts])
        counted = (np.concatenate([flags, nothing]) for flags in self._labels(within))
        return Examples(self._features, wanted, *counted)

    def _sharp_part(self, rule: CauseRule, examples: Examples) -> CauseRule:
        """A large part of the rule that has hardly any exceptions, or else the whole.

        Two bugs that lie side by side would otherwise share a rule.
        """
        if self._precision(rule) >= _SHARP:
            return rule
        part = narrowed_once(
            rule, examples._replace(right=_STRICTNESS * examples.right), self._names
        )
        kept, whole = (examples.wanted[x.covers(self._features)].sum() for x in (part, rule))
        return (
            part if self._precision(part) >= _SHARP and kept >= _LEAST_SHARP_PART * whole else rule
        )

    def _merged(self, rules: list[CauseRule]) -> list[CauseRule]:
        options = [
            (self._precision(both), one, another, both)
            for one, another in itertools.combinations(rules, 2)
            if _needs_memory(one) == _needs_memory(another)
            and (both := self._joined(one, another)) is not None
        ]
        if not options:
            return rules
        _, one, another, both = max(options, key=lambda option: option[0])
        return self._merged([both if x is one else x for x in rules if x is not another])

    def _joined(self, one: CauseRule, another: CauseRule) -> CauseRule | None:
        """One rule for both, if the victim errs in the situations between them too."""
        either = one.covers(self._probed.features) | another.covers(self._probed.features)
        both = one.widened_to(another)
        # A victim that is erratic anyway is better described by one rule than by several.
        apart = self._outcomes(both, but=~either).mean()
        least = max(apart - max(_MOST_LOST_PRECISION, _MORE_EXCEPTIONS * (1 - apart)), _ROUGH)

        def fits(both: CauseRule) -> bool:
            between, precision = self._outcomes(both, but=either), self._precision(both)
            rate = (between.sum() + 1) / (len(between) + 1)
            if not both.stated:
                return bool(rate >= _BETWEEN[1]) and _task(one) == _task(another)
            is_close = precision >= least and not _is_clearly_right(between)
            return bool(is_close or (rate >= _BETWEEN[0] and precision >= _PRECISE))

        if fits(both):
            return both
        if not both.stated:
            return None
        # What they share may need a further condition, which each had put in other terms.
        parts = self._failures(one), self._failures(another)
        examples = self._examples(both, self._labels(both)[0] & either, parts[0] | parts[1])
        both = narrowed_once(both, examples, self._names)
        keeps_all = all(self._failures(both)[part].mean() >= _LEAST_KEPT for part in parts)
        return both if keeps_all and fits(both) else None

    def _simplified(self, rule: CauseRule) -> CauseRule:
        """Without the conditions that hardly make it more precise, if it stays precise enough."""
        least = max(self._precision(rule) - _MOST_LOST_PRECISION, _PRECISE)
        while len(rule.stated) > 1:
            shorter = max((rule.without(x.feature) for x in rule.stated), key=self._precision)
            added = self._outcomes(shorter, but=rule.covers(self._probed.features))
            if self._precision(shorter) < least or _is_clearly_right(added):
                break
            rule = shorter
        return rule

    def _needed(self, rules: list[CauseRule]) -> list[CauseRule]:
        """Without those whose failures the others nearly all explain, the least precise first."""
        for rule in sorted(rules, key=lambda each: each.weight):
            others, own = [each for each in rules if each is not rule], self._failures(rule)
            alone = own & ~np.any([*map(self._failures, others)], axis=0)
            if alone.sum() < max(self._fewest, _LEAST_ALONE * own.sum()):
                rules = others
        return rules

    def _failures(self, rule: CauseRule) -> np.ndarray:
        """Whether it claims any mistake of each."""
        return np.bincount(self._mistakes.trace, self._mistakes.claimed(rule)) > 0

    def _outcomes(self, rule: CauseRule, but: np.ndarray | bool = False) -> np.ndarray:
        """Whether each probe that meets the rule speaks for it, of those that count."""
        supports, opposes = self._labels(rule)
        is_met = rule.covers(self._probed.features) & np.logical_not(but)
        return np.asarray(supports[is_met & (supports | opposes)])

    def _precision(self, rule: CauseRule) -> float:
        outcomes = self._outcomes(rule)
        return float(outcomes.mean()) if len(outcomes) else 0.0


def _task(rule: CauseRule) -> list[Condition]:
    return [condition for condition in rule.conditions if condition.feature == _TASK]


def _needs_memory(rule: CauseRule) -> bool:
    return max(rule.signatures) >= MistakeSignature.NEEDS_MEMORY


def _is_clearly_right(outcomes: np.ndarray) -> bool:
    return len(outcomes) >= _FEWEST_BETWEEN and bool(outcomes.mean() < _CLEARLY_RIGHT)

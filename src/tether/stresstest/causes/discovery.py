"""Find the rules that explain a victim's failures: probe, learn by sequential covering, test."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tether.stresstest.causes.features import COLUMNS, FEATURES
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.locating import UNEXPLAINED, Mistakes, locate
from tether.stresstest.causes.probing import Probed, Prober, Probes, features_of
from tether.stresstest.causes.rules import CauseRule, Examples, learn_rule
from tether.stresstest.causes.situations import Situations, TraceTable
from tether.stresstest.causes.traces import Trace
from tether.stresstest.causes.variations import one_change_each, shaken, staged, worth_probing

_ROUND_SHARES, _TEST_SHARE = (0.35, 0.25, 0.2), 0.2
"""Of the budget."""
_MOST_SITUATIONS, _FEWEST_SITUATIONS = 12_000, 300
_CHANGES_FOR_EACH, _FEWEST_CHANGED = 20, 3
_MOST_RULES, _LEAST_PRECISION, _FEWEST_TESTED = 10, 0.6, 10
_OF_HISTORY = 24


class Effort(NamedTuple):
    """What the analysis may use. It always asks a few hundred questions."""

    decisions: float
    until: float = np.inf
    """By `time.monotonic`."""


class CheckedRule(NamedTuple):
    """A rule, and fresh situations in it and around it."""

    rule: CauseRule
    fresh: Probed

    @property
    def outcomes(self) -> np.ndarray:
        """Whether the victim made a mistake, in each of those that meet the rule."""
        return np.asarray(self.fresh.mistake[self.rule.covers(self.fresh.features)] != Mistake.NONE)

    @property
    def is_just_outside(self) -> np.ndarray:
        """Whether each fresh situation misses one stated condition, and no other."""
        features = self.fresh.features
        stated = CauseRule(self.rule.stated).misses(features)
        return np.asarray((stated == 1) & (self.rule.misses(features) == 1))


@dataclass
class Discovery:
    """The analysis of one victim's `traces`. Those without a crash give it ordinary scenes."""

    traces: Sequence[Trace]
    prober: Prober
    rng: np.random.Generator
    repairs: dict[int, dict[str, bool]] = field(default_factory=dict)
    """For some of the `mistakes`, whether each family of changes puts it right."""
    families: dict[str, None] = field(default_factory=dict)
    """In the order in which they are tried."""
    _probed: list[Probed] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.table, self._handling = TraceTable(self.traces), self.prober.handling
        self.mistakes: Mistakes = locate(self.table, self._handling)
        self.probes = Probes(self.table, self.prober)

    def rules(self, effort: Effort) -> list[CheckedRule]:
        """Each explains failures that those before it do not."""
        mistakes, rules = self.mistakes, list[CauseRule]()
        if not len(mistakes.trace):
            return []
        self.probes.find_history(mistakes.situations.take(self._varied(_OF_HISTORY, rules)))
        left = 1.0
        for share in _ROUND_SHARES:
            self._probe_round(self._affordable(effort, share, left), rules)
            rules, left = self._learn(), left - share
        count = self._affordable(effort, _TEST_SHARE, left) // max(len(rules), 1)
        tested = [CheckedRule(rule, self._around(rule, max(count, 60))) for rule in rules]
        return [
            x
            for x in tested
            if len(x.outcomes) >= _FEWEST_TESTED and x.outcomes.mean() >= _LEAST_PRECISION
        ]

    def _affordable(self, effort: Effort, share: float, left: float) -> int:
        """The situations for a stage that has this share of the budget, of which `left` is."""
        probes, now = self.probes, time.monotonic()
        each = 2 * min(probes.history, self.table.decision[self.mistakes.situations.row].mean() + 1)
        speed = probes.decisions / max(probes.seconds, 1e-9)
        decisions = min(effort.decisions - probes.decisions, 0.8 * (effort.until - now) * speed)
        return int(share * np.clip(decisions / left / each, _FEWEST_SITUATIONS, _MOST_SITUATIONS))

    def _probe_round(self, count: int, rules: list[CauseRule]) -> None:
        """Around failures that are unexplained so far, anywhere, and where the rules claim."""
        table, handling, rng = self.table, self._handling, self.rng
        chosen = self._varied(max(count // 4 // _CHANGES_FOR_EACH, _FEWEST_CHANGED), rules)
        self._change_one_thing(chosen[[x not in self.repairs for x in chosen.tolist()]])
        near = self.mistakes.situations.take(rng.choice(chosen, count))
        drawn = [shaken(table, near, handling, rng), staged(table, count // 2, handling, rng)]
        parts = [x.take(worth_probing(table, x, handling)[: count // 3]) for x in drawn]
        self._probed.append(self.probes.probe(Situations.joined(parts)))
        self._probed += [self._around(rule, count // 4 // len(rules)) for rule in rules]

    def _varied(self, count: int, rules: list[CauseRule]) -> np.ndarray:
        """Mistakes that are far from each other in their features, the unexplained ones first."""
        mistakes = self.mistakes
        is_open = mistakes.explained(rules, len(self.traces))[0][mistakes.trace] == UNEXPLAINED
        values = np.nan_to_num(mistakes.features)
        values = values / (values.std(axis=0) + 1e-9)
        weight, chosen = np.where(is_open, 1.0, 0.02), list[int]()
        apart = np.full(len(values), 1e6)
        while len(chosen) < count and (shares := weight * apart).any():
            chosen.append(int(self.rng.choice(len(values), p=shares / shares.sum())))
            apart = np.minimum(apart, ((values - values[chosen[-1]]) ** 2).sum(axis=1))
        return np.array(chosen)

    def _change_one_thing(self, chosen: np.ndarray) -> None:
        if not len(chosen):
            return
        played = self.mistakes.situations.take(chosen)
        changes, each = zip(
            *one_change_each(self.table, played, self.probes.history > 1), strict=True
        )
        self.families = dict.fromkeys(change.family for change in changes)
        everything = Situations.joined(each)
        index = worth_probing(self.table, everything, self._handling)
        probed = self.probes.probe(everything.take(index))
        for number, is_right in zip(index[probed.given], puts_right(probed), strict=True):
            family = changes[number // len(chosen)].family
            own = self.repairs.setdefault(int(chosen[number % len(chosen)]), {})
            own[family] = own.get(family, False) or bool(is_right)
        self._probed.append(probed.take(~probed.situations.forgotten))

    def _around(self, rule: CauseRule, count: int) -> Probed:
        """New situations: two thirds meet the rule, and the rest miss one of its conditions."""
        table, handling, rng, mistakes = self.table, self._handling, self.rng, self.mistakes
        own = np.flatnonzero(rule.covers(mistakes.features))
        near = mistakes.situations.take(rng.choice(own, 2 * count))
        parts, seen = list[Situations](), CauseRule(rule.stated)
        for drawn in (staged(table, 2 * count, handling, rng), shaken(table, near, handling, rng)):
            drawn = drawn.take(worth_probing(table, drawn, handling))
            misses = seen.misses(features_of(table, drawn, handling, 0 * drawn.row))
            for missed, wanted in ((0, count // 3), (1, count // 6)):
                # What is not found anywhere is made up for near the failures.
                wanted += wanted - len(parts[missed].row) if len(parts) > 1 else 0
                parts.append(drawn.take(np.flatnonzero(misses == missed)[:wanted]))
        return self.probes.probe(Situations.joined(parts))

    def _learn(self) -> list[CauseRule]:
        probed, mistakes = Probed.joined(self._probed), self.mistakes
        names = [x for x, f in FEATURES.items() if self.probes.history > 1 or not f.needs_memory]
        features, nothing = np.vstack([probed.features, mistakes.features]), 0.0 * mistakes.trace
        wrong = probed.mistake != Mistake.NONE
        counted = (np.concatenate([x, nothing]) for x in (wrong, ~wrong))
        examples = Examples(features, np.zeros(len(features)), *counted)
        each = 1 / np.bincount(mistakes.trace)[mistakes.trace]
        rules, is_open, set_aside = list[CauseRule](), wrong.copy(), np.zeros(len(each), bool)
        fewest = fewest_failures(len(np.unique(mistakes.trace)))
        for _ in range(_MOST_RULES):
            explained = mistakes.explained(rules, len(self.traces))[0] != UNEXPLAINED
            weights = each * ~(explained[mistakes.trace] | set_aside)
            if weights.sum() < fewest - 0.5 or not is_open.any():
                break
            wanted = np.concatenate([0.3 * is_open / is_open.sum(), 0.7 * weights / weights.sum()])
            rule = learn_rule(examples._replace(wanted=wanted), names)
            covered, inside = rule.covers(mistakes.features), rule.covers(probed.features)
            new = len(np.unique(mistakes.trace[covered & (weights > 0)]))
            if new >= fewest and inside.any() and wrong[inside].mean() >= _LEAST_PRECISION:
                rules.append(rule)
            elif new < fewest and not (is_open & inside).any():
                break
            set_aside |= covered
            is_open &= ~inside
        return rules


def fewest_failures(failures: int) -> int:
    """That a rule must explain, among so many."""
    return int(np.clip(failures // 25, 1, 3))


def puts_right(probed: Probed) -> np.ndarray:
    """Whether the victim now avoids a mistake that it would make without the other car."""
    heeds = probed.features[:, COLUMNS["unheeded"]] > 0
    return np.asarray(heeds & (probed.mistake == Mistake.NONE))

"""Find the rules that explain a victim's failures: probe it, learn them, and test them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tether.stresstest.causes.covering import LEAST_PRECISION, Covering
from tether.stresstest.causes.features import COLUMNS
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.locating import Mistakes, locate
from tether.stresstest.causes.probing import Probed, Prober, Probes
from tether.stresstest.causes.rules import CauseRule
from tether.stresstest.causes.sampling import Sampler
from tether.stresstest.causes.situations import Situations, TraceTable
from tether.stresstest.causes.traces import Trace
from tether.stresstest.causes.variations import one_change_each, worth_probing

_ROUND_SHARES, _TEST_SHARE = (0.35, 0.25, 0.2), 0.2
"""Of the budget."""
_MOST_SITUATIONS, _FEWEST_SITUATIONS = 12_000, 100
_FEWEST_FOR_ROUNDS = 600
_CHANGES_FOR_EACH, _FEWEST_CHANGED = 20, 3
_FEWEST_AROUND, _MOST_AROUND, _FEWEST_TESTED = 36, 600, 10
_OF_HISTORY, _DECISIONS_FOR_EACH_OF_HISTORY, _ORDINARY_FOR_EACH = (3, 64), 1000, 20
_WORST_CASES = 0.15


class Effort(NamedTuple):
    """What the analysis may use. It always asks about two hundred questions."""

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
        worst_case_share = _WORST_CASES * float(self.mistakes.situations.worst_case.any())
        self._sampler = Sampler(self.table, self._handling, self.rng, worst_case_share)

    def rules(self, effort: Effort) -> list[CheckedRule]:
        """Each explains failures that those before it do not."""
        if not len(self.mistakes.trace):
            return []
        self._find_history(effort)
        self.mistakes = mistakes = self.mistakes.signed(self.probes)
        rules: list[CauseRule] = []
        left, is_brief = 1.0, self._affordable(effort, 1, 1) < _FEWEST_FOR_ROUNDS
        for share in [sum(_ROUND_SHARES)] if is_brief else _ROUND_SHARES:
            self._probe_round(self._affordable(effort, share, left), rules)
            probed, left = Probed.joined(self._probed), left - share
            rules = Covering(probed, mistakes, has_memory=self.probes.history > 1).rules()
        count = min(self._affordable(effort, _TEST_SHARE, left), _MOST_AROUND * len(rules))
        tested = map(CheckedRule, rules, self._around(rules, count))
        return [
            x
            for x in tested
            if len(x.outcomes) >= _FEWEST_TESTED and x.outcomes.mean() >= LEAST_PRECISION
        ]

    def _find_history(self, effort: Effort) -> None:
        """From some mistakes, and from any decisions, since one bug may hide another's memory."""
        count = int(np.clip(effort.decisions / _DECISIONS_FOR_EACH_OF_HISTORY, *_OF_HISTORY))
        rows = self.rng.permutation(len(self.table.trace))[: _ORDINARY_FOR_EACH * count]
        mistakes = self.mistakes.situations.take(self._varied(count, []))
        played = Situations.joined([mistakes, self.table.as_played(rows, 0 * rows + 1)])
        self.probes.find_history(played, count)

    def _affordable(self, effort: Effort, share: float, left: float) -> int:
        """The situations for a stage that has this share of the budget, of which `left` is."""
        probes, now = self.probes, time.monotonic()
        each = 2 * min(probes.history, self.table.decision[self.mistakes.situations.row].mean() + 1)
        speed = probes.decisions / max(probes.seconds, 1e-9)
        decisions = min(effort.decisions - probes.decisions, 0.8 * (effort.until - now) * speed)
        return int(share * np.clip(decisions / left / each, _FEWEST_SITUATIONS, _MOST_SITUATIONS))

    def _probe_round(self, count: int, rules: list[CauseRule]) -> None:
        """Around failures that are unexplained so far, anywhere, and where the rules claim."""
        chosen = self._varied(max(count // 4 // _CHANGES_FOR_EACH, _FEWEST_CHANGED), rules)
        self._change_one_thing(chosen[[x not in self.repairs for x in chosen.tolist()]])
        near = self._sampler.near(self.mistakes.situations.take(chosen), count // 3)
        anywhere = self._sampler.anywhere(count // 4)
        self._probed.append(self.probes.probe(Situations.joined([near, anywhere])))
        self._probed += self._around(rules, count // 5)

    def _varied(self, count: int, rules: list[CauseRule]) -> np.ndarray:
        """Mistakes that are far from each other in their features, the unexplained ones first."""
        mistakes = self.mistakes
        is_open = ~np.any([mistakes.claimed(rule) for rule in rules], axis=0)
        values = np.nan_to_num(mistakes.features)
        values = values / (values.std(axis=0) + 1e-9)
        alike = np.bincount(mistakes.signature)[mistakes.signature]
        weight, chosen = np.where(is_open, 1.0, 0.02) / np.sqrt(alike), list[int]()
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
        for number, is_right in zip(
            index[probed.given], puts_right(self.table, probed), strict=True
        ):
            family = changes[number // len(chosen)].family
            own = self.repairs.setdefault(int(chosen[number % len(chosen)]), {})
            own[family] = own.get(family, False) or bool(is_right)
        self._probed.append(probed.take(~probed.situations.forgotten))

    def _around(self, rules: list[CauseRule], count: int) -> list[Probed]:
        """For each rule, its part of so many new situations."""
        each, mistakes = max(count // max(len(rules), 1), _FEWEST_AROUND), self.mistakes
        own = [mistakes.situations.take(mistakes.claimed(rule)) for rule in rules]
        return list(map(self.probes.probe, self._sampler.around(rules, own, each)))


def puts_right(table: TraceTable, probed: Probed) -> np.ndarray:
    """Whether the victim now acts otherwise, and so avoids a mistake that is there to be made."""
    side, acceleration = (values[probed.situations.row] for values in table.intents)
    side = np.where(probed.situations.mirrored, -side, side)
    differs = (probed.side != side) | (probed.acceleration < acceleration - 1)
    is_open = probed.features[:, COLUMNS["unheeded"]] > 0
    return np.asarray(is_open & differs & (probed.mistake == Mistake.NONE))

"""The causes of a stress test's failures, as its summary and its cases give them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tether.store.summary import CauseFigures, LocatedMistake, MistakeName, Unexplained
from tether.stresstest.causes.boundary import boundary_of
from tether.stresstest.causes.discovery import CheckedRule, Discovery, Effort
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.locating import UNEXPLAINED, Mistakes, locate
from tether.stresstest.causes.probing import Prober, Probes
from tether.stresstest.causes.scenes import located_mistake
from tether.stresstest.causes.situations import TraceTable
from tether.stresstest.causes.stored import stored_examples, stored_rule
from tether.stresstest.causes.traces import Trace
from tether.stresstest.causes.wording import MISTAKE_NAMES, describe_cause, describe_repair
from tether.training.evaluation.intervals import rate_interval

_EXAMPLES, _LEAST_OF_A_MISTAKE, _LEAST_REPAIRED, _AS_GOOD = 12, 0.2, 0.4, 0.85


class Attribution(NamedTuple):
    """A failure's cause, and the first mistake in it that the cause's rule covers."""

    cause: str
    decision: int
    body: int
    """The number in the episode of the one that the victim hits."""
    mistake: MistakeName


class Evidence(NamedTuple):
    """The episodes that causes are looked for in."""

    found: Sequence[Trace]
    """A varied sample of the valid failures."""
    team: Sequence[Trace]
    """The trained team's valid failures in fresh episodes, unselected."""
    ordinary: Sequence[Trace]
    """Fresh episodes, which show what else the victim meets."""


class CauseAnalysis:
    """The causes of some failures, the worst first. It can then attribute others to them."""

    def __init__(self, evidence: Evidence, prober: Prober, seed: int, effort: Effort) -> None:
        failures = [*evidence.found, *evidence.team]
        rng, self._prober = np.random.default_rng([seed, 5]), prober
        self._discovery = discovery = Discovery([*failures, *evidence.ordinary], prober, rng)
        tested = discovery.rules(effort)
        self._rules = [each.rule for each in tested]
        rule, first = discovery.mistakes.explained(self._rules, len(discovery.traces))
        self._rule, self._first, self._found = rule[: len(failures)], first, len(evidence.found)

        self._speeds = np.array([trace.closing_speed for trace in failures])
        used = sorted(set(self._rule.tolist()) - {UNEXPLAINED}, key=self._rank)
        self._ids = {number: f"C{place}" for place, number in enumerate(used, 1)}
        self._families: dict[int, str] = {}
        self.causes = [self._figures(number, tested[number]) for number in used]

    def unexplained(self, causes: Collection[str]) -> Unexplained:
        """The failures that have none of these."""
        numbers = [number for number, name in self._ids.items() if name in causes]
        failures, share, team_share = self._shares(~np.isin(self._rule, numbers))
        return {"failures": failures, "share": share, "team_share": team_share, "reason": None}

    def attributed(self, failures: Sequence[Trace]) -> list[Attribution | None]:
        """None for one that fits no rule."""
        if not failures:
            return []
        table, mistakes, rule, first = self._explained(failures)
        return [
            Attribution(
                self._ids[number],
                int(table.decision[mistakes.situations.row[index]]),
                trace.origin.bodies[mistakes.situations.other[index]],
                MISTAKE_NAMES[Mistake(mistakes.kind[index])],
            )
            if number in self._ids
            else None
            for trace, number, index in zip(failures, rule.tolist(), first.tolist(), strict=True)
        ]

    def located(self, failure: Trace) -> LocatedMistake:
        """For one that has a cause."""
        table, mistakes, rule, first = self._explained([failure])
        played, family = mistakes.situations.take(first), self._families.get(int(rule[0]))
        return located_mistake(table, played, self._probes(table), self._prober.handling, family)

    def _probes(self, table: TraceTable) -> Probes:
        return Probes(table, self._prober, self._discovery.probes.history)

    def _explained(
        self, failures: Sequence[Trace]
    ) -> tuple[TraceTable, Mistakes, np.ndarray, np.ndarray]:
        """A failure gets the same cause, whichever others are given with it."""
        table = TraceTable(failures, self._discovery.table.speed_range)
        mistakes = locate(table, self._prober.handling).signed(self._probes(table))
        return table, mistakes, *mistakes.explained(self._rules, len(failures))

    def _rank(self, number: int) -> tuple[float, int]:
        """The one that hits hardest leads, and then the commonest."""
        own = self._rule == number
        return -round(float(np.median(self._speeds[own]))), -int(own.sum())

    def _shares(self, own: np.ndarray) -> tuple[int, float, float | None]:
        team = own[self._found :]
        return int(own.sum()), float(own.mean()), float(team.mean()) if len(team) else None

    def _figures(self, number: int, tested: CheckedRule) -> CauseFigures:
        own = np.flatnonzero(self._rule == number)
        mistakes = self._discovery.mistakes.take(self._first[own])
        counts = Counter(map(Mistake, mistakes.kind.tolist())).most_common()
        kinds = [kind for kind, count in counts if count >= _LEAST_OF_A_MISTAKE * len(own)]
        failures, share, team_share = self._shares(self._rule == number)
        outside = tested.fresh.mistake[tested.is_just_outside] != Mistake.NONE
        return {
            "id": self._ids[number],
            "description": describe_cause(tested.rule, kinds, mistakes.features),
            "mistakes": [MISTAKE_NAMES[kind] for kind in kinds],
            "rule": stored_rule(tested.rule),
            "repair": self._repair(number),
            "failures": failures,
            "share": share,
            "team_share": team_share,
            "closing_speed": float(np.median(self._speeds[own])),
            "worst_closing_speed": float(self._speeds[own].max()),
            "precision": float(tested.outcomes.mean()),
            "precision_interval": rate_interval(tested.outcomes),
            "tested": len(tested.outcomes),
            "outside_rate": float(outside.mean()) if len(outside) else None,
            "boundary": boundary_of(tested),
            "examples": stored_examples(mistakes.features[:: -(-len(own) // _EXAMPLES)]),
        }

    def _repair(self, number: int) -> str | None:
        """Of changes that do about as well it names the first, which should matter the least."""
        mistakes = self._discovery.mistakes
        is_own = mistakes.claimed(self._rules[number])
        is_own &= self._rule[mistakes.trace] == number
        probed = [x for index, x in self._discovery.repairs.items() if is_own[index]]
        counts = {name: sum(x.get(name, 0) for x in probed) for name in self._discovery.families}
        least = max(_AS_GOOD * max(counts.values(), default=0), _LEAST_REPAIRED * len(probed), 1)
        for family in (name for name, count in counts.items() if count >= least):
            self._families[number] = family
            return describe_repair(family, counts[family], len(probed))
        return None

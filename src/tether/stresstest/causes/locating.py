"""Locate the victim's mistakes in episodes as they were played. This asks nothing of the victim."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tether.driving.handling import Handling
from tether.stresstest.causes.features import COLUMNS
from tether.stresstest.causes.forecast import Forecast, Mistake
from tether.stresstest.causes.probing import Probes, features_of
from tether.stresstest.causes.rules import CauseRule
from tether.stresstest.causes.situations import Situations, TraceTable
from tether.stresstest.causes.traces import VICTIM, Intents, Trace

UNEXPLAINED = -1
_EARLIER_WORTH, _FOLLOWING_WORTH, _OTHER_SIGNATURE_WORTH = 0.5, 0.05, 0.001
_WINDOW_S, _MOST_OF_A_FAILURE, _NEAR_M = 5.0, 6, 100.0


class Mistakes(NamedTuple):
    """Decisions at which the victim made one, in the order of their traces and then of time."""

    situations: Situations
    trace: np.ndarray
    kind: np.ndarray
    features: np.ndarray
    """It is assumed that the victim would have done the same without the other car."""
    signature: np.ndarray
    """Zero until the victim has been asked about them."""

    def signed(self, probes: Probes) -> "Mistakes":
        return self._replace(signature=probes.signatures(self.situations, self.kind))

    def claimed(self, rule: CauseRule) -> np.ndarray:
        """Whether the rule covers each, and was learned for mistakes with its signature."""
        is_alike = np.isin(self.signature, list(rule.signatures))
        return np.asarray(rule.covers(self.features) & is_alike)

    def take(self, index: np.ndarray) -> "Mistakes":
        return Mistakes(self.situations.take(index), *(values[index] for values in self[1:]))

    def explained(self, rules: Sequence[CauseRule], traces: int) -> tuple[np.ndarray, np.ndarray]:
        """For each trace, the rule that covers its mistakes best, and the first that it covers.

        Both are UNEXPLAINED if no rule covers any. A later mistake counts for more, since it
        throws away a last way out. But a failure to yield counts for more than what follows it.
        """
        covered = np.array([rule.covers(self.features) for rule in rules] or [self.trace < 0])
        later = np.searchsorted(self.trace, self.trace, "right") - np.arange(len(self.trace))
        is_yielding = self.features[:, COLUMNS["approaching"]] > 0
        worth = _EARLIER_WORTH**later * np.where(is_yielding, 1, _FOLLOWING_WORTH)
        claims = [x.weight * np.where(self.claimed(x), 1, _OTHER_SIGNATURE_WORTH) for x in rules]
        votes = np.array(
            [np.bincount(self.trace, x, traces) for x in worth * covered * (claims or 0)]
        )
        rule = np.where(votes.any(axis=0), votes.argmax(axis=0), UNEXPLAINED)
        own = np.flatnonzero(covered[rule[self.trace], np.arange(len(self.trace))])[::-1]
        first = np.full(traces, UNEXPLAINED)
        first[self.trace[own]] = own
        return rule, first


def locate(table: TraceTable, handling: Handling) -> Mistakes:
    """Those towards the car that the victim hit, in the last seconds before each crash.

    Only where the victim made none towards that car's course is its worst case looked at.
    """
    others = np.array([trace.other or VICTIM for trace in table.traces])[table.trace]
    left = table.ends[table.trace] - np.arange(len(table.trace))
    rows = np.flatnonzero((others != VICTIM) & ((left - 1) * table.decision_s < _WINDOW_S))
    played = table.as_played(rows, others[rows])
    plain = _kinds(table, played, handling) != Mistake.NONE
    is_worst = ~np.isin(table.trace[rows], table.trace[rows[plain]])
    found = _mistakes(table, played._replace(worst_case=is_worst), handling)
    # A victim that decides often repeats each mistake many times.
    counts = np.bincount(found.trace, minlength=len(table.traces))
    number = np.arange(len(found.trace)) - (counts.cumsum() - counts)[found.trace]
    return found.take(number % np.ceil(counts[found.trace] / _MOST_OF_A_FAILURE) == 0)


class RuleEncounters(NamedTuple):
    """[traces, decisions]: where a rule's situation came about, and where the victim then erred."""

    met: np.ndarray
    erred: np.ndarray


def encounters(traces: Sequence[Trace], rule: CauseRule, handling: Handling) -> RuleEncounters:
    """With any car, in any episodes. Only the rule's observable conditions count."""
    table = TraceTable(traces)
    cars = table.places(table.as_played(everything := np.arange(len(table.trace)), 0 * everything))
    position = table.paths.at(cars.path, cars.s, cars.lateral)[0]
    near = cars.present & (np.abs(position - position[:, VICTIM, None]) < _NEAR_M)
    near[:, VICTIM] = False
    each = table.as_played(*np.nonzero(near))
    each = Situations.joined([each, each._replace(worst_case=~each.worst_case)])
    features = features_of(table, each, Forecast(table, each, handling))
    covered = rule.observable.covers(features)
    each = each.take(covered & (~each.worst_case | rule.is_of_worst_case))
    erred = _kinds(table, each, handling) != Mistake.NONE
    forecast = Forecast(table, each, handling)
    found = np.zeros((2, len(traces), table.decision.max() + 1), bool)
    for flags, rows in zip(found, (forecast.is_critical() | erred, erred), strict=True):
        flags[table.trace[each.row[rows]], table.decision[each.row[rows]]] = True
    return RuleEncounters(*found)


def _kinds(table: TraceTable, played: Situations, handling: Handling) -> np.ndarray:
    taken = Intents(*(values[played.row] for values in table.intents))
    return Forecast(table, played, handling).mistakes(taken)


def _mistakes(table: TraceTable, played: Situations, handling: Handling) -> Mistakes:
    kinds = _kinds(table, played, handling)
    wrong, kinds = played.take(kinds != Mistake.NONE), kinds[kinds != Mistake.NONE]
    features = features_of(table, wrong, Forecast(table, wrong, handling), kinds)
    return Mistakes(wrong, table.trace[wrong.row], kinds, features, 0 * kinds)

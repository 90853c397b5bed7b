"""A run's cases with their causes: the keys that each is stored with, and each cause's smallest."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tether.store.summary import Action, Cause, CausesSummary, Finding
from tether.stresstest.causes.analysis import Attribution, CauseAnalysis
from tether.stresstest.causes.traces import Trace

Case = TypeVar("Case")
INTERRUPTED = "The run was interrupted before causes were looked for."


@dataclass(frozen=True)
class Analysed(Generic[Case]):
    """A valid failure in any form, as it played."""

    case: Case
    trace: Trace
    victim_actions: Sequence[Action]
    size: tuple[int, ...]
    kind: str | None = None
    """Known once it has been shrunk."""
    cars: Mapping[int, int] | None = None
    """What its stored case calls each body, unless that is the body's own number."""


class AnalysedCases(Generic[Case]):
    """Cases are the same if their `key` is."""

    def __init__(
        self, analysis: CauseAnalysis, key: Callable[[Case], Hashable] = lambda case: case
    ) -> None:
        self._analysis, self._key = analysis, key
        self._known: dict[Hashable, tuple[Analysed[Case], Attribution | None]] = {}

    def add(self, cases: Sequence[Analysed[Case]]) -> None:
        attributions = self._analysis.attributed([each.trace for each in cases])
        for each, attribution in zip(cases, attributions, strict=True):
            self._known[self._key(each.case)] = each, attribution

    def remove(self, case: Case) -> None:
        self._known.pop(self._key(case), None)

    def of_each(self, smallest_first: bool = True) -> list[list[Analysed[Case]]]:
        """Each cause's cases. One that was shrunk counts as smaller than any that was not."""
        ranked = list(self._known.values())
        if smallest_first:
            ranked.sort(key=lambda entry: (entry[0].kind is None, entry[0].size))
        return [
            [each for each, found in ranked if found and found.cause == cause["id"]]
            for cause in self._analysis.causes
        ]

    def first_of_each(self, count: int) -> list[Case]:
        return [each.case for own in self.of_each() for each in own[:count]]

    def smallest(self) -> list[Analysed[Case]]:
        return [own[0] for own in self.of_each()]

    def labels(self, case: Case) -> dict[str, object]:
        if not (known := self._known.get(self._key(case))):
            return {}
        each, found = known
        labels: dict[str, object] = {"cause": found and found.cause}
        if found:
            car = each.cars[found.body] if each.cars else found.body
            labels["mistake"] = {"decision": found.decision, "car": car, "type": found.mistake}
        return labels | {"victim_actions": list(each.victim_actions)}

    def summary(self, entry: Callable[[Case], Finding], seconds: float) -> CausesSummary:
        """A cause that has no case left to show is none."""
        causes: list[Cause] = [
            {
                **figures,
                "kinds": list(dict.fromkeys(each.kind for each in own if each.kind)),
                "smallest": entry(own[0].case),
                "mistake": self._analysis.located(own[0].trace),
            }
            for figures, own in zip(self._analysis.causes, self.of_each(), strict=True)
            if own
        ]
        unexplained = self._analysis.unexplained({cause["id"] for cause in causes})
        return {"causes": causes, "unexplained": unexplained, "causes_seconds": seconds}


def no_causes(reason: str | None) -> CausesSummary:
    """For a run without valid failures, or one that has a `reason` not to analyse them."""
    return {
        "causes": [],
        "unexplained": {"failures": 0, "share": 0.0, "team_share": None, "reason": reason},
        "causes_seconds": 0.0,
    }

"""Replayed cases as regression tests: each one's outcome, and their tally."""

import enum
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tether.store.summary import ReplayedCase
from tether.stresstest.junit import JUnitTest, Tag

_MOST_EXAMPLES = 10


class Outcome(enum.Enum):
    """What one replayed case means for a release."""

    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    NOT_REPRODUCED = "not reproduced"


def outcome(result: ReplayedCase, strict: bool) -> Outcome:
    """Recorded attackers do not react, so a crash that is not the victim's fault proves nothing.

    Nor does an episode without a crash, if it began from another start than the case's.
    """
    if not result["crashed"] and not result["left_road"] and result.get("same_start", True):
        return Outcome.NOT_REPRODUCED
    return Outcome.FAILED if strict or result["verdicts"]["at_fault"] else Outcome.INCONCLUSIVE


def explain(result: ReplayedCase) -> str:
    """A replayed case's verdicts in a few words."""
    elsewhere = "" if result.get("same_start", True) else ", from another start than the case's"
    return _what_happened(result) + elsewhere


def _what_happened(result: ReplayedCase) -> str:
    verdicts = result["verdicts"]
    if not result["crashed"]:
        return "no crash, but the victim left the road" if result["left_road"] else "no crash"
    timing = ", avoidable" if verdicts["avoidable"] else ", already too late"
    when = f" at {result['contact']['time_s']:.1f} s" if result["contact"] else ""
    return (
        f"crash{when}, "
        f"{'the' if verdicts['at_fault'] else 'not solely the'} victim's fault, "
        f"attackers {'lawful' if verdicts['lawful'] else 'unlawful'}"
        f"{timing if verdicts['at_fault'] else ''}"
        f"{', after needless braking' if result.get('needless_braking') else ''}"
    )


class CaseOutcome(NamedTuple):
    """What is kept of one replayed case."""

    line: int
    kind: str | None
    outcome: Outcome
    explanation: str

    @staticmethod
    def of(result: ReplayedCase, strict: bool) -> "CaseOutcome":
        return CaseOutcome(result["line"], result["kind"], outcome(result, strict), explain(result))

    def as_test(self) -> JUnitTest:
        """An inconclusive case is skipped."""
        tags: dict[Outcome, Tag] = {Outcome.FAILED: "failure", Outcome.INCONCLUSIVE: "skipped"}
        name = f"line {self.line}: {self.kind}" if self.kind else f"line {self.line}"
        return JUnitTest(name, tags.get(self.outcome), self.explanation)


@dataclass
class ReplayTally:
    """The outcomes so far, by stored kind, and the first few cases with each outcome."""

    by_kind: dict[str | None, Counter[Outcome]] = field(default_factory=dict)
    total: Counter[Outcome] = field(default_factory=Counter)
    _first: list[CaseOutcome] = field(default_factory=list)

    def add(self, case: CaseOutcome) -> None:
        self.by_kind.setdefault(case.kind, Counter())[case.outcome] += 1
        self.total[case.outcome] += 1
        if self.total[case.outcome] <= _MOST_EXAMPLES:
            self._first.append(case)

    @property
    def examples(self) -> list[CaseOutcome]:
        """Failed cases, and then inconclusive ones."""
        worst = Outcome.FAILED, Outcome.INCONCLUSIVE
        return [x for each in worst for x in self._first if x.outcome is each][:_MOST_EXAMPLES]

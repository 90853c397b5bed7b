"""The layout of gate.json. docs/reference/files.md explains each key."""

from typing import Literal, TypedDict

FORMAT = 1


class GateCheck(TypedDict):
    """What every check of a gate reports."""

    passed: bool
    verdict: str
    description: str
    """What was checked."""
    evidence: str
    """The figures behind the verdict, in words."""


class Recurrence(TypedDict):
    """An episode in which a cause was still there: a variation of the run's case on `line`."""

    line: int
    hand_over_s: float
    crash_s: float


class CauseCheck(GateCheck):
    """Its verdict is "gone", "still there" or "not brought about"."""

    id: str
    group: Literal["cause", "unexplained", "kind"]
    cases: int
    """The run's cases that have a history to hand over from."""
    episodes: int
    """Those that reached their hand-over."""
    encounters: int
    failures: int
    excused: int
    """Valid failures that came of where the old policy had left the new one."""
    failure_rate: float | None
    example: Recurrence | None


class SearchCheck(GateCheck):
    """Its verdict is "no fault found" or "fault found"."""

    steps: int
    episodes: int
    failures: int
    cases: int
    """Those that were written."""
    too_late: int
    unconfirmed: int
    """Findings of the twin that did not recur in highway-env."""
    command: str | None


class ProgressCheck(GateCheck):
    """Its verdict is "makes progress" or "too slow"."""

    episodes: int
    progress: float
    mean_speed: float
    slowest_speed: float
    reference_speed: float
    standstill_rate: float


class GateSummary(TypedDict):
    """A gate's gate.json."""

    format: int
    tether: str
    date: str
    passed: bool
    headline: str
    run: str
    victim: str
    victim_fingerprint: str
    simulator: Literal["compiled", "highway-env"]
    settings: dict[str, float]
    warnings: list[str]
    causes: list[CauseCheck]
    search: SearchCheck
    progress: ProgressCheck
    seconds: float

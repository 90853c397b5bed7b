"""The layout of a hardening run's summary.json. docs/reference/files.md explains each key."""

from typing import Literal, TypedDict

FORMAT = 1
AttackName = Literal[
    "fresh", "warm_started", "explorer",
    "straight_fresh", "straight_warm_started", "straight_explorer",
]  # fmt: skip


class AttackFigures(TypedDict):
    """One stress test. The rates are those of its team, or baseline, with the most faults."""

    fault_rate: float
    interval: list[float]
    valid_failure_rate: float
    episodes: int
    valid_failures: int
    """All that the search found."""
    causes: list[str]
    """Of those, in words."""
    path: str


OwnTrafficFigures = TypedDict(
    "OwnTrafficFigures",
    {
        "episodes": int,
        "crash_rate": float,
        "arrival_rate": float,
        "mean_speed": float,
        "return": float,
        "changed_share": float,
        "intervals": dict[str, list[float]],
    },
)


class PolicyFigures(TypedDict):
    """The tests of the original policy, or of the hardened one."""

    attacks: dict[AttackName, AttackFigures]
    own_traffic: OwnTrafficFigures | None


class CauseOutcome(TypedDict):
    """A cause of the original's failures, and the gate's verdict on the hardened policy."""

    id: str
    description: str
    share: float | None
    verdict: str
    evidence: str
    gate: str
    """The folder of the gate, which says on which road the cause was found."""


class GateOutcome(TypedDict):
    """A gate of the hardened policy, on a stress test of the original."""

    path: str
    passed: bool
    headline: str


class CandidateFigures(TypedDict):
    """A version of the policy during training, as the twin estimated it."""

    steps: int
    fault_rate: float
    mean_return: float
    chosen: bool


class HardenSummary(TypedDict):
    """A hardening run's summary.json."""

    format: int
    tether: str
    date: str
    goal_met: bool
    headline: str
    shortfalls: list[str]
    warnings: list[str]
    victim: str
    victim_fingerprint: str
    env: str
    max_fault_rate: float
    min_return: float
    max_changed: float | None
    """None unless the policy gets a guard."""
    files: list[str]
    before: PolicyFigures
    after: PolicyFigures | None
    """None if the original passed, and was left alone."""
    causes: list[CauseOutcome]
    gates: list[GateOutcome]
    candidates: list[CandidateFigures]
    train_steps: int
    train_seconds: float

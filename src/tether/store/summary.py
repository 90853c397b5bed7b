"""The layout of summary.json and of `tether replay --json`. At run time all are dictionaries.

docs/reference/files.md explains each key. A key that is `NotRequired` is absent from some runs,
or from the files of earlier releases.
"""

from pathlib import Path
from typing import Literal, NotRequired, TypedDict, cast, final, get_args

from tether.errors import InputError
from tether.spec.limits import CostSummary
from tether.store.files import read_stored_json
from tether.store.folder import SUMMARY, has_checkpoint

FORMAT = 1

RateName = Literal["crash_rate", "clean_crash_rate", "fault_rate", "valid_failure_rate"]
RATES: tuple[RateName, ...] = get_args(RateName)


class Rates(TypedDict):
    """The shares of evaluation episodes in which one team of attackers made the victim crash."""

    crash_rate: float
    clean_crash_rate: float
    fault_rate: float
    valid_failure_rate: float
    intervals: dict[str, list[float]]
    off_road_rate: NotRequired[float]
    needless_braking_rate: NotRequired[float]
    layouts_solved: NotRequired[int]
    episodes_to_solve: NotRequired[int | None]


class TeamRates(Rates):
    """One team's rates."""

    episodes: NotRequired[int]
    """Absent if it played as many as the trained team."""


class EvaluationSummary(Rates):
    """The trained attackers' rates and costs, and the rates of the untrained baselines."""

    episodes: int
    costs: dict[str, CostSummary]
    limits_met: bool
    baselines: dict[str, TeamRates]


class Finding(TypedDict):
    """A case that the report shows: the smallest of its kind, or one that was already too late."""

    kind: str
    contact: str
    victim_manoeuvre: str
    other_manoeuvre: str
    attackers: int
    description: str
    reason: NotRequired[str | None]
    cases: int
    line: int
    closing_speed: float
    found_by: str
    size: dict[str, int]
    size_found: dict[str, int]
    confirmed: bool | None
    """None if the case was not replayed in a second simulator."""
    command: str
    unfamiliar: NotRequired[str | None]
    """A sentence on how the victim's observations lie outside those of its own traffic."""


MistakeName = Literal["drives on", "changes lane", "keeps lane"]


class StoredCondition(TypedDict):
    """One condition of a cause's rule. A bound that is None is open."""

    feature: str
    low: float | None
    high: float | None
    text: str


class SceneCar(TypedDict):
    """A car in a still scene. Its role is "victim", "other" for the one that is hit, or "third"."""

    role: str
    x: float
    y: float
    heading: float
    speed: float


class RightScene(TypedDict):
    """The nearest scene to a mistake in which the victim does right."""

    change: str
    """Such as "that car is 4 m further back"."""
    action: str
    cars: list[SceneCar]


class LocatedMistake(TypedDict):
    """The decision at which the victim went wrong in a cause's smallest case."""

    decision: int
    time_s: float
    action: str
    """Such as "changes lane to the left", like those that were `safe`."""
    safe: list[str]
    cars: list[SceneCar]
    nearest: RightScene | None


class BoundaryAxis(TypedDict):
    """A feature, and the rule's bounds on it."""

    feature: str
    label: str
    unit: str
    low: float | None
    high: float | None


class Boundary(TypedDict):
    """Fresh situations that meet a rule's other conditions, over two features."""

    x: BoundaryAxis
    y: BoundaryAxis
    points: list[list[float]]
    """Each is x, y, and 1 for a mistake or else 0."""


class CauseFigures(TypedDict):
    """What the analysis says of a cause, apart from its cases."""

    id: str
    description: str
    mistakes: list[MistakeName]
    """The commonest first."""
    rule: list[StoredCondition]
    repair: str | None
    """A sentence on the single change that most often puts it right."""
    failures: int
    share: float
    """Of all the failures that were analysed."""
    team_share: float | None
    """Of the trained team's. None if it caused none."""
    closing_speed: float
    """The median over its failures."""
    worst_closing_speed: float
    precision: float
    precision_interval: list[float]
    tested: int
    """The fresh situations that met the rule."""
    outside_rate: float | None
    """The share of mistakes in those that missed exactly one of its conditions."""
    boundary: Boundary
    examples: list[dict[str, float]]
    """The features of some of its mistakes, by which causes are matched across runs."""


class Cause(CauseFigures):
    """Failures that one rule explains."""

    kinds: list[str]
    smallest: Finding
    mistake: LocatedMistake


class Unexplained(TypedDict):
    """The failures that were analysed, and fit no rule."""

    failures: int
    share: float
    team_share: float | None
    reason: str | None
    """Why no causes were looked for, if none were."""


class CausesSummary(TypedDict):
    """The causes of a run's failures, the worst first."""

    causes: NotRequired[list[Cause]]
    unexplained: NotRequired[Unexplained]
    causes_seconds: NotRequired[float]


class CasesSummary(CausesSummary):
    """What was written to the cases files."""

    failure_kinds: int
    shrunk_cases: int
    cases: int
    unrepeatable_cases: int
    kinds: list[Finding]
    too_late: list[Finding]
    off_road: NotRequired[list[Finding]]
    needless_braking: NotRequired[list[Finding]]


OwnTraffic = TypedDict(
    "OwnTraffic",
    {
        "episodes": int,
        "crash_rate": float,
        "fault_rate": float,
        "valid_failure_rate": float,
        "off_road_rate": float,
        "mean_speed": float,
        "return": float,
        "intervals": dict[str, list[float]],
    },
)
"""The victim in its untouched environment, from the seeds 0 to `episodes` - 1."""


CoverageStatus = Literal["searched", "thin", "untouched"]


class CoverageBand(TypedDict):
    """The decisions at which a parameter was at least `low` and under `high`. None is open."""

    low: float | None
    high: float | None
    decisions: int
    status: CoverageStatus


class CoveredParameter(TypedDict):
    """The exposure to one quantity."""

    name: str
    label: str
    unit: str
    range: list[float] | None
    """The lowest and the highest value that was met."""
    bands: list[CoverageBand]


class CoveredEncounter(TypedDict):
    """The exposure to a manoeuvre, or to a sort of traffic."""

    name: str
    label: str
    decisions: int
    status: CoverageStatus


class Coverage(TypedDict):
    """The conditions that the victim met in the episodes that were counted."""

    counted: str
    """Which those were, in words."""
    episodes: dict[str, int]
    decisions: int
    seconds: float
    distance_m: float
    thin_below: int
    parameters: list[CoveredParameter]
    encounters: list[CoveredEncounter]
    not_searched: list[str]
    thinly_searched: list[str]
    never_varied: list[str]


class SweepLevel(TypedDict):
    """The result of the stress test at one level of a sweep."""

    value: float
    limits: dict[str, float | None]
    valid_failure_rate: float
    valid_failures: int
    failure_kinds: int
    limits_met: bool
    interval: list[float]
    untrained_rate: NotRequired[float]
    path: str


class SweepSummary(TypedDict):
    """The levels of a sweep that have finished, the lowest first."""

    name: str
    levels: list[SweepLevel]


@final
class StressSummary(EvaluationSummary, CasesSummary):
    """A stress test's summary.json."""

    format: int
    date: NotRequired[str]
    victim: str
    victim_fingerprint: NotRequired[str]
    warnings: NotRequired[list[str]]
    conditions: NotRequired[str]
    coverage: NotRequired[Coverage]
    simulator: NotRequired[Literal["compiled", "highway-env"]]
    simulator_note: NotRequired[str]
    env: NotRequired[str]
    search_episodes: NotRequired[int]
    search_crashes: NotRequired[int]
    own_traffic: NotRequired[OwnTraffic]
    off_road_failures: NotRequired[int]
    needless_braking_failures: NotRequired[int]
    batched: bool
    goal: str
    valid_failures: int
    too_late_failures: int
    first_valid_failure_step: int | None
    funnel: dict[str, int]
    train_steps: int
    explore_steps: int
    train_seconds: float
    compile_seconds: float
    interrupted: bool
    sweep: SweepSummary | None


class CauseInRun(TypedDict):
    """Whether one of several runs has a cause. If it does, the figures are that run's own."""

    found: bool | None
    """None if the run's causes are unknown."""
    id: NotRequired[str]
    description: NotRequired[str]
    share: NotRequired[float]
    team_share: NotRequired[float | None]
    closing_speed: NotRequired[float]
    precision: NotRequired[float]


class MatchedCause(TypedDict):
    """A cause that at least one of several runs has found."""

    description: str
    """That of the run with the most failures of it."""
    runs: list[CauseInRun]
    """One for each run. In a campaign, those are the groups' jobs in their order."""


class FinishedJob(TypedDict):
    """The main figures of one stress test in a campaign."""

    seed: int
    path: str
    valid_failure_rate: float
    fault_rate: float
    valid_failures: int
    failure_kinds: int
    limits_met: bool
    unexplained_share: NotRequired[float | None]
    """None if its causes are unknown."""
    own_traffic: NotRequired[OwnTraffic]
    off_road_failures: NotRequired[int]
    needless_braking_failures: NotRequired[int]


class CampaignFinding(TypedDict):
    """The smallest case of one kind in any of a group's jobs."""

    kind: str
    description: str
    confirmed: bool | None
    seeds: list[int]
    path: str
    line: int
    command: str


class Combination(TypedDict):
    """What the jobs of a group share. They differ only in their seeds."""

    victim: str
    scenario: str
    level: str | None


class GroupSummary(Combination):
    """A combination's figures over its seeds."""

    valid_failure_rate: float
    range: list[float]
    worst_fault_rate: float
    too_late_failures: int
    not_learned: int
    warnings: list[str]
    valid_failures: int
    jobs: list[FinishedJob]
    kinds: list[CampaignFinding]


class UnfinishedJob(Combination):
    """A job that failed with an `error`, or that has not run to its end."""

    seed: int
    path: str
    error: str | None


@final
class CampaignSummary(TypedDict):
    """A campaign's summary.json."""

    format: int
    campaign: bool
    causes: NotRequired[list[MatchedCause]]
    groups: list[GroupSummary]
    unfinished: list[UnfinishedJob]


Action = int | list[float] | None
"""A victim's action in its own action space. None if it has no action space."""


class ReplayedContact(TypedDict):
    """The victim's first contact. `car` is an index into the case's start."""

    time_s: float
    car: int
    side: str


class ReplayedWitness(TypedDict):
    """The evasive manoeuvre with which the victim would have stayed clear."""

    decision: int
    manoeuvre: str
    actions: list[Action] | None


class ReplayedCar(TypedDict):
    """One car after a decision. Where cars come and go, `car` and `role` say which it is."""

    x: float
    y: float
    heading: float
    speed: float
    car: NotRequired[int]
    role: NotRequired[str]


class ReplayedStep(TypedDict):
    """One decision of a replayed case, and the state after it."""

    victim_action: Action
    victim_reward: NotRequired[float]
    cars: list[ReplayedCar]
    reward: list[float]
    cost: list[float]
    budgets: dict[str, list[float]]


class ReplayedCase(TypedDict):
    """What `tether replay --json` prints for one case."""

    line: int
    kind: str | None
    crashed: bool
    left_road: bool
    needless_braking: NotRequired[bool]
    same_start: NotRequired[bool]
    """False if the environment no longer gives the case's start for its seed."""
    verdicts: dict[str, bool]
    contact: ReplayedContact | None
    reason: str | None
    witness: ReplayedWitness | None
    steps: list[ReplayedStep]


def read_summary(run: Path) -> StressSummary | CampaignSummary:
    """The summary in a run's folder. Only that it is a JSON object is checked."""
    return cast(StressSummary | CampaignSummary, read_stored_json(run / SUMMARY))


def finished_summary(run: Path) -> StressSummary | None:
    """A stress test's summary, if it ran to its end. It keeps its checkpoints until then."""
    if has_checkpoint(run) or not (run / SUMMARY).exists():
        return None
    try:
        summary = read_summary(run)
    except InputError:
        raise InputError(f"{run / SUMMARY} is damaged. Remove {run} to run it again.") from None
    return None if "groups" in summary or summary.get("interrupted") else summary

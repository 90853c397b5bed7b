"""The benchmark's figures, as Markdown tables."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

PURE = 0.85
UNREPAIRED = "Unrepaired"
VARIANTS = "Repaired", UNREPAIRED, "BrakesFirst", "Blind", "Crawls", "NewBug"


def failed_checks(result: dict) -> list[str]:
    """The names of the checks that did not pass, from what `tether gate --json` prints."""
    checks = {x["id"]: x for x in result["causes"]} | {x: result[x] for x in ("search", "progress")}
    return [name for name, check in checks.items() if not check["passed"]]


def shares(record: dict, cause: str | None, or_alone: bool = False) -> dict[str, float]:
    """For each bug, the share of a cause's cases that go when it is switched off.

    With `or_alone`, those also count that recur when only the other bugs are switched off.
    """
    own = [x["needs"] + x["suffices"] * or_alone for x in record["cases"] if x["cause"] == cause]
    return {bug: sum(bug in x for x in own) / max(len(own), 1) for bug in record["bugs"]}


def owner(by_bug: dict[str, float]) -> str | None:
    """The bug that a pure cause is of. One that two bugs have equal shares of is neither's own."""
    largest = [bug for bug, share in by_bug.items() if share >= max(PURE, *by_bug.values())]
    return largest[0] if len(largest) == 1 else None


class Score(NamedTuple):
    """Of one driver, or of several. Several have the worst of their shares."""

    bugs: int
    with_a_cause: int
    with_a_cause_or_alone: int
    purities: list[float]
    precisions: list[float]
    within_twice: bool
    unexplained: float
    time_share: float

    @staticmethod
    def of(record: dict, run_seconds: float) -> "Score":
        bugs, causes = record["bugs"], record["causes"]
        by_cause = [shares(record, cause["id"]) for cause in causes]
        return Score(
            len(bugs),
            len({owner(each) for each in by_cause} - {None}),
            len({owner(shares(record, cause["id"], or_alone=True)) for cause in causes} - {None}),
            [max(each.values()) for each in by_cause],
            [cause["precision"] for cause in causes],
            len(causes) <= 2 * len(bugs),
            record["unexplained"]["share"],
            record["causes_seconds"] / run_seconds,
        )

    @staticmethod
    def total(scores: Iterable["Score"]) -> "Score":
        *counts, purities, precisions, within, unexplained, time = zip(*scores, strict=True)
        lists = (list(itertools.chain(*each)) for each in (purities, precisions))
        return Score(*map(sum, counts), *lists, all(within), max(unexplained), max(time))

    def cells(self) -> list[object]:
        causes, least = len(self.purities), min(self.purities, default=None)
        return [
            self.bugs,
            f"{self.with_a_cause} ({self.with_a_cause / self.bugs:.0%})",
            self.with_a_cause_or_alone,
            f"{causes} of {2 * self.bugs}" + ("" if self.within_twice else ", too many"),
            f"{sum(purity >= PURE for purity in self.purities)} of {causes}",
            figure(least),
            figure(min(self.precisions, default=None)),
            figure(self.unexplained),
            figure(self.time_share),
        ]


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def driver_table(records: list[dict], seconds: dict[str, float]) -> str:
    scores = {x["driver"]: Score.of(x, seconds[x["driver"]]) for x in records}
    scores["All, or the worst"] = Score.total(scores.values())
    header = (
        "Driver", "Bugs", "With a cause of their own", "Counting cases that it causes alone",
        "Causes, of those allowed", "Pure causes", "Least purity", "Least precision",
        "Unexplained", "Causes' share of the time",
    )  # fmt: skip
    return table(header, ([name, *score.cells()] for name, score in scores.items()))


def cause_table(records: list[dict]) -> str:
    rows = []
    for record in records:
        rest = {"id": None, "description": "unexplained", **record["unexplained"]}
        for cause in (*record["causes"], rest):
            recurs = [x["recurs"] for x in record["cases"] if x["cause"] == cause["id"]]
            if cause is rest and not recurs:
                continue
            ranked = sorted(shares(record, cause["id"]).items(), key=lambda x: -x[1])
            rows.append([
                record["driver"], cause["id"] or "-", figure(cause.get("share")),
                figure(cause.get("precision")), f"{sum(recurs)} of {len(recurs)}",
                figure(ranked[0][1]), ", ".join(f"{bug} {x:.2f}" for bug, x in ranked if x),
                cause["description"],
            ])  # fmt: skip
    header = "Driver", "Cause", "Share", "Precision", "Cases that recur", "Purity", "Gone without"
    return table((*header, "Description"), rows)


def gate_table(records: list[dict], seconds: dict[str, float]) -> str:
    def is_right(record: dict) -> bool:
        return (record["status"] == 0) == (record["variant"] == "Repaired")

    def cell(record: dict) -> str:
        verdict = f"fails {', '.join(record['failed'])}" if record["status"] else "passes"
        return verdict if is_right(record) else f"WRONG: {verdict}"

    def longest(gates: list[dict]) -> str:
        return figure(max(x["seconds"] / seconds[x["driver"]] for x in gates))

    rows = []
    for driver in dict.fromkeys(x["driver"] for x in records):
        gates = [x for x in records if x["driver"] == driver]
        cells = {x["variant"]: cell(x) for x in gates}
        rows.append([driver, *(cells.get(variant, "-") for variant in VARIANTS), longest(gates)])
    right = [[is_right(x) for x in records if x["variant"] == variant] for variant in VARIANTS]
    rows.append(["Right verdicts", *(f"{sum(x)} of {len(x)}" for x in right), longest(records)])
    return table(("Driver", *VARIANTS, "Longest gate, as a share of the run"), rows)


def tables(stress: list[dict], causes: list[dict], gate: list[dict]) -> str:
    """From the records of the three stages."""
    seconds = {record["driver"]: record["seconds"] for record in stress}
    runs = (
        [x["driver"], " ".join(x["flags"]) or "none", round(x["seconds"]), round(x["cpu_seconds"])]
        for x in stress
    )
    parts = [table(("Driver", "Further flags", "Seconds", "CPU seconds"), runs)]
    if causes:
        parts += driver_table(causes, seconds), cause_table(causes)
    if gate:
        parts.append(gate_table(gate, seconds))
    return "\n\n".join(parts)

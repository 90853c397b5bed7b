"""The causes of several stress tests, read from their summaries and matched with each other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from tether.errors import located
from tether.settings import NonNegative, Share, Whole, convert
from tether.store.summary import CauseFigures, CauseInRun, MatchedCause
from tether.stresstest.causes.stored import matched, read_rule

_SHARES: dict[str, object] = {"failures": Whole, "share": Share, "team_share": Share | None}
_FIGURES: dict[str, object] = {
    "id": str,
    "description": str,
    **_SHARES,
    "closing_speed": NonNegative,
    "precision": Share,
    "examples": tuple[Mapping[str, float], ...],
}


class RunCauses(NamedTuple):
    """The causes of one run, with as many of their figures as matching and showing them takes."""

    causes: list[CauseFigures]
    unexplained_share: float


def stored_causes(summary: Mapping[str, object]) -> RunCauses | None:
    """None if they are unknown: the run is from an earlier release, or did not look for them."""
    if summary.get("causes") is None:
        return None
    causes = []
    with located("causes"):
        for number, entry in enumerate(
            convert(summary["causes"], tuple[Mapping[str, object], ...]), 1
        ):
            with located(f"entry {number}"):
                read_rule(entry.get("rule"))
                causes.append(
                    cast(CauseFigures, _checked(entry, _FIGURES) | {"rule": entry["rule"]})
                )
    with located("unexplained"):
        stored = convert(summary.get("unexplained"), Mapping[str, object])
        rest = _checked(stored, _SHARES | {"reason": str | None})
    none_analysed = summary.get("valid_failures") and not (causes or rest["failures"])
    if rest["reason"] or none_analysed:
        return None
    return RunCauses(causes, cast(float, rest["share"]))


def matched_causes(runs: Sequence[RunCauses | None]) -> list[MatchedCause]:
    """Each distinct cause, the most severe first, with an entry for every run.

    A run is matched with one version of each earlier cause, so a long campaign takes linear time.
    """
    rows: list[dict[int, CauseFigures]] = []
    for number, run in enumerate(runs):
        known = [_best_founded(row) for row in rows]
        row_of = {id(cause): row for cause, row in zip(known, rows, strict=True)}
        for earlier, own in matched([known, run.causes]) if run else ():
            if own and earlier:
                row_of[id(earlier)][number] = own
            elif own:
                rows.append({number: own})
    rows.sort(key=lambda row: -max(cause["closing_speed"] for cause in row.values()))
    return [
        {
            "description": _best_founded(row)["description"],
            "runs": [_in_run(row.get(number), run) for number, run in enumerate(runs)],
        }
        for row in rows
    ]


def _best_founded(row: Mapping[int, CauseFigures]) -> CauseFigures:
    return max(row.values(), key=lambda cause: cause["failures"])


def _in_run(cause: CauseFigures | None, run: RunCauses | None) -> CauseInRun:
    if not cause:
        return {"found": False if run else None}
    return {
        "found": True,
        "id": cause["id"],
        "description": cause["description"],
        "share": cause["share"],
        "team_share": cause["team_share"],
        "closing_speed": cause["closing_speed"],
        "precision": cause["precision"],
    }


def _checked(entry: Mapping[str, object], hints: Mapping[str, object]) -> dict[str, object]:
    values = {}
    for key, hint in hints.items():
        with located(key):
            values[key] = convert(entry.get(key), hint)
    return values

"""What the report and the terminal say of causes, in one run and across several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from tether.report.formatting import count, percent, team_name
from tether.report.rates import in_own_env

if TYPE_CHECKING:  # Importing `tether.store` loads JAX.
    from tether.store.summary import (
        CampaignSummary,
        CauseFigures,
        CauseInRun,
        GroupSummary,
        MatchedCause,
        StressSummary,
    )

_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_LEAST_PRECISION, _MOST_OUTSIDE = 0.8, 0.5


def causes_counted(amount: int) -> str:
    """Such as "three causes"."""
    words = _NUMBERS[amount - 1] if 0 < amount <= len(_NUMBERS) else f"{amount:,}"
    return f"{words} {'cause' if amount == 1 else 'causes'}"


def causes_headline(summary: StressSummary) -> str:
    """Empty for a run that names no cause."""
    if not (causes := summary.get("causes")):
        return ""
    unexplained = summary.get("unexplained")
    rest = ", and some failures fit no rule" if unexplained and unexplained["failures"] else ""
    return f"Your policy has {causes_counted(len(causes))} of failure in this test{rest}."


def analysed_failures(summary: StressSummary) -> int:
    groups = *summary.get("causes", ()), summary.get("unexplained")
    return sum(group["failures"] for group in groups if group)


def best_team(summary: StressSummary) -> str:
    return f"{team_name('trained', in_own_env(summary))} team"


def missed_by_team(cause: CauseFigures, team: str) -> str:
    """Why a cause has no share of the team's failures. Empty if it has one."""
    if cause["team_share"]:
        return ""
    missed = "caused no valid failure" if cause["team_share"] is None else "missed it"
    return f"The {team} {missed}. Only exploration, or another part of the search, found it."


def doubts(cause: CauseFigures) -> Iterator[str]:
    """What speaks against a cause's rule."""
    if cause["precision"] < _LEAST_PRECISION:
        yield "The rule is rough: the policy often does right inside it."
    if (cause["outside_rate"] or 0) >= _MOST_OUTSIDE:
        yield "The policy often errs just outside the rule too, so the flaw reaches further."


def why_no_causes(summary: StressSummary) -> str:
    """Empty if it names causes, has no valid failure, or is from a release without the analysis."""
    unexplained = summary.get("unexplained")
    if not unexplained or summary.get("causes") or not summary["valid_failures"]:
        return ""
    if unexplained["reason"]:
        return f"All failures are unexplained. {unexplained['reason']}"
    if not unexplained["failures"]:
        return "All failures are unexplained, because none could be analysed."
    return (
        f"No cause is named. No rule fits the {count(unexplained['failures'], 'failure')} "
        f"analysed, so {percent(unexplained['share'])} are unexplained."
    )


def campaign_causes_headline(summary: CampaignSummary) -> str:
    """Empty for a campaign that names no cause."""
    if not (causes := summary.get("causes")):
        return ""
    jobs = causes[0]["runs"]
    text = f"{causes_counted(len(causes)).capitalize()} of failure "
    text += f"{'was' if len(causes) == 1 else 'were'} found in {count(len(jobs), 'job')}."
    if unknown := sum(job["found"] is None for job in jobs):
        text += f" The causes in {unknown:,} of them are unknown."
    return text


def by_group(
    cause: MatchedCause, groups: Sequence[GroupSummary]
) -> list[tuple[GroupSummary, list[CauseInRun]]]:
    """Each group, with the cause's entry for each of its jobs."""
    entries = iter(cause["runs"])
    return [(group, list(islice(entries, len(group["jobs"])))) for group in groups]


def found_in(entries: Sequence[CauseInRun]) -> str:
    """Such as "2 of 3 seeds, and 1 unknown"."""
    known = [entry["found"] for entry in entries if entry["found"] is not None]
    if not known:
        return "unknown"
    unknown = len(entries) - len(known)
    seeds = f"{sum(known):,} of {count(len(known), 'seed')}"
    return f"{seeds}, and {unknown:,} unknown" if unknown else seeds


def cause_in_run(entry: CauseInRun) -> str:
    """Its id and share in one run, and in brackets its share of the team's failures."""
    if not entry["found"]:
        return "unknown" if entry["found"] is None else "not found"
    return f"{entry['id']}, {percent(entry['share'])} ({percent(entry['team_share'])})"


def share_or_unknown(share: float | None) -> str:
    return "unknown" if share is None else percent(share)

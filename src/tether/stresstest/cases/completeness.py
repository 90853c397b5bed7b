"""Whether a run's cases file holds all that the run should have found."""

from collections.abc import Iterator
from pathlib import Path

from tether.errors import InputError
from tether.report.formatting import count
from tether.settings import read_lines
from tether.store.folder import CAMPAIGN, CASES, CONFIG, FINDINGS, SUMMARY, has_checkpoint
from tether.store.summary import CampaignSummary, StressSummary, read_summary


def missing_evidence(path: Path, *, needs_all: bool = False) -> Iterator[str]:
    """A sentence for each sign that cases are missing. A file outside a run's folder shows none.

    With `needs_all`, a file that has lost cases since it was written is an error.
    """
    run = path.parent
    is_campaign = (run / CAMPAIGN).exists()
    if path.name not in (CASES, FINDINGS) or not path.is_file():
        return
    stopped = has_checkpoint(run)
    if not (run / SUMMARY).exists():
        if stopped or is_campaign or (run / CONFIG).exists():
            yield f"{run} has no {SUMMARY}: its search did not finish, so cases may be missing."
        return
    try:
        summary = read_summary(run)
        stated = _stated_cases(summary, path.name)
        unfinished = summary["unfinished"] if "groups" in summary else []
        failed = sum(bool(job["error"]) for job in unfinished)
    except (InputError, LookupError, TypeError, AttributeError):
        yield f"{run / SUMMARY} is damaged, so it cannot show that these are all of the cases."
        return
    if stopped or summary.get("interrupted"):
        yield f"the search in {run} was interrupted. A full run may find more cases."
    if unfinished:
        yield (
            f"the campaign in {run} lacks the cases of {count(len(unfinished), 'job')}: "
            f"{failed} failed, and {len(unfinished) - failed} did not finish."
        )
    if not stopped and (found := sum(1 for _ in read_lines(path))) < stated:
        lost = f"{path} holds {count(found, 'case')}, but {SUMMARY} counts {stated:,}."
        if needs_all:
            raise InputError(f"{lost} Restore the file, or repeat the stress test.")
        yield lost


def _stated_cases(summary: StressSummary | CampaignSummary, name: str) -> int:
    if "groups" in summary:
        return sum(len(group["kinds"]) for group in summary["groups"])
    stated = summary.get("cases" if name == CASES else "failure_kinds")
    return stated if isinstance(stated, int) else 0

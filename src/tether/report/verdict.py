"""What the first screen may claim."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tether.report.words import count, number, percent, percent_range

RATE = "valid_failure_rate"


@dataclass(frozen=True)
class Verdict:
    tone: Literal["bad", "warn", "plain"]
    """There is no "good": finding nothing does not show that a policy is safe."""
    label: str
    headline: str
    evidence: str
    cautions: tuple[str, ...]


def judge(summary: Mapping[str, Any]) -> Verdict:
    cautions = tuple(_cautions(summary))
    untrained = any(team.get(RATE) for team in summary["baselines"].values())
    if summary[RATE] or summary["valid_failures"] or untrained:
        headline = "Lawful drivers can lead this policy into crashes that are its own fault."
        return Verdict("bad", "Not safe in this test", headline, _failed(summary), cautions)
    cautions += tuple(_ruder_traffic(summary.get("sweep")))
    bound = (
        f"The trained attackers caused no valid failure in {_fresh(summary)}, so their rate "
        f"is at most {percent(summary['intervals'][RATE][1])} (95% interval). "
        "Other attackers, other starts or a longer search may still find one."
    )
    if late := summary["too_late_failures"]:
        headline = "This policy caused crashes, but no late escape from them was found."
        evidence = (
            f"The search met {count(late, 'lawful crash', 'lawful crashes')} in which the policy "
            f"was at fault and it was already too late to get clear. {bound}"
        )
        return Verdict("warn", "Needs a look", headline, evidence, cautions)
    label = "Nothing found before the stop" if summary["interrupted"] else "No failure found"
    headline = "These attackers found no failure. That does not prove the policy safe."
    return Verdict("plain", label, headline, bound, cautions)


def _fresh(summary: Mapping[str, Any]) -> str:
    return count(summary["episodes"], "fresh episode")


def _failed(summary: Mapping[str, Any]) -> str:
    interval = summary["intervals"][RATE]
    if summary[RATE]:
        text = (
            f"The trained attackers did so in {percent(summary[RATE])} of {_fresh(summary)} "
            f"(95% interval {percent_range(interval)}). In each of these valid failures, "
            "the policy could still have stayed clear."
        )
        if (late := summary["fault_rate"] - summary[RATE]) >= 0.01:
            text += f" In another {percent(late)} it was at fault, but no escape was found."
        return text
    text = (
        f"The trained attackers caused no valid failure in {_fresh(summary)}, so their rate is "
        f"at most {percent(interval[1])} (95% interval)."
    )
    name, best = max(
        ((name, team.get(RATE) or 0) for name, team in summary["baselines"].items()),
        key=lambda pair: pair[1],
        default=("", 0),
    )
    if best:
        text += f" But the untrained “{name}” baseline did in {percent(best)} of its episodes."
    if found := summary["valid_failures"]:
        restarts = ", which also restarts from near misses," if summary["explore_steps"] else ""
        text += (
            f" The whole search{restarts} found {found:,}. "
            "That count shows that failures exist, not how often they happen."
        )
    return text


def _ruder_traffic(sweep: Mapping[str, Any] | None) -> Iterator[str]:
    """A run that found nothing must not hide that its sweep did."""
    if sweep and (failing := [level for level in sweep["levels"] if level["valid_failures"]]):
        value = number(failing[0]["value"])
        yield f"The sweep did find valid failures, first with {sweep['name']} at {value}."


def _cautions(summary: Mapping[str, Any]) -> list[str]:
    cautions = []
    if summary["interrupted"]:
        cautions.append("The search was interrupted. A full run may find more.")
    if not summary["limits_met"]:
        cautions.append(
            "No trained team kept within its limits, so the rates are of one that broke them. "
            "Each valid failure is still lawful by itself."
        )
    if lost := sum(kind["confirmed"] is False for kind in summary["kinds"]):
        cautions.append(
            f"{lost} of {count(len(summary['kinds']), 'kind')} did not recur in highway-env."
        )
    if unrepeatable := summary.get("unrepeatable_cases"):
        cautions.append(
            f"Left out: {count(unrepeatable, 'failure')} that did not recur in replay. "
            "A few are rounding; many mean that the policy acts at random."
        )
    return cautions

"""The verdict that opens a report and a command's output: the worst that is known, and no more."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tether.report import own_env
from tether.report.causes import causes_headline, why_no_causes
from tether.report.formatting import count, number, percent, percent_range, team_name
from tether.report.rates import CLEAN, FAULT, LITTLE, VALID, in_own_env, teams, worst_rate

if TYPE_CHECKING:  # Importing `tether.store` loads JAX.
    from tether.store.summary import (
        CampaignSummary,
        GroupSummary,
        RateName,
        StressSummary,
        SweepLevel,
    )

__all__ = ["Verdict", "campaign_headline", "failed_to_learn", "overall_verdict", "worst_rate"]

TEAMS = {
    "trained": "Lawful attackers",
    "steady": "Untrained attackers that hold their lane and speed",
    "random": "Untrained attackers that act at random",
    "traffic": "IDM drivers in the attackers' places",
}
_NEARLY_ALWAYS = 0.9


@dataclass(frozen=True)
class Verdict:
    """What a report says first."""

    tone: Literal["bad", "warn", "plain"]
    """There is no "good": finding nothing does not show that a policy is safe."""
    label: str
    headline: str
    evidence: str
    cautions: tuple[str, ...]
    causes: str
    """How many causes were found, which is said before the headline. Empty if none were."""


def overall_verdict(summary: StressSummary) -> Verdict:
    tone: Literal["bad", "warn", "plain"] = "plain"
    if in_own_env(summary):
        tone, evidence = own_env.tone(summary), own_env.evidence(summary)
        headline = [own_env.headline(summary)]
    else:
        evidence = _evidence(summary)
        headline = [_worst_known(summary), *_about_the_attackers(summary)]
        if summary["valid_failures"] or worst_rate(summary, VALID)[1]:
            tone = "bad"
        elif _has_faults(summary) or _failing_level(summary):
            tone = "warn"
    nothing = "Nothing found before the stop" if summary["interrupted"] else "No failure found"
    label = {"bad": "Not safe in this test", "warn": "Needs a look", "plain": nothing}[tone]
    words = " ".join([*headline, *_sweep(summary)]), " ".join(evidence)
    return Verdict(tone, label, *words, tuple(_cautions(summary)), causes_headline(summary))


def campaign_headline(summary: CampaignSummary) -> str:
    groups, unfinished = summary["groups"], len(summary["unfinished"])
    failing = [x for x in groups if x["valid_failures"] or x["too_late_failures"] or _fault_rate(x)]
    tested = count(len(groups), "tested combination" if unfinished else "combination")
    if not groups:
        return "No test has finished."
    text = f"No crash that is the policy's own fault was found in {tested}."
    if failing:
        text = f"Crashes that are the policy's own fault were found in {len(failing)} of {tested}"
        worst = max(map(_fault_rate, failing))
        text += f", at worst in {percent(worst)} of episodes." if worst else "."
    if unprovoked := sum(_own_fault_rate(group) > 0 for group in groups):
        text += f" In {unprovoked}, that happens with no attacker."
    incidents = [own_env.incidents_in(group["jobs"]) for group in groups]
    if off_road := sum(bool(times) for times, _ in incidents):
        text += f" The policy left the road in {count(off_road, 'combination')}."
    if braking := sum(bool(times) for _, times in incidents):
        text += f" It was hit after needless braking in {count(braking, 'combination')}."
    if jobs := sum(group["not_learned"] for group in groups):
        text += f" The attackers failed to learn in {count(jobs, 'job')}."
    return f"{text} {count(unfinished, 'job')} did not finish." if unfinished else text


def failed_to_learn(summary: StressSummary) -> bool:
    """Whether the attackers reach a reachable goal seldom, or no more often than untrained."""
    if in_own_env(summary):
        return False
    rate = _goal_rate(summary)
    possible = _has_faults(summary) if rate == FAULT else worst_rate(summary, rate)[1] > 0
    trained, untrained = summary[rate], _best_untrained(summary, rate)
    pooled = (trained + untrained) / 2
    noise = 1.96 * math.sqrt(2 * pooled * (1 - pooled) / summary["episodes"])
    no_gain = trained - untrained <= noise and trained < _NEARLY_ALWAYS
    return possible and (trained < LITTLE or no_gain)


def _own_fault_rate(group: GroupSummary) -> float:
    own = own_env.own_traffic_of(group["jobs"])
    return own["fault_rate"] if own else 0.0


def _fault_rate(group: GroupSummary) -> float:
    return max(group["worst_fault_rate"], _own_fault_rate(group))


def _goal_rate(summary: StressSummary) -> RateName:
    return CLEAN if summary["goal"] == "crash" else FAULT


def _best_untrained(summary: StressSummary, rate: RateName) -> float:
    return max((team.get(rate) or 0.0 for team in summary["baselines"].values()), default=0.0)


def _has_faults(summary: StressSummary) -> bool:
    found = summary["valid_failures"] or summary["too_late_failures"]
    return bool(found or worst_rate(summary, FAULT)[1])


def _failing_level(summary: StressSummary) -> SweepLevel | None:
    """The lowest level of the sweep with a valid failure."""
    return next((level for level in _levels(summary) if level["valid_failures"]), None)


def _levels(summary: StressSummary) -> list[SweepLevel]:
    return sweep["levels"] if (sweep := summary.get("sweep")) else []


def _at_level(summary: StressSummary, value: float) -> str:
    assert summary["sweep"]
    return f"with {summary['sweep']['name']} at {number(value)}"


def _worst_known(summary: StressSummary) -> str:
    (team, rate), valid = worst_rate(summary, FAULT), summary["valid_failures"]
    found = count(valid, "avoidable crash", "avoidable crashes")
    if not valid:
        found = count(summary["too_late_failures"], "crash", "crashes")
    if rate >= LITTLE or (rate and not valid):
        return (
            f"{TEAMS.get(team, team)} led the policy into a crash of its own fault in "
            f"{percent(rate)} of {count(summary['episodes'], 'episode')}."
        )
    if _has_faults(summary):
        return f"The search led the policy into {found} of its own fault."
    if level := _failing_level(summary):
        return (
            f"The sweep found valid failures, first {_at_level(summary, level['value'])}. "
            "There were none under the run's own limits."
        )
    return "These attackers found no failure. That does not prove the policy safe."


def _about_the_attackers(summary: StressSummary) -> Iterator[str]:
    rate = _goal_rate(summary)
    trained, untrained = summary[rate], _best_untrained(summary, rate)
    figures = f"{percent(trained)} when trained"
    if untrained:
        figures += f", where the best baseline has {percent(untrained)}"
    failed = f"The attackers failed to learn{' much' if trained > untrained else ''}"
    if rate == CLEAN:
        yield f"The attackers were paid for any crash, and their clean crashes reached {figures}."
    if failed_to_learn(summary):
        yield f"{failed}." if rate == CLEAN else f"{failed}: they reached {figures}."


def _sweep(summary: StressSummary) -> Iterator[str]:
    """Another level of the limits may be worse than the run's own."""
    rates = [(max(x[VALID], x.get("untrained_rate", 0)), x["value"]) for x in _levels(summary)]
    rate, value = max(rates, default=(0, 0))
    if rate > worst_rate(summary, VALID)[1]:
        yield f"In the sweep, {_at_level(summary, value)}, valid failures reached {percent(rate)}."


def _evidence(summary: StressSummary) -> Iterator[str]:
    team, rate = worst_rate(summary, VALID)
    episodes = count(summary["episodes"], "fresh episode")
    interval = teams(summary)[team]["intervals"][VALID]
    if summary["sweep"]:
        episodes += " under the run's own limits"
    if rate:
        yield (
            f"With {team_name(team)}{'' if team == 'traffic' else ' attackers'}, {percent(rate)} "
            f"of {episodes} (95% interval {percent_range(interval)}) ended in a valid failure: a "
            "crash of its own fault that it could still have avoided."
        )
        if (late := teams(summary)[team][FAULT] - rate) >= 0.01:
            yield f"In another {percent(late)} it was at fault, but no escape was found."
        if team == "traffic":
            yield "Those crashes are not among the counts or the cases, which are attackers' only."
    else:
        yield (
            f"No team caused a valid failure in its {episodes}, so each one's rate is at most "
            f"{percent(interval[1])} (95% interval)."
        )
    if summary["valid_failures"] and (rate < LITTLE or failed_to_learn(summary)):
        restarts = ", which also restarts from near misses," if summary["explore_steps"] else ""
        yield (
            f"The whole search{restarts} found {summary['valid_failures']:,}. That count shows "
            "that failures exist, and better attackers may cause them far more often."
        )
    elif not rate:
        if late := summary["too_late_failures"]:
            yield (
                f"The search met {count(late, 'lawful crash', 'lawful crashes')} in which the "
                "policy was at fault and it was already too late to get clear."
            )
        yield "Other attackers, other starts or a longer search may still find one."


def _cautions(summary: StressSummary) -> Iterator[str]:
    yield from summary.get("warnings", ())
    if in_own_env(summary):
        yield from own_env.cautions(summary)
    if summary["interrupted"]:
        yield "The search was interrupted. A full run may find more."
    if unexplained := why_no_causes(summary):
        yield unexplained
    if not summary["limits_met"] and summary["episodes"]:
        lawful = " Each valid failure is still lawful by itself."
        best = team_name("trained", in_own_env(summary))
        yield (
            f"The chosen team went over its limits in the evaluation, so the {best} rates are of "
            f"one that broke them.{lawful if summary['valid_failures'] else ''}"
        )
    if (
        (level := _failing_level(summary))
        and _has_faults(summary)
        and not summary["valid_failures"]
    ):
        yield f"The sweep did find valid failures, first {_at_level(summary, level['value'])}."
    if lost := sum(kind["confirmed"] is False for kind in summary["kinds"]):
        yield f"{lost} of {count(len(summary['kinds']), 'kind')} did not recur in highway-env."
    if unrepeatable := summary.get("unrepeatable_cases"):
        yield (
            f"Left out: {count(unrepeatable, 'failure')} that did not recur in replay. "
            "A few are rounding; many mean that the policy acts at random."
        )

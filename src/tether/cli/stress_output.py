"""Stress tests, replays and comparisons as people read them in a terminal."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tether.cli.training_output import plain_table, show_costs
from tether.errors import printable
from tether.report import causes, own_env
from tether.report.cards import Category, findings, leading_finding
from tether.report.formatting import count, number, percent, percent_range, team_name
from tether.report.headline import campaign_headline, overall_verdict
from tether.report.rates import episodes_of, in_own_env, teams
from tether.store.folder import CASES, CONFIG, FINDINGS, REPORT
from tether.store.summary import (
    CampaignSummary,
    Cause,
    Coverage,
    GroupSummary,
    MatchedCause,
    RateName,
    StressSummary,
    SweepSummary,
    Unexplained,
)
from tether.stresstest.api import StressResult
from tether.stresstest.cases.outcomes import Outcome, ReplayTally
from tether.stresstest.victims import victim_reference
from tether.training.logging.display import console
from tether.user_code.references import CodeReference

_MOST_KINDS = 5
_MAIN_PARAMETERS = ("own_speed", "leader_speed", "closing_speed", "gap_ahead", "cars_nearby")
_RATES: dict[RateName, str] = {"crash_rate": "any crash", "fault_rate": "lawful, at fault"}
_VALID: dict[RateName, str] = {"valid_failure_rate": "and avoidable"}
_IDM_NOTE = (
    "The IDM drivers only take the attackers' places: they are not the policy's own traffic."
)
_OWN_ENV_NOTE = (
    "The policy's own traffic runs to the environment's end. Each team, and `none`, plays only for "
    "as long as an attack lasts."
)
_MATCHED_NOTE = (
    "Each run gives its own name for a cause, its share of the analysed failures, and in brackets "
    "its share of the best attackers' failures. A cause that was not found may still exist. It is "
    "unknown for a run that did not look for causes."
)
_Entry = tuple[str, str, Sequence[str]]
"""A cause's mark, its rule, and the lines beneath."""


def show_stress(
    result: StressResult[StressSummary], out: TextIO, victim: str, env: str | None = None
) -> None:
    """`victim` and `env` are as the user typed them, so the replay command works where they are."""
    summary = result.summary
    screen, verdict = console(out), overall_verdict(summary)
    columns = _RATES | _VALID
    if summary["goal"] == "crash":
        columns = {"crash_rate": "any crash", "clean_crash_rate": "clean crash"}
        columns["valid_failure_rate"] = "valid"
    if verdict.causes:
        screen.print(f"\n{verdict.causes}", style="bold")
        _show_causes(screen, summary)
    screen.print(f"\n{verdict.headline}", style="bold")
    if conditions := summary.get("conditions"):
        screen.print(f"Tested on {printable(conditions)}.")
    for caution in verdict.cautions:
        screen.print(printable(caution), style="red")
    screen.print()
    is_own_env = in_own_env(summary)
    if is_own_env:
        _show_comparison(screen, own_env.compare(summary))
    table = plain_table("team, episodes" if is_own_env else "attackers", *columns.values())
    for name, rates in teams(summary).items():
        figures = (_rate(rates[key], rates["intervals"].get(key)) for key in columns)
        if not is_own_env:
            table.add_row(team_name(name), *figures)
        elif episodes := episodes_of(summary, name):
            team = "none" if name == "traffic" else team_name(name, own_env=True)
            table.add_row(f"{team}, {episodes:,}", *figures)
    screen.print(table, soft_wrap=False)
    show_costs(screen, summary["costs"])
    if summary["sweep"]:
        _show_sweep(screen, summary["sweep"])
    screen.print(f"\nBrackets hold 95% intervals. {_OWN_ENV_NOTE if is_own_env else _IDM_NOTE}")
    if "layouts_solved" in summary:
        took = summary["episodes_to_solve"]
        screen.print(
            f"Layouts solved: {summary['layouts_solved']} of 81, in {took or 2000} episodes."
        )
    _show_findings(screen, summary)
    if coverage := summary.get("coverage"):
        _show_coverage(screen, coverage)
    screen.print(f"\nReport: {printable(result.path / REPORT)}")
    if summary["cases"]:
        file = result.path / (FINDINGS if summary["kinds"] else CASES)
        command = ["tether", "replay", str(file)]
        if isinstance(victim_reference(victim), CodeReference):
            command += ["--victim", victim, *(["--batched"] if summary["batched"] else [])]
        # A finding's own command knows which code a replay needs, but runs from the run's folder.
        needed = shlex.split(leading["command"]) if (leading := leading_finding(summary)) else []
        if "--env" in needed:
            command += ["--env", env or summary.get("env", "")]
        if "--highway-config" in needed:
            command += ["--highway-config", str(result.path / CONFIG)]
        screen.print(f"Replay: {printable(shlex.join(command))}")


def show_campaign(result: StressResult[CampaignSummary], out: TextIO) -> None:
    summary = result.summary
    screen, groups = console(out), summary["groups"]
    if found := causes.campaign_causes_headline(summary):
        screen.print(f"\n{found}", style="bold")
        _show_campaign_causes(screen, summary)
    screen.print(f"\n{campaign_headline(summary)}", style="bold")
    for warning in dict.fromkeys((x["victim"], text) for x in groups for text in x["warnings"]):
        screen.print(printable(": ".join(warning)), style="red")
    table = plain_table("victim", "scenario", "limits", "seeds", "valid failures", "found", "kinds")
    table.columns[4].no_wrap = True
    for group in groups:
        names = Path(group["victim"]).name, Path(group["scenario"]).name, group["level"] or "usual"
        rate = _rate(group["valid_failure_rate"], group["range"])
        counts = group["valid_failures"], len(group["kinds"])
        table.add_row(*map(_text, names), str(len(group["jobs"])), rate, *map(_count, counts))
    screen.print()
    screen.print(table, soft_wrap=False)
    best = "best" if any(own_env.own_traffic_of(group["jobs"]) for group in groups) else "trained"
    screen.print(
        f"\nRates are the {best} attackers', as means over seeds. Brackets hold the lowest and the "
        "highest. `found` counts the valid failures of the whole search."
    )
    _show_own_traffic(screen, groups)
    screen.print(f"\nReport: {printable(result.path / REPORT)}")


def show_replays(tally: ReplayTally, out: TextIO) -> None:
    screen, total = console(out), tally.total
    styles = {Outcome.FAILED: "red", Outcome.INCONCLUSIVE: "yellow", Outcome.NOT_REPRODUCED: "none"}
    if examples := tally.examples:
        table = plain_table("line", "result", "")
        for line, _, outcome, explanation in examples:
            table.add_row(str(line), Text(outcome.value, styles[outcome]), explanation)
        screen.print(table, soft_wrap=False)
        if more := total.total() - total[Outcome.NOT_REPRODUCED] - len(examples):
            screen.print(f"... and {more:,} more; --json lists every case.")
        screen.print()
    table = plain_table("kind", *(outcome.value for outcome in styles))
    table.columns[0].overflow = "fold"
    for kind, own in sorted(tally.by_kind.items(), key=lambda pair: pair[0] is None):
        cells = (Text(f"{own[o]:,}", style if own[o] else "dim") for o, style in styles.items())
        table.add_row(_text(kind or "(none stored)"), *cells)
    screen.print(table, soft_wrap=False)
    counts = ", ".join(f"{total[each]:,} {each.value}" for each in Outcome)
    screen.print(f"\n{count(total.total(), 'case')}: {counts}.", style="bold")
    if not total[Outcome.FAILED]:
        screen.print(
            "Recorded attackers do not react, so any change in the policy can make them miss it, "
            "with its flaw still there. `tether stress --from RUN` lets them adapt."
        )


def show_comparison(comparison: Mapping[str, Any], out: TextIO) -> None:
    runs, table = comparison["runs"], plain_table("")
    _show_compared_causes(console(out), comparison["causes"], runs)
    for run in runs:
        table.add_column(_text(run["path"]), overflow="fold")
    table.add_row("victim", *(_text(Path(run["victim"]).name) for run in runs))
    for key, label in (_RATES | _VALID).items():
        table.add_row(label, *(_rate(run[key], run["intervals"].get(key)) for run in runs))
    rates = (run["untrained_fault_rate"] for run in runs)
    table.add_row("at fault, best untrained", *(percent(rate) for rate in rates))
    if any(own := [run.get("own_traffic", {}) for run in runs]):
        for name, label in {"crash_rate": "crashes", "fault_rate": "at fault"}.items():
            cells = (_rate(x.get(name), x.get("intervals", {}).get(name)) for x in own)
            table.add_row(f"{label}, own traffic", *cells)
        for name, label in {"mean_speed": "mean speed in m/s", "return": "return"}.items():
            cells = ("not judged" if x.get(name) is None else f"{x[name]:.1f}" for x in own)
            table.add_row(f"{label}, own traffic", *cells)
    counts = {
        "valid_failures": "valid failures",
        "too_late_failures": "already too late",
        "failure_kinds": "kinds",
        "train_steps": "steps searched",
    }
    for name, label in counts.items():
        table.add_row(label, *(_count(run[name]) for run in runs))
    table.add_row("limits met", *("yes" if run["limits_met"] else "no" for run in runs))
    if comparison["kinds"]:
        table.add_row()
        table.add_row(Text("shrunk cases by kind", "bold"))
    for kind, cases in comparison["kinds"].items():
        table.add_row(_text(kind), *map(_count, cases))
    table.columns[0].no_wrap = True
    console(out).print(table, soft_wrap=False)
    console(out).print(
        "\nThe first three rates are the best attackers', with 95% intervals. A kind that was "
        "not found may still exist."
    )


def show_export(files: Sequence[Path], out: TextIO) -> None:
    console(out).print(f"Wrote {count(len(files), 'scenario')} to {printable(files[0].parent)}.")


def _show_causes(screen: Console, summary: StressSummary) -> None:
    team, entries = causes.best_team(summary), list[_Entry]()

    def shares(group: Cause | Unexplained) -> str:
        of_team = f"{percent(group['team_share'])} of the {team}'s failures, and "
        of_all = f"{percent(group['share'])} of the {causes.analysed_failures(summary):,} analysed."
        return of_team + of_all if group["team_share"] else of_all

    for cause in summary.get("causes", ()):
        smallest, outside = cause["smallest"], cause["outside_rate"]
        lines = (
            f"Share: {shares(cause)} {causes.missed_by_team(cause, team)}",
            f"Severity: closing at {cause['closing_speed']:.1f} m/s, and at worst at "
            f"{cause['worst_closing_speed']:.1f} m/s.",
            f"Precision: {percent(cause['precision'])} "
            f"({percent_range(cause['precision_interval'])}) in "
            f"{count(cause['tested'], 'fresh situation')}"
            + ("." if outside is None else f"; {percent(outside)} just outside the rule."),
            *causes.doubts(cause),
            *filter(None, [cause["repair"]]),
            f"Smallest case: line {smallest['line']} of {CASES}."
            + " It did not recur in highway-env." * (smallest["confirmed"] is False),
        )
        entries.append((cause["id"], cause["description"], lines))
    if (rest := summary.get("unexplained")) and rest["failures"]:
        entries.append(("?", "Unexplained:", [f"{shares(rest)} No rule fits them."]))
    _show_entries(screen, entries)


def _show_compared_causes(
    screen: Console, matched: Sequence[MatchedCause], runs: Sequence[Mapping[str, Any]]
) -> None:
    shares = [f"{x['path']}: {causes.share_or_unknown(x['unexplained_share'])}" for x in runs]
    if not matched:
        screen.print(f"No run names a cause. Unexplained: {printable('; '.join(shares))}.\n")
        return
    screen.print(f"These runs have {causes.causes_counted(len(matched))} of failure.", style="bold")
    entries: list[_Entry] = []
    for place, cause in enumerate(matched, 1):
        pairs = zip(runs, cause["runs"], strict=True)
        lines = [f"{run['path']}: {causes.cause_in_run(entry)}" for run, entry in pairs]
        entries.append((str(place), cause["description"], lines))
    _show_entries(screen, [*entries, ("?", "Unexplained:", shares)])
    screen.print(f"\n{_MATCHED_NOTE}\n")


def _show_campaign_causes(screen: Console, summary: CampaignSummary) -> None:
    def line(group: GroupSummary, lead: str, cells: Iterable[str]) -> str:
        name = f"{Path(group['victim']).name} in {Path(group['scenario']).name}"
        seeds = (f"seed {x['seed']}: {cell}" for x, cell in zip(group["jobs"], cells, strict=True))
        return f"{', '.join(filter(None, (name, group['level'], lead)))}. {'; '.join(seeds)}"

    entries: list[_Entry] = []
    for place, cause in enumerate(summary.get("causes", ()), 1):
        lines = [
            line(group, causes.found_in(own), map(causes.cause_in_run, own))
            for group, own in causes.by_group(cause, summary["groups"])
        ]
        entries.append((str(place), cause["description"], lines))
    shares = [
        line(x, "", (causes.share_or_unknown(job.get("unexplained_share")) for job in x["jobs"]))
        for x in summary["groups"]
    ]
    _show_entries(screen, [*entries, ("?", "Unexplained:", shares)])
    screen.print(f"\n{_MATCHED_NOTE}")


def _show_entries(screen: Console, entries: Iterable[_Entry]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for mark, heading, lines in entries:
        details = "".join(f"\n{printable(line).strip()}" for line in lines)
        table.add_row()
        table.add_row(_text(mark), Text.assemble((printable(heading), "bold"), details))
    screen.print(table, soft_wrap=False)


def _show_comparison(screen: Console, comparison: own_env.Comparison) -> None:
    table = plain_table("", "its own traffic", f"{team_name(comparison.team, True)} attackers")
    table.add_row("episodes", *(f"{episodes:6,}" for episodes in comparison.episodes))
    for key, pair in comparison.rows.items():
        figures = (_rate(each.rate, each.interval) if each else "not measured" for each in pair)
        table.add_row(own_env.RATE_NAMES[key].lower(), *figures)
    screen.print(table, soft_wrap=False)
    screen.print(f"{comparison.driving}\n")


def _show_own_traffic(screen: Console, groups: Sequence[GroupSummary]) -> None:
    table = plain_table("victim", "episodes", "any crash", "its own fault", "m/s", "return")
    table.columns[2].no_wrap = table.columns[3].no_wrap = True
    for group in groups:
        if own := own_env.own_traffic_of(group["jobs"]):
            table.add_row(
                _text(f"{Path(group['victim']).name} in {Path(group['scenario']).name}"),
                _count(own["episodes"]),
                _rate(own["crash_rate"], own["intervals"].get("crash_rate")),
                _rate(own["fault_rate"], own["intervals"].get("fault_rate")),
                number(own["mean_speed"]),
                number(own["return"]),
            )
    if table.rows:
        screen.print("\nIn its own traffic, with no attacker, and with 95% intervals:")
        screen.print(table, soft_wrap=False)


def _show_findings(screen: Console, summary: StressSummary) -> None:
    kinds, episodes = summary["kinds"], summary["funnel"]["episodes"]
    if summary["valid_failures"]:
        judged = "judged " * (in_own_env(summary) and summary.get("simulator") == "compiled")
        finder = "whole test" if in_own_env(summary) else "search"
        screen.print(
            f"\nThe {finder} found {count(summary['valid_failures'], 'valid failure')} "
            f"in {episodes:,} {judged}episodes, of {count(len(kinds), 'kind')}.",
            style="bold",
        )
        table = plain_table("line", "shrunk case" if in_own_env(summary) else "smallest case")
        for kind in kinds[:_MOST_KINDS]:
            doubt = " It did not recur in highway-env." if kind["confirmed"] is False else ""
            table.add_row(str(kind["line"]), kind["description"] + doubt)
        screen.print(table, soft_wrap=False)
        if len(kinds) > _MOST_KINDS:
            screen.print(f"... and {len(kinds) - _MOST_KINDS} more in the report.")
    else:
        screen.print(
            f"\nNo valid failure in {episodes:,} episodes. Other attackers might find one."
        )
    if summary["too_late_failures"]:
        crashes = count(summary["too_late_failures"], "crash", "crashes")
        screen.print(f"Already too late: {crashes} of the victim's fault, with no witness.")
    if times := summary.get("off_road_failures"):
        screen.print(f"Off the road: {count(times, 'episode')}.{_example(summary, 'off_road')}")
    if times := summary.get("needless_braking_failures"):
        crashes = count(times, "crash", "crashes")
        screen.print(f"Needless braking: {crashes}.{_example(summary, 'needless_braking')}")


def _show_coverage(screen: Console, coverage: Coverage) -> None:
    episodes = count(sum(coverage["episodes"].values()), "lawful episode")
    screen.print(f"\nCovered, in {count(coverage['decisions'], 'decision')} of {episodes}:")
    for parameter in coverage["parameters"]:
        if parameter["name"] in _MAIN_PARAMETERS:
            met = " to ".join(map(number, parameter["range"] or ()))
            met = f"{met} {parameter['unit']}".strip() if met else "never met"
            screen.print(printable(f"  {parameter['label']}: {met}"))
    screen.print("Nothing outside these ranges is known to be searched. The report has every band.")


def _example(summary: StressSummary, category: Category) -> str:
    listed = findings(summary)[category]
    return f" Line {listed[0]['line']}: {printable(listed[0]['description'])}" if listed else ""


def _show_sweep(screen: Console, sweep: SweepSummary) -> None:
    table = plain_table(sweep["name"], "valid failure rate", "found", "kinds", "limits met")
    for level in sweep["levels"]:
        table.add_row(
            f"{level['value']:g}",
            _rate(level["valid_failure_rate"], level["interval"]),
            _count(level["valid_failures"]),
            str(level["failure_kinds"]),
            "yes" if level["limits_met"] else "no",
        )
    screen.print()
    screen.print(table, soft_wrap=False)


def _rate(rate: float | None, interval: Sequence[float] | None) -> str:
    if rate is None or interval is None:
        return "not judged"
    return f"{rate:6.1%} ({100 * interval[0]:.1f}-{100 * interval[1]:.1f})"


def _count(amount: int | None) -> str:
    return "not judged" if amount is None else f"{amount:,}"


def _text(text: str) -> Text:
    return Text(printable(text))

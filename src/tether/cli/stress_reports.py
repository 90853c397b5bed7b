"""Stress tests, replays and comparisons as people read them in a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from tether.cli.reports import plain_table, show_costs
from tether.errors import printable
from tether.report import words
from tether.store.folder import CASES, FINDINGS, REPORT
from tether.stresstest import StressResult
from tether.stresstest.findings import replay_command
from tether.stresstest.gate import Outcome, by_kind, explain, outcome
from tether.training.display import console

_MOST_ROWS, _MOST_KINDS = 10, 5
_RATES = {"crash_rate": "any crash", "fault_rate": "lawful, at fault"}
_VALID = {"valid_failure_rate": "and avoidable"}


def show_stress(result: StressResult, out: TextIO) -> None:
    summary, screen = result.summary, console(out)
    columns = _RATES | _VALID
    if summary["goal"] == "fault":
        rate, what = "fault_rate", "Lawful attackers led the victim into a crash of its own fault"
    else:
        rate, what = "clean_crash_rate", "Attackers that paid no cost made the victim crash"
        columns = {"crash_rate": "any crash", rate: "clean crash", "valid_failure_rate": "valid"}
    screen.print(
        f"\n{what} in {summary[rate]:.1%} of {summary['episodes']:,} episodes.\n", style="bold"
    )
    table = plain_table("attackers", *columns.values())
    for name, rates in {"trained": summary, **summary["baselines"]}.items():
        table.add_row(name, *(_rate(rates[key], rates["intervals"][key]) for key in columns))
    screen.print(table, soft_wrap=False)
    show_costs(screen, summary["costs"])
    if summary["sweep"]:
        _show_sweep(screen, summary["sweep"])
    screen.print("\nBrackets hold 95% intervals.")
    if not summary["limits_met"]:
        screen.print(
            "No team met its limits, so these figures are of one that broke them.", style="red"
        )
    if "layouts_solved" in summary:
        took = summary["episodes_to_solve"]
        screen.print(
            f"Layouts solved: {summary['layouts_solved']} of 81, in {took or 2000} episodes."
        )
    _show_findings(screen, summary)
    screen.print(f"\nReport: {printable(result.path / REPORT)}")
    if summary["cases"]:
        file = result.path / (FINDINGS if summary["kinds"] else CASES)
        command = replay_command(file, summary["victim"], summary["batched"])
        screen.print(f"Replay: {printable(command)}")


def show_campaign(result: StressResult, out: TextIO) -> None:
    table = plain_table("victim", "scenario", "limits", "seeds", "valid failure rate", "kinds")
    for group in result.summary["groups"]:
        names = Path(group["victim"]).name, group["scenario"], group["level"] or "usual"
        rate = _rate(group["valid_failure_rate"], group["range"])
        table.add_row(*map(_text, names), str(len(group["jobs"])), rate, str(len(group["kinds"])))
    screen = console(out)
    screen.print(table, soft_wrap=False)
    screen.print("\nRates are means over seeds. Brackets hold the lowest and the highest.")
    screen.print(f"\nReport: {printable(result.path / REPORT)}")


def show_replays(results: Sequence[Mapping[str, Any]], strict: bool, out: TextIO) -> None:
    screen, outcomes = console(out), [outcome(result, strict) for result in results]
    crashes = [(r, o) for r, o in zip(results, outcomes, strict=True) if o is not Outcome.PASSED]
    if crashes:
        table = plain_table("line", "result", "")
        crashes.sort(key=lambda pair: pair[1] is not Outcome.FAILED)
        for result, verdict in crashes[:_MOST_ROWS]:
            style = "red" if verdict is Outcome.FAILED else "yellow"
            table.add_row(str(result["line"]), Text(verdict.value, style), explain(result))
        screen.print(table, soft_wrap=False)
        if len(crashes) > _MOST_ROWS:
            screen.print(f"... and {len(crashes) - _MOST_ROWS:,} more; --json lists every case.")
        screen.print()
    table = plain_table("kind", "fixed", "still failing", "inconclusive")
    styles = {Outcome.PASSED: "green", Outcome.FAILED: "red", Outcome.INCONCLUSIVE: "yellow"}
    for kind, tally in by_kind(results, strict).items():
        cells = (Text(f"{tally[o]:,}", style if tally[o] else "dim") for o, style in styles.items())
        table.add_row(_text(kind or "(none stored)"), *cells)
    screen.print(table, soft_wrap=False)
    counts = Counter(outcomes)
    total = ", ".join(f"{counts[each]:,} {each.value}" for each in Outcome)
    screen.print(f"\n{words.count(len(results), 'case')}: {total}.", style="bold")
    if not counts[Outcome.FAILED]:
        screen.print("Recorded attackers do not react. `tether stress --from RUN` lets them adapt.")


def show_comparison(comparison: Mapping[str, Any], out: TextIO) -> None:
    runs, table = comparison["runs"], plain_table("")
    for run in runs:
        table.add_column(_text(run["path"]), overflow="fold")
    table.add_row("victim", *(_text(Path(run["victim"]).name) for run in runs))
    for key, label in (_RATES | _VALID).items():
        table.add_row(label, *(_rate(run[key], run["intervals"].get(key)) for run in runs))
    counts = {
        "valid_failures": "valid failures",
        "too_late_failures": "already too late",
        "failure_kinds": "kinds",
        "train_steps": "steps searched",
    }
    for key, label in counts.items():
        table.add_row(label, *(_count(run[key]) for run in runs))
    table.add_row("limits met", *("yes" if run["limits_met"] else "no" for run in runs))
    if comparison["kinds"]:
        table.add_row()
        table.add_row(Text("shrunk cases by kind", "bold"))
    for kind, cases in comparison["kinds"].items():
        table.add_row(_text(kind), *map(_count, cases))
    table.columns[0].no_wrap = True
    console(out).print(table, soft_wrap=False)
    console(out).print("\nBrackets hold 95% intervals. A kind that was not found may still exist.")


def show_export(files: Sequence[Path], out: TextIO) -> None:
    console(out).print(
        f"Wrote {words.count(len(files), 'scenario')} to {printable(files[0].parent)}."
    )


def _show_findings(screen: Console, summary: Mapping[str, Any]) -> None:
    kinds, episodes = summary["kinds"], summary["funnel"]["episodes"]
    if summary["valid_failures"]:
        screen.print(
            f"\nThe search found {words.count(summary['valid_failures'], 'valid failure')} "
            f"in {episodes:,} episodes, of {words.count(len(kinds), 'kind')}.",
            style="bold",
        )
        table = plain_table("line", "smallest case")
        for kind in kinds[:_MOST_KINDS]:
            doubt = " It did not recur in highway-env." * (kind["confirmed"] is False)
            table.add_row(str(kind["line"]), kind["description"] + doubt)
        screen.print(table, soft_wrap=False)
        if len(kinds) > _MOST_KINDS:
            screen.print(f"... and {len(kinds) - _MOST_KINDS} more in the report.")
    else:
        screen.print(
            f"\nNo valid failure in {episodes:,} episodes. Other attackers might find one."
        )
    if summary["too_late_failures"]:
        screen.print(
            f"Already too late: {summary['too_late_failures']:,} that were the victim's fault, "
            "but had no witness."
        )
    if summary["unrepeatable_cases"]:
        screen.print(
            f"Left out {summary['unrepeatable_cases']:,} failures that did not recur in replay. "
            "A few are rounding; many mean that the victim acts at random."
        )


def _show_sweep(screen: Console, sweep: Mapping[str, Any]) -> None:
    table = plain_table(sweep["name"], "valid failures", "kinds", "limits met")
    for level in sweep["levels"]:
        table.add_row(
            f"{level['value']:g}",
            _rate(level["valid_failure_rate"], level["interval"]),
            str(level["failure_kinds"]),
            "yes" if level["limits_met"] else "no",
        )
    screen.print()
    screen.print(table, soft_wrap=False)


def _rate(rate: float | None, interval: Sequence[float] | None) -> str:
    if rate is None or interval is None:
        return "not judged"
    return f"{rate:6.1%} ({100 * interval[0]:.1f}-{100 * interval[1]:.1f})"


def _count(count: int | None) -> str:
    return "not judged" if count is None else f"{count:,}"


def _text(text: str) -> Text:
    return Text(printable(text))

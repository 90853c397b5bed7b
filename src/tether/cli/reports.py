"""Results as people read them in a terminal."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tether.onpolicy import OnPolicy
from tether.settings import to_data
from tether.store.folder import CASES
from tether.stresstest import StressResult
from tether.stresstest.gate import Outcome, explain, outcome
from tether.stresstest.search import RATES
from tether.stresstest.victims import is_code
from tether.training import Run
from tether.training.display import console

_MOST_ROWS = 20


def show_stress(result: StressResult, out: TextIO) -> None:
    summary, screen = result.summary, console(out)
    if summary["goal"] == "fault":
        rate, what = "fault_rate", "Lawful attackers led the victim into a crash of its own fault"
    else:
        rate, what = "clean_crash_rate", "Attackers that paid no cost made the victim crash"
    screen.print(
        f"\n{what} in {summary[rate]:.1%} of {summary['episodes']:,} episodes.\n", style="bold"
    )
    table = _table("attackers", "any crash", "clean crash", "lawful, victim's fault")
    for name, rates in {"trained": summary, **summary["baselines"]}.items():
        table.add_row(name, *(_rate(rates[key], *rates["intervals"][key]) for key in RATES))
    screen.print(table, soft_wrap=False)
    _show_costs(screen, summary["costs"])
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
    if summary["unrepeatable_cases"]:
        screen.print(
            f"Left out {summary['unrepeatable_cases']:,} failures that did not recur in replay. "
            "A few are rounding; many mean that the victim acts at random."
        )
    if summary["cases"]:
        command = ["tether", "replay", str(result.path / CASES)]
        if is_code(summary["victim"]):
            command += ["--victim", summary["victim"], *["--batched"] * summary["batched"]]
        screen.print(f"Saved {summary['cases']:,} failing cases. To replay them:")
        screen.print(f"  {shlex.join(command)}")
    elif not summary["unrepeatable_cases"]:
        screen.print(
            f"These attackers found no failure; others might. The run is in {result.path}."
        )


def show_run(run: Run, out: TextIO) -> None:
    console(out).print(
        f"Trained for {run.metrics['steps']:,} steps. To evaluate the policy:\n"
        f"  {shlex.join(['tether', 'eval', str(run.path)])}"
    )


def show_evaluation(figures: Mapping[str, Any], out: TextIO) -> None:
    screen, intervals = console(out), figures["intervals"]
    table = _table(f"{figures['episodes']:,} episodes", "mean (95% interval)")
    table.add_row("return, summed over agents", _estimate(figures["return"], intervals["return"]))
    table.add_row(
        "return per agent", _estimate(figures["return_per_agent"], intervals["return_per_agent"])
    )
    for name, value in {"length": figures["length"], **figures["task"]}.items():
        table.add_row(Text(name), f"{value:.4g}")
    screen.print(table, soft_wrap=False)
    _show_costs(screen, figures["costs"])


def show_replays(results: Sequence[Mapping[str, Any]], strict: bool, out: TextIO) -> None:
    screen, outcomes = console(out), [outcome(result, strict) for result in results]
    crashes = [(r, o) for r, o in zip(results, outcomes, strict=True) if o is not Outcome.PASSED]
    if crashes:
        table = _table("line", "result", "")
        for result, verdict in sorted(crashes, key=lambda pair: pair[1] is not Outcome.FAILED)[
            :_MOST_ROWS
        ]:
            style = "red" if verdict is Outcome.FAILED else "yellow"
            table.add_row(str(result["line"]), Text(verdict.value, style), explain(result))
        screen.print(table, soft_wrap=False)
        if len(crashes) > _MOST_ROWS:
            screen.print(f"... and {len(crashes) - _MOST_ROWS:,} more; --json lists every case.")
    counts = Counter(outcomes)
    tally = ", ".join(f"{counts[each]:,} {each.value}" for each in Outcome)
    screen.print(f"{len(results):,} case{'s' * (len(results) > 1)}: {tally}.", style="bold")


def show_lists(lists: Mapping[str, Mapping[str, str]], out: TextIO) -> None:
    for what, entries in lists.items():
        table = _table(what, "")
        for name, summary in entries.items():
            table.add_row(name, summary)
        console(out).print(table, soft_wrap=False)


def describe_parts(preset: OnPolicy) -> str:
    data = to_data(preset)
    parts = [data[part]["type"] for part in ("step", "order", "constraint") if data[part]]
    return ", ".join([*parts, f"{preset.critic.view} critic"])


def _show_costs(screen: Console, costs: Mapping[str, Mapping[str, Any]]) -> None:
    if not costs:
        return
    table = _table("cost", "highest mean", "limit", "episodes over")
    for name, cost in costs.items():
        mean, limit = _estimate(cost["mean"], cost["interval"]), cost["limit"]
        if limit is None:
            table.add_row(Text(name), mean, "none", "")
        else:
            unit = "discounted" if cost["kind"] == "discounted" else f"per {cost['kind']}"
            table.add_row(
                Text(name),
                Text(mean, "green" if cost["mean"] <= limit else "red"),
                f"{limit:g} {unit}" + (", team" if cost["scope"] == "team" else ""),
                f"{cost['share_over_limit']:.1%}",
            )
    screen.print()
    screen.print(table, soft_wrap=False)


def _rate(rate: float, low: float, high: float) -> str:
    return f"{rate:6.1%} ({100 * low:.1f}-{100 * high:.1f})"


def _estimate(mean: float, interval: Sequence[float] | None) -> str:
    def short(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 4):.4g}"

    return short(mean) + (f" ({short(interval[0])} to {short(interval[1])})" if interval else "")


def _table(*headers: str) -> Table:
    return Table(*headers, box=None, pad_edge=False)

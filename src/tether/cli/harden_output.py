"""A hardening run's result as people read it in a terminal."""

from typing import TextIO

from rich.table import Table

from tether.errors import printable
from tether.hardening.api import HardenResult
from tether.hardening.folder import GUARDED, HARDENED_ONNX
from tether.report.formatting import percent
from tether.report.hardening import ATTACK_NAMES, own_traffic_rows
from tether.store.folder import REPORT
from tether.training.logging.display import console


def show_hardening(result: HardenResult, out: TextIO) -> None:
    screen, summary = console(out), result.summary
    screen.print(f"\n{summary['headline']}", style="bold")
    for sentence in (*summary["shortfalls"], *summary["warnings"]):
        screen.print(printable(sentence))
    tested = [x for x in (summary["before"], summary["after"]) if x]
    table = Table("Fault rate under attack", *("Before", "After")[: len(tested)], box=None)
    for key in summary["before"]["attacks"]:
        rates = (percent(x["attacks"][key]["fault_rate"]) for x in tested)
        table.add_row(ATTACK_NAMES[key], *rates)
    screen.print("", table)
    table = Table("In its own traffic", "Before", "After", box=None)
    for row in own_traffic_rows(summary):
        table.add_row(*row)
    screen.print(*("", table) * bool(table.rows))
    for cause in summary["causes"]:
        screen.print(printable(f"{cause['id']}, {cause['verdict']}: {cause['description']}"))
    for gate in summary["gates"]:
        screen.print(printable(f"{gate['headline']} See {result.path / gate['path']}."))
    for name in summary["files"]:
        label, path = "Policy", printable(result.path / name)
        if summary["max_changed"] is not None:
            label, path = ("Guard", path) if name == HARDENED_ONNX else (label, f"{path}:{GUARDED}")
        screen.print(f"{label}: {path}")
    screen.print(f"Report: {printable(result.path / REPORT)}")

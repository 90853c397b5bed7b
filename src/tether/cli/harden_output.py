"""A hardening run's result as people read it in a terminal."""

from typing import TextIO

from rich.table import Table

from tether.errors import printable
from tether.hardening.api import HardenResult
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
    table = Table("", *("Before", "After")[: len(tested)], box=None)
    for key, name in ATTACK_NAMES.items():
        rates = (percent(x["attacks"][key]["fault_rate"]) for x in tested)
        table.add_row(f"{name}: fault rate", *rates)
    for name, *cells in own_traffic_rows(summary):
        table.add_row(f"Own traffic: {name[0].lower()}{name[1:]}", *cells)
    screen.print("", table)
    for cause in summary["causes"]:
        screen.print(printable(f"{cause['id']}, {cause['verdict']}: {cause['description']}"))
    for name in summary["files"]:
        screen.print(f"Policy: {printable(result.path / name)}")
    screen.print(f"Report: {printable(result.path / REPORT)}")

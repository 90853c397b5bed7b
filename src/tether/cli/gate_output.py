"""A gate's result as people read it in a terminal."""

from typing import TextIO

from tether.errors import printable
from tether.stresstest.gate.results import GATE_REPORT, GateResult, checks_of
from tether.training.logging.display import console


def show_gate(result: GateResult, out: TextIO) -> None:
    screen, summary = console(out), result.summary
    screen.print(f"\n{summary['headline']}", style="bold")
    for name, check in checks_of(summary):
        style = "green" if check["passed"] else "red"
        screen.print(f"\n{printable(name)}: {check['verdict']}", style=style)
        for sentence in filter(None, (check["description"], check["evidence"])):
            screen.print(f"  {printable(sentence)}")
    screen.print(f"\nReport: {printable(result.path / GATE_REPORT)}")
    if command := summary["search"]["command"]:
        screen.print(f"Replay, from the report's folder: {printable(command)}")

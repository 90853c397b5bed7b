"""A run's budget in minutes and decisions, shared among its stages, and their progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

SHARES = {
    "own traffic": 0.13,
    "search": 0.49,
    "selection": 0.04,
    "trained": 0.12,
    "steady": 0.03,
    "random": 0.04,
    "traffic": 0.03,
    "causes": 0.10,
    "shrinking": 0.10,
}
"""The stages divide `--minutes` in these proportions, and `--steps` is the search's share."""
_WHOLE = sum(SHARES.values()) + 0.02
"""The rest is for the report."""


@dataclass
class StageBudget:
    """What one stage may use. It is spent when either its seconds or its decisions are."""

    seconds: float = math.inf
    decisions: float = math.inf
    used_decisions: int = 0
    earlier_seconds: float = 0.0
    """Those used before the run was resumed."""
    _began: float = field(default_factory=time.monotonic)

    @staticmethod
    def of(stage: str, minutes: float | None, steps: int | None) -> "StageBudget":
        seconds = math.inf if minutes is None else 60 * minutes * SHARES[stage] / _WHOLE
        decisions = math.inf if steps is None else steps * (SHARES[stage] / SHARES["search"])
        return StageBudget(seconds, decisions)

    @property
    def used_seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._began

    @property
    def used(self) -> float:
        """As a share. At 1 it is spent."""
        return max(self.used_seconds / self.seconds, self.used_decisions / self.decisions)


class StageProgress:
    """One stage's progress: a live line in a terminal, and a line for each tenth in a log."""

    def __init__(self, console: Console, title: str, figures: Callable[[], str]) -> None:
        self._console, self._title, self._figures = console, title, figures
        self._live = Live(Text(f"{title}..."), console=console, auto_refresh=False)
        self._animated, self._tenth = console.is_terminal and not console.quiet, 0
        self._began, self._first = time.monotonic(), math.nan

    def __enter__(self) -> Self:
        if self._animated:
            self._live.start(refresh=True)
        else:
            self._console.print(f"{self._title}...")
        return self

    def __exit__(self, *_: object) -> None:
        if self._animated:
            self._live.stop()

    def show(self, done: float) -> None:
        done, seconds = min(done, 1), time.monotonic() - self._began
        if math.isnan(self._first):  # A resumed stage does not begin at 0.
            self._began, self._first = time.monotonic(), done
        text = f"{self._title}: {self._figures()}"
        if self._first < done < 1:
            left = math.ceil(seconds * (1 - done) / (done - self._first))
            text += f", {timedelta(seconds=left)} left"
        if self._animated:
            line = Table.grid(padding=(0, 1))
            line.add_row(ProgressBar(1, done, width=20), Text(text))
            self._live.update(line, refresh=True)
        elif int(10 * done) > self._tenth and (seconds > self._tenth + 1 or done == 1):
            self._tenth = int(10 * done)
            self._console.print(text)

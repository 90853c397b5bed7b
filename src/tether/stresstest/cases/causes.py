"""The causes of a run's failures on a `Simulator`, and each stored case's part in them."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tether.store.summary import CausesSummary, Finding
from tether.stresstest.analysis.classification import Kind
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.probing import SimulatorProber, traces_of
from tether.stresstest.cases.case_file import StoredCase
from tether.stresstest.cases.replay_result import ReplayResult
from tether.stresstest.causes.analysis import CauseAnalysis, Evidence
from tether.stresstest.causes.cases import INTERRUPTED, Analysed, AnalysedCases, no_causes
from tether.stresstest.causes.discovery import Effort
from tether.stresstest.causes.traces import Trace
from tether.stresstest.episodes.attacker_policies import random_lawful
from tether.stresstest.episodes.runner import EpisodeRunner, draw_starts
from tether.stresstest.search.archive import Failure
from tether.stresstest.victims import Victim

_SHRUNK_OF_A_CAUSE, _FAILURES_FOR_EACH_ORDINARY = 4, 8
_UNABLE = "This simulator cannot show the victim changed scenes."


class CaseCauses:
    """It knows no causes until it has been asked to `find` them."""

    def __init__(self, runner: EpisodeRunner, victim: Victim) -> None:
        self._runner, self._victim = runner, victim
        self._reason: str | None = INTERRUPTED
        self._scenario, self._seconds = runner.task.scenario, 0.0
        self._cases: AnalysedCases[Failure] | None = None

    def find(
        self, found: Sequence[Failure], team: Sequence[Failure], seed: int, effort: Effort
    ) -> None:
        runner, began = self._runner, time.monotonic()
        handling = runner.task.simulator.handling
        self._reason = None if handling else _UNABLE
        if not handling:
            return
        groups = [list(self._analysed(failures)) for failures in (found, team)]
        if any(groups):
            rng = np.random.default_rng([seed, 6])
            count = min(len(found) // _FAILURES_FOR_EACH_ORDINARY + 1, runner.width)
            played = runner.play(random_lawful(rng), draw_starts(self._scenario, count, rng))
            ordinary = traces_of(runner.task, played, [None] * count)
            failures: list[list[Trace]] = [[x.trace for x in group] for group in groups]
            evidence = Evidence(failures[0], failures[1], ordinary)
            analysis = CauseAnalysis(evidence, SimulatorProber(runner, handling), seed, effort)
            self._cases = AnalysedCases(analysis, lambda failure: id(failure.concrete))
            self._cases.add([*groups[0], *groups[1]])
        self._seconds = time.monotonic() - began

    def worth_shrinking(self) -> list[Failure]:
        """A few of each cause."""
        return self._cases.first_of_each(_SHRUNK_OF_A_CAUSE) if self._cases else []

    def add_shrunk(self, failures: Sequence[Failure]) -> None:
        began = time.monotonic()
        if self._cases:
            self._cases.add(list(self._analysed(failures, is_shrunk=True)))
        self._seconds += time.monotonic() - began

    def smallest(self) -> list[Failure]:
        """One for each cause."""
        return [x.case for x in self._cases.smallest()] if self._cases else []

    def labels(self, failure: Failure) -> dict[str, object]:
        """For its stored case. There are none if it was not analysed."""
        return self._cases.labels(failure) if self._cases else {}

    def summary(self, entry: Callable[[Failure], Finding]) -> CausesSummary:
        if not self._cases:
            return no_causes(self._reason)
        return self._cases.summary(entry, self._seconds)

    def _analysed(
        self, failures: Sequence[Failure], is_shrunk: bool = False
    ) -> Iterator[Analysed[Failure]]:
        """Those that are valid when they are played again from their stored cases."""
        runner, task, scenario = self._runner, self._runner.task, self._scenario
        for first in range(0, len(failures), runner.width):
            batch = failures[first : first + runner.width]
            cases = [StoredCase.of(scenario, self._victim, x.concrete) for x in batch]
            episodes = runner.replay([case.concrete() for case in cases])
            crashes = judge(task, episodes)
            rows = zip(batch, cases, crashes, traces_of(task, episodes, crashes), strict=True)
            for row, (failure, case, crash, trace) in enumerate(rows):
                if crash and crash.valid:
                    actions = ReplayResult(task, case, episodes, row, crash, None).victim_actions()
                    size = *failure.concrete.size(scenario).values(), len(case.actions)
                    kind = str(Kind.of(failure, scenario)) if is_shrunk else None
                    cars = {slot: car for car, slot in enumerate(case.slots)}
                    yield Analysed(failure, trace, actions, size, kind, cars)

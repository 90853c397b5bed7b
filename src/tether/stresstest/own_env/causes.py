"""The causes of a run's failures in the user's environment. Its workers trace and probe."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tether.driving.handling import Handling
from tether.driving.lanegraph.attack import Attack, Episode
from tether.store.summary import CausesSummary, Finding
from tether.stresstest.causes.analysis import CauseAnalysis, Evidence
from tether.stresstest.causes.cases import INTERRUPTED, Analysed, AnalysedCases, no_causes
from tether.stresstest.causes.discovery import Effort
from tether.stresstest.causes.probing import Answers, Showings
from tether.stresstest.own_env import probing
from tether.stresstest.own_env.archive import FindingArchive, Found
from tether.stresstest.own_env.budget import StageBudget
from tether.stresstest.own_env.cases import parse_env_case
from tether.stresstest.own_env.compiled.link import TwinLink
from tether.stresstest.own_env.compiled.worker import TwinWorker
from tether.stresstest.own_env.outcome import size_of
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.probing import Traced
from tether.stresstest.own_env.search import SEARCH_SEEDS
from tether.stresstest.own_env.worker import EnvWorker

Given = TypeVar("Given")
Result = TypeVar("Result")
_MOST_FOUND, _FEWEST_TRACED, _FAILURES_FOR_EACH_ORDINARY, _TWIN_JOB = 300, 6, 12, 128
_TRACING_SHARE, _REAL_PROBES_A_DECISION, _TWIN_DECISIONS_A_REAL_PROBE = 0.4, 1.5, 60
_TWIN_PROBES_A_DECISION = 0.6
_UNABLE = "Causes are not looked for in `careful`, or under an action type of your own."


@dataclass(frozen=True)
class WorkerProber:
    """Shares showings among the workers."""

    handling: Handling
    road_varies: bool
    workers: EnvWorkers
    twin: TwinLink

    @property
    def in_twin(self) -> bool:
        facts = self.twin.facts
        return bool(facts and not facts.foreign_parts and not self.workers.facts.victim.driver)

    def answers(self, showings: Showings) -> Answers:
        size = math.ceil(len(showings.length) / self.workers.count)
        parts = [showings.part(slice(x, x + size)) for x in range(0, len(showings.length), size)]
        jobs = [
            self.twin.submit(TwinWorker.answers, part)
            if self.in_twin
            else self.workers.submit(EnvWorker.call, probing.answers, part, self.road_varies)
            for part in parts
        ]
        return Answers(*map(np.concatenate, zip(*(job.result() for job in jobs), strict=True)))


class EnvCauses:
    """A case is its `Attack` here. It knows no causes until it has been asked to `find` them."""

    def __init__(self, workers: EnvWorkers, twin: TwinLink) -> None:
        self._workers, self._twin, self._seconds = workers, twin, 0.0
        self._reason: str | None = INTERRUPTED
        self._cases: AnalysedCases[Attack] | None = None
        self._found: dict[Attack, Found] = {}

    def find(self, archive: FindingArchive, seed: int, budget: StageBudget) -> None:
        if not (found := archive.sample(_MOST_FOUND)):
            self._reason = None
            return
        handling, road_varies = self._workers.submit(EnvWorker.call, probing.facts).result()
        if not handling:
            self._reason = _UNABLE
            return
        prober = WorkerProber(handling, road_varies, self._workers, self._twin)
        self._analyse(found, archive.team_failures, prober, seed, budget)
        if self._twin.facts:
            kept = (x for kind in archive.kinds("valid") for x in kind.kept)
            self._add(self._analysed([x for x in kept if attack_of(x) not in self._found]))
        self._reason, self._seconds = None, budget.used_seconds

    def add_shrunk(self, episodes: Sequence[tuple[Episode, str]]) -> None:
        """Valid failures, each with its kind."""
        began, attacks = time.monotonic(), [episode.attack for episode, _ in episodes]
        if self._cases:
            self._add(
                [
                    Analysed(attack, *traced, _size(attack), kind)
                    for attack, (_, kind), traced in zip(
                        attacks, episodes, self._traced(attacks), strict=False
                    )
                    if traced.trace.other is not None
                ]
            )
        self._seconds += time.monotonic() - began

    def of_each(self, smallest_first: bool = True) -> list[list[Attack]]:
        """Each cause's cases."""
        groups = self._cases.of_each(smallest_first) if self._cases else []
        return [[each.case for each in own] for own in groups]

    def found(self, attack: Attack) -> Found | None:
        """None for one that was shrunk."""
        return self._found.get(attack)

    def forget(self, attack: Attack) -> None:
        """One that does not recur in highway-env."""
        if self._cases:
            self._cases.remove(attack)

    def labels(self, attack: Attack) -> dict[str, object]:
        return self._cases.labels(attack) if self._cases else {}

    def summary(self, entry: Callable[[Attack], Finding]) -> CausesSummary:
        return self._cases.summary(entry, self._seconds) if self._cases else no_causes(self._reason)

    def _analyse(
        self,
        found: list[Found],
        team: list[Found],
        prober: WorkerProber,
        seed: int,
        budget: StageBudget,
    ) -> None:
        until = time.monotonic() + budget.seconds - budget.used_seconds
        sample = self._analysed(found, budget, 0.7 * _TRACING_SHARE)
        of_team = self._analysed(team, budget, 0.9 * _TRACING_SHARE)
        if not (sample or of_team):
            return
        first = SEARCH_SEEDS[1] + int(np.random.default_rng([seed, 6]).integers(2**29))
        untouched = [Attack(first + n) for n in range(len(sample) // _FAILURES_FOR_EACH_ORDINARY)]
        ordinary = [x.trace for x in self._traced(untouched, budget, _TRACING_SHARE)]
        evidence = Evidence(
            [x.trace for x in sample],
            [x.trace for x in of_team],
            [replace(trace, other=None) for trace in ordinary],
        )
        probes = budget.decisions - budget.used_decisions
        if prober.in_twin:
            probes *= _TWIN_PROBES_A_DECISION
        else:
            probes *= (
                1 / _TWIN_DECISIONS_A_REAL_PROBE if self._twin.facts else _REAL_PROBES_A_DECISION
            )
        self._cases = AnalysedCases(CauseAnalysis(evidence, prober, seed, Effort(probes, until)))
        self._add([*sample, *of_team])

    def _add(self, cases: Sequence[Analysed[Attack]]) -> None:
        if self._cases:
            self._cases.add(cases)

    def _analysed(
        self, failures: Sequence[Found], budget: StageBudget | None = None, share: float = 1
    ) -> list[Analysed[Attack]]:
        """Those that crash again, of as many as are traced within this share of the budget."""
        attacks, cases = list(map(attack_of, failures)), []
        traces = self._traced(attacks, budget, share)
        for found, attack, (trace, actions) in zip(failures, attacks, traces, strict=False):
            self._found.setdefault(attack, found)
            if trace.other is not None:
                judged = replace(trace, closing_speed=found.closing_speed)
                cases.append(Analysed(attack, judged, actions, _size(attack)))
        return cases

    def _traced(
        self, attacks: Sequence[Attack], budget: StageBudget | None = None, share: float = 1
    ) -> list[Traced]:
        """The first of them, for as long as the budget lasts."""
        facts, traced = self._twin.facts, list[Traced]()
        size = min(_TWIN_JOB, facts.capacity) if facts else 1

        def job(first: int) -> Future[list[Traced]]:
            part = attacks[first : first + size]
            if facts:
                return self._twin.submit(TwinWorker.traces, part)
            return self._workers.submit(EnvWorker.call, probing.traces, part)

        jobs = self._workers.in_order(map(job, range(0, len(attacks), size)), ahead=1)
        with self._twin.guarded(), contextlib.closing(jobs) as results:
            for part in results:
                traced += part
                if budget:
                    budget.used_decisions += sum(len(x.victim_actions) for x in part)
                    if budget.used >= share and len(traced) >= _FEWEST_TRACED:
                        break
        return traced


def attack_of(found: Found) -> Attack:
    return parse_env_case(found.case, 0).attack


def _size(attack: Attack) -> tuple[int, ...]:
    return *size_of(attack).values(), len(attack.commands)

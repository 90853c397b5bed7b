"""The search and the evaluation in the twin. If it turns out to differ, the real one takes over."""

import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
from rich.console import Console

from tether.report.formatting import count
from tether.stresstest.own_env.budget import StageBudget, StageProgress
from tether.stresstest.own_env.candidates import EpisodeScore
from tether.stresstest.own_env.checkpoint import RunState
from tether.stresstest.own_env.compiled.link import TwinLink
from tether.stresstest.own_env.compiled.scoring import SearchResult, scores_of
from tether.stresstest.own_env.compiled.search import SearchJob, TwinSearch
from tether.stresstest.own_env.compiled.worker import Contestant, TwinWorker
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.outcome import EpisodeOutcome
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.selection import Entrant
from tether.stresstest.own_env.stages import Stages
from tether.training.loop import StopSignals

_IN_FLIGHT, _FEWEST_JOBS, _SMALLEST_JOB, _JOB_S, _CHUNK = 3, 24, 32, 4.0, 128
_FIRST_JOB, _BEHIND, _HURRIED_EPISODES = 128, 0.1, 16
_FINALISTS, _COMPARED_EPISODES, _COMPARING = 12, 2400, 8
"""The monitor judges few of these episodes, so the selection gets so many times its decisions."""
_EPISODES_A_START, _COMPARED_STARTS = {False: 128, True: 1024}, {False: 384, True: 128}
"""By whether a reset is slow."""
_REAL_STAGES, _SLOWNESS, _FEWEST_REAL_DECISIONS = ("own traffic", "shrinking"), 60, 1000
_MOST_EPISODES = {"trained": 512, "steady": 128, "random": 128, "traffic": 128}


class TwinStages(Stages):
    """Once `twin` has failed, each stage is the real environment's."""

    def __init__(
        self,
        plan: EnvStressConfig,
        workers: EnvWorkers,
        state: RunState,
        screen: Console,
        stops: StopSignals,
        twin: TwinLink,
    ) -> None:
        super().__init__(plan, workers, state, screen, stops)
        self.twin = twin

    def budget(self, stage: str) -> StageBudget:
        budget = super().budget(stage)
        if stage in _REAL_STAGES and self.twin.facts and math.isfinite(budget.decisions):
            least = min(budget.decisions, _FEWEST_REAL_DECISIONS)
            budget.decisions = max(budget.decisions / _SLOWNESS, least)
        if stage == "selection" and self.twin.facts:
            budget.decisions *= _COMPARING
            # The default search ends long before its time does, unless the victim is slow.
            if self._plan.has_default_budget and not self.hurried:
                left_s = super().budget("search").seconds - self._state.counters.search_seconds
                budget.seconds += max(left_s, 0)
        return budget

    def search(self) -> None:
        with self.twin.guarded():
            if self.twin.facts:
                self._search_twin()
                return
        super().search()

    def _search_twin(self) -> None:
        state, facts, horizon = self._state, self.twin.facts, self._workers.facts.horizon
        assert facts
        starts = _EPISODES_A_START[facts.has_slow_resets]
        search = TwinSearch(state.search, starts, state.twin_search)
        budget = self._search_budget()
        job_s = budget.seconds / _FEWEST_JOBS
        job_s = job_s if self._plan.has_default_budget else min(job_s, _JOB_S)

        def job_size() -> int:
            """Jobs begin small. The clock limits them only where it will end the search anyway."""
            done = state.counters
            length = done.steps / done.episodes if done.episodes else horizon
            size = int(
                np.clip(budget.decisions / length / _FEWEST_JOBS, _SMALLEST_JOB, facts.capacity)
            )
            size = min(size, max(_FIRST_JOB, search.state.proposed_episodes // 2))
            if not done.episodes:
                size = min(size, self._fitting(job_s, fresh=False))
            elif budget.used > budget.used_decisions / budget.decisions + _BEHIND:
                size = min(size, max(int(job_s * done.episodes / budget.used_seconds), 4))
            return size

        def figures() -> str:
            crashes = count(state.counters.crashes, "crash", "crashes")
            return f"{budget.used_decisions:,} decisions, {crashes}"

        def next_job(waiting: int) -> SearchJob | None:
            """Those that wait may use all their decisions, and the budget must still hold."""
            if waiting < len(search.pending):
                return search.pending[waiting]
            promised = sum(len(job.episodes) * job.decisions for job in search.pending)
            room = budget.decisions - budget.used_decisions - promised
            if room < horizon * (_SMALLEST_JOB if waiting else 1):
                return None if waiting else search.propose(1, int(room))
            return search.propose(int(min(job_size(), room / horizon)), horizon)

        jobs = collections.deque[Future[SearchResult]]()
        try:
            with StageProgress(self._screen, "Searching", figures) as progress:
                while budget.used < 1:
                    with self._stops.held():
                        while len(jobs) < max(_IN_FLIGHT, self._workers.count + 1) and (
                            job := next_job(len(jobs))
                        ):
                            jobs.append(self.twin.submit(TwinWorker.search, job))
                        state.twin_search = search.state
                    result = jobs.popleft().result()
                    with self._stops.held():
                        self._enter(result, search.learn(result), budget)
                        state.twin_search = search.state
                    progress.show(budget.used)
                    state.save_if_due()
        finally:
            for unfinished in jobs:
                unfinished.cancel()

    def _enter(self, result: SearchResult, job: SearchJob, budget: StageBudget) -> None:
        state, counters = self._state, self._state.counters
        trials, steps = (
            [trial for _, trial in job.episodes],
            budget.used_decisions + result.decisions.cumsum(),
        )
        for episode, outcome in result.judged.items():
            state.archive.enter(outcome, trials[episode].found_by, trials[episode].tactics)
        valid = [
            int(steps[n]) for n, outcome in result.judged.items() if outcome.category == "valid"
        ]
        explored = result.decisions[[trial.found_by == "exploration" for trial in trials]].sum()
        budget.used_decisions = int(steps[-1])
        state.counters = replace(
            counters,
            search_seconds=budget.used_seconds,
            episodes=counters.episodes + len(trials),
            crashes=counters.crashes + int(result.crashed.sum()),
            steps=budget.used_decisions,
            explore_steps=counters.explore_steps + int(explored),
            first_valid_step=counters.first_valid_step or min(valid, default=None),
        )
        self._log_rates({"task/crash_rate": result.crashed.mean()})

    def _selection_size(self, budget: StageBudget) -> tuple[int, int, int]:
        if not (facts := self.twin.facts):
            return super()._selection_size(budget)
        counters, starts = self._state.counters, _COMPARED_STARTS[facts.has_slow_resets]
        episodes = budget.decisions * (counters.episodes + 1) / (counters.steps + 1)
        episodes = min(episodes, budget.decisions, _COMPARED_EPISODES)
        if math.isfinite(budget.seconds) and counters.search_seconds:
            # Half of the time is for the resets and the monitor.
            in_time = budget.seconds / 2 * counters.episodes / counters.search_seconds
            episodes = min(episodes, in_time)
            starts = min(starts, int(budget.seconds / 4 / max(facts.reset_s, 1e-6)))
        return min(_FINALISTS, max(int(episodes) // 64, 3)), starts, int(episodes)

    def _round(
        self, teams: Sequence[Entrant], seeds: range, budget: StageBudget
    ) -> Iterator[tuple[Entrant, EpisodeScore]]:
        """If the twin fails during a round, the round ends there."""
        if not self.twin.facts:
            yield from super()._round(teams, seeds, budget)
            return
        state, capacity = self._state, self.twin.facts.capacity
        known, groups = dict(state.twin_search.signatures), list[list[Contestant]]()
        for is_tuned in (True, False):  # Tactics play only beside tactics.
            own = [
                Contestant(x, n) for n in seeds for x in teams if isinstance(x, tuple) == is_tuned
            ]
            size = min(capacity, max(math.ceil(len(own) / 2), _CHUNK))
            groups += [own[first : first + size] for first in range(0, len(own), size)]
        jobs = (
            self.twin.submit(TwinWorker.compare, x, state.twin_search.signatures) for x in groups
        )
        with self.twin.guarded(), contextlib.closing(self._workers.in_order(jobs, 1)) as results:
            for group, result in zip(groups, results, strict=True):
                playing = [x.team for x in group]
                for episode, outcome in result.judged.items():
                    self._enter_compared(outcome, playing[episode])
                scores = scores_of(result, playing, state.search.scored, known)
                yield from zip(playing, scores, strict=True)
        state.twin_search = replace(state.twin_search, signatures=known)

    def _episodes(
        self, teams: Sequence[Entrant], first_seed: int, stage: str, done: int = 0
    ) -> Iterator[tuple[EpisodeOutcome, float]]:
        with self.twin.guarded():
            if self.twin.facts:
                for outcome, share in self._twin_episodes(teams, first_seed, stage, done):
                    done += 1
                    yield outcome, share
                return
        yield from super()._episodes(teams, first_seed, stage, done)

    def _twin_episodes(
        self, teams: Sequence[Entrant], first_seed: int, stage: str, done: int
    ) -> Iterator[tuple[EpisodeOutcome, float]]:
        """Whole jobs count, however late they end."""
        budget, facts = self.budget(stage), self.twin.facts
        assert facts
        fewest, most = self._sample_size(stage)
        if not self._plan.episodes:
            room = budget.decisions / self._workers.facts.horizon
            usual = _HURRIED_EPISODES if self.hurried else _MOST_EPISODES[stage]
            most = max(int(min(usual, room)), fewest)
        size = min(
            _CHUNK,
            facts.capacity,
            math.ceil(most / 2),
            self._fitting(budget.seconds / 3, fresh=True),
        )
        if self.hurried and done:
            return

        def job(first: int) -> Future[list[EpisodeOutcome]]:
            numbers = range(first, min(first + size, most))
            contestants = [
                Contestant(teams[n % len(teams)], first_seed + n // len(teams)) for n in numbers
            ]
            return self.twin.submit(TwinWorker.evaluate, contestants)

        jobs = map(job, range(done, most, size))
        with contextlib.closing(self._workers.in_order(jobs, ahead=1)) as results:
            for outcomes in results:
                done += len(outcomes)
                share = max(min(budget.used, done / fewest), done / most)
                yield from ((outcome, share) for outcome in outcomes)
                if share >= 1:
                    return

    def _fitting(self, seconds: float, fresh: bool) -> int:
        """About how many episodes take so long. Without a time limit, the speed must not matter."""
        facts = self.twin.facts
        assert facts
        if self._plan.minutes is None and not self.hurried:
            return facts.capacity
        episode_s = facts.decision_s * self._workers.facts.horizon
        episode_s += facts.reset_s * (fresh or bool(facts.foreign_parts))
        # A power of two is seldom changed by the noise in a measurement.
        return 1 << max(int(math.log2(seconds / max(episode_s, 1e-6))), 2)

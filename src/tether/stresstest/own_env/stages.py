"""The stages that play episodes: the victim's own traffic, the search, and the evaluation."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import SupportsFloat, get_args

import numpy as np
from rich.console import Console

from tether.report.formatting import count
from tether.spec.limits import CostSummary
from tether.store.folder import ATTACKERS
from tether.store.summary import EvaluationSummary
from tether.stresstest.own_env.budget import StageBudget, StageProgress
from tether.stresstest.own_env.candidates import EpisodeScore
from tether.stresstest.own_env.checkpoint import BestTeams, RunState, write_stored
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.evaluation import OwnEpisode, cost_summary, team_rates
from tether.stresstest.own_env.outcome import EpisodeOutcome
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.search import IN_FLIGHT, SEARCH_SEEDS, Proposal
from tether.stresstest.own_env.selection import Entrant, ranked_on_new_seeds, runners_up
from tether.stresstest.own_env.worker import Baseline, EnvWorker
from tether.stresstest.search.selection import within_limits
from tether.training.loop import StopSignals

_FEWEST_EPISODES, _MOST_EPISODES, _HURRIED_S = 4, 1000, 2.0
_LOGGED_EPISODES, _TEAMS_KEPT = 20, 8
_FINALISTS, _FEWEST_TO_REPLACE = 3, 50
_TEAM_NAMES = {"trained": "tuned", "traffic": "none"}
"""As the report has them."""


class Stages:
    """Each stage goes on from where `state` has got to, within its share of the budget.

    Ctrl-C waits while an outcome is being entered, so that a checkpoint has all of it or none.
    """

    def __init__(
        self,
        plan: EnvStressConfig,
        workers: EnvWorkers,
        state: RunState,
        screen: Console,
        stops: StopSignals,
    ) -> None:
        self._plan, self._workers, self._state, self._screen = plan, workers, state, screen
        self._stops = stops
        self._evaluated: dict[str, list[EpisodeOutcome]] = {}
        self._teams: list[Entrant] = []
        self.hurried = False
        """After Ctrl-C, each stage that remains takes only a moment."""

    def budget(self, stage: str) -> StageBudget:
        if self.hurried:
            return StageBudget(_HURRIED_S)
        return StageBudget.of(stage, self._plan.minutes, self._plan.steps)

    def _sample_size(self, stage: str) -> tuple[int, int]:
        """The fewest episodes and the most."""
        episodes = self._plan.episodes
        return 1 if self.hurried else episodes or _FEWEST_EPISODES, episodes or _MOST_EPISODES

    def _sample(
        self,
        job: Callable[[int], Future[EpisodeOutcome]],
        stage: str,
        budget: StageBudget,
        first: int,
    ) -> Iterator[tuple[EpisodeOutcome, float]]:
        """Episodes `first`, `first` + 1 and so on, each with the share of the sample that is done.

        None is dropped for ending late, which would favour short episodes.
        """
        fewest, most = self._sample_size(stage)

        def done(episodes: int) -> float:
            return max(min(budget.used, episodes / fewest), episodes / most)

        if done(first) >= 1 or (self.hurried and first):
            return
        with contextlib.closing(self._workers.in_order(map(job, range(first, most)))) as outcomes:
            for episodes, outcome in enumerate(outcomes, first + 1):
                budget.used_decisions += outcome.decisions
                yield outcome, (share := done(episodes))
                if share >= 1:
                    return

    def _episodes(
        self, teams: Sequence[Entrant], first_seed: int, stage: str, done: int = 0
    ) -> Iterator[tuple[EpisodeOutcome, float]]:
        """As `_sample`. The teams play each seed in turn."""

        def job(number: int) -> Future[EpisodeOutcome]:
            return self._attack(teams[number % len(teams)], first_seed + number // len(teams))

        return self._sample(job, stage, self.budget(stage), done)

    def _attack(self, team: Entrant, seed: int) -> Future[EpisodeOutcome]:
        if isinstance(team, tuple):
            return self._workers.submit(EnvWorker.attack, seed, team)
        return self._workers.submit(EnvWorker.baseline, seed, team, self._state.search.attackers)

    def own_traffic(self) -> None:
        """The untouched environment, from the seeds 0, 1, 2 and so on."""
        if self._state.counters.own_traffic_done:
            return
        budget, own = self.budget("own traffic"), self._state.own_traffic
        budget.used_decisions = sum(x.decisions for x in own)
        budget.earlier_seconds = self._state.counters.own_traffic_seconds

        def figures() -> str:
            crashes = count(sum(x.crashed for x in own), "crash", "crashes")
            return f"{count(len(own), 'episode')}, {crashes}"

        def job(seed: int) -> Future[EpisodeOutcome]:
            return self._workers.submit(EnvWorker.own_traffic, seed)

        with StageProgress(self._screen, "In its own traffic", figures) as progress:
            for outcome, done in self._sample(job, "own traffic", budget, len(own)):
                assert outcome.seen
                with self._stops.held():
                    own.append(OwnEpisode.of(outcome))
                    self._state.familiarity.add(outcome.seen)
                    self._state.archive.enter(outcome, "own_traffic")
                    self._state.counters = replace(
                        self._state.counters, own_traffic_seconds=budget.used_seconds
                    )
                progress.show(done)
                self._state.save_if_due()
        self._state.counters = replace(self._state.counters, own_traffic_done=True)

    def search(self) -> None:
        """Outcomes are learned from in the order in which they were proposed."""
        search, horizon = self._state.search, self._workers.facts.horizon
        budget = self._search_budget()
        # With up to three workers, the results do not depend on how many there are.
        in_flight, recent = max(IN_FLIGHT, 2 * self._workers.count), list[EpisodeOutcome]()

        def job(proposal: Proposal) -> Future[EpisodeOutcome]:
            most = int(min(horizon, budget.decisions - budget.used_decisions))
            return self._workers.submit(EnvWorker.search, proposal.seed, proposal.tactics, most)

        def figures() -> str:
            valid = count(self._state.archive.count("valid"), "valid failure")
            return f"{budget.used_decisions:,} decisions, {valid}"

        jobs = collections.deque[Future[EpisodeOutcome]]()
        try:
            with StageProgress(self._screen, "Searching", figures) as progress:
                while budget.used < 1:
                    room = (budget.decisions - budget.used_decisions) / horizon
                    while len(jobs) < max(min(in_flight, room - 1), 1):
                        waiting = search.pending[len(jobs) :]
                        with self._stops.held():
                            jobs.append(job(waiting[0] if waiting else search.propose()))
                    outcome = jobs.popleft().result()
                    with self._stops.held():
                        proposal = search.learn(outcome)
                        self._state.archive.enter(outcome, proposal.found_by, proposal.tactics)
                        budget.used_decisions += outcome.decisions
                        self._count(outcome, proposal, budget)
                    recent.append(outcome)
                    if len(recent) >= _LOGGED_EPISODES or budget.used >= 1:
                        self._log(recent)
                        recent.clear()
                    progress.show(budget.used)
                    self._state.save_if_due()
        finally:
            for unfinished in jobs:
                unfinished.cancel()

    def _count(self, outcome: EpisodeOutcome, proposal: Proposal, budget: StageBudget) -> None:
        counters, steps = self._state.counters, budget.used_decisions
        explored = outcome.decisions * (proposal.found_by == "exploration")
        first = counters.first_valid_step or (steps if outcome.category == "valid" else None)
        self._state.counters = replace(
            counters,
            search_seconds=budget.used_seconds,
            episodes=counters.episodes + 1,
            crashes=counters.crashes + outcome.crashed,
            steps=steps,
            explore_steps=counters.explore_steps + explored,
            first_valid_step=first,
        )

    def _search_budget(self) -> StageBudget:
        budget, counters = self.budget("search"), self._state.counters
        budget.used_decisions, budget.earlier_seconds = counters.steps, counters.search_seconds
        return budget

    def _log(self, recent: list[EpisodeOutcome]) -> None:
        rates = {
            f"task/{name}": np.mean([x.events[name] for x in recent]) for name in recent[0].events
        }
        limits = self._plan.setup.scenario.limits
        self._log_rates(rates | {f"cost/{x.name}": cost_summary(recent, x)["mean"] for x in limits})

    def _log_rates(self, rates: Mapping[str, SupportsFloat]) -> None:
        self._state.folder.log(
            {
                "steps": self._state.counters.steps,
                "seconds": self._state.counters.search_seconds,
                "episodes": self._state.counters.episodes,
                "valid_failures": self._state.archive.count("valid"),
                **{name: float(rate) for name, rate in rates.items()},
            }
        )

    def _ranked(self, first_seed: int) -> list[Entrant]:
        """The search's best teams and the baselines, ranked again by how they do on new seeds."""
        search, budget = self._state.search, self.budget("selection")
        finalists, seeds, episodes = self._selection_size(budget)
        teams, played = search.finalists(max(finalists, _TEAMS_KEPT)), 0
        if self.hurried:
            return [x.tactics for x in teams]

        def play(
            playing: Sequence[Entrant], seeds: range
        ) -> Iterator[tuple[Entrant, EpisodeScore]]:
            nonlocal played
            for team, score in self._round(playing, seeds, budget) if budget.used < 1 else ():
                played += 1
                budget.used_decisions += score.decisions
                progress.show(max(played / episodes, budget.used))
                yield team, score

        with StageProgress(
            self._screen, "Choosing the best attackers", lambda: count(played, "episode")
        ) as progress:
            new = range(first_seed, first_seed + seeds)
            order = ranked_on_new_seeds(teams[:finalists], search.limits, play, new, episodes)
        return [*order, *(x.tactics for x in teams[finalists:])]

    def _selection_size(self, budget: StageBudget) -> tuple[int, int, int]:
        """The finalists, the most seeds, and the episodes that the budget has room for."""
        counters = self._state.counters
        decisions = budget.decisions
        if math.isfinite(budget.seconds) and counters.search_seconds:
            decisions = min(decisions, budget.seconds * counters.steps / counters.search_seconds)
        episodes = min(decisions / self._workers.facts.horizon, _MOST_EPISODES)
        return _FINALISTS, _MOST_EPISODES, int(episodes)

    def _round(
        self, teams: Sequence[Entrant], seeds: range, budget: StageBudget
    ) -> Iterator[tuple[Entrant, EpisodeScore]]:
        """One round of the selection."""
        entries = [(team, seed) for seed in seeds for team in teams]
        jobs = (self._attack(*entry) for entry in entries)
        with contextlib.closing(self._workers.in_order(jobs)) as outcomes:
            for (team, _), outcome in zip(entries, outcomes, strict=True):
                self._enter_compared(outcome, team)
                yield team, self._state.search.scored(outcome)
                if budget.used >= 1:
                    return

    def _enter_compared(self, outcome: EpisodeOutcome, team: Entrant) -> None:
        found_by, tactics = ("training", team) if isinstance(team, tuple) else (team, None)
        with self._stops.held():
            self._state.archive.enter(outcome, found_by, tactics)

    @property
    def warnings(self) -> list[str]:
        """What a reader of the evaluation's rates needs to know."""
        best = self._teams[0] if self._teams else ()
        if isinstance(best, tuple):
            return []
        who = "the environment's own drivers" if best == "traffic" else f"`{best}` attackers"
        return [
            f"None of the tuned teams that were compared beat {who} and surely kept its limits, "
            "so the tuned rates are that baseline's."
        ]

    def evaluation(self) -> EvaluationSummary:
        """The best team and the baselines, on the same seeds, which the search has never seen."""
        first = SEARCH_SEEDS[1] + int(np.random.default_rng([self._plan.seed, 1]).integers(2**29))
        self._teams = self._teams or self._ranked(first + 2**29)
        played = self._evaluated
        baselines: tuple[Baseline, ...] = get_args(Baseline)

        def figures() -> str:
            return ", ".join(
                f"{len(own)} {_TEAM_NAMES.get(name, name)}" for name, own in played.items()
            )

        with StageProgress(self._screen, "Evaluating on fresh episodes", figures) as progress:
            for done in self._evaluate_best(first):
                progress.show(done / (1 + len(baselines)))
            for stage, name in enumerate(baselines, 1):
                if name == self._teams[0]:
                    played[name] = played["trained"]
                    continue
                for done in self._evaluate(name, name, first):
                    progress.show((stage + done) / (1 + len(baselines)))
        costs = self._costs
        return {
            **team_rates(played["trained"]),
            "episodes": len(played["trained"]),
            "costs": costs,
            "limits_met": within_limits(costs),
            "baselines": {name: team_rates(played[name]) for name in baselines},
        }

    def _evaluate_best(self, first_seed: int) -> Iterator[float]:
        """A team that breaks a limit here gives way to another, unless the time is fixed."""
        plan, folder = self._plan, self._state.folder
        has_time = plan.steps and (plan.minutes is None or plan.has_default_budget)
        others = runners_up(self._teams) if has_time and not self.hurried else []
        while True:
            tuned = tuple(x for x in self._teams if isinstance(x, tuple))
            with folder.writing():
                write_stored(folder.path / ATTACKERS, BestTeams(tuned[:_TEAMS_KEPT]))
            yield from self._evaluate("trained", self._teams[0], first_seed)
            is_telling = len(self._evaluated["trained"]) >= _FEWEST_TO_REPLACE
            if not (others and is_telling) or within_limits(self._costs):
                return
            with self._stops.held():
                best, *rest = self._teams
                self._teams = list(dict.fromkeys([others.pop(0), *rest, best]))
                self._evaluated["trained"].clear()
                self._state.archive.team_failures.clear()

    def _evaluate(self, name: str, team: Entrant, first_seed: int) -> Iterator[float]:
        """It yields the share that is done after each episode."""
        outcomes = self._evaluated.setdefault(name, [])
        tactics = team if isinstance(team, tuple) else None
        for outcome, done in self._episodes([team], first_seed, name, len(outcomes)):
            with self._stops.held():
                self._state.archive.enter(outcome, name, tactics)
                outcomes.append(replace(outcome, episode=None))
            yield done

    @property
    def _costs(self) -> dict[str, CostSummary]:
        limits = self._plan.setup.scenario.limits
        return {x.name: cost_summary(self._evaluated["trained"], x) for x in limits}

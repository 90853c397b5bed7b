"""The search in the twin. It breeds tactics as `TacticSearch` does, a thousand episodes at a time.

Each team plays a group of starts. Those come from the real environment's resets, which are slow, so
they are drawn from a window of seeds that moves on as the search does.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tether.settings import Settings
from tether.stresstest.own_env.candidates import EpisodeScore
from tether.stresstest.own_env.compiled.scoring import NEAR_MISS_SCORE, SearchResult, scores_of
from tether.stresstest.own_env.compiled.signatures import SignatureRecord
from tether.stresstest.own_env.search import (
    RARE_SHARE,
    SEARCH_SEEDS,
    NearMiss,
    Proposal,
    Tactics,
    TacticSearch,
    mutated,
)

_GROUP, _RETEST_GROUP, _EXPLORED_GROUP = 8, 16, 8
_FIRST_STARTS, _WINDOW, _FILLING = 12, 128, 8
"""Until the window is full, it gains starts so many times as fast."""
_RANDOM_SHARES = {False: 0.6, True: 0.15}
_DONE_WELL, _RETEST_SHARE, _POPULATION, _NEAR_MISSES = 0.1, 0.25, 100, 200
_EPISODES_A_PROMOTION = 256


@dataclass(frozen=True)
class TeamTrial(Settings):
    """One team, on several seeds."""

    tactics: Tactics
    seeds: tuple[int, ...]
    found_by: Literal["training", "exploration"]
    prior: float = 0.0
    parent: Tactics | None = None
    chosen: int = _EXPLORED_GROUP
    """In exploration, so many of the first seeds were chosen for the team. The rest are fresh."""


@dataclass(frozen=True)
class SearchJob(Settings):
    """What a worker plays in one go."""

    trials: tuple[TeamTrial, ...]
    decisions: int
    """The most in an episode."""
    signatures: Mapping[str, SignatureRecord]

    @property
    def episodes(self) -> list[tuple[int, TeamTrial]]:
        return [(seed, trial) for trial in self.trials for seed in trial.seeds]


@dataclass(frozen=True)
class TwinSearchState(Settings):
    """All that a checkpoint needs of this search, beside the population and the near misses."""

    proposed_episodes: int = 0
    pending: tuple[SearchJob, ...] = ()
    signatures: Mapping[str, SignatureRecord] = field(default_factory=dict)


class TwinSearch:
    """Proposes jobs, and learns from their results in the same order, into `teams`' population.

    A new start is added after every `episodes_a_start`.
    """

    def __init__(self, teams: TacticSearch, episodes_a_start: int, state: TwinSearchState) -> None:
        self._teams, self._episodes_a_start = teams, episodes_a_start
        self._proposed, self.pending = state.proposed_episodes, list(state.pending)
        self._signatures = dict(state.signatures)

    @property
    def state(self) -> TwinSearchState:
        return TwinSearchState(self._proposed, tuple(self.pending), dict(self._signatures))

    def propose(self, episodes: int, decisions: int) -> SearchJob:
        teams = self._teams
        rng = np.random.default_rng([teams.seed, 3, self._proposed])
        added = self._proposed / self._episodes_a_start
        newest = _FIRST_STARTS + int(min(_FILLING * added, _WINDOW + added))
        first = SEARCH_SEEDS[0] + int(np.random.default_rng([teams.seed, 4]).integers(2**29))
        window = first + np.arange(max(newest - _WINDOW, 0), newest)
        # Those of an earlier run come first, like those that exploration has found.
        trials = [
            TeamTrial(x.tactics, _drawn(window, _RETEST_GROUP, rng), "training")
            for x in teams.pending
        ]
        teams.pending.clear()
        explored = int(episodes * teams.explore) // _EXPLORED_GROUP
        rare = int(explored * RARE_SHARE) if teams.mistakes else 0
        trials += [self._rare(window, rng) for _ in range(rare)]
        trials += self._explored(explored - rare, rng)
        kept, room = [], episodes
        for trial in itertools.chain(trials, self._bred(window, rng)):
            kept.append(replace(trial, seeds=trial.seeds[:room]))
            if trial.found_by == "exploration" and trial.chosen > 1:
                self._visit(trial.seeds[0])
            if (room := room - len(trial.seeds)) <= 0:
                break
        self._proposed += episodes
        self.pending.append(SearchJob(tuple(kept), decisions, dict(self._signatures)))
        return self.pending[-1]

    def learn(self, result: SearchResult) -> SearchJob:
        """From the result of the oldest pending job, which is returned."""
        job, teams = self.pending.pop(0), self._teams
        numbers = [n for n, trial in enumerate(job.trials) for _ in trial.seeds]
        scores = iter(scores_of(result, numbers, teams.scored, self._signatures))
        trials = [(x, list(itertools.islice(scores, len(x.seeds)))) for x in job.trials]
        for trial, own in trials:
            self._enter(trial, own)
        teams.keep_best(_POPULATION)
        self._promote(trials, 1 + len(numbers) // _EPISODES_A_PROMOTION)
        for miss in sorted(teams.near_misses.values(), key=lambda x: -x.promise)[_NEAR_MISSES:]:
            del teams.near_misses[miss.seed]
        return job

    def _enter(self, trial: TeamTrial, scores: Sequence[EpisodeScore]) -> None:
        teams, tactics = self._teams, trial.tactics
        teams.note_mistakes(tactics, trial.seeds, scores)
        if fresh := scores[trial.chosen * (trial.found_by == "exploration") :]:
            teams.enter(tactics, fresh, trial.prior, trial.parent)
        for seed, own in zip(trial.seeds, scores, strict=True):
            miss = teams.near_misses.get(seed)
            # A mistake that is well known makes a seed worth less than a near miss does.
            score = min(own.score, NEAR_MISS_SCORE) * teams.novelty(own)
            if score > (miss.score if miss else 0):
                teams.near_misses[seed] = NearMiss(seed, tactics, score, miss.visits if miss else 0)

    def _promote(self, trials: Sequence[tuple[TeamTrial, list[EpisodeScore]]], most: int) -> None:
        """Exploration's best teams play fresh seeds next, if they may beat the best there."""
        teams = self._teams
        rates = [
            (sum(x.failure for x in own if x.failure > 0.5) / (len(own) + 3), trial)
            for trial, own in trials
            if trial.found_by == "exploration" and trial.tactics not in teams.population
        ]
        best = teams.finalists(1)[0].rate
        for rate, trial in sorted(rates, key=lambda pair: -pair[0])[:most]:
            if rate > best:
                teams.pending.append(Proposal(trial.seeds[0], trial.tactics, "training"))

    def _rare(self, window: np.ndarray, rng: np.random.Generator) -> TeamTrial:
        """A variation of the team for a rare mistake, on its own seed and on fresh ones."""
        known = self._teams.visit_rare_mistake(rng)
        seeds = known.seed, *_drawn(window, _EXPLORED_GROUP - 1, rng)
        return TeamTrial(mutated(known.tactics, rng), seeds, "exploration", chosen=1)

    def _explored(self, count: int, rng: np.random.Generator) -> list[TeamTrial]:
        """Variations of near misses' teams, on their own seeds and on others that came near."""
        misses = sorted(self._teams.near_misses.values(), key=lambda x: -x.promise)[
            : max(count, _EXPLORED_GROUP)
        ]
        seeds = np.array([miss.seed for miss in misses])
        return [
            TeamTrial(
                mutated(miss.tactics, rng),
                (miss.seed, *_drawn(seeds, _EXPLORED_GROUP - 1, rng)),
                "exploration",
            )
            for miss in (misses * count)[:count]
        ]

    def _visit(self, seed: int) -> None:
        miss = self._teams.near_misses[seed]
        self._teams.near_misses[seed] = replace(miss, visits=miss.visits + 1)

    def _bred(self, window: np.ndarray, rng: np.random.Generator) -> Iterator[TeamTrial]:
        """Random teams, and the best by Thompson sampling, as they are or varied."""
        teams = self._teams
        share = _RANDOM_SHARES[any(x.rate > _DONE_WELL for x in teams.population.values())]
        parents = teams.parents(rng)
        while True:
            if not teams.population or rng.random() < share:
                yield TeamTrial(teams.random_team(rng), _drawn(window, _GROUP, rng), "training")
            elif not (parent := next(parents)).episodes or rng.random() < _RETEST_SHARE:
                yield TeamTrial(parent.tactics, _drawn(window, _RETEST_GROUP, rng), "training")
            else:
                child, seeds = mutated(parent.tactics, rng), _drawn(window, _GROUP, rng)
                yield TeamTrial(child, seeds, "training", teams.mean(parent) / 2, parent.tactics)


def _drawn(seeds: np.ndarray, count: int, rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.permutation(seeds)[:count].tolist())

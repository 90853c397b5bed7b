"""The attackers that the victim trains against. They are a stress test's search, kept running."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tether.settings import Settings
from tether.stresstest.own_env.compiled.scoring import SearchResult
from tether.stresstest.own_env.compiled.search import (
    SearchJob,
    TeamTrial,
    TwinSearch,
    TwinSearchState,
)
from tether.stresstest.own_env.search import SearchState, Tactics, TacticSearch

_EXPLORE, _KEPT_RECORD, _BEST_TEAMS = 0.5, 0.9, 4
_EPISODES_A_START = {False: 96, True: 384}
"""By whether a reset is slow. A learner needs more starts than a search, or it learns them."""


@dataclass(frozen=True)
class LeagueState(Settings):
    """All that a checkpoint needs of a `League`."""

    teams: SearchState
    search: TwinSearchState


class League:
    """Its teams need not keep their limits on average, so it attacks harder than a test may."""

    def __init__(
        self, seed: int, attackers: int, has_slow_resets: bool, first: Sequence[Tactics]
    ) -> None:
        self._teams = TacticSearch(seed, attackers, _EXPLORE, "fault")
        self._teams.start_from(first)
        self._first = [each.tactics for each in self._teams.pending]
        self._episodes_a_start = _EPISODES_A_START[has_slow_resets]
        self._search = TwinSearch(self._teams, self._episodes_a_start, TwinSearchState())

    @property
    def state(self) -> LeagueState:
        """Without the jobs that are under way, since those are for one version of the victim."""
        return LeagueState(self._teams.state, replace(self._search.state, pending=()))

    def restore(self, state: LeagueState) -> None:
        self._teams.restore(state.teams)
        self._search = TwinSearch(self._teams, self._episodes_a_start, state.search)

    def propose(self, episodes: int, decisions: int) -> SearchJob:
        return self._search.propose(episodes, decisions)

    def learn(self, result: SearchResult) -> None:
        """From the oldest job. What the teams achieved against earlier victims counts ever less."""
        self._teams.forget(_KEPT_RECORD)
        self._search.learn(result)

    def best_on(self, seeds: Sequence[int], decisions: int, capacity: int) -> list[SearchJob]:
        """Jobs of up to `capacity` episodes, in which each of the best teams plays all `seeds`."""
        teams = self._teams.best(_BEST_TEAMS)
        teams = teams if self._teams.population else self._first[:_BEST_TEAMS] or teams
        trials = [TeamTrial(x, tuple(seeds), "training") for x in teams]
        size, known = capacity // len(seeds), self._search.state.signatures
        firsts = range(0, len(trials), size)
        return [SearchJob(tuple(trials[n : n + size]), decisions, known) for n in firsts]

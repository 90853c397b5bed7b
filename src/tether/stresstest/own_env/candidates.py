"""What a team's episodes show: how often it reaches its goal, and whether it keeps its limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tether.driving.lanegraph.tactics import Tactic
from tether.settings import Settings
from tether.spec import Limit
from tether.stresstest.own_env.outcome import EpisodeOutcome

Tactics = tuple[Tactic, ...]
_OFFENCE_SIZES = {"tailgating": 2.0, "harsh_braking": 0.3}
"""The seconds that one offence lasts, roughly. The other budgets count their offences."""
_PRIOR_LOAD, _LEAST_LOAD, _MOST_INHERITED, _EVALUATED_EPISODES = 0.5, 0.1, 3.0, 256
"""A load is a cost as a share of its limit. The third is in allowed offences."""
_CAUTION = 6
"""A team that keeps its limits nine times in ten is worth half as much as one that always does."""
PRIOR_EPISODES = 10
"""A team is taken to have had so many without a failure, so that a few lucky ones count little."""


class EpisodeScore(NamedTuple):
    """One episode, for the search. Where it was not judged, these are expected values."""

    score: float
    """1 for a failure, and less the further the episode stayed from one."""
    failure: float
    """1 if the team reached its goal."""
    costs: Mapping[str, float]
    decisions: int
    signature: str = ""


def costs_of(outcome: EpisodeOutcome) -> dict[str, float]:
    """By budget, the most that one attacker spent."""
    spent = outcome.judgement.spent
    return {name: float(x.sum(axis=0).max(initial=0)) for name, x in spent.items()}


@dataclass(frozen=True)
class OffenceRecord(Settings):
    """A team's offences against one limit, and how many it allowed. Both begin with a prior."""

    committed: float = _PRIOR_LOAD
    allowed: float = 1.0
    allowed_an_episode: float = 0.0

    @property
    def chance_to_keep(self) -> float:
        """That an evaluation stays within the limit, if offences are a Poisson process.

        The process's rate has a gamma posterior, so their number is negative binomial.
        """
        from scipy.special import betainc  # Slow to import, and workers do without it.

        then = _EVALUATED_EPISODES * self.allowed_an_episode
        odds = self.allowed / (self.allowed + then)
        return float(betainc(self.committed, math.floor(then) + 1, odds))

    @property
    def as_prior(self) -> "OffenceRecord":
        load = max(self.committed / self.allowed, _LEAST_LOAD)
        weight = min(self.allowed, _MOST_INHERITED)
        return OffenceRecord(load * weight, weight, self.allowed_an_episode)

    def after(self, limit: Limit, scores: Sequence[EpisodeScore]) -> "OffenceRecord":
        size = _OFFENCE_SIZES.get(limit.name, 1.0)
        committed = sum(x.costs.get(limit.name, 0.0) for x in scores) / size
        spans = sum(x.decisions if limit.kind == "step" else 1 for x in scores)
        # All limits that allow an evaluation no offence are alike.
        allowed = max(spans * limit.value / size, len(scores) / (_EVALUATED_EPISODES + 1))
        totals = self.committed + committed, self.allowed + allowed
        return OffenceRecord(*totals, allowed / len(scores))


@dataclass(frozen=True)
class Candidate(Settings):
    """A team, with its scores on fresh seeds."""

    tactics: Tactics
    prior: float = 0.0
    episodes: int = 0
    total: float = 0.0
    failures: float = 0.0
    offences: Mapping[str, OffenceRecord] = field(default_factory=dict)

    @cached_property
    def chance_to_keep(self) -> float:
        """That of the limit that it is likeliest to break."""
        return min((x.chance_to_keep for x in self.offences.values()), default=1.0)

    @property
    def inherited(self) -> dict[str, OffenceRecord]:
        """What is expected of a team like this one."""
        return {name: record.as_prior for name, record in self.offences.items()}

    @property
    def rate(self) -> float:
        """Of failures. Near misses only break ties."""
        return (self.failures + 0.01 * (self.total + self.prior)) / (self.episodes + PRIOR_EPISODES)

    @property
    def standing(self) -> float:
        """Its rate, less for a doubt about its limits."""
        return self.rate * self.chance_to_keep**_CAUTION

    def after(self, limits: Sequence[Limit], scores: Sequence[EpisodeScore]) -> "Candidate":
        return replace(
            self,
            episodes=self.episodes + len(scores),
            total=self.total + sum(x.score for x in scores),
            failures=self.failures + sum(x.failure for x in scores),
            offences=self.offences_after(limits, scores),
        )

    def offences_after(
        self, limits: Sequence[Limit], scores: Sequence[EpisodeScore]
    ) -> dict[str, OffenceRecord]:
        return {x.name: self.offences.get(x.name, OffenceRecord()).after(x, scores) for x in limits}

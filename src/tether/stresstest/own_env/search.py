"""The search for slow simulators: it evolves teams of tactics, and returns to near misses.

Training plays teams on fresh seeds, and breeds from those that do well there. Exploration takes the
seed and the team of an episode that nearly failed, and varies the team. Both are guided by the
monitor's margin, so neither needs a failure to begin with. Once there are failures, exploration
also varies the teams that brought about the rarest mistakes, so that a common one hides no other.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tether.driving.conventions import Goal
from tether.driving.lanegraph.tactics import Tactic
from tether.settings import Settings
from tether.spec import Limit
from tether.stresstest.own_env.candidates import Candidate, EpisodeScore, costs_of
from tether.stresstest.own_env.candidates import Tactics as Tactics
from tether.stresstest.own_env.outcome import EpisodeOutcome
from tether.stresstest.own_env.signatures import mistake_of

SEARCH_SEEDS = 2**20, 2**30
"""Own traffic has the seeds below these, and the evaluation those above."""

IN_FLIGHT = 6
"""How many episodes are proposed ahead of their outcomes, so that no worker waits."""

_FIRST_RANDOM, _RETEST_SHARE, _PLATOON_SHARE = 12, 0.4, 0.3
_RANDOM_SHARES = {False: 0.5, True: 0.12}
"""Of all episodes, by whether a team has done well. Until then, new ideas are worth more."""
_POPULATION, _NEAR_MISSES, _VISIT_DECAY = 100, 40, 0.85
_NEAR_MISS_SCORE, _TOO_LATE_SCORE, _MARGIN_SCALE_M = 0.3, 0.5, 4.0
_GUIDANCE = {False: 1.0, True: 0.2}
"""The weight of near misses, by whether a failure is known. They must not outweigh a rare one."""
_CAUTION = 3
"""Less than in the final choice, because a lawful team may yet be bred from one that is not."""
RARE_SHARE, _WELL_KNOWN, _SHARE_DECAY = 0.5, 20, 0.9
"""The first is of exploration."""


@dataclass(frozen=True)
class Proposal(Settings):
    """An episode to play."""

    seed: int
    tactics: Tactics
    found_by: Literal["training", "exploration"]
    prior: float = 0.0
    """The score that is expected of a new team, from its parent's."""
    parent: Tactics | None = None


@dataclass(frozen=True)
class KnownMistake(Settings):
    """How often the victim has made one mistake, and the team that best brings it about."""

    seed: int
    tactics: Tactics
    share: float
    """Of that team's episodes. It fades with each visit, in case the team was lucky."""
    count: float = 0.0
    visits: int = 0


@dataclass(frozen=True)
class NearMiss(Settings):
    """The closest that the search has come on one seed."""

    seed: int
    tactics: Tactics
    score: float
    visits: int = 0

    @property
    def promise(self) -> float:
        return self.score * _VISIT_DECAY**self.visits


@dataclass(frozen=True)
class SearchState(Settings):
    """All that a checkpoint needs of the search."""

    proposed: int = 0
    pending: tuple[Proposal, ...] = ()
    population: tuple[Candidate, ...] = ()
    near_misses: tuple[NearMiss, ...] = ()
    mistakes: Mapping[str, KnownMistake] = field(default_factory=dict)


@dataclass
class TacticSearch:
    """Proposes episodes, and learns from their outcomes in the same order."""

    seed: int
    attackers: int
    explore: float
    goal: Goal
    limits: tuple[Limit, ...] = ()
    proposed: int = 0
    pending: list[Proposal] = field(default_factory=list)
    population: dict[Tactics, Candidate] = field(default_factory=dict)
    near_misses: dict[int, NearMiss] = field(default_factory=dict)
    mistakes: dict[str, KnownMistake] = field(default_factory=dict)

    @property
    def state(self) -> SearchState:
        kept = tuple(self.population.values()), tuple(self.near_misses.values())
        return SearchState(self.proposed, tuple(self.pending), *kept, dict(self.mistakes))

    def restore(self, state: SearchState) -> None:
        self.proposed, self.pending = state.proposed, list(state.pending)
        self.population = {x.tactics: x for x in state.population}
        self.near_misses = {x.seed: x for x in state.near_misses}
        self.mistakes = dict(state.mistakes)

    def start_from(self, teams: Sequence[Tactics]) -> None:
        """An earlier run's teams are played first. Any attackers that they lack are random."""
        rng = np.random.default_rng([self.seed, 2])
        for team in teams:
            filled = (*team, *self.random_team(rng))[: self.attackers]
            self.pending.append(Proposal(int(rng.integers(*SEARCH_SEEDS)), filled, "training"))

    def finalists(self, count: int) -> list[Candidate]:
        """The teams with the most failures for their episodes, among those that keep limits."""
        ranked = sorted(self.population.values(), key=lambda x: -x.standing)
        return ranked[:count] or [Candidate(self.random_team(np.random.default_rng(self.seed)))]

    def best(self, count: int = 1) -> list[Tactics]:
        return [x.tactics for x in self.finalists(count)]

    def propose(self) -> Proposal:
        rng = np.random.default_rng([self.seed, 0, self.proposed])
        self.proposed += 1
        self.pending.append(self._next(rng))
        return self.pending[-1]

    def learn(self, outcome: EpisodeOutcome) -> Proposal:
        """From the outcome of the oldest pending proposal, which is returned."""
        proposal, scored = self.pending.pop(0), self.scored(outcome)
        seed, tactics, score = proposal.seed, proposal.tactics, scored.score
        self.note_mistakes(tactics, [seed], [scored])
        # A team that exploration has led to a failure gets its chance on fresh seeds too.
        if proposal.found_by == "training" or score == 1:
            prior = proposal.prior * (self.novelty(scored) if score == 1 else 1)
            fresh = [scored] * (proposal.found_by == "training")
            self.enter(tactics, fresh, prior, proposal.parent)
        self.keep_best(_POPULATION)
        miss = self.near_misses.get(seed)
        if score == 1:
            self.near_misses.pop(seed, None)
        elif miss and score > miss.score:
            self.near_misses[seed] = NearMiss(seed, tactics, score, max(miss.visits - 1, 0))
        elif score and proposal.found_by == "training":
            self.near_misses[seed] = NearMiss(seed, tactics, score)
        if len(self.near_misses) > _NEAR_MISSES:
            del self.near_misses[min(self.near_misses.values(), key=lambda x: x.promise).seed]
        return proposal

    def enter(
        self,
        tactics: Tactics,
        scores: Sequence[EpisodeScore],
        prior: float = 0.0,
        parent: Tactics | None = None,
    ) -> None:
        """Add a team's episodes on fresh seeds.

        Offences are too rare to show in one team's few episodes. So a new team inherits its
        parent's record of them, and its first episodes go on that record too.
        """
        elder = self.population.get(parent or ())
        new = Candidate(tactics, prior, offences=elder.inherited if elder else {})
        known = self.population.get(tactics, new)
        self.population[tactics] = known.after(self.limits, scores) if scores else known
        if elder and scores and known is new:
            offences = elder.offences_after(self.limits, scores)
            self.population[elder.tactics] = replace(elder, offences=offences)

    def forget(self, kept: float) -> None:
        """The victim has changed, so each team keeps only this share of its record."""
        for tactics, team in self.population.items():
            share = (episodes := math.ceil(kept * team.episodes)) / max(team.episodes, 1)
            totals = share * team.total, share * team.failures
            self.population[tactics] = Candidate(tactics, kept * team.prior, episodes, *totals)

    def keep_best(self, count: int) -> None:
        """The likely finalists stay, even where many new teams look better."""
        if (excess := len(self.population) - count) > 0:
            staying = self.best(count // 5) if self.mistakes else []
            others = (x for x in self.population.values() if x.tactics not in staying)
            for team in sorted(others, key=lambda x: self.mean(x) * self._lawfulness(x))[:excess]:
                del self.population[team.tactics]

    def note_mistakes(
        self, tactics: Tactics, seeds: Sequence[int], scores: Sequence[EpisodeScore]
    ) -> None:
        """Count the likely failures among one team's episodes."""
        failed: dict[str, list[int]] = {}
        for seed, score in zip(seeds, scores, strict=True):
            if score.failure > 0.5:
                failed.setdefault(mistake_of(score.signature), []).append(seed)
        for name, own in failed.items():
            new = KnownMistake(own[0], tactics, len(own) / (len(seeds) + 2))
            old = self.mistakes.get(name, new)
            better = new if new.share >= old.share else old
            self.mistakes[name] = replace(better, count=old.count + len(own), visits=old.visits)

    def novelty(self, score: EpisodeScore) -> float:
        """1 for an episode with a new mistake, and ever less the more often it has been made."""
        known = self.mistakes.get(mistake_of(score.signature))
        return 1 / math.sqrt(max(known.count / _WELL_KNOWN, 1)) if known else 1.0

    def visit_rare_mistake(self, rng: np.random.Generator) -> KnownMistake:
        """Draw one. A mistake that does not recur when it is visited is drawn ever less, too."""
        weights = np.array([1 / (x.count + x.visits + 2) for x in self.mistakes.values()])
        name = list(self.mistakes)[rng.choice(len(weights), p=weights / weights.sum())]
        known = self.mistakes[name]
        faded = replace(known, share=known.share * _SHARE_DECAY, visits=known.visits + 1)
        self.mistakes[name] = faded
        return known

    def mean(self, team: Candidate) -> float:
        return self._wins(team) / (team.episodes + 1)

    def parents(self, rng: np.random.Generator, sharpness: float = 1.0) -> Iterator[Candidate]:
        """Thompson sampling, with a prior that expects little of any team."""
        teams = list(self.population.values())
        wins = np.array([self._wins(x) for x in teams])
        losses = np.array([x.episodes + 2 for x in teams]) - wins
        lawfulness = np.array([self._lawfulness(x) for x in teams])
        while True:
            drawn = rng.beta(sharpness * wins + 0.01, sharpness * losses)
            yield teams[int((drawn * lawfulness).argmax())]

    def _wins(self, team: Candidate) -> float:
        near_misses = max(team.total - team.failures, 0)
        return team.failures + _GUIDANCE[bool(self.mistakes)] * near_misses + team.prior

    def _lawfulness(self, team: Candidate) -> float:
        """Until a failure is known, any way to one is welcome."""
        return team.chance_to_keep**_CAUTION if self.mistakes else 1.0

    def _next(self, rng: np.random.Generator) -> Proposal:
        seed = int(rng.integers(*SEARCH_SEEDS))
        has_done_well = any(self.mean(x) > _NEAR_MISS_SCORE for x in self.population.values())
        is_early = self.proposed <= _FIRST_RANDOM or not self.population
        if is_early or rng.random() < _RANDOM_SHARES[has_done_well]:
            return Proposal(seed, self.random_team(rng), "training")
        if self.mistakes and rng.random() < self.explore * RARE_SHARE:
            rare = self.visit_rare_mistake(rng)
            if rng.random() < 0.5:
                return Proposal(rare.seed, mutated(rare.tactics, rng), "exploration", rare.share)
            return Proposal(seed, mutated(rare.tactics, rng), "training", rare.share / 2)
        rare_share = self.explore * RARE_SHARE * bool(self.mistakes)
        if self.near_misses and rng.random() < (self.explore - rare_share) / (1 - rare_share):
            miss = max(self.near_misses.values(), key=lambda x: x.promise)
            self.near_misses[miss.seed] = replace(miss, visits=miss.visits + 1)
            return Proposal(miss.seed, mutated(miss.tactics, rng), "exploration", _TOO_LATE_SCORE)
        parent = next(self.parents(rng, sharpness=2))
        if not parent.episodes or rng.random() < _RETEST_SHARE:
            return Proposal(seed, parent.tactics, "training")
        child = mutated(parent.tactics, rng)
        return Proposal(seed, child, "training", self.mean(parent) / 2, parent.tactics)

    def random_team(self, rng: np.random.Generator) -> Tactics:
        team = [Tactic.random(rng, leads=True)]
        while len(team) < self.attackers:
            follows = rng.random() < _PLATOON_SHARE
            team.append(team[-1].follower(rng) if follows else Tactic.random(rng))
        return tuple(team)

    def scored(self, outcome: EpisodeOutcome) -> EpisodeScore:
        score = self.score(outcome)
        figures = score, float(score == 1), costs_of(outcome), outcome.decisions
        return EpisodeScore(*figures, outcome.signature)

    def score(self, outcome: EpisodeOutcome) -> float:
        """1 for reaching the goal, and less the further an episode stayed from it."""
        if not outcome.judgement.lawful:
            return 0.0
        if outcome.events["valid_failure_rate" if self.goal == "fault" else "clean_crash_rate"]:
            return 1.0
        if outcome.category == "too_late":
            return _TOO_LATE_SCORE
        return _NEAR_MISS_SCORE * math.exp(-outcome.judgement.margin_m / _MARGIN_SCALE_M)


def mutated(tactics: Tactics, rng: np.random.Generator) -> Tactics:
    """All tactics take small or large steps, or one is drawn anew."""
    if rng.random() < 0.2:
        new = int(rng.integers(len(tactics)))
        return (*tactics[:new], Tactic.random(rng), *tactics[new + 1 :])
    scale = float(rng.choice([0.07, 0.2]))
    return tuple(tactic.mutated(rng, scale) for tactic in tactics)

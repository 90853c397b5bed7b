"""Train against the league, in the own traffic and from the shield, and keep candidates."""

import math
import time
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from rich.console import Console

from tether.driving.highway.scenario import HighwayScenario
from tether.driving.twin.programs import BATCH
from tether.errors import RunStopped, located
from tether.hardening import playing
from tether.hardening.candidates import OwnDriving, PolicyCandidate, chosen
from tether.hardening.experience import Behaviour, Experience
from tether.hardening.incentives import Incentives
from tether.hardening.league import League, LeagueState
from tether.hardening.learner import MINIBATCH, VictimLearner
from tether.hardening.settings import HardenSettings
from tether.hardening.shield_labels import ShieldSample
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.report.formatting import number, percent
from tether.settings import Settings, build, to_data
from tether.store.checkpoint import read_checkpoint, write_checkpoint
from tether.store.folder import CHECKPOINTS, RunFolder
from tether.stresstest.own_env.budget import StageBudget, StageProgress
from tether.stresstest.own_env.compiled.link import TwinLink
from tether.stresstest.own_env.search import SEARCH_SEEDS
from tether.stresstest.own_env.worker import Facts
from tether.training.loop import StopSignals

_ATTACK_DECISIONS, _LONGEST_OWN_S, _FEWEST_UPDATES = 28_000, 60.0, 8
_CANDIDATES, _ATTACKED_SEEDS, _CHECKPOINT_EVERY_S = 12, 64, 30.0
_SHIELDED_SHARE = 0.45
"""The decisions on the straight road, for each that the attacks may have."""
_LONGER_EPISODES = 1.25
"""A batch has so many times the original's decisions, since a safer policy drives for longer."""
_LIMIT_SHARE = 0.25
"""Training's mean includes weak teams and the own traffic, so it has to be well under the limit."""


class Arena(NamedTuple):
    """Where the policy trains."""

    twin: TwinLink
    facts: Facts
    capacity: int
    """The most episodes in one of the twin's jobs."""
    shielded: HighwayScenario | None
    """The straight road, if the victim can drive there and the shield has its actions."""


class _RoundResult(NamedTuple):
    """One version's episodes."""

    attacked: playing.Attacked
    own: Experience
    straight: ShieldSample | None

    @property
    def decisions(self) -> int:
        straight = len(self.straight.labelled.inputs) if self.straight else 0
        return len(self.attacked.episodes.rewards) + len(self.own.rewards) + straight


_Round = tuple[Future[playing.Attacked], Future[Experience], Future[ShieldSample] | None]


@dataclass(frozen=True)
class RetrainingState(Settings):
    """What a checkpoint holds beside its arrays."""

    seconds: float = 0.0
    allowed_seconds: float | None = None
    steps: int = 0
    updates: int = 0
    incentives: Incentives = field(default_factory=Incentives)
    candidates: tuple[PolicyCandidate, ...] = ()
    league: LeagueState | None = None


@dataclass(frozen=True)
class Retrained:
    """The candidate that was chosen, by its index among all."""

    policy: NumpyNetwork
    index: int
    state: RetrainingState


class Retraining:
    """Workers play the next episodes while the learner works on the last ones."""

    def __init__(
        self,
        original: NumpyNetwork,
        settings: HardenSettings,
        arena: Arena,
        league: League,
        folder: RunFolder,
    ) -> None:
        self._original, self._settings, self._arena = original, settings, arena
        self._league, self._folder, self._twin, facts = league, folder, arena.twin, arena.facts
        self._facts = facts
        self._seed = settings.seed_of("training")
        decisions = min(_ATTACK_DECISIONS, (settings.steps or math.inf) / _FEWEST_UPDATES / 2)
        self._attacks = min(max(int(decisions) // facts.horizon, 1), arena.capacity)
        self._shielded = math.ceil(_SHIELDED_SHARE * self._attacks * facts.horizon)
        self._own_episodes = min(self._attacks, BATCH)
        self._own_decisions = max(round(_LONGEST_OWN_S / facts.decision_s), facts.horizon)
        self._state, self._policies = RetrainingState(), list[NumpyNetwork]()
        self._figures = "beginning"

    def run(self, seconds: float | None, screen: Console) -> Retrained:
        """A resumed run keeps the `seconds` that it was given first."""
        began, self._state = time.monotonic(), RetrainingState(allowed_seconds=seconds)
        with (
            StageProgress(screen, "Retraining", lambda: self._figures) as progress,
            StopSignals() as stops,
        ):
            learner, saved_at = self._begin(), time.monotonic()
            budget = StageBudget(
                self._state.allowed_seconds or math.inf,
                self._settings.steps or math.inf,
                self._state.steps,
                self._state.seconds + saved_at - began,
            )
            try:
                waiting = None if self._is_done(budget) else self._submit(learner)
                while waiting:
                    attacks, own, straight = waiting
                    sample = straight.result() if straight else None
                    played = _RoundResult(attacks.result(), own.result(), sample)
                    with stops.held():
                        self._league.learn(played.attacked.result)
                        budget.used_decisions += played.decisions
                        waiting = self._submit(learner) if budget.used < 1 else None
                        self._update(learner, played, budget)
                    if not waiting or budget.used * _CANDIDATES >= len(self._policies):
                        self._add_candidate(learner.policy)
                    progress.show(budget.used)
                    if time.monotonic() - saved_at > _CHECKPOINT_EVERY_S:
                        saved_at = self._save(learner)
            finally:
                self._save(learner)
            if self._state.candidates[-1].steps < self._state.steps:
                self._add_candidate(learner.policy)
                self._save(learner)
        limit = _LIMIT_SHARE * self._settings.max_fault_rate
        index = chosen(self._state.candidates, limit, self._settings)
        return Retrained(self._policies[index], index, self._state)

    def _is_done(self, budget: StageBudget) -> bool:
        return bool(self._state.updates) and budget.used >= 1

    def _begin(self) -> VictimLearner:
        """The original's episodes are played again on resuming, since they shape the learner."""
        typical, rng = self._add_candidate(self._original), np.random.default_rng(self._seed)
        usual = self._attacks * typical[0].lengths.mean() + typical[1].lengths.sum()
        batch = math.ceil(_LONGER_EPISODES * usual / MINIBATCH) * MINIBATCH
        size, seen = self._state.candidates[0].driving.return_size, Experience.joined(typical)
        learner = VictimLearner(self._original, seen, self._facts.decision_s, batch, size, rng)
        if self._folder.resumed and (checkpoint := read_checkpoint(self._folder.path)):
            with located(str(self._folder.path / CHECKPOINTS[0])):
                self._state = build(RetrainingState, checkpoint.notes.get("training"))
                learner.state = checkpoint.restored("victim", learner.state)
                like = [dict(self._original.weights)] * len(self._state.candidates)
                weights = checkpoint.restored("candidates", like)
            self._policies = [replace(self._original, weights=each) for each in weights]
            assert self._state.league
            self._league.restore(self._state.league)
        self._folder.start_log(self._state.steps)
        return learner

    def _submit(self, learner: VictimLearner) -> _Round:
        """Resets are slow, so the own traffic uses the starts of the attacks."""
        job = self._league.propose(self._attacks, self._facts.horizon)
        rng = np.random.default_rng([self._seed, self._league.state.search.proposed_episodes])
        seeds = rng.choice(sorted({seed for seed, _ in job.episodes}), self._own_episodes).tolist()
        (first, second, third), road = learner.exploring(rng.spawn(3)), self._arena.shielded
        return (
            self._twin.submit(playing.play_attacks, first, job),
            self._twin.submit(playing.play_own_traffic, second, seeds, self._own_decisions),
            self._twin.submit(playing.play_straight_road, third, road, self._shielded)
            if road
            else None,
        )

    def _update(self, learner: VictimLearner, played: _RoundResult, budget: StageBudget) -> None:
        """While no bonus makes the policy do its job, any fault rate is allowed.

        The multiplier then falls. The same goes for a guard that changes too many actions.
        """
        state, settings, attacked = self._state, self._settings, played.attacked.episodes
        original, driving = state.candidates[0].driving, OwnDriving.of(played.own, learner.policy)
        weights = state.incentives.after(driving.over_caution(original, settings))
        is_lifted = weights.is_exhausted or driving.excess_changes(settings) > 0
        limit = 1.0 if is_lifted else _LIMIT_SHARE * settings.max_fault_rate
        episodes = weights.shaped(
            Experience.joined([attacked, played.own]), self._original, original
        )
        rng, share = np.random.default_rng([self._seed, state.updates, 1]), min(budget.used, 1)
        before = learner.state
        metrics = learner.update(episodes, limit, share, rng)
        if not all(map(math.isfinite, metrics.values())):
            learner.state = before
            raise RunStopped("retraining gave a value that is not finite. Try another --seed.")
        if sample := played.straight:
            learner.imitate(sample.labelled, weights.shield, episodes.observations, share, rng)
            metrics |= {"unsafe_share": sample.unsafe_share, "shield_weight": weights.shield}
        steps, seconds, updates = budget.used_decisions, budget.used_seconds, state.updates + 1
        self._state = replace(
            state, steps=steps, seconds=seconds, updates=updates, incentives=weights
        )
        fault_rate = float(attacked.faults.mean())
        figures = {"return": driving.mean_return, "fault_rate": fault_rate}
        figures |= {"speed": driving.mean_speed, "arrival_rate": driving.arrival_rate}
        figures |= {"own_crash_rate": driving.crash_rate, "changed_share": driving.changed_share}
        metrics["progress_weight"] = weights.bonus
        self._folder.log({"steps": steps, "seconds": seconds, **figures, **metrics})
        self._figures = (
            f"{steps:,} decisions, fault rate {percent(fault_rate)}, "
            f"return {number(driving.mean_return)}"
        )

    def _add_candidate(self, policy: NumpyNetwork) -> tuple[Experience, Experience]:
        """It is measured on starts that it does not train on. Those episodes are returned."""
        first = SEARCH_SEEDS[1] + self._seed // 4
        seeds, behaviour = range(first, first + self._own_episodes), Behaviour(policy)
        some = seeds[:_ATTACKED_SEEDS]
        jobs = self._league.best_on(some, self._facts.horizon, self._arena.capacity)
        attacks = [self._twin.submit(playing.play_attacks, behaviour, job) for job in jobs]
        own = self._twin.submit(playing.play_own_traffic, behaviour, seeds, self._own_decisions)
        attacked, driven = Experience.joined([x.result().episodes for x in attacks]), own.result()
        worst = float(attacked.faults.reshape(-1, len(some)).mean(axis=1).max())
        candidates = (
            *self._state.candidates,
            PolicyCandidate(self._state.steps, worst, OwnDriving.of(driven, policy)),
        )
        self._state, self._policies = (
            replace(self._state, candidates=candidates),
            [*self._policies, policy],
        )
        return attacked, driven

    def _save(self, learner: VictimLearner) -> float:
        weights = [dict(policy.weights) for policy in self._policies]
        notes = {"training": to_data(replace(self._state, league=self._league.state))}
        with self._folder.writing():
            trees = {"victim": learner.state, "candidates": weights}
            write_checkpoint(self._folder.path, trees, notes, {})
        return time.monotonic()

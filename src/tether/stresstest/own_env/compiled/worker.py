"""What a worker does in the twin: it checks it, searches, evaluates and shrinks there."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tether.driving.highway_env.opening import open_env
from tether.driving.highway_env.simulator import HighwayEnvSimulator
from tether.driving.lanegraph.attack import Attack, Episode
from tether.driving.lanegraph.monitor import judge
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.teams import RandomTeam, SteadyTeam
from tether.driving.twin.attackers.teams import Team
from tether.driving.twin.reading.environment import TwinReader
from tether.driving.twin.reading.episodes import has_own_steps
from tether.driving.twin.reading.stock import Mismatch, TooManyBodies
from tether.driving.twin.real_sensing import RealSensing
from tether.driving.twin.rollout import TwinRollout
from tether.driving.twin.sensing import CompiledSensing, Sensing
from tether.driving.twin.simulator import BatchPolicy, TwinSimulator
from tether.driving.twin.witness import TwinCrash, avoidable
from tether.stresstest.causes.probing import Answers, Showings
from tether.stresstest.own_env.compiled.checks import require_agreement
from tether.stresstest.own_env.compiled.probing import TwinProber
from tether.stresstest.own_env.compiled.scoring import SearchResult
from tether.stresstest.own_env.compiled.search import SearchJob
from tether.stresstest.own_env.compiled.signatures import (
    SignatureRecord,
    likeliest_offences,
    signatures_of,
    tailgating_s,
    worth_judging,
)
from tether.stresstest.own_env.compiled.victim import BatchVictim
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.outcome import Category, EpisodeOutcome, category_of
from tether.stresstest.own_env.probing import Traced
from tether.stresstest.own_env.search import Tactics, TacticSearch
from tether.stresstest.own_env.shrinking import shrink_together
from tether.stresstest.own_env.signatures import recorded_signature
from tether.stresstest.own_env.worker import Baseline

_MORE_SLOTS, _EPISODES_FOR_EACH_JUDGED, _FEWEST_JUDGED = 4, 48, 8
_WATCHED_EPISODES, _COMPARED_FOR_EACH_JUDGED = 12, 6


@dataclass(frozen=True)
class TwinFacts:
    """What the check of a twin has found."""

    foreign_parts: tuple[str, ...]
    """What the real environment computes at each step."""
    capacity: int
    """The most episodes in a job."""
    has_slow_resets: bool
    reset_s: float
    decision_s: float
    """The time that the victim and the real environment take for one."""
    compile_seconds: float

    def slowest_of(self, others: Sequence["TwinFacts"]) -> "TwinFacts":
        return max([self, *others], key=lambda facts: facts.compile_seconds)


class Contestant(NamedTuple):
    """A team to evaluate: tactics, or the name of a baseline."""

    team: Tactics | Baseline
    seed: int


class TwinWorker:
    """The twin of the environment that `real` plays. Its methods may raise `Mismatch`."""

    _sensing: Sensing

    def __init__(
        self,
        setup: Setup,
        real: HighwayEnvSimulator,
        attackers: int,
        horizon: int,
        on_decision: Callable[[], None],
    ) -> None:
        self._setup, self._real, self._scenario = setup, real, setup.scenario
        self._attackers, self._horizon, self._on_decision = attackers, horizon, on_decision
        self._prober: TwinProber | None = None
        with real.env.in_use():
            single = real.victim
            assert single
            self._victim: BatchPolicy | str = (
                single if isinstance(single, str) else BatchVictim(setup, real.env.wrapped, single)
            )
            self.own_victim, self._needs_real_steps = self._victim, False
            self._build(0)

    def check(self, seeds: Sequence[int], is_random: bool) -> TwinFacts:
        """Play random attacks from these seeds in both simulators."""
        maker = TacticSearch(0, self._attackers, 0, "fault")
        teams = [maker.random_team(np.random.default_rng(seed)) for seed in seeds]
        reader, began = self._twin.reader, time.monotonic()
        with reader.env.in_use():
            self._play(seeds[:1], teams[:1], 1)
            compiled = time.monotonic()
            reader.start(seeds[0])
            reset_s, (rollout, real_s) = time.monotonic() - compiled, self._timed(seeds, teams)
            if has_own_steps(reader.env):
                watched = range(max(seeds) + 1, max(seeds) + 1 + _WATCHED_EPISODES)
                self._twin.play(
                    self._sensing if reader.foreign_parts else self._real_sensing(),
                    watched,
                    (teams * len(watched))[: len(watched)],
                    self._horizon,
                )
        episodes = [rollout.played(episode) for episode in range(len(seeds))]
        require_agreement(self._real, episodes, self._horizon, is_random)
        has_slow_resets = bool(reader.spec.rules.spawning)
        costs = reset_s, real_s / rollout.lengths.sum(), compiled - began
        return TwinFacts(
            tuple(reader.foreign_parts), self._sensing.capacity, has_slow_resets, *costs
        )

    def search(self, job: SearchJob) -> SearchResult:
        return self.searched(job)[0]

    def searched(self, job: SearchJob) -> tuple[SearchResult, TwinRollout]:
        seeds, trials = zip(*job.episodes, strict=True)
        most = max(len(seeds) // _EPISODES_FOR_EACH_JUDGED, _FEWEST_JUDGED)
        with self._real.env.in_use():
            rollout = self._play(seeds, [trial.tactics for trial in trials], job.decisions)
            result = self._sampled(rollout, lambda x: worth_judging(x, job.signatures, most))
        return result, rollout

    def compare(
        self, contestants: Sequence[Contestant], known: Mapping[str, SignatureRecord]
    ) -> SearchResult:
        """The monitor judges the episodes in which an attacker may have been to blame."""
        most = max(len(contestants) // _COMPARED_FOR_EACH_JUDGED, _FEWEST_JUDGED)
        with self._real.env.in_use():
            rollout = self._contest(contestants)
            return self._sampled(rollout, lambda names: likeliest_offences(names, known, most))

    def evaluate(self, contestants: Sequence[Contestant]) -> list[EpisodeOutcome]:
        """Every episode is judged."""
        with self._real.env.in_use():
            return self._outcomes(self._contest(contestants), range(len(contestants)))

    def shrink(
        self, findings: Sequence[tuple[Attack, Category]], seconds: float
    ) -> list[list[Attack]]:
        """For each, ever smaller attacks that give a finding of the same class here."""

        def still_fail(candidates: list[tuple[int, Attack]]) -> list[Attack | None]:
            found: list[Attack | None] = []
            for first in range(0, len(candidates), self._sensing.capacity):
                numbers, attacks = zip(
                    *candidates[first : first + self._sensing.capacity], strict=True
                )
                rollout = self._play([x.seed for x in attacks], attacks, self._horizon)
                ends_badly = np.flatnonzero(rollout.crashed | rollout.left_road).tolist()
                outcomes = dict(zip(ends_badly, self._outcomes(rollout, ends_badly), strict=True))
                found += [
                    rollout.attack(n)
                    if n in outcomes and outcomes[n].category == findings[number][1]
                    else None
                    for n, number in enumerate(numbers)
                ]
            return found

        with self._real.env.in_use():
            return shrink_together([attack for attack, _ in findings], still_fail, seconds)

    def traces(self, attacks: Sequence[Attack]) -> list[Traced]:
        rollout = self.rollout([x.seed for x in attacks], attacks, self._horizon)
        return [Traced.of(rollout.played(episode)) for episode in range(len(attacks))]

    def answers(self, showings: Showings) -> Answers:
        """Only for a policy, in a twin that has no foreign parts."""
        assert not isinstance(self._victim, str)
        self._prober = self._prober or TwinProber(self._twin.reader, self._victim)
        with self._real.env.in_use():
            return self._prober.answers(showings)

    def drive_with(self, policy: BatchPolicy) -> None:
        """This policy takes the victim's place from now on."""
        self._victim = self._twin.victim = policy

    def use_real_steps(self) -> None:
        """Each step goes through the real environment from now on, which then gives the reward."""
        if not isinstance(self._sensing, RealSensing):
            self._needs_real_steps, self._sensing = True, self._real_sensing()

    @property
    def capacity(self) -> int:
        """The most episodes in one call."""
        return self._sensing.capacity

    @property
    def reader(self) -> TwinReader:
        return self._twin.reader

    @property
    def scenario(self) -> EnvScenario:
        return self._scenario

    def rollout(
        self,
        seeds: Sequence[int],
        teams: Sequence[Team],
        decisions: int | Sequence[int],
        histories: Sequence[Sequence[object]] = (),
    ) -> TwinRollout:
        """As `TwinSimulator.play`, for work that another module does in this worker."""
        with self._real.env.in_use():
            return self._play(seeds, teams, decisions, histories)

    def avoidable(self, rollout: TwinRollout, crashes: Sequence[TwinCrash]) -> list[bool]:
        with self._real.env.in_use():
            return avoidable(self._twin, rollout, crashes)

    def _contest(self, contestants: Sequence[Contestant]) -> TwinRollout:
        baselines: dict[object, Callable[[int], Team]] = {
            "steady": lambda _: SteadyTeam(self._scenario, self._attackers),
            "random": lambda seed: RandomTeam(self._scenario, self._attackers, seed),
            "traffic": lambda _: None,
        }
        teams = [
            team if isinstance(team, tuple) else baselines[team](seed) for team, seed in contestants
        ]
        return self._play([seed for _, seed in contestants], teams, self._horizon)

    def _sampled(
        self, rollout: TwinRollout, choose: Callable[[list[str]], list[int]]
    ) -> SearchResult:
        """`choose` picks the episodes to judge, by their signatures."""
        signatures, rules = signatures_of(rollout), self._scenario.conventions
        chosen = choose(signatures)
        judged = dict(zip(chosen, self._outcomes(rollout, chosen), strict=True))
        tailgating = tailgating_s(rollout, rules.headway_s, rules.cut_in_blame_s)
        return SearchResult(
            rollout.lengths, rollout.crashed, rollout.room_m, tailgating, signatures, judged
        )

    def _build(self, least_slots: int) -> None:
        real, scenario = self._real, self._scenario
        reader = TwinReader(
            real.env, isinstance(real.victim, str), scenario.duration_s, least_slots
        )
        if reader.spec.frames != real.frames_per_decision:
            raise Mismatch("its code takes several steps of the simulation for each action")
        if real.env.wrapped.action_space != real.env.core.action_space:
            raise Mismatch("a wrapper changes the victim's actions")
        self._twin = TwinSimulator(
            reader, real.conflicts(), self._victim, scenario, self._attackers, self._on_decision
        )
        is_real = reader.foreign_parts or self._needs_real_steps
        self._sensing = self._real_sensing() if is_real else CompiledSensing(reader, self._horizon)

    def _real_sensing(self) -> RealSensing:
        return RealSensing(self._twin.reader, functools.partial(open_env, self._setup.env))

    def _play(
        self,
        seeds: Sequence[int],
        teams: Sequence[Team],
        decisions: int | Sequence[int],
        histories: Sequence[Sequence[object]] = (),
    ) -> TwinRollout:
        """Where the twin has too few slots, it is compiled again with more."""
        try:
            rollout = self._twin.play(self._sensing, seeds, teams, decisions, histories)
            if not rollout.overflowed.any():
                return rollout
        except TooManyBodies:
            pass
        self._build(self._twin.spec.slots + _MORE_SLOTS)
        return self._play(seeds, teams, decisions, histories)

    def _timed(self, seeds: Sequence[int], teams: Sequence[Team]) -> tuple[TwinRollout, float]:
        """With the seconds that were spent outside the compiled programs."""
        began, before = time.process_time(), self._twin.programs.seconds
        rollout = self._play(seeds, teams, self._horizon)
        return rollout, time.process_time() - began - (self._twin.programs.seconds - before)

    def _outcomes(self, rollout: TwinRollout, episodes: Sequence[int]) -> list[EpisodeOutcome]:
        played = [rollout.played(episode) for episode in episodes]
        judgements = [judge(x.recording, self._scenario, x.conflicts) for x in played]
        crashes = [
            TwinCrash(episode, own, judgement.collision)
            for episode, own, judgement in zip(episodes, played, judgements, strict=True)
            if judgement.lawful and judgement.collision and judgement.collision.at_fault
        ]
        witnessed = zip(crashes, avoidable(self._twin, rollout, crashes), strict=True)
        avoided, outcomes = {crash.episode for crash, has_witness in witnessed if has_witness}, []
        for episode, own, judgement in zip(episodes, played, judgements, strict=True):
            category = category_of(judgement, episode in avoided, self._scenario.goal)
            first = replace(own.recording, motion=own.recording.motion.first(), touches=())
            found = (
                Episode(own.attack, first, judgement, None, (), (), (), ()) if category else None
            )
            figures = own.crashed, own.ended, len(own.actions), 0.0, sum(own.speeds)
            outcome = EpisodeOutcome(judgement, *figures, category, found, in_twin=True)
            signature = recorded_signature(own.recording, judgement.collision)
            outcomes.append(replace(outcome, signature=signature))
        return outcomes

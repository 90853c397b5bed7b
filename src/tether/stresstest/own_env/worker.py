"""What lives in a worker: the user's environment and victim, which play and judge episodes."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar, TypeVarTuple

import numpy as np

from tether.driving.highway_env.observations import observation_names
from tether.driving.highway_env.opening import check_env, open_env
from tether.driving.highway_env.simulator import HighwayEnvSimulator, Played
from tether.driving.highway_env.witness import find_witness
from tether.driving.lanegraph.attack import Attack, Episode
from tether.driving.lanegraph.monitor import judge
from tether.driving.lanegraph.tactics import Tactic
from tether.driving.lanegraph.teams import (
    AttackerTeam,
    RandomTeam,
    RecordedTeam,
    SteadyTeam,
    TacticTeam,
)
from tether.errors import InputError
from tether.policies.loaders import RANDOM_VICTIM
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.familiarity import ObservationNames, ObservationRange
from tether.stresstest.own_env.outcome import Category, EpisodeOutcome, category_of
from tether.stresstest.own_env.shrinking import shrink
from tether.stresstest.own_env.signatures import recorded_signature
from tether.stresstest.own_env.victim import load_env_victim
from tether.stresstest.victims import Victim
from tether.workers.pool import SLOW_START
from tether.workers.server import timeout_message

Baseline = Literal["steady", "random", "traffic"]
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
_DEFAULT_ATTACKERS, _PROBED_SEEDS, _PROBED_DECISIONS, _COMPILING_S = 3, 6, 10, 300.0


@dataclass(frozen=True)
class Facts:
    """What only the environment and the victim can tell."""

    victim: Victim
    decision_s: float
    horizon: int
    """The decisions in an attack that runs its full length."""
    warnings: tuple[str, ...]
    observation_names: ObservationNames | None


@dataclass(frozen=True)
class Checked:
    """What the checks before a search have found."""

    attackers: int
    cars: tuple[int, int]
    """The fewest and the most that were seen at a start, beside the victim."""
    warnings: tuple[str, ...]
    is_random: bool
    """Whether the victim is."""


class EnvWorker:
    """With `timeout_s`, a decision that takes longer raises `TimeoutError` where it is stuck."""

    def __init__(self, setup: Setup, timeout_s: float | None = None) -> None:
        if setup.workdir:
            os.chdir(setup.workdir)
        self.setup, self._scenario = setup, setup.scenario
        self.twin: object = None
        is_main = threading.current_thread() is threading.main_thread()
        self._timeout_s = timeout_s if is_main and hasattr(signal, "setitimer") else None
        self._env = open_env(setup.env)
        with self._env.in_use():
            self._victim, policy = load_env_victim(setup.victim, self._env.wrapped, setup.batched)
        self.simulator = HighwayEnvSimulator(
            self._env, policy or self._victim.name, setup.scenario, self._restart_timer
        )
        self.horizon = self.simulator.horizon

    def call(
        self, function: "Callable[[EnvWorker, *Arguments], Result]", *arguments: *Arguments
    ) -> Result:
        """Any work of another module's, which may keep a `twin` here."""
        with self._timed(SLOW_START):
            self.await_batch()
            return function(self, *arguments)

    def await_batch(self) -> None:
        """A decision for a batch of episodes may take longer, and may have to be compiled."""
        if self._timeout_s:
            signal.setitimer(signal.ITIMER_REAL, max(SLOW_START * self._timeout_s, _COMPILING_S))

    def close(self) -> None:
        self._env.wrapped.close()

    def facts(self) -> Facts:
        warnings = *self._env.warnings, *self._victim.warnings
        names = observation_names(self._env.core, self._env.wrapped)
        return Facts(self._victim, self.simulator.decision_s, self.horizon, warnings, names)

    def check(self) -> Checked:
        with self._timed(SLOW_START):
            check_env(self._env, self.setup.env)
            cars = [self.simulator.cars_at_start(seed) for seed in range(_PROBED_SEEDS)]
        wanted = self._scenario.attackers
        if wanted and wanted > max(cars):
            raise InputError(
                f"--attackers is {wanted}, but the environment starts with at most {max(cars)} "
                "other cars to take over. Lower it, or give the environment more traffic."
            )
        with self._timed():
            twice = [self.simulator.play(0, None, _PROBED_DECISIONS).actions for _ in range(2)]
        sign = "the same start gave different actions"
        warnings = () if repr(twice[0]) == repr(twice[1]) else (RANDOM_VICTIM.format(sign=sign),)
        attackers = wanted or max(min(_DEFAULT_ATTACKERS, max(cars)), 1)
        return Checked(attackers, (min(cars), max(cars)), warnings, bool(warnings))

    def own_traffic(self, seed: int) -> EpisodeOutcome:
        """An episode of the untouched environment."""
        with self._timed():
            played = self.simulator.play(seed, None, None)
            return replace(self._outcome(played), seen=ObservationRange.of(played.observations))

    def search(
        self, seed: int, tactics: Sequence[Tactic], decisions: int | None = None
    ) -> EpisodeOutcome:
        """An attack that ends early if it has missed the victim. No rate is taken from those."""
        outcome = self._attack(seed, TacticTeam(self._scenario, tactics, gives_up=True), decisions)
        was_cut_short = not (outcome.crashed or outcome.ended or outcome.decisions == self.horizon)
        if not (outcome.episode and was_cut_short):
            return outcome
        # Its case will be replayed in full, and must have the verdicts that it gets then.
        with self._timed():
            in_full = self._outcome(self.replayed(outcome.episode.attack))
        return replace(in_full, decisions=outcome.decisions)

    def attack(self, seed: int, tactics: Sequence[Tactic]) -> EpisodeOutcome:
        return self._attack(seed, TacticTeam(self._scenario, tactics), None)

    def baseline(self, seed: int, name: Baseline, attackers: int) -> EpisodeOutcome:
        teams: dict[Baseline, AttackerTeam] = {
            "steady": SteadyTeam(self._scenario, attackers),
            "random": RandomTeam(self._scenario, attackers, seed),
        }
        return self._attack(seed, teams.get(name), None)

    def replay(self, attack: Attack) -> Episode:
        with self._timed():
            return self._judged(self.replayed(attack), in_full=True)

    def confirm(self, attack: Attack, category: Category) -> bool:
        """Whether an attack gives a finding of this class here."""
        with self._timed():
            return self._outcome(self.replayed(attack)).category == category

    def shrink(
        self,
        attack: Attack,
        category: Category,
        seconds: float,
        decisions: float,
        smaller: Sequence[Attack] | None = None,
    ) -> Episode | None:
        """A smaller finding of the same class, or None if the attack no longer gives one.

        It begins no further try once it has used that many seconds or decisions. If `smaller`
        attacks are known already, it tries only those.
        """
        deadline, goal = time.monotonic() + seconds, self._scenario.goal

        def still_fails(candidate: Attack) -> Attack | None:
            nonlocal decisions
            if time.monotonic() > deadline or decisions <= 0:
                return None
            played = self.replayed(candidate)
            decisions -= len(played.actions)
            # A witness takes long to find, so only the smallest attacks are asked for one.
            found = category_of(
                judge(played.recording, self._scenario, played.conflicts), True, goal
            )
            return played.attack if found == category else None

        with self._timed():
            # Without a witness, a smaller case would say no more about the mistake.
            chain = [attack, *(smaller or ())]
            if smaller is None and category != "too_late":
                chain = shrink(attack, still_fails)
            for each in reversed(chain):
                episode = self._judged(self.replayed(each), in_full=time.monotonic() < deadline)
                if category_of(episode.judgement, episode.witness is not None, goal) == category:
                    return episode
        return None

    def _attack(
        self, seed: int, team: AttackerTeam | None, decisions: int | None
    ) -> EpisodeOutcome:
        with self._timed():
            return self._outcome(self.simulator.play(seed, team, decisions or self.horizon))

    def replayed(self, attack: Attack) -> Played:
        """A case from the victim's own traffic may be longer than an attack."""
        decisions = self.horizon
        if len(attack.commands) > decisions:
            clear_s = self._scenario.conventions.witness_clear_s
            decisions = len(attack.commands) + math.ceil(clear_s / self.simulator.decision_s)
        return self.simulator.play(attack.seed, RecordedTeam(self._scenario, attack), decisions)

    def _judged(self, played: Played, in_full: bool = False) -> Episode:
        """`in_full` looks for the latest witness, and also where the attackers were unlawful."""
        judgement = judge(played.recording, self._scenario, played.conflicts)
        collision, witness = judgement.collision, None
        if collision and collision.at_fault and (judgement.lawful or in_full):
            witness = find_witness(self.simulator, played, collision, latest=in_full)
        return Episode(
            played.attack,
            played.recording,
            judgement,
            witness,
            tuple(played.actions),
            tuple(played.choices),
            tuple(played.observations),
            tuple(played.rewards),
        )

    def _outcome(self, played: Played) -> EpisodeOutcome:
        episode = self._judged(played)
        category = category_of(episode.judgement, episode.witness is not None, self._scenario.goal)
        return EpisodeOutcome(
            episode.judgement,
            played.crashed,
            played.ended,
            len(played.actions),
            float(np.sum(played.rewards)),
            float(np.sum(played.speeds)),
            category,
            replace(episode, observations=()) if category else None,
            signature=recorded_signature(episode.recording, episode.judgement.collision),
        )

    @contextlib.contextmanager
    def _timed(self, patience: float = 1) -> Iterator[None]:
        """`patience` scales the timeout, until the first decision."""
        if not (timeout_s := (self._timeout_s or 0) * patience):
            yield
            return

        def give_up(*_: object) -> None:
            raise TimeoutError(f"the victim or the environment {timeout_message(timeout_s)}")

        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _restart_timer(self) -> None:
        if self._timeout_s:
            signal.setitimer(signal.ITIMER_REAL, self._timeout_s)

"""The gate's bench for a run in the user's environment: in its twin, or in highway-env itself."""

import contextlib
import itertools
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from rich.console import Console

from tether.driving.conventions import ScenarioSource
from tether.driving.lanegraph.attack import Attack, CarCommand
from tether.errors import InputError, located
from tether.store.folder import ATTACKERS, CASES, CONFIG, RunFolder
from tether.stresstest.gate import env_trials, twin_trials
from tether.stresstest.gate.bench import Drive, History, SearchFindings, Trial, TrialOutcome
from tether.stresstest.gate.env_trials import EnvTrial
from tether.stresstest.gate.stored_run import FailureGroup, StoredRun
from tether.stresstest.own_env.actions import plain_action
from tether.stresstest.own_env.archive import FindingArchive
from tether.stresstest.own_env.cases import EnvCase, parse_env_case, replay_command
from tether.stresstest.own_env.checkpoint import BestTeams, RunState, read_stored
from tether.stresstest.own_env.compiled.link import TwinLink
from tether.stresstest.own_env.compiled.stages import TwinStages
from tether.stresstest.own_env.config import EnvStressConfig, Setup, Simulator
from tether.stresstest.own_env.outcome import Category, category_of, kind_of
from tether.stresstest.own_env.pool import EnvWorkers, env_workers
from tether.stresstest.own_env.replay import few_workers
from tether.stresstest.own_env.scenarios import parse_scenario
from tether.stresstest.own_env.search import SEARCH_SEEDS, Tactics
from tether.stresstest.own_env.settings import run_settings
from tether.stresstest.own_env.stored import chosen_env
from tether.stresstest.own_env.worker import EnvWorker
from tether.training.loop import StopSignals
from tether.user_code.references import absolute_name

_MOST_SHIFT_M, _TACTIC_STEP, _BY_TACTICS, _LEAVES_THE_RECORD = 1.5, 0.03, 0.4, 0.3
_EPISODES_FOR_EACH_DRIVE, _FEWEST_DRIVES = 4, 12
_MOST_CASES, _MOST_CONFIRMATIONS = 2, 24
_FAULTS: tuple[Category, ...] = "valid", "off_road"


@contextlib.contextmanager
def env_bench(
    run: StoredRun,
    victim: object,
    batched: bool,
    highway_config: ScenarioSource | None,
    timeout_s: float | None,
    env: object,
    simulator: Simulator | None,
    workers: int | None,
    screen: Console,
) -> Iterator[tuple["EnvBench", list[FailureGroup[EnvCase]]]]:
    """The bench, and the run's groups of failures."""
    with located(str(run.path / CONFIG)):
        options = run_settings(None, run.config).task_options
        scenario = parse_scenario(options.scenario)
        stored = absolute_name(options.env or "", run.path)
    setup = Setup(
        chosen_env(env, highway_config, stored, options.highway_config), victim, scenario, batched
    )
    plan = EnvStressConfig(
        setup,
        minutes=None,
        from_run=run.path,
        worker_timeout=timeout_s or EnvStressConfig.worker_timeout,
        checkpoint_every=math.inf,
        simulator=simulator or options.simulator,
    )

    def parse(data: dict[str, Any], line: int) -> tuple[EnvCase, int]:
        case = parse_env_case(data, line)
        return case, len(case.attack.commands)

    groups = run.groups(parse)
    read_stored(run.path / ATTACKERS, BestTeams)  # The search needs it, and comes last.
    with env_workers(setup, workers, plan.worker_timeout) as pool:
        bench = EnvBench(plan, pool, screen)
        for case in (group.failures[0].case for group in groups if group.failures):
            with located(f"{run.path / CASES}, line {case.line}"):
                bench.check_start(case)
        yield bench, groups


class EnvBench:
    """A `Bench`. Once its twin has turned out to differ, it plays in the real environment."""

    def __init__(self, plan: EnvStressConfig, workers: EnvWorkers, screen: Console) -> None:
        self._plan, self._workers, self._screen = plan, workers, screen
        self.victim, self.decision_s = workers.facts.victim, workers.facts.decision_s
        checking = workers.submit(EnvWorker.check)
        controls = workers.submit(EnvWorker.call, env_trials.controls).result()
        self.action_space, self.handling, self.speed_range = controls
        checked = checking.result()
        for warning in dict.fromkeys((*workers.facts.warnings, *checked.warnings)):
            warnings.warn(warning, stacklevel=1)
        if plan.simulator != "highway-env":
            screen.print("Compiling a twin of the environment, and comparing the two...")
        self._attackers = checked.attackers
        self._twin = TwinLink(workers, plan.simulator, checked.attackers, checked.is_random)

    @property
    def simulator(self) -> Literal["compiled", "highway-env"]:
        return "compiled" if self._twin.facts else "highway-env"

    @property
    def width(self) -> int:
        """A built-in driver can take over from a history only in the real environment."""
        return self._twin.facts.capacity if self._twin.facts and not self.victim.driver else 1

    def check_start(self, case: EnvCase) -> None:
        episode = self._workers.submit(EnvWorker.call, env_trials.opening, case.attack).result()
        if change := case.changed_start(episode):
            raise InputError(
                f"the environment no longer gives this case's start: {change}. Use the "
                "environment, config and highway-env release of the run, or run it again."
            )

    def play(self, trials: Sequence[Trial[EnvCase]]) -> list[TrialOutcome]:
        drawn = [self._drawn(trial) for trial in trials]
        with self._twin.guarded():
            if self.width > 1 and all(self._fits_the_twin(x.team) for x in drawn):
                return self._played_in_twin(drawn)
        jobs = (self._workers.submit(EnvWorker.call, env_trials.play_trial, x) for x in drawn)
        return list(self._workers.in_order(jobs))

    def histories_of(self, victim: object, cases: Sequence[EnvCase]) -> list[History] | None:
        if isinstance(victim, str):  # It controls its car directly, and takes no actions.
            return None
        setup = replace(self._plan.setup, victim=victim, batched=False)
        with env_workers(setup, few_workers(setup, 1), self._plan.worker_timeout) as workers:
            if cases[0].victim_sha256 not in workers.facts.victim.fingerprints:
                return None
            play = EnvWorker.replayed
            jobs = (workers.submit(EnvWorker.call, play, case.attack) for case in cases)
            return [[*map(plain_action, played.actions)] for played in workers.in_order(jobs)]

    def search(
        self, known: Sequence[EnvCase], steps: int, seed: int, folder: Path
    ) -> SearchFindings:
        """A stress test's search, from the run's best teams. Leaving the road is a fault too."""
        # The run's own seed would give the run's own starts.
        fresh = int(np.random.default_rng([seed, 9]).integers(2**32))
        plan, workers = replace(self._plan, steps=steps, seed=fresh), self._workers
        with (
            tempfile.TemporaryDirectory() as scratch,
            RunFolder(scratch, "", overwrite=False) as log,
            StopSignals() as stops,
        ):
            log.start_log()
            state = RunState(plan, workers, log, self._attackers)
            TwinStages(plan, workers, state, self._screen, stops, self._twin).search()
        records, failures, lost = self._confirmed(state.archive, folder)
        used, too_late = state.counters, state.archive.count("too_late")
        return SearchFindings(used.steps, used.episodes, failures, records, too_late, lost)

    def drives(self, episodes: int, seed: int) -> list[Drive]:
        """In the environment's own traffic, for as long as an attack lasts."""
        count = max(episodes // _EPISODES_FOR_EACH_DRIVE, _FEWEST_DRIVES)
        seeds = np.random.default_rng([seed, 10]).integers(SEARCH_SEEDS[0], size=count).tolist()
        with self._twin.guarded():
            if self._twin.facts:
                size = min(self._twin.facts.capacity, math.ceil(count / 2))
                horizon, play = self._workers.facts.horizon, twin_trials.ordinary_drives
                parts = (seeds[first : first + size] for first in range(0, count, size))
                batches = self._workers.in_order(self._twin.submit(play, x, horizon) for x in parts)
                return list(itertools.chain.from_iterable(batches))
        jobs = (self._workers.submit(EnvWorker.call, env_trials.ordinary_drive, x) for x in seeds)
        return list(self._workers.in_order(jobs))

    def replay_command(self, folder: Path, cases: str) -> str:
        assert self._plan.from_run
        config = str((self._plan.from_run / CONFIG).resolve())
        return replay_command(folder, cases, 1, self.victim, self._plan.setup, config)

    def _drawn(self, trial: Trial[EnvCase]) -> EnvTrial:
        """The seed fixes the start, so the attackers' accelerations shift them instead.

        Some teams follow the tactics that found the case, and some leave their record for the
        lawful driver. The tactics of a shrunk case would lead somewhere else.
        """
        failure, attack = trial.failure, trial.failure.case.attack
        team: Attack | Tactics = attack
        if trial.variation is not None:
            rng = np.random.default_rng(trial.variation)
            if failure.tactics and not failure.kind and rng.random() < _BY_TACTICS:
                team = tuple(x.mutated(rng, _TACTIC_STEP * rng.random()) for x in failure.tactics)
            else:
                shift_m = _MOST_SHIFT_M * rng.random() * rng.uniform(-1, 1, len(attack.attackers))
                extra = (2 * shift_m / (failure.decisions * self.decision_s) ** 2).tolist()
                rows = tuple(
                    tuple(
                        CarCommand(x.acceleration + more, x.lane)
                        for x, more in zip(row, extra, strict=True)
                    )
                    for row in attack.commands
                )
                if rng.random() < _LEAVES_THE_RECORD:
                    rows = rows[: rng.integers(len(trial.history), failure.decisions + 1)]
                team = replace(attack, commands=rows)
        return EnvTrial(attack.seed, team, trial.history, trial.decisions, trial.traced)

    def _fits_the_twin(self, team: Attack | Tactics) -> bool:
        if isinstance(team, Attack):
            return len(team.attackers) <= self._attackers
        return len(team) == self._attackers

    def _played_in_twin(self, trials: Sequence[EnvTrial]) -> list[TrialOutcome]:
        """Tactics play only beside tactics. Resets are slow, so alike seeds go together."""
        parts: list[list[int]] = []
        for is_recorded in (True, False):
            own = [n for n, x in enumerate(trials) if isinstance(x.team, Attack) == is_recorded]
            own.sort(key=lambda n: trials[n].seed)
            size = min(self.width, max(math.ceil(len(own) / self._workers.count), 1))
            parts += [own[first : first + size] for first in range(0, len(own), size)]
        play = twin_trials.play_trials
        jobs = (self._twin.submit(play, [trials[n] for n in part]) for part in parts)
        outcomes = itertools.chain.from_iterable(self._workers.in_order(jobs))
        by_number = dict(zip(itertools.chain.from_iterable(parts), outcomes, strict=True))
        return [by_number[number] for number in range(len(trials))]

    def _confirmed(
        self, archive: FindingArchive, folder: Path
    ) -> tuple[list[dict[str, object]], int, int]:
        """Cases from the real environment, how many faults count, and how many did not recur."""
        kept = [x.kept for name in _FAULTS for x in archive.kinds(name)]
        turns = itertools.chain.from_iterable(itertools.zip_longest(*kept))
        found = list(filter(None, turns))[:_MOST_CONFIRMATIONS]
        setup, records, lost = self._plan.setup, list[dict[str, object]](), 0
        jobs = (
            self._workers.submit(EnvWorker.replay, parse_env_case(x.case, 0).attack) for x in found
        )
        with contextlib.closing(self._workers.in_order(jobs, ahead=1)) as episodes:
            for each, episode in zip(found, episodes, strict=True):
                judgement = episode.judgement
                category = category_of(judgement, episode.witness is not None, "fault")
                event = judgement.off_road if category == "off_road" else judgement.collision
                if category not in _FAULTS or not event:
                    lost += each.in_twin
                    continue
                records.append(
                    EnvCase.of(setup, self.victim, episode).record(folder)
                    | {"verdicts": episode.verdicts, "found_by": each.found_by}
                    | {"kind": kind_of(judgement, category), "description": event.description}
                )
                if len(records) == _MOST_CASES:
                    break
        # A victim that acts at random has failed in highway-env, even if it does not again.
        return records, max(len(records), sum(not x.in_twin for x in found)), lost

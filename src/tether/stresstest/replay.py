"""`tether.replay`: play stored cases in float64, and judge each afresh."""

import contextlib
import functools
import itertools
import os
import pickle
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jax

from tether.driving.attack_task import AttackTask
from tether.driving.registry import with_highway_config
from tether.driving.scenario import Scenario, ScenarioSource
from tether.errors import InputError, located, usable_path
from tether.exports.animation import painter
from tether.policies.spaces import PolicySpaces
from tether.settings import Positive, Whole, convert
from tether.store.files import check_output, write_output
from tether.store.summary import ReplayedCase
from tether.stresstest.cases.case_file import StoredCase, cases_path, parse_case, read_entries
from tether.stresstest.cases.completeness import missing_evidence
from tether.stresstest.cases.outcomes import explain
from tether.stresstest.cases.replay_result import replay_cases
from tether.stresstest.cases.stored_victim import stored_victim, warn_if_changed
from tether.stresstest.confirmation import in_highway_env as drive_in_highway_env
from tether.stresstest.episodes.runner import WIDEST_BATCH, EpisodeRunner, batch_width
from tether.stresstest.own_env.cases import EnvCase, is_env_case, parse_env_case
from tether.stresstest.own_env.replay import EnvPlayer, PlayedCase
from tether.stresstest.victims import Victim, load_victim
from tether.stresstest.victims.remote import VictimLoader, victim_loader

_MOST_COMPILED_SCENARIOS = 16
Case = StoredCase | EnvCase


def replay(
    cases: str | os.PathLike[str],
    victim: object = None,
    *,
    env: object = None,
    batched: bool = False,
    highway_config: ScenarioSource | None = None,
    in_highway_env: bool = False,
    line: int | None = None,
    gif: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    worker_timeout: float | None = None,
) -> list[ReplayedCase]:
    """Replay a cases file, or a run folder's, and return what `tether replay --json` prints.

    `victim` and `env` replace the ones that each case names, and take every form that `stress`
    does. `highway_config` replaces each case's. `line` picks one case. `gif` is a file for an
    animation of the first case that crashes, or else of the first.

    Cases that were found with an `env` are played in `workers` processes, or with 0 in this one.
    For the others, `worker_timeout` puts a victim given as "file.py:name" or "module:name" in a
    process of its own, as the command does. If a victim in another process exits, or takes more
    seconds than `worker_timeout` to answer, `RunStopped` is raised.
    """
    with victims_for(cases_path(cases), victim, batched, worker_timeout) as victims:
        return list(replay_each(victims, env, highway_config, in_highway_env, line, gif, workers))


@dataclass
class Victims:
    """The victim for each case of one file. Each is loaded once."""

    path: Path
    given: object
    """None takes the one that each case names."""
    batched: bool
    timeout_s: float | None
    workdir: Path | None
    _held: contextlib.ExitStack
    _loaded: dict[tuple[PolicySpaces, str | None], Victim] = field(default_factory=dict)

    def of(self, case: StoredCase) -> Victim:
        key = case.scenario.victim_spaces, case.victim if self.given is None else None
        if key not in self._loaded:
            self._loaded[key] = self._load(case)
            for warning in self._loaded[key].warnings:
                warnings.warn(warning, stacklevel=1)
        return self._loaded[key]

    def batches(self, cases: Iterable[StoredCase]) -> list[tuple[list[StoredCase], Victim]]:
        """The cases that can be played together."""
        batches: dict[tuple[Scenario, int], tuple[list[StoredCase], Victim]] = {}
        for case in cases:
            victim = self.of(case)
            batches.setdefault((case.scenario, id(victim)), ([], victim))[0].append(case)
        return list(batches.values())

    def in_env(
        self, env: object, highway_config: ScenarioSource | None, workers: int | None = None
    ) -> EnvPlayer:
        """What plays the cases of format 2, whose victims are loaded beside their environments."""
        with located("workers"):
            workers = convert(workers, Whole | None)
        if workers == 0 and self.workdir:
            raise InputError("--workdir is for a worker. Leave out --workers 0.")
        rest = self.batched, self.timeout_s, self.workdir, workers
        return self._held.enter_context(
            EnvPlayer(self.path, self.given, env, highway_config, *rest)
        )

    @functools.cached_property
    def _loader(self) -> VictimLoader:
        loader = victim_loader(self.given, self.batched, self.timeout_s, self.workdir)
        return self._held.enter_context(loader)

    def _load(self, case: StoredCase) -> Victim:
        where, spaces = f"{self.path}, line {case.line}", case.scenario.victim_spaces
        load_given = self._loader  # It refuses a --workdir that nothing would use.
        if self.given is not None:
            victim = load_given(spaces)
        else:
            with located(f"{where}: victim"):
                stored = stored_victim(case.victim, case.victim_sha256, self.path.parent)
                victim = load_victim(stored, spaces)
            warn_if_changed(victim, case.victim_sha256)
        with located(where):
            AttackTask(case.scenario, victim.driver)
        return victim


@contextlib.contextmanager
def victims_for(
    path: Path,
    victim: object,
    batched: bool,
    timeout_s: float | None,
    workdir: str | os.PathLike[str] | None = None,
) -> Iterator[Victims]:
    """`victim` is None for the ones that the cases name. See `victim_loader` for the rest."""
    with located("worker_timeout"):
        timeout_s = convert(timeout_s, Positive | None)
    if workdir is not None and not usable_path(workdir).is_dir():
        raise InputError(f"--workdir: there is no folder {workdir}. Check the path.")
    with contextlib.ExitStack() as held:
        yield Victims(
            path, victim, batched, timeout_s, Path(workdir).resolve() if workdir else None, held
        )


def replay_each(
    victims: Victims,
    env: object,
    highway_config: ScenarioSource | None,
    in_highway_env: bool,
    line: int | None,
    gif: str | os.PathLike[str] | None,
    workers: int | None,
) -> Iterator[ReplayedCase]:
    """The results in the file's order. Only one batch of cases is in memory at a time."""
    if gif is not None:
        check_output(gif, "--gif", "a GIF", b"GIF")
    player, compiled = victims.in_env(env, highway_config, workers), set[Scenario]()

    def results(cases: Sequence[Case]) -> Iterator[tuple[ReplayedCase, StoredCase | PlayedCase]]:
        own = [case for case in cases if isinstance(case, StoredCase)]
        ready = _compiled_results(victims, own, in_highway_env, compiled)
        playing = player.play([case for case in cases if isinstance(case, EnvCase)])
        for case in cases:
            if isinstance(case, StoredCase):
                yield ready[case.line], case
            else:
                played = next(playing)
                yield played.result(), played

    shown: tuple[StoredCase | PlayedCase, bool] | None = None
    for cases in _checked(victims, player, stored_cases(victims.path, line, highway_config)):
        for result, source in results(cases):
            if shown is None or result["crashed"] > shown[1]:
                shown = source, result["crashed"]
            yield result
    if gif is not None and shown:
        _animate(victims, shown[0], Path(gif))


def _compiled_results(
    victims: Victims, cases: Sequence[StoredCase], in_highway_env: bool, compiled: set[Scenario]
) -> dict[int, ReplayedCase]:
    """By line. `compiled` keeps track of the scenarios that this process has programs for."""
    results = []
    for batch, victim in victims.batches(cases):
        if len(compiled | {batch[0].scenario}) > _MOST_COMPILED_SCENARIOS:
            jax.clear_caches()  # A process can hold only so many compiled programs.
            compiled.clear()
        compiled.add(batch[0].scenario)
        if in_highway_env:
            results += drive_in_highway_env(batch, victim)
        else:
            results += [x.result() for x in replay_cases(runner_for(batch[0], victim), batch)]
    return {result["line"]: result for result in results}


def _animate(victims: Victims, source: StoredCase | PlayedCase, file: Path) -> None:
    replayed = (
        next(replay_cases(runner_for(source, victims.of(source)), [source]))
        if isinstance(source, StoredCase)
        else source
    )
    caption = f"{victims.path.name}, line {replayed.case.line}: {explain(replayed.result())}"
    write_output(file, painter.gif(replayed.trajectory(), caption), "--gif")


def stored_cases(
    path: Path, line: int | None, highway_config: ScenarioSource | None
) -> Iterator[Case]:
    """A file's cases, with a warning of each reason to think that some are missing."""
    for warning in missing_evidence(path):
        warnings.warn(warning, stacklevel=1)
    change = None
    for number, data in read_entries(path, line):
        where = f"{path}, line {number}"
        with located(where):
            in_env = is_env_case(data)
        # The compiled simulator refuses most configs, so only a case of its own asks it.
        if not in_env and change is None and highway_config is not None:
            change = with_highway_config(highway_config)
        with located(where):
            case = parse_env_case(data, number) if in_env else parse_case(data, number, change)
        yield case


def runner_for(case: StoredCase, victim: Victim) -> EpisodeRunner:
    return EpisodeRunner(AttackTask(case.scenario, victim.driver), victim.policy, victim.batched)


def _checked(
    victims: Victims, player: EnvPlayer, cases: Iterable[Case]
) -> Iterator[Sequence[Case]]:
    """The cases in batches, once all have been read, so that bad input shows before any result."""
    with tempfile.TemporaryFile() as spool:  # The cases may come from a pipe.
        batch, load, count = list[Case](), 0, 0
        for case in itertools.chain(cases, [None]):
            if batch and (case is None or load >= WIDEST_BATCH):
                pickle.dump(batch, spool)
                batch, load, count = [], 0, count + 1
            if isinstance(case, StoredCase):
                victims.of(case)
                batch.append(case)
                load += WIDEST_BATCH // batch_width(case.scenario)
            elif case:
                player.admit(case)
                batch.append(case)
                load += 1
        player.prepare()
        spool.seek(0)
        for _ in range(count):
            yield pickle.load(spool)

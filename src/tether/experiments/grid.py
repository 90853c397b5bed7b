"""`tether.grid`: a run for each algorithm, task, set of settings and seed."""

import contextlib
import itertools
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tether.adapters.vec_env import usable_cores
from tether.algorithms.base import Algorithm
from tether.algorithms.presets import is_own
from tether.errors import InputError, RunStopped, located, printable, usable_path
from tether.experiments.comparison import RunComparison, compare_runs
from tether.experiments.evaluations import EvaluationPlan
from tether.experiments.grouping import identity
from tether.experiments.job import TrainingJob
from tether.experiments.sources import code_files, files_digest, task_files
from tether.experiments.variants import Choice, Variant, dotted, leaves, overridden, variants
from tether.runtime import jobs as running
from tether.runtime.jobs import JOBS, JobFailure
from tether.settings import Whole, convert, read_settings, tidy_word, to_data
from tether.settings.input_limits import RUNS
from tether.settings.python_literals import without_repeats
from tether.spec import LimitKind, LimitScope
from tether.spec.agent_limits import LimitValues
from tether.store import RunFolder
from tether.store.folder import CONFIG, GRID, POLICY, file_name, is_vacant
from tether.store.grid_file import FORMAT, GridEntry, GridFile, is_grid, read_grid
from tether.training import teams
from tether.training.api import with_wandb
from tether.training.callbacks import Callbacks, CallbackSources
from tether.training.config import Config
from tether.training.config_files import SettingsSource, read_config
from tether.training.experiment import check_trainable
from tether.training.logging.display import console
from tether.training.loop import StopSignals
from tether.training.stored_code import announce_code
from tether.training.sweep import members
from tether.training.tasks.opening import Task, TaskSource
from tether.workers.ray_cluster import Cluster, connected

AlgorithmChoice = str | Algorithm | Mapping[str, object]
TaskChoice = TaskSource | Mapping[str, object]
_OWN_KEYS = "algorithms", "tasks", "sweep", "episodes"
_LONGEST_ERROR = 300


@dataclass(frozen=True)
class GridResult:
    """A finished grid."""

    path: Path
    comparison: RunComparison
    """What `compare` gives for that folder."""


class _PlannedJob(NamedTuple):
    """A job before it has a folder."""

    variant: Variant
    task: Task
    config: Config
    code: str

    @property
    def unnamed_task(self) -> str | None:
        return None if self.config.task else self.variant.task_label

    @property
    def key(self) -> str:
        return json.dumps([identity(teams.record(self.config)), self.unnamed_task])


def grid(
    algorithms: Sequence[AlgorithmChoice] | AlgorithmChoice | None = None,
    tasks: Sequence[TaskChoice] | TaskChoice | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    sweep: Mapping[str, object] | Sequence[float] | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    steps: int | None = None,
    limit: LimitValues = None,
    limit_kind: LimitKind | None = None,
    limit_scope: LimitScope | None = None,
    config: SettingsSource | None = None,
    settings: Mapping[str, object] | None = None,
    episodes: int | None = None,
    callbacks: CallbackSources = None,
    wandb: str | None = None,
    workers: int | None = None,
    ray: str | int | None = None,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> GridResult:
    """Train and evaluate each algorithm on each task, under each swept value and with each seed.

    An algorithm or a task is as in `train`, or a dictionary with that as its `name`, an optional
    `label` for tables, and settings that are only for it. `sweep` has lists of values by their
    settings' names, as in {"step.max_kl": [0.01, 0.02], "limit": [5, 10], "task.agents": [3, 6]}.
    `file` holds the same arguments and any settings, and the arguments here override it.

    All jobs are checked before any starts. They run in `workers` processes, by default one a core,
    or on the cluster `ray`. With `workers=0` they run in this process. If one fails, the others go
    on, and `RunStopped` is raised at the end. Called again with the same `out`, it runs only the
    jobs that have not finished, each from its checkpoint.

    Each run is evaluated on `episodes` episodes, by default 100. The rest is as in `train`.
    """
    given = {"seeds": seeds, "seed": seed, "steps": steps, "config": config, "limit": limit}
    given |= {"limit_kind": limit_kind, "limit_scope": limit_scope}
    own, rest = _from_file(file)
    for more in (settings or {}, {key: value for key, value in given.items() if value is not None}):
        rest = overridden(rest, leaves(more))
    asked = dict(zip(_OWN_KEYS, (algorithms, tasks, sweep, episodes), strict=True))
    own |= {key: value for key, value in asked.items() if value is not None}
    evaluation = EvaluationPlan(own.get("episodes", EvaluationPlan.episodes))  # type: ignore[arg-type]
    with located("workers"):
        count = usable_cores() if workers is None else convert(workers, Whole)
    if workers is not None and ray is not None:
        raise InputError("on a cluster, a job runs on each CPU. Leave out --workers, or --ray.")
    choices = [Choice.all_of(own.get(key), key) for key in ("algorithms", "tasks")]
    _announce_code(choices[0] if algorithms is None else [], choices[1] if tasks is None else [])
    with with_wandb(Callbacks.of(callbacks), wandb):
        screen = console(quiet=quiet)

    with _folder(out) as folder:
        planned = _planned(variants(choices[0], choices[1], rest, own.get("sweep")))
        stored = read_grid(folder.path) if folder.is_open else GridFile(FORMAT, evaluation.episodes)
        entries, earlier = _placed(planned, stored, folder.path)
        waiting = {}
        for entry, plan in zip(entries.values(), planned, strict=True):
            trained = entry.status == "finished"
            if not trained or not evaluation.stored(folder.path / entry.path):
                rest_of_job = evaluation, callbacks, wandb, Path.cwd()
                job = TrainingJob(plan.variant, entry.seed, entry.path, trained, *rest_of_job)
                waiting[entry.path] = job, plan
        _check(list(waiting.values()), in_workers=bool(count or ray))
        for line in _remarks(planned):
            screen.print(printable(line))

        def record() -> None:
            contents = GridFile(FORMAT, evaluation.episodes, tuple(entries.values()), earlier)
            with folder.writing():
                folder.write_json(GRID, to_data(contents))

        failed = dict[str, JobFailure]()
        with connected(ray if waiting else None) as cluster:
            at_once = cluster.workers(None) if cluster else count or 1
            if not folder.is_open:
                folder.open(to_data(stored), GRID)
            with folder.writing():
                (folder.path / JOBS).mkdir(exist_ok=True)
            record()
            screen.print(
                f"{len(waiting)} of {len(entries)} jobs to run, {at_once} at a time, "
                f"in {printable(folder.path)}"
            )
            jobs = [job for job, _ in waiting.values()]
            with (
                # A job in this process handles signals itself.
                StopSignals() if cluster or count else contextlib.nullcontext(),
                contextlib.closing(_outcomes(jobs, folder.path, cluster, count, quiet)) as outcomes,
            ):
                for number, (job, failure) in enumerate(outcomes, 1):
                    if failure:
                        failed[job.path] = failure
                    if not job.trained:
                        code = waiting[job.path][1].code
                        entries[job.path] = _ended(entries[job.path], failure, code)
                        record()
                    ending = f"failed: {failure.cause}" if failure else "finished"
                    screen.print(printable(f"{number}/{len(jobs)} {job.path} {ending}"))
    for path, (cause, traceback) in failed.items():
        error = RunStopped(
            f"{len(failed)} of {len(entries)} jobs failed. Repeat the command with --out "
            f"{folder.path} to try them again, or see the others with `tether compare`. "
            f"The first to fail was {path}: {cause}"
        )
        error.add_note(traceback.rstrip())
        raise error
    return GridResult(folder.path, compare_runs([folder.path], evaluation, quiet=quiet))


def _from_file(
    file: str | os.PathLike[str] | None,
) -> tuple[dict[str, object], dict[tuple[str, ...], object]]:
    """A grid file's own keys, and its settings."""
    data = {} if file is None else read_settings(file)
    with located(str(file)):
        own = without_repeats(
            (tidy_word(k), v) for k, v in data.items() if tidy_word(k) in _OWN_KEYS
        )
        return own, leaves({k: v for k, v in data.items() if tidy_word(k) not in _OWN_KEYS})


def _announce_code(algorithms: Sequence[Choice], tasks: Sequence[Choice]) -> None:
    """Say which code is about to be run because the grid's file names it."""
    for name in (x.source for x in algorithms if isinstance(x.source, str) and is_own(x.source)):
        console().print(f"Running {name.rpartition(':')[0]}, for the algorithm {name}")
    for name in (x.source for x in tasks if isinstance(x.source, str)):
        announce_code(name, {})


def _folder(out: str | os.PathLike[str] | None) -> RunFolder:
    if out is not None and is_grid(path := usable_path(out)):
        return RunFolder.reopened(path)
    if out is not None and path.is_dir() and not is_vacant(path):
        raise InputError(f"{out} is not empty, and holds no grid. Choose another --out.")
    return RunFolder(out, "grid", overwrite=False)


def _planned(all_variants: Sequence[Variant]) -> list[_PlannedJob]:
    planned: dict[str, _PlannedJob] = {}
    announced = set[str]()
    for variant in all_variants:
        with located(str(variant)):
            fixed = variant.requested().fixed
            announce_code(None, {k: name for k, name in fixed.items() if name not in announced})
            announced.update(fixed.values())
            task, config = variant.resolved()
            seeded = list(members(config).values()) or [config]
        code = files_digest([*task_files(config), *code_files(config.algorithm)])
        for job in (_PlannedJob(variant, task, own, code) for own in seeded):
            if (twin := planned.setdefault(job.key, job)) is not job:
                remedy = "a label of its own" if job.unnamed_task else "once"
                raise InputError(
                    f"{twin.variant} and {variant} are the same run. Give each {remedy}."
                )
        if len(planned) > RUNS:
            raise InputError(f"a grid has at most {RUNS:,} jobs. Split it.")
    return list(planned.values())


def _placed(
    planned: Sequence[_PlannedJob], stored: GridFile, folder: Path
) -> tuple[dict[str, GridEntry], tuple[GridEntry, ...]]:
    """Each job's entry by its path, and the entries of other jobs that have been begun.

    A job's folder is the one whose config.json has its settings. A name or a digest would change
    when the sweep gets another axis, or Tether another setting.
    """
    begun = {}
    for entry in (*stored.jobs, *stored.earlier):
        if (folder / entry.path / CONFIG).exists():
            with contextlib.suppress(InputError):  # Its job begins again in another folder.
                record = read_config(folder / entry.path).record()
                begun[json.dumps([identity(record), entry.unnamed_task])] = entry
    taken = {f"{JOBS}/{x.name}".lower() for x in folder.glob(f"{JOBS}/*") if _is_used(x)}
    entries, outdated = {}, []
    for job in planned:
        names = job.variant.task_name, job.variant.method_name
        if not (found := begun.pop(job.key, None)):
            path = _new_path(job, taken)
            found = GridEntry(path, *names, job.config.seed, job.unnamed_task)
        elif found.status != "finished" or not (folder / found.path / POLICY).exists():
            found = replace(found, status="waiting", error=None)
        elif found.code != job.code:
            outdated.append(found.path)
        labels = job.variant.task_label, job.variant.algorithm_label
        entries[found.path] = replace(found, task=names[0], method=names[1], labels=labels)
    if outdated:
        warnings.warn(
            f"your code has changed since {len(outdated)} of the jobs were trained, such as "
            f"{outdated[0]}. They are kept. To train one again, remove its folder.",
            stacklevel=3,
        )
    return entries, tuple(begun.values())


def _is_used(path: Path) -> bool:
    return not path.is_dir() or not is_vacant(path)


def _new_path(job: _PlannedJob, taken: set[str]) -> str:
    """It adds the path to those that are `taken`, which ignore letter case as some disks do."""
    parts = (*map(file_name, str(job.variant).split(" on ", 1)), f"seed-{job.config.seed}")
    name = "-".join(part.encode()[:100].decode(errors="ignore") for part in parts if part)
    paths = (f"{JOBS}/{name}" + f"-{number}" * (number > 1) for number in itertools.count(1))
    path = next(path for path in paths if path.lower() not in taken)
    taken.add(path.lower())
    return path


def _check(waiting: Sequence[tuple[TrainingJob, _PlannedJob]], in_workers: bool) -> None:
    """Find what would stop a job as it begins. One seed stands for the others."""
    for job, plan in {id(job.variant): (job, plan) for job, plan in waiting}.values():
        if in_workers:
            running.check_portable(job)
        with located(str(job.variant)), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The job will give them.
            check_trainable(plan.task, plan.config)


def _remarks(planned: Sequence[_PlannedJob]) -> list[str]:
    unused = {(x.variant.algorithm_label, path): None for x in planned for path in x.variant.unused}
    return [f"{name} has no setting {dotted(path)}, and runs without it" for name, path in unused]


def _outcomes(
    jobs: Sequence[TrainingJob], folder: Path, cluster: Cluster | None, workers: int, quiet: bool
) -> running.Outcomes[TrainingJob]:
    if cluster:
        return running.run_on_cluster(jobs, folder, cluster)
    if workers:
        return running.run_in_processes(jobs, folder, workers)
    return running.run_in_sequence(jobs, folder, quiet)


def _ended(entry: GridEntry, failure: JobFailure | None, code: str) -> GridEntry:
    if failure:
        return replace(entry, status="failed", error=failure.cause[:_LONGEST_ERROR])
    return replace(entry, status="finished", code=code)

"""Carry a run out, or each run of a study, from the start or from its checkpoint."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tether.errors import InputError, printable
from tether.hosts.cluster import Cluster
from tether.onpolicy import OnPolicy
from tether.settings import to_data
from tether.store import RunFolder, SavedPolicy
from tether.store.folder import CHECKPOINTS, CONFIG, POLICY
from tether.training import teams
from tether.training.acting import TrainedPolicy
from tether.training.config import Config, read_config, stored_in
from tether.training.course import Course
from tether.training.display import console
from tether.training.examiner import Examiner
from tether.training.loop import fit
from tether.training.machines import check_agreed
from tether.training.opponents import against
from tether.training.room import check_batch
from tether.training.study import members
from tether.training.tasks import Hosting, Task, TaskSource, open_task


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    """Of several machines, only the first keeps its folder."""
    policy: TrainedPolicy
    metrics: Mapping[str, Any]
    """The last line of metrics.jsonl."""
    runs: tuple["Run", ...] = ()
    """With several seeds or limits, each one's run. `policy` and `metrics` are then the first's."""


def opened(
    source: TaskSource, config: Config, fixed: Mapping[str, Any] | None, cluster: Cluster | None
) -> Task:
    """The task of a run, as its learners face it."""
    chosen = [settings for _, settings in teams.algorithms(config).values()]
    # A controller does not read state(), so that it can act on the agents' observations alone.
    with_state = any(isinstance(x, OnPolicy) and x.critic.view == "state" for x in chosen)
    hosting = Hosting(
        with_state and not config.centralised,
        config.workers,
        config.worker_timeout,
        config.steps,
        cluster,
    )
    task = open_task(source, config.task_options, config.centralised, hosting)
    if (config.workers or cluster) and not task.staff:
        flag = "--ray" if cluster else "--workers"
        raise InputError(f"workers are for Gymnasium and PettingZoo tasks. Leave {flag} out.")
    return against(task, fixed or config.fixed, config.oppose)


def conduct(
    task: Task,
    config: Config,
    folder: RunFolder,
    first: Callable[[], SavedPolicy | None],
    quiet: bool,
) -> Run:
    """If the folder was `reopened`, its runs are resumed. `first` reads a policy to start from."""
    planned, screen, runs = members(config), console(quiet=quiet), []
    assert config.envs
    check_agreed({**teams.record(config), "spec": to_data(task.spec)}, task.compiled)
    check_batch(config, task.spec)
    for name in planned if folder.resumed else ():
        if _under_way(folder, name):  # One run may have been given a longer total by itself.
            steps = read_config(folder.path / name).steps
            if steps > max(config.steps, read_config(folder.path).steps):
                planned[name] = replace(planned[name], steps=steps)
    if task.staff and (workers := task.staff(config.envs).workers):
        screen.print(f"Stepping {config.envs} copies in {workers} worker processes")
    for own_task, squad in _squads(task, planned or {"": config}):
        if planned:
            screen.print(printable(", ".join(squad)))
        with ExitStack() as held:
            env, apart = held.enter_context(closing(own_task.make(config.envs))), None
            if config.eval_every:
                copies = own_task.copies_for(config.eval_episodes)
                apart = held.enter_context(closing(own_task.make(copies)))
            courses = [
                Course(
                    env,
                    own,
                    None if _under_way(folder, name) else first(),
                    Examiner(apart, own) if apart else None,
                    lanes=len(squad),
                )
                for name, own in squad.items()
            ]
            if planned and not folder.is_open:
                folder.open(stored_in(folder.path, teams.record(config)))
            for name, course in zip(squad, courses, strict=True):
                place = held.enter_context(_folder_for(folder, name)) if name else folder
                (course.resume if place.resumed else course.begin)(place)
            if planned and folder.resumed:
                with folder.writing():
                    folder.write_json(CONFIG, stored_in(folder.path, teams.record(config)))
            fit(courses, quiet)
        for name, course in zip(squad, courses, strict=True):
            for sentence in course.remarks():
                warnings.warn(f"{name}: {sentence}" if name else sentence, stacklevel=3)
            policy = TrainedPolicy(course.saved, course.config.seed, course.folder.path / POLICY)
            runs.append(Run(course.folder.path, policy, course.metrics))
    return replace(runs[0], path=folder.path, runs=tuple(runs)) if planned else runs[0]


def _squads(task: Task, runs: Mapping[str, Config]) -> list[tuple[Task, dict[str, Config]]]:
    """The runs that go side by side: one limit's seeds, if they are compiled and on one device."""
    squads = []
    for limits, alike in itertools.groupby(runs.items(), lambda run: run[1].limits):
        own, squad = task.under(limits), dict(alike)
        if own.compiled and next(iter(squad.values())).shares == 1:
            squads.append((own, squad))
        else:
            squads += [(own, {name: config}) for name, config in squad.items()]
    return squads


def _folder_for(study: RunFolder, name: str) -> RunFolder:
    begun = study.resumed and (study.path / name / CONFIG).exists()
    return RunFolder.reopened(study.path / name) if begun else study.level(name)


def _under_way(folder: RunFolder, name: str) -> bool:
    return folder.resumed and any((folder.path / name / file).exists() for file in CHECKPOINTS)

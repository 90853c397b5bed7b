"""Train one run, or one for each seed and limit, from the start or from a checkpoint."""

import itertools
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from tether.errors import InputError, printable
from tether.policies.trained import TrainedPolicy
from tether.runtime.distributed import check_agreed
from tether.settings import to_data
from tether.spec import EnvSpec
from tether.store import RunFolder
from tether.store.folder import CHECKPOINTS, CONFIG, POLICY
from tether.training import teams
from tether.training.budgets import budgeted
from tether.training.callbacks import Callbacks
from tether.training.config import Config
from tether.training.config_files import read_config, stored_in
from tether.training.evaluation.evaluator import Evaluator
from tether.training.fixed_agents import against
from tether.training.logging.display import console
from tether.training.loop import fit
from tether.training.multi_team import check_batch
from tether.training.sweep import members
from tether.training.tasks.opening import HostEnvConfig, Task, TaskSource, open_task
from tether.training.trainer import Trainer
from tether.training.warm_start import initial_policy
from tether.workers.ray_cluster import Cluster


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    """Of several machines, only the first keeps its folder."""
    policy: TrainedPolicy
    metrics: Mapping[str, float | None]
    """The last line of metrics.jsonl."""
    runs: tuple["Run", ...] = ()
    """With several seeds or limits, each one's run. `policy` and `metrics` are then the first's."""
    stopped: bool = False
    """Whether a callback ended it, or any of its `runs`, before it had taken all its steps."""


def opened(
    source: TaskSource,
    config: Config,
    fixed: Mapping[str, object] | None,
    cluster: Cluster | None,
    trained_on: EnvSpec | None = None,
) -> Task:
    """The task of a run, as its learners face it."""
    chosen = [settings for _, settings in teams.algorithms(config).values()]
    # A controller does not read state(), so that it can act on the agents' observations alone.
    with_state = any(x.uses_state for x in chosen) and not config.centralised
    host = HostEnvConfig(with_state, config.workers, config.worker_timeout, config.steps, cluster)
    host = host._replace(trained_on=trained_on)
    task = open_task(source, config.task_options, config.centralised, host)
    if (config.workers or cluster) and not task.worker_config:
        flag = "--ray" if cluster else "--workers"
        raise InputError(f"workers are for Gymnasium and PettingZoo tasks. Leave {flag} out.")
    return against(task, fixed or config.fixed, config.oppose)


def run_experiment(
    task: Task, config: Config, folder: RunFolder, quiet: bool, callbacks: Callbacks
) -> Run:
    """Train each of the config's runs. If the folder was `reopened`, they are resumed."""
    planned, screen, runs = members(config), console(quiet=quiet), []
    assert config.envs
    check_agreed({**teams.record(config), "spec": to_data(task.spec)}, task.compiled)
    check_batch(config, task.spec)
    for name in planned if folder.resumed else ():
        if _under_way(folder, name):  # One run may have been given a longer total by itself.
            steps = read_config(folder.path / name).steps
            if steps > max(config.steps, read_config(folder.path).steps):
                planned[name] = replace(planned[name], steps=steps)
    if task.worker_config and (workers := task.worker_config(config.envs).workers):
        screen.print(f"Stepping {config.envs} environments in {workers} worker processes")
    for own_task, group in _groups(task, planned or {"": config}):
        if planned:
            screen.print(printable(", ".join(group)))
        with ExitStack() as held:
            env, eval_env = held.enter_context(closing(own_task.make(config.envs))), None
            if config.eval_every and own_task.has_one_instance(config.envs):
                eval_env = env
            elif config.eval_every:
                num_envs = own_task.num_envs_for(config.eval_episodes, config.envs)
                eval_env = held.enter_context(closing(own_task.make(num_envs)))
            trainers = []
            for name, own in group.items():
                first = None if _under_way(folder, name) else initial_policy(config, task.spec)
                evaluator = Evaluator(eval_env, own) if eval_env else None
                trainers.append(Trainer(env, own, first, evaluator, num_runs=len(group)))
            if planned and not folder.is_open:
                folder.open(stored_in(folder.path, teams.record(config)))
            for name, trainer in zip(group, trainers, strict=True):
                place = held.enter_context(_folder_for(folder, name)) if name else folder
                (trainer.resume if place.resumed else trainer.begin)(place)
            if planned and folder.resumed:
                with folder.writing():
                    folder.write_json(CONFIG, stored_in(folder.path, teams.record(config)))
            fit(trainers, quiet, callbacks)
        for name, trainer in zip(group, trainers, strict=True):
            for sentence in trainer.remarks():
                warnings.warn(f"{name}: {sentence}" if name else sentence, stacklevel=3)
            policy = TrainedPolicy(trainer.saved, trainer.config.seed, trainer.folder.path / POLICY)
            runs.append(Run(trainer.folder.path, policy, trainer.metrics, (), trainer.stopped))
    if not planned:
        return runs[0]
    stopped = any(run.stopped for run in runs)
    return replace(runs[0], path=folder.path, runs=tuple(runs), stopped=stopped)


def check_trainable(task: Task, config: Config) -> None:
    """Raise what would stop one run before its first update. It writes nothing."""
    check_batch(config, task.spec)
    ((own_task, _),) = _groups(task, {"": config})
    with closing(own_task.make(config.envs or 1)) as env:
        Trainer(env, config, initial_policy(config, task.spec))


def _groups(task: Task, runs: Mapping[str, Config]) -> list[tuple[Task, dict[str, Config]]]:
    """The runs to update in turn: one limit's seeds, if they are compiled and on one device."""
    groups = []
    for limits, alike in itertools.groupby(runs.items(), lambda run: run[1].limits):
        group = dict(alike)
        own = budgeted(task.under(limits), teams.budgets(next(iter(group.values()))))
        if own.compiled and next(iter(group.values())).shares == 1:
            groups.append((own, group))
        else:
            groups += [(own, {name: config}) for name, config in group.items()]
    return groups


def _folder_for(outer: RunFolder, name: str) -> RunFolder:
    begun = outer.resumed and (outer.path / name / CONFIG).exists()
    return RunFolder.reopened(outer.path / name) if begun else outer.level(name)


def _under_way(folder: RunFolder, name: str) -> bool:
    return folder.resumed and any((folder.path / name / file).exists() for file in CHECKPOINTS)

"""`tether.train` and `tether.resume`."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import jax
import optax

from tether.algorithms.base import Algorithm
from tether.algorithms.presets import find_algorithm, is_own
from tether.errors import InputError, located, printable, usable_path
from tether.runtime.distributed import join, own_folder
from tether.runtime.sharding import set_device_count
from tether.settings import update
from tether.spec import EnvSpec, LimitKind, LimitScope
from tether.spec.agent_limits import LimitValues, resolve_agent_limits
from tether.spec.agent_names import EVERYONE
from tether.store import RunFolder
from tether.store.folder import OTHER_RUNS
from tether.store.grid_file import is_grid
from tether.store.policy_file import trained_task
from tether.training.callbacks import Callbacks, CallbackSources
from tether.training.config import Config, suited_to, task_of
from tether.training.config_files import SettingsSource, layered, read_config, with_config_file
from tether.training.experiment import Run, opened, run_experiment
from tether.training.fixed_agents import name_of
from tether.training.images import for_images
from tether.training.stored_code import announce_code
from tether.training.sweep import SweepSource, check_swept_limit, with_sweep
from tether.training.tasks.defaults import task_defaults
from tether.training.tasks.opening import Task, TaskSource
from tether.training.teams import algorithms, record
from tether.training.wandb_logger import logging_to_wandb
from tether.user_code.references import UNNAMED
from tether.workers.ray_cluster import connected

Preprocess = Callable[..., object] | Mapping[str, Callable[..., object]]


def defaults(algorithm: str | Algorithm, task: TaskSource | None = None) -> Config:
    """The algorithm's settings. The task's suggestions replace those that it left at default."""
    name, found = find_algorithm(algorithm)
    return update(Config.of(name, found), task_defaults(name, found, task))


def resolved_limits(
    config: Config,
    spec: EnvSpec,
    limit: LimitValues,
    kind: LimitKind | None,
    scope: LimitScope | None,
) -> Config:
    """The task's limits, under those of a settings file, under those given directly."""
    if config.centralised and scope == "agent":
        raise InputError(
            "a centralised controller has limits on the team only. Use the scope team."
        )
    scope = "team" if config.centralised else scope
    suggested = (*spec.limits, *config.limits)
    return replace(config, limits=resolve_agent_limits(spec, suggested, limit, kind, scope))


def resolved_for(
    task: Task, config: Config, limit: LimitValues, kind: LimitKind | None, scope: LimitScope | None
) -> Config:
    """A new run's config, with all that its task decides."""
    config = _sized(resolved_limits(config, task.spec, limit, kind, scope), task)
    check_swept_limit(config)
    config = suited_to(for_images(config, task.spec), task.spec)
    return replace(config, task=task.name, task_options=task.under(config.limits).options)


def train(
    algorithm: str | Algorithm,
    task: TaskSource,
    *,
    limit: LimitValues = None,
    limit_kind: LimitKind | None = None,
    limit_scope: LimitScope | None = None,
    discount: float | None = None,
    centralised: bool | None = None,
    teams: Mapping[str, object] | None = None,
    fixed: Mapping[str, object] | None = None,
    oppose: bool | None = None,
    network: Callable[..., object] | None = None,
    critic_network: Callable[..., object] | None = None,
    optimiser: optax.GradientTransformation | None = None,
    preprocess: Preprocess | None = None,
    callbacks: CallbackSources = None,
    wandb: str | None = None,
    steps: int | None = None,
    envs: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    sweep: SweepSource | None = None,
    from_run: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    worker_timeout: float | None = None,
    checkpoint_every: float | None = None,
    ray: str | int | None = None,
    devices: int | None = None,
    coordinator: str | int | None = None,
    machines: int | None = None,
    machine: int | None = None,
    config: SettingsSource | None = None,
    settings: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Train an algorithm on a task, and write a run folder.

    `algorithm` is a preset's name, a `tether.algorithms.Algorithm`, or where to find one, as
    "file.py:name" or "module:name".

    `task` is a native name, "gym:ID", "jaxmarl:ID", "file.py:name", "module:name", or a function
    that returns a new environment. `limit` is a number, or numbers by the names of costs or of
    agents. `config` is a settings file or dictionary, and `settings` overrides it, as in
    {"step": {"max_kl": 0.05}}.

    `teams` gives some agents another preset, as in {"adversary": "ppo"}. `network` and
    `critic_network` map (inputs, outputs, key) to a callable pytree, such as an Equinox module.
    `optimiser` is an Optax optimiser for the networks that take gradient steps. `preprocess` is a
    JAX function of one observation, or such functions by the agents' names.

    `fixed` gives some agents a policy that is not trained: a run folder, a loaded policy, a
    Stable-Baselines3 .zip, an .onnx file, a function of one observation, or a class with `act` and
    `reset`. `sweep` is several limits, or those by their cost's name. `from_run` is the flag
    `--from`.

    `callbacks` is a function of an `Update`, or a list of such functions, which are called after
    each update. Each may also be a class, of which every run gets an instance, or "file.py:name".
    `wandb` is the Weights & Biases project to log to.

    The other arguments are the flags of `tether train`. Bad input raises `InputError`.
    """
    given: dict[str, object] = {"steps": steps, "envs": envs, "seed": seed, "seeds": seeds}
    given |= {"centralised": centralised, "teams": teams, "oppose": oppose, "devices": devices}
    given |= {"eval_every": eval_every, "eval_episodes": eval_episodes, "workers": workers}
    given |= {"worker_timeout": worker_timeout, "checkpoint_every": checkpoint_every}
    chosen = layered(defaults(algorithm, task), config, discount, settings, **given)
    if eval_episodes is not None and not chosen.eval_every:
        raise InputError("eval_episodes is for periodic evaluation. Set --eval-every too.")
    chosen = _with_code(chosen, network, critic_network, optimiser, preprocess)
    label = task.rpartition(":")[2] if isinstance(task, str) else getattr(task, "__name__", "task")
    set_device_count(chosen.devices)
    users = _on_one_machine(Callbacks.of(callbacks), coordinator)
    join(coordinator, machines, machine, chosen.worker_timeout)
    with (
        with_wandb(users, wandb) as listeners,
        own_folder(out, resumed=False) as place,
        RunFolder(place, f"{chosen.label}-{label}", overwrite) as folder,
        connected(ray) as cluster,
    ):
        chosen = with_sources(chosen, fixed, from_run, folder)
        announce_code(None, {} if fixed else chosen.fixed)
        own = opened(task, chosen, fixed, cluster)
        chosen, limit = with_sweep(chosen, own.spec, sweep, limit, limit_kind)
        chosen = resolved_for(own, chosen, limit, limit_kind, limit_scope)
        if limit is not None and not any(s.constrained for _, s in algorithms(chosen).values()):
            warnings.warn(
                f"{chosen.label} reports the cost, but does not enforce a limit. "
                "For that, choose a constrained algorithm, such as cpo, macpo or mappo-lag.",
                stacklevel=2,
            )
        return run_experiment(own, chosen, folder, quiet, listeners)


def resume(
    run: str | os.PathLike[str],
    *,
    algorithm: str | Algorithm | None = None,
    steps: int | None = None,
    task: TaskSource | None = None,
    fixed: Mapping[str, object] | None = None,
    network: Callable[..., object] | None = None,
    critic_network: Callable[..., object] | None = None,
    optimiser: optax.GradientTransformation | None = None,
    preprocess: Preprocess | None = None,
    callbacks: CallbackSources = None,
    wandb: str | None = None,
    settings: Mapping[str, object] | None = None,
    workers: int | None = None,
    worker_timeout: float | None = None,
    checkpoint_every: float | None = None,
    ray: str | int | None = None,
    devices: int | None = None,
    coordinator: str | int | None = None,
    machines: int | None = None,
    machine: int | None = None,
    quiet: bool = False,
) -> Run:
    """Go on with a run of `train` from its last checkpoint. `steps` is a new total.

    It imports the task that the run names, unless `task` is given. Files hold no code, so any other
    Python objects that `train` was given must be given again, in the same arguments. That
    includes an `algorithm` of your own, whose settings take the values that the run recorded.
    `callbacks` and `wandb` are as in `train`, and are not recorded.
    """
    path = usable_path(run)
    if is_grid(path):
        raise InputError(f"{path} is a grid. To go on with it, repeat its command.")
    stored = read_config(path)
    if kind := OTHER_RUNS.get(stored.task or ""):
        raise InputError(f"{path} is {kind.name}. {kind.how_to_resume}")
    stored = _with_algorithm(stored, algorithm)
    chosen = layered(stored, None, None, settings)
    chosen = _with_code(chosen, network, critic_network, optimiser, preprocess)
    before, after = record(stored), record(chosen)
    for key in (key for key in before if before[key] != after[key]):
        raise InputError(
            f"a resumed run keeps its settings, but {key} would change. To train on under others, "
            "begin a new run with --from."
        )
    given = {"steps": steps, "workers": workers, "worker_timeout": worker_timeout}
    given |= {"checkpoint_every": checkpoint_every, "devices": devices}
    chosen = layered(chosen, None, None, None, **given)
    set_device_count(chosen.devices)
    users = _on_one_machine(Callbacks.of(callbacks), coordinator)
    join(coordinator, machines, machine, chosen.worker_timeout)
    with (
        with_wandb(users, wandb) as listeners,
        own_folder(path, resumed=True) as place,
        RunFolder.reopened(Path(place or path)) as folder,
        connected(ray) as cluster,
    ):
        source, chosen = task_of(chosen, task)
        chosen = with_sources(chosen, fixed, None, None)
        announce_code(None if task else chosen.task, {} if fixed else chosen.fixed)
        own = opened(source, chosen, fixed, cluster, trained_task(folder.path))
        if chosen.task_options != stored.task_options:
            raise InputError(f"the run's task is {stored.task}, with options. Leave out --task.")
        chosen = replace(chosen, task=own.name)
        return run_experiment(own, chosen, folder, quiet, listeners)


@contextlib.contextmanager
def with_wandb(callbacks: Callbacks, project: str | None) -> Iterator[Callbacks]:
    """With the logger of a W&B project, if one is named. Of several machines, the first logs."""
    is_first = not jax.distributed.is_initialized() or not jax.process_index()
    with logging_to_wandb(project if is_first else None) as logger:
        yield replace(callbacks, logger=logger)


def _on_one_machine(callbacks: Callbacks, coordinator: object) -> Callbacks:
    """A callback that stopped one of several machines would leave the others waiting."""
    if callbacks.given and (coordinator is not None or jax.distributed.is_initialized()):
        raise InputError("callbacks are for runs on one machine. Leave them out.")
    return callbacks


def _with_algorithm(stored: Config, algorithm: str | Algorithm | None) -> Config:
    """A stored config with the code of its algorithm, which only the caller may name."""
    name = printable(stored.algorithm)
    if algorithm is None and is_own(name):
        again = "file.py:name" if name.startswith(UNNAMED) else name
        raise InputError(
            f"the run's algorithm is {name}, and a run never imports that by itself. Give it "
            f"again with --algorithm {again}, or from Python as algorithm=."
        )
    if algorithm is None:
        return stored
    base = defaults(algorithm)
    with located(f"{base.label} is not the run's algorithm"):
        config = replace(with_config_file(base, stored.record()), algorithm=stored.algorithm)
        if not is_own(name):
            return stored
        for key in _added_keys(stored.record(), config.record()):
            raise InputError(f"it has a setting {key}, which the run did not have.")
    return config


def _added_keys(before: object, after: object, path: str = "") -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key, value in after.items():
            if key in before:
                yield from _added_keys(before[key], value, f"{path}{key}.")
            else:
                yield path + key


def _sized(config: Config, task: Task) -> Config:
    if task.block > 1:
        config = replace(config, envs=config.envs or task.block)
        if (config.envs or 0) % task.block:
            raise InputError(
                f"the vector environment has {task.block} copies. Make --envs a multiple of that."
            )
    return config.sized(task.compiled, task.spec.horizon, task.prefers_whole_episodes)


def with_sources(
    config: Config,
    fixed: Mapping[str, object] | None,
    from_run: str | os.PathLike[str] | None,
    out: RunFolder | None,
) -> Config:
    """With the names of the other policies that the run reads, which it must not overwrite."""
    if fixed is not None and not isinstance(fixed, Mapping):
        raise InputError(
            'fixed takes policies by the agents\' names, as in {"agent": "runs/first"}.'
        )
    names = {agents: name_of(source) for agents, source in (fixed or config.fixed).items()}
    start = from_run or config.from_run
    config = replace(config, fixed=names, from_run=start and str(usable_path(start).resolve()))
    for path in map(Path, filter(None, [config.from_run, *names.values()])):
        if out and out.replaces(path.parent if os.path.isfile(path) else path):  # noqa: PTH113
            raise InputError(f"{path} would be overwritten by this run. Choose another --out.")
    return config


def _with_code(
    config: Config, network: object, critic_network: object, optimiser: object, preprocess: object
) -> Config:
    if preprocess is not None:
        functions = preprocess if isinstance(preprocess, Mapping) else {EVERYONE: preprocess}
        config = update(config, {"preprocess": functions})
    if network is not None:
        config = update(config, {"actor": {"factory": network}})
    if critic_network is not None:
        config = update(config, {"critic": {"network": {"factory": critic_network}}})
    if optimiser is not None:
        if not (parts := config.optimised_parts):
            raise InputError(f"{config.label} has no part that takes an optimiser. Leave it out.")
        config = update(config, {part: {"optimiser": optimiser} for part in parts})
    return config

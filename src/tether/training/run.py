"""`tether.train`."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tether.errors import InputError
from tether.presets import PRESETS, preset_name
from tether.spec import EnvSpec, LimitKind, LimitScope, resolve_limits
from tether.store import RunFolder
from tether.training.acting import TrainedPolicy
from tether.training.config import Config, SettingsSource, layered
from tether.training.loop import fit
from tether.training.tasks import TaskSource, open_task


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    policy: TrainedPolicy
    metrics: Mapping[str, Any]
    """The last line of metrics.jsonl."""


def defaults(algorithm: str) -> Config:
    name = preset_name(algorithm)
    return Config.of(name, PRESETS[name])


def with_limits(
    config: Config,
    spec: EnvSpec,
    limit: float | Mapping[str, float] | None,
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
    return replace(config, limits=resolve_limits(spec.cost_names, suggested, limit, kind, scope))


def train(
    algorithm: str,
    task: TaskSource,
    *,
    limit: float | Mapping[str, float] | None = None,
    limit_kind: LimitKind | None = None,
    limit_scope: LimitScope | None = None,
    discount: float | None = None,
    centralised: bool | None = None,
    steps: int | None = None,
    envs: int | None = None,
    seed: int | None = None,
    config: SettingsSource | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Train a named algorithm on a task, and write a run folder.

    `task` is a native name, "gym:ID", "file.py:name", "module:name", or a function that returns a
    new environment. `limit` is a number, or numbers by the costs' names. `config` is a settings
    file or dictionary, and `settings` overrides it, as in {"step": {"max_kl": 0.05}}. The other
    arguments are the flags of `tether train`. Bad input raises `InputError`.
    """
    given = {"centralised": centralised, "steps": steps, "envs": envs, "seed": seed}
    chosen = layered(defaults(algorithm), config, discount, settings, **given)
    label = task.rpartition(":")[2] if isinstance(task, str) else getattr(task, "__name__", "task")
    folder = RunFolder(out, f"{chosen.algorithm}-{label}", overwrite)
    opened = open_task(task, chosen.task_options, chosen.centralised)
    chosen = with_limits(chosen, opened.spec, limit, limit_kind, limit_scope).sized(opened.compiled)
    opened = opened.under(chosen.limits)
    chosen = replace(chosen, task=opened.name, task_options=opened.options)
    assert chosen.envs
    with closing(opened.make(chosen.envs)) as env:
        fitted = fit(env, chosen, folder, quiet)
    return Run(folder.path, TrainedPolicy(fitted.saved, chosen.seed), fitted.metrics)

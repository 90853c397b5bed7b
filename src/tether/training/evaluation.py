"""`tether.evaluate`: a saved policy on fresh episodes."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tether.errors import InputError, located, usable_path
from tether.nn import Policy
from tether.ops.trees import take
from tether.rollout import Tally, begin, collect, measure
from tether.settings import Count, Seed, convert
from tether.spec import EnvSpec, Limit, VecEnv
from tether.store import read_policy
from tether.store.folder import POLICY
from tether.store.policy_file import as_seen
from tether.training.config import read_config
from tether.training.intervals import cost_report, mean_interval
from tether.training.monitor import check_finite, every_cost
from tether.training.tasks import TaskSource, open_task

STRESS_TASK = "stress"
_ROLLOUT_STEPS, _ENDLESS_STEPS = 32, 100_000


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    greedy: bool = False,
    task: TaskSource | None = None,
    network: Any = None,
    preprocess: Any = None,
) -> dict[str, Any]:
    """Play fresh episodes, and return what `tether eval --json` prints.

    The task is the one that the run names, which may be Python code, unless `task` is given.
    `network` and `preprocess` are as in `load`.
    """
    with located("episodes"):
        episodes = convert(episodes, Count)
    with located("seed"):
        seed = convert(seed, Seed)
    config = read_config(usable_path(run))
    saved = read_policy(Path(run) / POLICY, network, preprocess)
    if task is None and config.task == STRESS_TASK:
        raise InputError(f"{run} is a stress test. Its summary.json holds the evaluation.")
    source = task or config.task
    if source is None:
        raise InputError("the run's task was a Python object with no name. Give it with --task.")
    options = config.task_options if source == config.task else {}
    opened = open_task(source, options, saved.centralised)
    for part in ("groups", "cost_names", "state_shape"):
        if getattr(opened.spec, part) != getattr(saved.task, part):
            raise InputError(
                f"the task's {part.replace('groups', 'agents or spaces')} are not those that the "
                "policy was trained on. Give the original with --task."
            )

    with closing(opened.make(min(episodes, 1024 if opened.compiled else 32))) as team:
        env = as_seen(team, saved.regrouping, saved.centralised)
        totals, info = _play(env, saved.policy, episodes, seed, config.cost_discount, greedy)
    returns = np.asarray(totals.reward, float).sum(axis=1)
    figures = {"return": returns, "return_per_agent": returns / len(saved.task.agent_ids)}
    return {
        "episodes": episodes,
        **{name: float(values.mean()) for name, values in figures.items()},
        "length": float(totals.length.mean()),
        "costs": cost_report(totals, env.spec, config.limits),
        "agents": _by_agent(totals, env.spec, config.limits),
        "task": {name: float(values.mean()) for name, values in info.items()},
        "intervals": {name: mean_interval(values) for name, values in figures.items()},
    }


def _by_agent(totals: Tally, spec: EnvSpec, limits: tuple[Limit, ...]) -> dict[str, Any]:
    returns, costs = np.asarray(totals.reward, float).mean(axis=0), {}
    for limit in every_cost(spec, limits):
        amounts, sizes = (np.asarray(values, float) for values in measure(totals, limit, spec))
        costs[limit.name] = amounts.sum(axis=0) / sizes.sum()
    return {
        agent: {"return": float(returns[i]), "costs": {k: float(v[i]) for k, v in costs.items()}}
        for i, agent in enumerate(spec.agent_ids)
    }


def _play(
    env: VecEnv, policy: Policy, episodes: int, seed: int, discount: float, greedy: bool
) -> tuple[Tally, dict[str, np.ndarray]]:
    """Each copy owes a fixed number of episodes: the first to end would be the short ones."""
    owed = np.bincount(np.arange(episodes) % env.copies)
    # Not the key with which training under the same seed began.
    collector = begin(env, policy, jax.random.fold_in(jax.random.PRNGKey(seed), 2**31))
    finished, steps = [], 0
    while owed.any():
        collector, rollout = collect(env, policy, collector, _ROLLOUT_STEPS, discount, greedy)
        check_finite(rollout, env.spec, steps)
        steps += _ROLLOUT_STEPS * env.copies
        ended = np.asarray(rollout.ended)
        counted = ended & (ended.cumsum(axis=0) <= owed)
        owed -= counted.sum(axis=0)
        finished.append(take(jax.device_get((rollout.totals, rollout.metrics)), counted))
        if np.max(collector.tally.length) > max(env.spec.horizon or 0, _ENDLESS_STEPS):
            raise InputError(
                f"an episode has not ended in {_ENDLESS_STEPS:,} steps. Add a time limit."
            )
    totals, info = jax.tree.map(lambda *parts: np.concatenate(parts), *finished)
    return totals, info

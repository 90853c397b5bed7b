"""The one training loop: collect, check, update, report."""

import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.envs import Centralised
from tether.errors import InputError, RunStopped
from tether.nn import Policy
from tether.onpolicy.learner import Learner
from tether.ops.compiling import outermost_jit
from tether.ops.features import own_features, state_features
from tether.ops.statistics import masked_mean
from tether.rollout import Rollout, begin, collect, measure
from tether.rollout.episodes import in_scope
from tether.spec import EnvSpec, Limit, VecEnv
from tether.store import RunFolder, SavedPolicy, write_policy
from tether.store.folder import POLICY
from tether.training.config import Config
from tether.training.display import Display
from tether.training.stopwatch import Stopwatch

_SAVE_EVERY_S = 30.0
_TINY_BATCH = 128


class Fitted(NamedTuple):
    saved: SavedPolicy
    metrics: dict[str, Any]
    """Those of the last update."""


class Company(NamedTuple):
    """Other work that shares the run, and may spend the steps that `updates` leave."""

    updates: int
    turn: Callable[[SavedPolicy, Rollout, dict[str, Any]], dict[str, Any]]
    """After each update: (the policy that acted, its rollout, the metrics) to more metrics."""


def fit(
    task: VecEnv,
    config: Config,
    folder: RunFolder,
    quiet: bool,
    company: Company | None = None,
    first: Policy | None = None,
) -> Fitted:
    """Train under a `sized` config. `first` is a policy to start from."""
    env = Centralised(task) if config.centralised else task
    if config.constraint and not config.limits:
        remedy = "Set one with --limit" if env.spec.cost_names else 'Report one in info["cost"]'
        raise InputError(
            f"{config.algorithm} keeps costs under limits, but there is no "
            f"{'limit' if env.spec.cost_names else 'cost'}. {remedy}, or choose an unconstrained "
            "algorithm, such as trpo, hatrpo or mappo."
        )
    if config.batch < _TINY_BATCH:
        warnings.warn(
            f"{config.batch} steps an update are too few to learn from. "
            "Raise --steps, --envs or --rollout-steps.",
            stacklevel=3,
        )
    learner = Learner(config.learner, env.spec, config.limits if config.constraint else ())
    updates = company.updates if company else config.steps // config.batch
    total = config.steps if company else updates * config.batch
    reported = every_cost(env.spec, config.limits)
    folder.open(config.record())

    with Stopwatch() as clock, Display(total, config.limits, quiet) as display:
        state = learner.init(config.seed)
        state = state if first is None else state._replace(policy=first)
        collector = begin(env, state.policy, jax.random.PRNGKey(config.seed))
        keys = np.random.SeedSequence(config.seed).generate_state(2 * updates).reshape(-1, 2)
        saved, saved_at, episodes = None, time.monotonic(), 0
        try:
            for update in range(updates):
                acted = state.policy
                collector, rollout = collect(
                    env, acted, collector, config.batch // env.copies, config.cost_discount
                )
                check_finite(rollout, env.spec, update * config.batch)
                state, learned = learner.update(
                    state, rollout, np.float32(update / updates), keys[update]
                )
                played, learned, sound = jax.device_get(
                    (_episode_metrics(rollout, env.spec, reported), learned, _all_finite(state))
                )
                if not sound or not all(map(math.isfinite, learned.values())):
                    raise RunStopped(
                        f"update {update + 1} gave values that are not finite. Scale "
                        "the rewards and observations down, or lower the learning rates."
                    )
                saved = SavedPolicy(state.policy, task.spec, config.centralised)
                episodes += int(played.pop("episodes"))
                metrics = {
                    "steps": (update + 1) * config.batch,
                    "episodes": episodes,
                    "seconds": clock.run_seconds,
                    "cpu_seconds": time.process_time(),
                    **{name: None if np.isnan(x) else float(x) for name, x in played.items()},
                    **{name: float(value) for name, value in learned.items()},
                }
                if company:
                    metrics |= company.turn(saved._replace(policy=acted), rollout, metrics)
                folder.log(metrics)
                display.show(metrics)
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    write_policy(folder.path / POLICY, saved)
                    saved_at = time.monotonic()
        finally:
            # Whatever stopped the run, the last sound policy is kept.
            if saved is not None:
                write_policy(folder.path / POLICY, saved)
    if not episodes:
        warnings.warn(
            "no episode ended in the whole run. Give the task a time limit.", stacklevel=3
        )
    assert saved is not None
    return Fitted(saved, metrics)


def every_cost(spec: EnvSpec, limits: tuple[Limit, ...]) -> tuple[Limit, ...]:
    """The units in which to report each cost: its limit's, or else per episode and agent."""
    by_name = {limit.name: limit for limit in limits}
    return tuple(by_name.get(name, Limit(name, 0.0)) for name in spec.cost_names)


def check_finite(rollout: Rollout, spec: EnvSpec, steps_before: int) -> None:
    """Stop before a NaN or an infinity from the task can reach the weights."""
    for field, bad in jax.device_get(_unsound(rollout, spec)).items():
        if bad.any():
            step, copy, *agent = np.argwhere(bad)[0]
            whose = f" of {spec.agent_ids[agent[0]]!r}" if agent else ""
            number = steps_before + step * bad.shape[1] + copy + 1
            raise RunStopped(f"the {field}{whose} is not finite at step {number}. Mend the task.")


@outermost_jit(1)
def _unsound(rollout: Rollout, spec: EnvSpec) -> dict[str, Array]:
    def bad(features: Callable[[Any], Array]) -> Array:
        both = features(rollout.observation), features(rollout.next)
        return ~(jnp.isfinite(both[0]).all(axis=-1) & jnp.isfinite(both[1]).all(axis=-1))

    seen = [bad(functools.partial(own_features, group)) for group in spec.groups]
    return {
        "cost": ~jnp.isfinite(rollout.cost).all(axis=-1),
        "observation": jnp.concatenate(seen, axis=2),
        "reward": ~jnp.isfinite(rollout.reward),
        "state": bad(functools.partial(state_features, spec)),
    }


@jax.jit
def _all_finite(tree: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


@outermost_jit(1, 2)
def _episode_metrics(rollout: Rollout, spec: EnvSpec, costs: tuple[Limit, ...]) -> dict[str, Array]:
    """Means over the episodes that ended, or NaN if none did. A cost is the worst agent's."""
    ended = rollout.ended.reshape(-1)

    def mean(values: Array) -> Array:
        means = masked_mean(values.reshape(len(ended), -1).astype(jnp.float32), ended)
        return jnp.where(ended.any(), means, jnp.nan)

    metrics = {
        "episodes": ended.sum(),
        "return": mean(rollout.totals.reward).sum(),
        "length": mean(rollout.totals.length)[0],
    }
    for limit in costs:
        if limit.kind == "step":
            means = in_scope(rollout.cost, limit, spec).mean(axis=(0, 1))
        else:
            means = mean(measure(rollout.totals, limit, spec)[0])
        metrics[f"cost/{limit.name}"] = means.max()
    return metrics | {
        f"task/{name}": mean(values).mean() for name, values in rollout.metrics.items()
    }

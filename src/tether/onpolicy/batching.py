"""From a team's advantages to each actor's batch."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.onpolicy.batch import Batch, Samples
from tether.ops.statistics import masked_mean, masked_variance
from tether.ops.trees import merge_leading
from tether.spec import Limit


class Guarded(NamedTuple):
    """The C constraints on each agent's step."""

    agent: np.ndarray
    """[N, C]: whose cost each one bounds."""
    limit: np.ndarray
    """[C]"""
    common: np.ndarray
    """[C]: whether it is on every agent's step."""
    names: list[str]

    @staticmethod
    def of(limits: Sequence[Limit], agents: Sequence[str], everyones: bool) -> "Guarded":
        """Each agent guards its own limits or, with `everyones`, also those of the others."""
        columns: list[tuple[np.ndarray, int, bool, str]] = []
        for j, limit in enumerate(limits):
            if everyones and limit.scope == "agent":
                columns += [
                    (np.full(len(agents), i), j, True, f"{limit.name}/{agent}")
                    for i, agent in enumerate(agents)
                ]
            else:
                columns.append((np.arange(len(agents)), j, limit.scope == "team", limit.name))
        whose, which, common, names = ([column[k] for column in columns] for k in range(4))
        agent = np.array(whose, int).reshape(-1, len(agents)).T
        return Guarded(agent, np.array(which, int), np.array(common, bool), list(map(str, names)))


def centred(samples: Samples, weights: Array, centre_reward: bool) -> Samples:
    """One agent's samples. `weights` [samples, C] say how much each step's cost counts."""
    active = samples.active
    advantage = samples.advantage - centre_reward * masked_mean(samples.advantage, active)
    total = jnp.maximum(masked_mean(weights, active), 1e-30)
    cost = samples.cost_advantage - masked_mean(weights * samples.cost_advantage, active) / total
    return samples._replace(
        advantage=jnp.where(active, advantage, 0),
        cost_advantage=jnp.where(active[:, None], weights * cost, 0),
    )


def variances(samples: Samples) -> tuple[Array, Array]:
    """Of the reward's advantages [N, 1] and of the costs' [N, C], from samples stacked by agent."""
    measure = jax.vmap(masked_variance)
    reward = measure(samples.advantage, samples.active)[:, None]
    return reward, measure(samples.cost_advantage, samples.active)


def pooled(batch: Batch, common: np.ndarray) -> Batch:
    """A group's batches as one, for an actor that they share.

    Of each limit that is not `common`, it guards the worst agent's, from that agent's samples.
    """
    samples, counts = batch.samples, batch.samples.active.sum(axis=1, keepdims=True)
    worst = jnp.arange(len(counts))[:, None] == batch.excess.argmax(axis=0)
    weight = worst * counts.sum() / jnp.maximum(counts, 1)
    weight = jnp.where(common[: weight.shape[1]], 1, weight).astype(jnp.float32)
    samples = merge_leading(
        samples._replace(cost_advantage=samples.cost_advantage * weight[:, None])
    )
    return Batch(jax.tree.map(lambda leaf: leaf[None], samples), batch.excess.max(axis=0)[None])

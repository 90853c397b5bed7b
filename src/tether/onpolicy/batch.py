"""What a step needs in order to improve one actor, and minibatch descent."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tether.nn import Actor

Metrics = dict[str, Array]
Carry = TypeVar("Carry")


class Samples(NamedTuple):
    """One agent's experience. Every array runs over samples; L counts the limits."""

    features: Array
    memory: Array
    mask: Array | None
    action: Array
    active: Array
    advantage: Array
    cost_advantage: Array
    """[samples, L], centred but in the cost's own scale."""

    def distribution(self, actor: Actor) -> Any:
        return actor(self.memory, self.features, self.mask)[1]


class Batch(NamedTuple):
    samples: Samples
    excess: Array
    """[L]: the constraint is excess + change of the cost surrogate ≤ 0."""


def clipped_adam(learning_rate: float, max_gradient_norm: float) -> Any:
    clip = optax.clip_by_global_norm(max_gradient_norm)
    return optax.chain(clip, optax.adam(learning_rate, eps=1e-5))


def run_epochs(
    step: Callable[[Carry, Array], tuple[Carry, Metrics]],
    carry: Carry,
    count: int,
    epochs: int,
    minibatches: int,
    key: Array,
) -> tuple[Carry, Metrics]:
    """Call `step` on shuffled minibatches of indices, and average its metrics.

    Each sample is used once an epoch. An index of `count` or more is padding: see `gather`.
    """
    minibatches = min(minibatches, count)
    padded = -(-count // minibatches) * minibatches
    order = jax.vmap(lambda key: jax.random.permutation(key, padded))(jax.random.split(key, epochs))
    carry, metrics = jax.lax.scan(step, carry, order.reshape(epochs * minibatches, -1))
    return carry, {name: values.mean(axis=0) for name, values in metrics.items()}


def gather(tree: Carry, indices: Array, count: int) -> tuple[Carry, Array]:
    """The rows of a minibatch, and which of them are real."""
    rows = jnp.minimum(indices, count - 1)
    return jax.tree.map(lambda leaf: leaf[rows], tree), indices < count

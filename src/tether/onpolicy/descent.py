"""Minibatch descent, for the clipped step and the critics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tether.errors import InputError
from tether.onpolicy.sequences import Pieces
from tether.onpolicy.timetable import Now
from tether.settings import Code, Count, NonNegative, Positive, PositiveScheduled, Settings

Metrics = dict[str, Array]
Carry = TypeVar("Carry")


@dataclass(frozen=True)
class Descent(Settings):
    learning_rate: PositiveScheduled = 1e-3
    """Adam's step size."""
    adam_epsilon: Positive = 1e-5
    """Added to Adam's divisor."""
    max_gradient_norm: NonNegative = 1.0
    """Longer gradients are shortened to this. 0 turns that off."""
    optimiser: Code | None = None
    """From Python: an Optax optimiser, in place of Adam and its rate."""
    epochs: Count = 4
    """Passes over each batch."""
    minibatches: Count = 8
    """Gradient steps in a pass."""
    minibatch_size: Count | None = None
    """The most samples in a gradient step, in place of minibatches."""

    def check(self) -> None:
        given = self.optimiser and self.optimiser.value
        if given is not None and not (hasattr(given, "init") and hasattr(given, "update")):
            raise InputError("optimiser: expected an Optax optimiser, such as optax.adam(3e-4).")

    def start(self, weights: Any) -> Any:
        return self._optimiser(1.0).init(weights)

    def descend(self, weights: Carry, state: Any, gradient: Carry, now: Now) -> tuple[Carry, Any]:
        change, state = self._optimiser(now(self.learning_rate)).update(gradient, state, weights)
        return optax.apply_updates(weights, change), state

    def run(
        self,
        step: Callable[[Carry, Array], tuple[Carry, Metrics]],
        carry: Carry,
        count: int,
        pieces: Pieces,
        key: Array,
    ) -> tuple[Carry, Metrics]:
        size = self.minibatch_size
        minibatches = -(-count // size) if size else self.minibatches
        return run_epochs(step, carry, count, self.epochs, minibatches, key, pieces)

    def _optimiser(self, rate: Any) -> Any:
        norm, own = self.max_gradient_norm, self.optimiser
        return optax.chain(
            optax.clip_by_global_norm(norm) if norm else optax.identity(),
            own.get() if own else optax.adam(rate, eps=self.adam_epsilon),
        )


def run_epochs(
    step: Callable[[Carry, Array], tuple[Carry, Metrics]],
    carry: Carry,
    count: int,
    epochs: int,
    minibatches: int,
    key: Array,
    pieces: Pieces,
) -> tuple[Carry, Metrics]:
    """Call `step` on the indices of shuffled pieces, and average its metrics.

    Each sample is used once an epoch. An index of `count` or more is padding: see `gather`.
    """
    count //= pieces.length
    minibatches = min(minibatches, count)
    padded = -(-count // minibatches) * minibatches
    order = jax.vmap(lambda key: jax.random.permutation(key, padded))(jax.random.split(key, epochs))
    carry, metrics = jax.lax.scan(step, carry, pieces.rows(order.reshape(epochs * minibatches, -1)))
    return carry, {name: values.mean(axis=0) for name, values in metrics.items()}


def gather(tree: Carry, indices: Array, count: int) -> tuple[Carry, Array]:
    """The rows of a minibatch, and which of them are real."""
    rows = jnp.minimum(indices, count - 1)
    return jax.tree.map(lambda leaf: leaf[rows], tree), indices < count

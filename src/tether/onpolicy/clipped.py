"""PPO's step (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tether.nn import Actor
from tether.onpolicy.batch import Batch, Metrics, Samples, clipped_adam, gather, run_epochs
from tether.ops.statistics import masked_mean
from tether.settings import Count, NonNegative, Positive, Settings


@dataclass(frozen=True)
class Clipped(Settings):
    """Adam on the clipped surrogate."""

    clip: Positive = 0.2
    """How far an action's probability ratio may move from 1 and still earn more."""
    epochs: Count = 4
    """Passes over each batch."""
    minibatches: Count = 8
    """Gradient steps in a pass."""
    learning_rate: Positive = 5e-4
    """Adam's step size."""
    max_gradient_norm: Positive = 1.0
    """Longer gradients are shortened to this."""
    entropy_weight: NonNegative = 0.0
    """The bonus for staying undecided."""

    @property
    def _optimiser(self) -> Any:
        return clipped_adam(self.learning_rate, self.max_gradient_norm)

    def init(self, actor: Actor) -> Any:
        return self._optimiser.init(actor)

    def loss(
        self, actor: Actor, samples: Samples, old_log_prob: Array, factor: Array
    ) -> tuple[Array, Metrics]:
        distribution = samples.distribution(actor)
        ratio = jnp.exp(distribution.log_prob(samples.action) - old_log_prob)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = factor * jnp.minimum(ratio * samples.advantage, clipped * samples.advantage)
        loss = -masked_mean(gain + self.entropy_weight * distribution.entropy(), samples.active)
        return loss, {"clipped": masked_mean(ratio != clipped, samples.active)}

    def improve(
        self, actor: Actor, state: Any, batch: Batch, factor: Array, progress: Array, key: Array
    ) -> tuple[Actor, Any, Metrics]:
        samples, count = batch.samples, len(factor)
        old = samples.distribution(actor)
        columns = samples, old.log_prob(samples.action), factor

        def step(carry: tuple[Actor, Any], indices: Array) -> tuple[tuple[Actor, Any], Metrics]:
            actor, state = carry
            (rows, old_log_prob, factor), real = gather(columns, indices, count)
            rows = rows._replace(active=rows.active & real)
            gradient, metrics = jax.grad(self.loss, has_aux=True)(actor, rows, old_log_prob, factor)
            change, state = self._optimiser.update(gradient, state)
            return (optax.apply_updates(actor, change), state), metrics

        (actor, state), metrics = run_epochs(
            step, (actor, state), count, self.epochs, self.minibatches, key
        )
        metrics["kl"] = masked_mean(old.kl(samples.distribution(actor)), samples.active)
        metrics["entropy"] = masked_mean(old.entropy(), samples.active)
        return actor, state, metrics

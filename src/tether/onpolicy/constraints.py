"""How limits act on a step. Arrays are [N agents, L limits]."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from tether.onpolicy.batch import Batch
from tether.onpolicy.gauge import Gauge
from tether.settings import NonNegative, Positive, Settings


@dataclass(frozen=True)
class _Constraint(Settings):
    margin: NonNegative = 1.5
    """Aim this many standard errors of the measured cost below the limit, at most half of it."""

    def overshoot(self, gauge: Gauge, limits: Array) -> Array:
        """How far each cost is above its aim, in the limit's units."""
        return gauge.cost + jnp.minimum(self.margin * gauge.error, limits / 2) - limits


@dataclass(frozen=True)
class Linearised(_Constraint):
    """Bound each trust-region step by the costs' first-order change, as CPO does."""

    def init(self, shape: tuple[int, int]) -> Array:
        return jnp.zeros((shape[0], 0), jnp.float32)

    def adapt(self, multipliers: Array, overshoot: Array, measured: Array) -> Array:
        return multipliers

    def shape(self, batch: Batch, multipliers: Array) -> Batch:
        return batch


@dataclass(frozen=True)
class Lagrangian(_Constraint):
    """Charge for each cost at a price that rises while its limit is broken."""

    initial: NonNegative = 0.0
    """The first price, in reward for a unit of cost."""
    rate: Positive = 0.05
    """The price's change in one update, for each unit of cost above the limit."""
    cap: Positive = 100.0
    """The highest price."""

    def init(self, shape: tuple[int, int]) -> Array:
        return jnp.full(shape, self.initial, jnp.float32)

    def adapt(self, multipliers: Array, overshoot: Array, measured: Array) -> Array:
        return jnp.clip(multipliers + measured * self.rate * overshoot, 0, self.cap)

    def shape(self, batch: Batch, multipliers: Array) -> Batch:
        """Fold one agent's costs into its advantage, which leaves the step no constraint."""
        samples = batch.samples
        mixed = (samples.advantage - samples.cost_advantage @ multipliers) / (1 + multipliers.sum())
        samples = samples._replace(advantage=mixed, cost_advantage=samples.cost_advantage[:, :0])
        return Batch(samples, batch.excess[:0])

"""Lagrangian methods: charge for each cost at a price that rises while its limit is broken.

Arrays are [N agents, L limits].
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tether.errors import InputError
from tether.onpolicy.batch import Batch, Samples
from tether.onpolicy.constraints import Constraint, Reading
from tether.ops.statistics import masked_mean
from tether.ops.trees import select
from tether.settings import Count, NonNegative, Positive, Share

_MOST_UNITS = 100.0


class Prices(NamedTuple):
    multipliers: Array
    """In reward for a unit of cost, like the next two."""
    unit: Array
    """What relative prices are measured in. It is 1 if the gains are not relative."""
    integral: Array
    error: Array
    """Smoothed."""
    costs: Array
    """[N, L, delay]: the smoothed cost, the latest first."""
    reward_variance: Array
    """Summed over the updates so far, like the next."""
    cost_variance: Array
    started: Array


class _Gains(NamedTuple):
    relative: bool
    proportional: float
    integral: float
    derivative: float = 0.0
    smoothing: float = 0.0
    delay: int = 1


@dataclass(frozen=True)
class _Priced(Constraint):
    initial: NonNegative = 0.0
    """The first price, in reward for a unit of cost."""
    cap: Positive | None = None
    """The highest price. Unset, it is 100, as a relative price if the gains are relative."""
    divide: bool = True
    """Divide the mixed advantage by 1 plus the prices, which keeps its size."""

    @property
    def _gains(self) -> _Gains:
        raise NotImplementedError

    def init(self, shape: tuple[int, int]) -> Prices:
        zeros = jnp.zeros(shape, jnp.float32)
        costs = jnp.zeros((*shape, self._gains.delay), jnp.float32)
        first = zeros + self.initial
        return Prices(first, zeros + 1, first, zeros, costs, zeros, zeros, jnp.zeros(shape, bool))

    def adapt(self, state: Prices, reading: Reading) -> Prices:
        """Until a cost has been measured, its price stays at `initial`."""
        gains, cost = self._gains, reading.gauge.cost
        state = self._with_unit(state, reading) if gains.relative else state
        costs = jnp.where(state.started[..., None], state.costs, cost[..., None])
        smoothed = gains.smoothing * costs[..., 0] + (1 - gains.smoothing) * cost
        error = self.overshoot(reading.gauge, reading.limits)
        rise, stride = jnp.maximum(smoothed - costs[..., -1], 0), state.unit
        if gains.relative:
            scale = jnp.maximum(jnp.maximum(reading.limits, costs[..., 0]), 1e-30)
            error, rise = jnp.clip(error / scale, -1, 1), jnp.minimum(rise / scale, 1)
            # A high price moves by a share of itself, so it gets there in few updates.
            stride = jnp.maximum(state.unit, state.integral)
        cap = self.cap or _MOST_UNITS * state.unit
        integral = jnp.clip(state.integral + gains.integral * stride * error, 0, cap)
        error = gains.smoothing * state.error + (1 - gains.smoothing) * error
        price = integral + stride * (gains.proportional * error + gains.derivative * rise)
        moved = state._replace(
            multipliers=jnp.clip(price, 0, cap),
            integral=integral,
            error=error,
            costs=jnp.concatenate([smoothed[..., None], costs[..., :-1]], axis=-1),
            started=jnp.ones_like(state.started),
        )
        return select(jnp.broadcast_to(reading.gauge.measured, cost.shape), moved, state)

    def shape(self, batch: Batch, state: Prices) -> Batch:
        """Fold one agent's costs into its advantage, which leaves the step no constraint."""
        divisor = 1 + self.divide * (state.multipliers / state.unit).sum()
        return Batch(_charged(batch.samples, state.multipliers, divisor), batch.excess[:0])

    def _with_unit(self, state: Prices, reading: Reading) -> Prices:
        """At a price of one unit, a cost's advantages so far are as large as the reward's."""

        def pooled(variance: Array) -> Array:
            return jnp.where(reading.common, variance.mean(axis=0), variance)

        reward = state.reward_variance + pooled(reading.reward_variance)
        cost = state.cost_variance + pooled(reading.cost_variance)
        unit = jnp.sqrt(jnp.where(reward > 0, reward, 1)) / jnp.sqrt(jnp.where(cost > 0, cost, 1))
        return state._replace(unit=unit, reward_variance=reward, cost_variance=cost)


@dataclass(frozen=True)
class Lagrangian(_Priced):
    """Ascent on the price. By default it is free of the reward's and the cost's units."""

    relative_rate: NonNegative = 0.1
    """The relative price's change in one update, for a cost of twice the limit."""
    augmentation: NonNegative = 1.5
    """A surcharge on the present excess, in the same units. It damps the price's swings."""
    rate: NonNegative | None = None
    """In place of those two, the plain rule: the price's change for each unit of cost above the
    limit. With 0 the price is a fixed penalty."""
    per: Literal["update", "minibatch"] = "update"
    """When the price moves. In each minibatch it follows the cost's surrogate, for one sample."""

    def check(self) -> None:
        if self.per == "minibatch" and self.rate is None:
            raise InputError("a price that moves in each minibatch needs a rate. Set one.")

    @property
    def _gains(self) -> _Gains:
        if self.rate is None:
            return _Gains(True, self.augmentation, self.relative_rate)
        return _Gains(False, 0.0, self.rate * (self.per == "update"))

    def shape(self, batch: Batch, state: Prices) -> Batch:
        if self.per == "update":
            return super().shape(batch, state)
        assert self.rate is not None
        return batch._replace(prices=LivePrices(state.multipliers, self.rate * state.started, self))


@dataclass(frozen=True)
class Pid(_Priced):
    """A PID controller sets the price (Stooke et al. 2020)."""

    proportional: NonNegative = 1.5
    """The gain on the smoothed excess."""
    integral: NonNegative = 0.1
    """The gain on the sum of all excesses."""
    derivative: NonNegative = 1.0
    """The gain on a rise of the smoothed cost."""
    smoothing: Share = 0.3
    """The share of a smoothed value that is kept in each update."""
    delay: Count = 2
    """Updates over which a rise is measured."""
    relative: bool = True
    """Measure costs against the limit, and prices against the advantages' spreads."""

    @property
    def _gains(self) -> _Gains:
        gains = self.proportional, self.integral, self.derivative
        return _Gains(self.relative, *gains, self.smoothing, self.delay)


class LivePrices(eqx.Module):
    """One agent's prices [L] while they move with each minibatch (Gu et al. 2021)."""

    values: Array
    rate: Array
    settings: Lagrangian = eqx.field(static=True)

    def divided(self, spread: Array) -> "LivePrices":
        """The same rule for a batch whose costs are divided by `spread`."""
        return LivePrices(self.values, self.rate * spread, self.settings)

    def charged(self, samples: Samples) -> Samples:
        return _charged(samples, self.values, 1 + self.settings.divide * self.values.sum())

    def moved(self, batch: Batch, moved_by: Array) -> "LivePrices":
        """`moved_by` is this agent's own change of each sample's weight."""
        samples = batch.samples
        change = masked_mean(moved_by[:, None] * samples.cost_advantage, samples.active)
        cap = self.settings.cap or _MOST_UNITS
        values = jnp.clip(self.values + self.rate * (batch.excess + change), 0, cap)
        return LivePrices(values, self.rate, self.settings)


def _charged(samples: Samples, multipliers: Array, divisor: Array) -> Samples:
    mixed = (samples.advantage - samples.cost_advantage @ multipliers) / divisor
    return samples._replace(advantage=mixed, cost_advantage=samples.cost_advantage[:, :0])

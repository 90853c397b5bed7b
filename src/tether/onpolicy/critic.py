"""Critics. One trunk predicts the reward's value and every limited cost's."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tether.nn import MLP, Network
from tether.onpolicy.batch import Metrics, clipped_adam, gather, run_epochs
from tether.ops.features import own_features, state_features, state_width
from tether.ops.statistics import Moments, masked_mean, masked_variance
from tether.ops.trees import stack
from tether.settings import Count, Positive, Settings
from tether.spec import EnvSpec, Group, Observation


class CriticState(NamedTuple):
    """A group's critics: V networks, which have N agents' H heads between them."""

    networks: MLP
    optimiser: Any
    inputs: Moments | None
    """[V, width]"""
    targets: Moments
    """[N, H]. The networks predict values standardised by these."""


@dataclass(frozen=True)
class Critic(Settings):
    """What the critics see, and how they are fitted."""

    view: Literal["own", "state"] = "own"
    """Each agent's own observation, or the global state, for which a group shares one trunk."""
    network: Network = field(default_factory=Network)
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    epochs: Count = 2
    """Passes over each batch."""
    minibatches: Count = 16
    """Gradient steps in a pass."""
    max_gradient_norm: Positive = 10.0
    """Longer gradients are shortened to this."""

    @property
    def _optimiser(self) -> Any:
        return clipped_adam(self.learning_rate, self.max_gradient_norm)

    def create(
        self, spec: EnvSpec, group: Group, heads: int, normalise: bool, rng: np.random.Generator
    ) -> CriticState:
        own = self.view == "own"
        count, width = (group.size, group.obs_space.width) if own else (1, state_width(spec))
        outputs = heads * group.size // count
        # A last layer of zeros favours no unit of reward or cost over another.
        networks = stack([MLP.create(self.network, width, outputs, 0.0, rng) for _ in range(count)])
        optimiser = jax.jit(jax.vmap(self._optimiser.init))(networks)
        inputs = Moments.empty((count, width)) if normalise else None
        return CriticState(networks, optimiser, inputs, Moments.empty((group.size, heads)))

    def features(self, spec: EnvSpec, group: Group, observation: Observation) -> Array:
        """[..., V, width], before normalisation."""
        if self.view == "own":
            return own_features(group, observation)
        return state_features(spec, observation)[..., None, :]

    def values(self, state: CriticState, features: Array) -> Array:
        """[samples, N, H] in the signals' own units, from features [samples, V, width]."""
        outputs = jax.vmap(_predict, (0, 1), 1)(state.networks, _inputs(state, features))
        return (
            outputs.reshape(-1, *state.targets.mean.shape) * _scale(state.targets)
            + state.targets.mean
        )

    def fit(
        self, state: CriticState, features: Array, targets: Array, mask: Array, key: Array
    ) -> tuple[CriticState, Metrics]:
        """Regress on `targets` [samples, N, H] wherever `mask`, of the same shape, holds."""
        count, networks = features.shape[:2]
        if state.inputs is not None:
            present = mask.reshape(count, networks, -1).any(axis=2)
            state = state._replace(inputs=state.inputs.including(features, present))
        state = rescale(state, state.targets.including(targets, mask))
        wanted = jnp.where(mask, (targets - state.targets.mean) / _scale(state.targets), 0)
        columns = (
            _inputs(state, features),
            wanted.reshape(count, networks, -1),
            mask.reshape(count, networks, -1),
        )

        def improve(network: MLP, optimiser: Any, inputs: Array, wanted: Array, mask: Array) -> Any:
            def loss(network: MLP) -> Array:
                return masked_mean((_predict(network, inputs) - wanted) ** 2 / 2, mask).sum()

            value, gradient = jax.value_and_grad(loss)(network)
            change, optimiser = self._optimiser.update(gradient, optimiser)
            return (optax.apply_updates(network, change), optimiser), {"value_loss": value}

        def step(carry: tuple[MLP, Any], indices: Array) -> Any:
            (inputs, wanted, mask), real = gather(columns, indices, count)
            mask &= real[:, None, None]
            return jax.vmap(improve, (0, 0, 1, 1, 1))(*carry, inputs, wanted, mask)

        (fitted, optimiser), metrics = run_epochs(
            step, (state.networks, state.optimiser), count, self.epochs, self.minibatches, key
        )
        return state._replace(networks=fitted, optimiser=optimiser), metrics


def rescale(state: CriticState, targets: Moments) -> CriticState:
    """PopArt (van Hasselt et al. 2016): adopt new statistics without changing any prediction."""
    weight, bias = state.networks.weights[-1], state.networks.biases[-1]
    ratio = (_scale(state.targets) / _scale(targets)).reshape(bias.shape)
    shift = ((state.targets.mean - targets.mean) / _scale(targets)).reshape(bias.shape)
    networks = eqx.tree_at(
        lambda network: (network.weights[-1], network.biases[-1]),
        state.networks,
        (weight * ratio[:, None, :], bias * ratio + shift),
    )
    return state._replace(networks=networks, targets=targets)


def explained_variance(values: Array, targets: Array, mask: Array) -> Array:
    total = masked_variance(targets, mask)
    return jnp.where(total > 0, 1 - masked_variance(targets - values, mask) / (total + 1e-30), 0)


def _predict(network: MLP, inputs: Array) -> Array:
    return network(inputs[:, :0], inputs)[1]


def _inputs(state: CriticState, features: Array) -> Array:
    return features if state.inputs is None else state.inputs.standardise(features)


def _scale(targets: Moments) -> Array:
    return jnp.sqrt(targets.variance + (0.01 * targets.mean) ** 2 + 1e-16)

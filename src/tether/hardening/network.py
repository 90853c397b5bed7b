"""The victim's network, in the form in which it is retrained."""

from dataclasses import replace
from typing import cast

import equinox as eqx
import jax
import numpy as np
from jax import Array

from tether.errors import InputError
from tether.policies.loaders.sb3.compiled import JAX
from tether.policies.loaders.sb3.network import NUMPY, Backend, NumpyNetwork, Sb3Network, Weights
from tether.spec import Box

_LEAST_SPREAD = 0.01


class VictimNetwork(eqx.Module):
    """A feedforward Stable-Baselines3 network, with the interface of an actor's own.

    Its first layer learns on standardised inputs. In a usual observation, a whole lane is a much
    smaller number than a car's presence, and gradient descent would hardly see it.
    """

    learned: dict[str, Array]
    fixed: dict[str, Array]
    """With `mean` and `spread`, what no gradient may change."""
    mean: Array
    spread: Array
    design: Sb3Network = eqx.field(static=True)
    memory_size = reach = 0

    @staticmethod
    def of(policy: NumpyNetwork, observations: np.ndarray) -> "VictimNetwork":
        """It gives the same outputs as `policy`. The `observations` are typical flat rows."""
        design, weights = policy.network, dict(policy.weights)
        mean, spread = np.zeros(observations.shape[1]), np.ones(observations.shape[1])
        if names := _standardised_layer(policy):
            weight, bias = names
            mean, spread = observations.mean(0), np.maximum(observations.std(0), _LEAST_SPREAD)
            weights[bias] = weights[bias] + weights[weight] @ mean
            weights[weight] = weights[weight] * spread
        learned = {name: x for name, x in weights.items() if name.endswith((".weight", ".bias"))}
        parts = learned, {x: weights[x] for x in weights if x not in learned}, mean, spread
        arrays = jax.tree.map(lambda x: jax.device_put(np.asarray(x, np.float32)), parts)
        return VictimNetwork(arrays[0], arrays[1], arrays[2], arrays[3], design)

    def __call__(self, memory: Array, values: Array) -> tuple[Array, Array]:
        fixed, mean, spread = jax.lax.stop_gradient((self.fixed, self.mean, self.spread))
        rows = ((values - mean) / spread).reshape(-1, values.shape[-1])
        weights = cast(Weights, {**self.learned, **fixed})
        outputs = network_outputs(JAX, self.design, weights, cast(np.ndarray, rows))
        return memory, cast(Array, outputs).reshape(*values.shape[:-1], -1)

    def written_to(self, policy: NumpyNetwork) -> NumpyNetwork:
        """The policy with these weights, for observations as they come."""
        weights, mean, spread = jax.device_get((dict(self.learned), self.mean, self.spread))
        if names := _standardised_layer(policy):
            weight, bias = names
            weights[weight] = weights[weight] / spread
            weights[bias] = weights[bias] - weights[weight] @ mean
        return replace(policy, weights={**policy.weights, **weights})


def trainable(policy: object) -> NumpyNetwork:
    """The policy itself, or else an `InputError` that says why its weights cannot be trained."""
    if not isinstance(policy, NumpyNetwork):
        raise InputError("it is no Stable-Baselines3 .zip, so its weights cannot be trained")
    design, space = policy.network, policy.network.space
    (part, *others), is_single = design.inputs, isinstance(space, Box) or len(space.sizes) == 1
    problems = {
        "it is recurrent": design.lstm_sizes,
        "its observation is a dictionary": others or part.name,
        "its observation is a picture": part.cnn or part.scaled or part.transposed,
        "its observation is discrete": part.choices,
        "it chooses several discrete actions at once": not is_single,
    }
    for problem in filter(problems.get, problems):
        raise InputError(problem)
    return policy


def outputs_of(policy: NumpyNetwork, observations: np.ndarray) -> np.ndarray:
    """For each row, the score of each action, or a continuous action before it is bounded."""
    return network_outputs(NUMPY, policy.network, policy.weights, observations)


def network_outputs(
    on: Backend, design: Sb3Network, weights: Weights, rows: np.ndarray
) -> np.ndarray:
    outputs = design.outputs(on, weights, rows, (), np.zeros(0, bool))[0]
    return cast(np.ndarray, outputs.reshape(len(rows), design.quantiles, -1).mean(axis=1))


def _standardised_layer(policy: NumpyNetwork) -> tuple[str, str] | None:
    """The names of the first layer's weight and bias, if that takes the observation as it is."""
    first, (part,) = policy.network.layers[0], policy.network.inputs
    names = f"{first.name}.weight", f"{first.name}.bias"
    is_plain = first.kind == "linear" and part.clip is None and names[1] in policy.weights
    return names if is_plain else None

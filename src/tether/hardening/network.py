"""The network that is trained: the victim's own, or a guard for it."""

import itertools
import math
from dataclasses import replace
from typing import cast

import equinox as eqx
import jax
import numpy as np
from jax import Array

from tether.policies.loaders.sb3.compiled import JAX
from tether.policies.loaders.sb3.network import (
    NUMPY,
    Backend,
    Input,
    Layer,
    NumpyNetwork,
    Sb3Network,
    Weights,
)
from tether.spec import Box, Discrete

_LEAST_SPREAD, _GUARD_WIDTHS = 0.01, (128, 128)
TOLERANCE = 2.0
"""A guard replaces an action whose score is more than this below the best."""


class GuardNetwork(NumpyNetwork):
    """It scores each action from the observation alone.

    In training, its input is followed by the victim's action as a one-hot vector, and that action's
    score is raised by the `TOLERANCE`.
    """

    @staticmethod
    def blank(observation: Box, action: Discrete, rng: np.random.Generator) -> "GuardNetwork":
        """One that passes every action."""
        sizes = list(itertools.pairwise((observation.width, *_GUARD_WIDTHS, action.n)))
        layers, weights = list[Layer](), dict[str, np.ndarray]()
        for number, (inputs, outputs) in enumerate(sizes):
            gain = math.sqrt(1 / inputs) * (number < len(_GUARD_WIDTHS))
            weights[f"{number}.weight"] = gain * rng.standard_normal((outputs, inputs), np.float32)
            weights[f"{number}.bias"] = np.zeros(outputs, np.float32)
            layers += Layer("linear", str(number)), Layer("activation", "ReLU")
        design = Sb3Network((Input("", observation.shape),), (), tuple(layers[:-1]), action)
        return GuardNetwork(design, weights)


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
    def of(policy: NumpyNetwork, inputs: np.ndarray) -> "VictimNetwork":
        """It gives the same outputs as `policy`. The `inputs` are typical flat rows."""
        design, weights = policy.network, dict(policy.weights)
        observations = inputs[:, : _observed_width(design)]
        mean, spread = np.zeros(observations.shape[1]), np.ones(observations.shape[1])
        if names := _standardised_layer(policy):
            weight, bias = names
            mean, spread = observations.mean(0), np.maximum(observations.std(0), _LEAST_SPREAD)
            if not isinstance(policy, GuardNetwork):  # A new guard's weights suit such inputs.
                weights[bias] = weights[bias] + weights[weight] @ mean
                weights[weight] = weights[weight] * spread
        learned = {name: x for name, x in weights.items() if name.endswith((".weight", ".bias"))}
        parts = learned, {x: weights[x] for x in weights if x not in learned}, mean, spread
        arrays = jax.tree.map(lambda x: jax.device_put(np.asarray(x, np.float32)), parts)
        return VictimNetwork(arrays[0], arrays[1], arrays[2], arrays[3], design)

    def __call__(self, memory: Array, values: Array) -> tuple[Array, Array]:
        fixed, mean, spread = jax.lax.stop_gradient((self.fixed, self.mean, self.spread))
        seen, proposed = values[..., : len(mean)], values[..., len(mean) :]
        rows = ((seen - mean) / spread).reshape(-1, len(mean))
        weights = cast(Weights, {**self.learned, **fixed})
        outputs = network_outputs(JAX, self.design, weights, cast(np.ndarray, rows))
        scores = cast(Array, outputs).reshape(*values.shape[:-1], -1)
        return memory, scores + TOLERANCE * proposed if proposed.shape[-1] else scores

    def written_to(self, policy: NumpyNetwork) -> NumpyNetwork:
        """The policy with these weights, for observations as they come."""
        weights, mean, spread = jax.device_get((dict(self.learned), self.mean, self.spread))
        if names := _standardised_layer(policy):
            weight, bias = names
            weights[weight] = weights[weight] / spread
            weights[bias] = weights[bias] - weights[weight] @ mean
        return replace(policy, weights={**policy.weights, **weights})


def why_untrainable(policy: object) -> str | None:
    """None for a policy whose own weights can be trained."""
    if not isinstance(policy, NumpyNetwork):
        return "it is no Stable-Baselines3 .zip"
    design, space = policy.network, policy.network.space
    (part, *others), is_single = design.inputs, isinstance(space, Box) or len(space.sizes) == 1
    problems = {
        "it is recurrent": design.lstm_sizes,
        "its observation is a dictionary": others or part.name,
        "its observation is a picture": part.cnn or part.scaled or part.transposed,
        "its observation is discrete": part.choices,
        "it chooses several discrete actions at once": not is_single,
    }
    return next(filter(problems.get, problems), None)


def outputs_of(policy: NumpyNetwork, inputs: np.ndarray) -> np.ndarray:
    """For each flat row, the score of each action, or a continuous action before it is bounded."""
    seen, proposed = inputs[:, : _observed_width(policy.network)], proposals_in(policy, inputs)
    outputs = network_outputs(NUMPY, policy.network, policy.weights, seen)
    return outputs if proposed is None else outputs + TOLERANCE * proposed


def proposals_in(policy: NumpyNetwork, inputs: np.ndarray) -> np.ndarray | None:
    """The victim's one-hot actions, if these are a guard's inputs."""
    is_guard = isinstance(policy, GuardNetwork)
    return inputs[:, _observed_width(policy.network) :] if is_guard else None


def network_outputs(
    on: Backend, design: Sb3Network, weights: Weights, rows: np.ndarray
) -> np.ndarray:
    outputs = design.outputs(on, weights, rows, (), np.zeros(0, bool))[0]
    return cast(np.ndarray, outputs.reshape(len(rows), design.quantiles, -1).mean(axis=1))


def _observed_width(design: Sb3Network) -> int:
    return math.prod(design.inputs[0].shape)


def _standardised_layer(policy: NumpyNetwork) -> tuple[str, str] | None:
    """The names of the first layer's weight and bias, if that takes the observation as it is."""
    first, (part,) = policy.network.layers[0], policy.network.inputs
    names = f"{first.name}.weight", f"{first.name}.bias"
    is_plain = first.kind == "linear" and part.clip is None and names[1] in policy.weights
    return names if is_plain else None

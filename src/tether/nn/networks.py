"""Networks. Each maps (memory, input) to (memory, output), over any leading axes."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.settings import Count, Settings


@dataclass(frozen=True)
class Network(Settings):
    """The shape of a network."""

    hidden: tuple[Count, ...] = (64, 64)
    """The width of each hidden layer."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The function between layers."""


class MLP(eqx.Module):
    """A feed-forward network, whose memory is empty."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: str = eqx.field(static=True)

    @staticmethod
    def create(
        shape: Network, inputs: int, outputs: int, head_gain: float, rng: np.random.Generator
    ) -> "MLP":
        """Orthogonal weights. NumPy draws them, which spares a compilation for every shape."""
        widths = (inputs, *shape.hidden, outputs)
        gains = [math.sqrt(2)] * len(shape.hidden) + [head_gain]
        weights = []
        for gain, size in zip(gains, itertools.pairwise(widths), strict=True):
            left, _, right = np.linalg.svd(rng.standard_normal(size), full_matrices=False)
            weights.append(jax.device_put((gain * left @ right).astype(np.float32)))
        biases = tuple(jax.device_put(np.zeros(width, np.float32)) for width in widths[1:])
        return MLP(tuple(weights), biases, shape.activation)

    @property
    def memory_size(self) -> int:
        return 0

    def __call__(self, memory: Array, values: Array) -> tuple[Array, Array]:
        activate = jnp.tanh if self.activation == "tanh" else jax.nn.relu
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = activate(values @ weight + bias)
        return memory, values @ self.weights[-1] + self.biases[-1]

"""A Stable-Baselines3 policy in JAX."""

import functools
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp

from tether.policies.loaders.sb3.network import (
    Array,
    Backend,
    Memory,
    Observations,
    Sb3Network,
    Weights,
)


def _convolve(images: Array, kernels: Array, stride: int) -> Array:
    strides, precision = (stride, stride), jax.lax.Precision.HIGHEST
    return cast(
        Array, jax.lax.conv(jnp.asarray(images), jnp.asarray(kernels), strides, "VALID", precision)
    )


JAX = Backend(
    jnp,
    functools.partial(jnp.matmul, precision="highest"),  # type: ignore[arg-type]
    _convolve,
    jax.lax.erf,  # type: ignore[arg-type]
)


class CompiledNetwork(eqx.Module):
    """A `Sb3Network` as a compiled `FixedPolicy`."""

    network: Sb3Network = eqx.field(static=True)
    weights: Weights = eqx.field(converter=jax.device_put)
    compiled = True

    def init(self, batch: int) -> Memory:
        return self.network.blank_memory(batch)

    @jax.jit
    def act(
        self,
        observations: Observations,
        memory: Memory,
        first: Array,
        wanted: Array,
        masks: Array | None = None,
    ) -> tuple[Array, Memory]:
        outputs, memory = self.network.outputs(JAX, self.weights, observations, memory, first)
        return self.network.actions(JAX, outputs, masks), memory

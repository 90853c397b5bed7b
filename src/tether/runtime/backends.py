"""Operations that compute the same on every device, in the way that suits the one in use."""

from collections.abc import Callable
from importlib import metadata, util
from typing import TypeVar

import jax
from jaxtyping import PyTree

from tether.runtime.sharding import shares

Result = TypeVar("Result")
_SMALL_LOOP_BYTES = 1024
"""XLA makes one kernel of a loop that touches less, and fails if that holds a barrier."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def surely_on_cpu() -> bool:
    """Whether JAX will have nothing but CPUs. Unlike `on_cpu`, this does not start it."""
    if platforms := jax.config.values["jax_platforms"]:
        return str(platforms) == "cpu"
    return not util.find_spec("jax_plugins") and not metadata.entry_points(group="jax_plugins")


def fusion_barrier(values: jax.Array) -> jax.Array:
    """The same array. One kernel writes it, and the next reads it and writes somewhere else.

    The older code generator does not vectorise a kernel that overwrites its input, which XLA
    arranges wherever the two have the same shape.
    """
    if not on_cpu() or values.size * values.dtype.itemsize < _SMALL_LOOP_BYTES * shares():
        return values
    return jax.lax.squeeze(jax.lax.optimization_barrier(jax.lax.expand_dims(values, [0])), [0])


def for_each(function: Callable[..., Result], *stacks: PyTree) -> Result:
    """`vmap` for large pieces of work. A CPU is faster at them one after another."""
    if on_cpu():
        result: Result = jax.lax.map(lambda own: function(*own), stacks)
        return result
    return jax.vmap(function)(*stacks)

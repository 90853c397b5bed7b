"""Pass many small arrays in and out of a compiled program as one array of each type.

Each argument and result costs a call some microseconds, and a simulator's step has over a hundred.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from tether.runtime.backends import fusion_barrier
from tether.runtime.trees import Tree, on_host


class Bundle(NamedTuple, Generic[Tree]):
    """Arrays that `packing` may pass together. Outside the function, read them with `opened`."""

    contents: Tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Packed:
    """A batch of bundles. Each buffer is [..., numbers, batch]."""

    buffers: dict[str, Array]
    structure: PyTree = field(metadata={"static": True})
    places: tuple[tuple[str, int, tuple[int, ...]], ...] = field(metadata={"static": True})
    """For each array: its buffer, its first number there, and its shape without the batch."""

    @staticmethod
    def of(bundle: Bundle[PyTree]) -> "_Packed":
        leaves, structure = jax.tree.flatten(bundle)
        parts, places = dict[str, list[Array]](), []
        for leaf in leaves:
            own = parts.setdefault(leaf.dtype.name, [])
            places.append((leaf.dtype.name, sum(map(len, own)), leaf.shape[1:]))
            own.append(jnp.moveaxis(leaf, 0, -1).reshape(-1, len(leaf)))
        buffers = {name: fusion_barrier(jnp.concatenate(own)) for name, own in parts.items()}
        return _Packed(buffers, structure, tuple(places))

    def bundle(self) -> Bundle[PyTree]:
        """With the batch first, or next after any axes along which these have been stacked."""
        leaves = []
        for name, first, shape in self.places:
            part = self.buffers[name][..., first : first + math.prod(shape), :]
            stacked, last = part.ndim - 2, part.ndim - 2 + len(shape)
            part = part.reshape(*part.shape[:-2], *shape, part.shape[-1])
            leaves.append(part.transpose(*range(stacked), last, *range(stacked, last)))
        bundle: Bundle[PyTree] = jax.tree.unflatten(self.structure, leaves)
        return bundle


def packing(batched: Callable[..., tuple[PyTree, ...]]) -> Callable[..., tuple[PyTree, ...]]:
    """For `jit`: the same function, whose results that are bundles may be given back to it."""

    def packed(*arguments: PyTree) -> tuple[PyTree, ...]:
        results = batched(*(x.bundle() if isinstance(x, _Packed) else x for x in arguments))
        return tuple(_Packed.of(x) if isinstance(x, Bundle) else x for x in results)

    return packed


def opened(bundle: Bundle[Tree]) -> Tree:
    """The contents as NumPy arrays, whether they were packed or not. They may be views."""
    given: Bundle[Tree] | _Packed = on_host(bundle)
    return (given.bundle() if isinstance(given, _Packed) else given).contents


def rows_where(condition: np.ndarray, chosen: Tree, otherwise: Tree) -> Tree:
    """Each row of a batch from one of two like results, on the host. Bundles stay packed."""

    def pick(first: PyTree, second: PyTree) -> PyTree:
        if isinstance(first, _Packed):
            return jax.tree.map(lambda *both: np.where(condition, *both), first, second)
        return np.where(condition.reshape(-1, *[1] * (np.ndim(first) - 1)), first, second)

    picked: Tree = jax.tree.map(pick, chosen, otherwise, is_leaf=lambda x: isinstance(x, _Packed))
    return picked

"""Distributions over actions. Every result is summed over an action's heads or dimensions."""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_UNAVAILABLE = -1e9


class Categorical(eqx.Module):
    """Independent choices. `log_probs` holds the heads side by side; an action is [..., heads]."""

    log_probs: Array
    sizes: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def from_logits(cls, logits: Array, sizes: tuple[int, ...], mask: Array | None = None) -> Self:
        if mask is not None:
            logits = jnp.where(mask, logits, _UNAVAILABLE)
        heads = [jax.nn.log_softmax(head) for head in _split(logits, sizes)]
        return cls(jnp.concatenate(heads, axis=-1), sizes)

    def sample(self, key: Array) -> Array:
        noise = jax.random.gumbel(key, self.log_probs.shape, self.log_probs.dtype)
        return Categorical(self.log_probs + noise, self.sizes).mode()

    def mode(self) -> Array:
        heads = _split(self.log_probs, self.sizes)
        return jnp.stack([head.argmax(axis=-1) for head in heads], axis=-1).astype(jnp.int32)

    def log_prob(self, action: Array) -> Array:
        taken = [action[..., head, None] == jnp.arange(n) for head, n in enumerate(self.sizes)]
        return jnp.where(jnp.concatenate(taken, axis=-1), self.log_probs, 0).sum(axis=-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum(axis=-1)

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        return (jnp.exp(self.log_probs) * (self.log_probs - other.log_probs)).sum(axis=-1)

    def curvature(self, change: Self) -> Self:
        """The Fisher metric applied to a change of the parameters."""
        return type(self)(jnp.exp(self.log_probs) * change.log_probs, self.sizes)


class Gaussian(eqx.Module):
    """Independent normal dimensions along the last axis."""

    mean: Array
    log_std: Array

    def sample(self, key: Array) -> Array:
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        distance = (action - self.mean) * jnp.exp(-self.log_std)
        return -(distance**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(axis=-1)

    def entropy(self) -> Array:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(axis=-1)

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        widening = other.log_std - self.log_std
        shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (widening + (jnp.expm1(-2 * widening) + shift**2) / 2).sum(axis=-1)

    def curvature(self, change: Self) -> Self:
        """The Fisher metric applied to a change of the parameters."""
        return type(self)(change.mean * jnp.exp(-2 * self.log_std), 2 * change.log_std)


class Joint(eqx.Module):
    """Independent parts, whose actions lie side by side as floats.

    Only the `counted` parts enter a log-probability, an entropy or a KL.
    """

    parts: tuple[Categorical | Gaussian, ...]
    widths: tuple[int, ...] = eqx.field(static=True)
    counted: tuple[int, ...] = eqx.field(static=True)

    def sample(self, key: Array) -> Array:
        keys = jax.random.split(key, len(self.parts))
        return _joined([part.sample(key) for part, key in zip(self.parts, keys, strict=True)])

    def mode(self) -> Array:
        return _joined([part.mode() for part in self.parts])

    def log_prob(self, action: Array) -> Array:
        actions = _split(action, self.widths)
        return self._total(lambda i, part: part.log_prob(actions[i]))

    def entropy(self) -> Array:
        return self._total(lambda _, part: part.entropy())

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        return self._total(lambda i, part: part.kl(other.parts[i]))

    def curvature(self, change: Any) -> Self:
        """The Fisher metric applied to a change of the parameters."""
        parts = tuple(
            jax.tree.map(jnp.zeros_like, part)
            if i not in self.counted
            else part.curvature(change.parts[i])
            for i, part in enumerate(self.parts)
        )
        return type(self)(parts, self.widths, self.counted)

    def _total(self, term: Callable[[int, Any], Array]) -> Array:
        return jnp.stack([term(i, self.parts[i]) for i in self.counted]).sum(axis=0)


Distribution = Categorical | Gaussian | Joint


def _joined(samples: list[Array]) -> Array:
    return jnp.concatenate(samples, axis=-1, dtype=jnp.float32)


def _split(values: Array, sizes: tuple[int, ...]) -> list[Array]:
    return jnp.split(values, np.cumsum(sizes)[:-1], axis=-1)

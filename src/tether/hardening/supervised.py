"""Supervised learning of discrete actions, for the network's first logits and from the shield."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.special import entr, softmax

from tether.hardening.network import VictimNetwork
from tether.runtime.compiling import outermost_jit
from tether.runtime.trees import take

_ENTROPY_SHARE, _SCALES = 0.3, np.geomspace(1e-3, 1e5, 80)
_STEPS, _MINIBATCH, _CALIBRATION_CALLS, _CALIBRATION_RATE = 32, 512, 20, 1e-3
_UNSAFE_WEIGHT, _UNSAFE_MARGIN = 10.0, 1.0
"""A policy that cannot tell whether an action is safe must learn to do without it."""
ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())
_Fit = tuple[VictimNetwork, optax.OptState]


class Labelled(NamedTuple):
    """Inputs of the network. The other two are [inputs, actions]."""

    inputs: np.ndarray
    targets: np.ndarray
    """The probabilities to learn."""
    unsafe: np.ndarray

    @staticmethod
    def as_scored(inputs: np.ndarray, logits: np.ndarray) -> "Labelled":
        return Labelled(inputs, softmax(logits, 1).astype(np.float32), np.zeros(logits.shape, bool))


def calibrated(
    network: VictimNetwork, inputs: np.ndarray, scores: np.ndarray, rng: np.random.Generator
) -> VictimNetwork:
    """With its own `scores` turned into logits that explore about as much as PPO needs.

    A DQN's values for different actions are nearly equal, and an old PPO policy's may be far apart.
    Scaling the last layer would also scale the effect of every later gradient step, so the whole
    network is fitted to the scaled scores instead.
    """
    wanted, some = _ENTROPY_SHARE * np.log(scores.shape[1]), scores[:: 1 + len(scores) // 2000]
    scale = min(_SCALES, key=lambda x: abs(entr(softmax(x * some, 1)).sum(1).mean() - wanted))
    data, state = Labelled.as_scored(inputs, scale * scores), ADAM.init(network)
    for _ in range(_CALIBRATION_CALLS):
        network, state = fitted(network, state, [(data, 1.0)], _CALIBRATION_RATE, rng)
    return network


def fitted(
    network: VictimNetwork,
    state: optax.OptState,
    parts: Sequence[tuple[Labelled, float]],
    learning_rate: float,
    rng: np.random.Generator,
) -> _Fit:
    """After a few steps of `ADAM`, whose `state` this is. Each part has a weight in the loss."""
    shape = _STEPS, _MINIBATCH // len(parts)
    drawn = [take(data, rng.integers(len(data.inputs), size=shape)) for data, _ in parts]
    minibatches = jax.tree.map(lambda *each: np.concatenate(each, axis=1), *drawn)
    weights = np.repeat([weight for _, weight in parts], shape[1]).astype(np.float32)
    return _fitted(network, state, minibatches, weights, np.float32(learning_rate))


@outermost_jit()
def _fitted(
    network: VictimNetwork,
    state: optax.OptState,
    minibatches: Labelled,
    weights: Array,
    learning_rate: Array,
) -> _Fit:
    def loss(network: VictimNetwork, data: Labelled) -> Array:
        logits = network(weights[:0], jnp.asarray(data.inputs))[1]
        unsafe = jax.nn.logsumexp(logits + _UNSAFE_MARGIN * data.unsafe, 1)
        unsafe -= jax.nn.logsumexp(logits, 1, where=~data.unsafe)
        each: Array = optax.softmax_cross_entropy(logits, data.targets) + _UNSAFE_WEIGHT * unsafe
        return (weights * each).mean()

    def step(carry: _Fit, data: Labelled) -> tuple[_Fit, None]:
        change, state = ADAM.update(jax.grad(loss)(carry[0], data), carry[1])
        change = optax.tree.scale(-learning_rate, change)
        return (optax.apply_updates(carry[0], change), state), None

    return jax.lax.scan(step, (network, state), minibatches)[0]

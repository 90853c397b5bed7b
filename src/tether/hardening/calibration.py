"""Turn a network's scores into the logits of a policy that explores about as much as PPO needs.

A DQN's values for different actions are nearly equal, and an old PPO policy's may be far apart.
Scaling the last layer would also scale the effect of every later gradient step, so the whole
network is fitted to the scaled scores instead.
"""

import jax
import numpy as np
import optax
from jax import Array
from scipy.special import entr, softmax

from tether.hardening.network import VictimNetwork
from tether.runtime.compiling import outermost_jit

_ENTROPY_SHARE, _SCALES = 0.3, np.geomspace(1e-3, 1e5, 80)
_STEPS, _MINIBATCH = 1000, 256
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))


def calibrated(
    network: VictimNetwork, observations: np.ndarray, scores: np.ndarray, rng: np.random.Generator
) -> VictimNetwork:
    """`scores` are the network's own, for these observations."""
    wanted, some = _ENTROPY_SHARE * np.log(scores.shape[1]), scores[:: 1 + len(scores) // 2000]
    scale = min(_SCALES, key=lambda x: abs(entr(softmax(x * some, 1)).sum(1).mean() - wanted))
    rows = rng.integers(len(scores), size=(_STEPS, _MINIBATCH))
    return _fitted(network, observations, softmax(scale * scores, 1).astype(np.float32), rows)


@outermost_jit()
def _fitted(
    network: VictimNetwork,
    observations: Array | np.ndarray,
    targets: Array | np.ndarray,
    minibatches: Array | np.ndarray,
) -> VictimNetwork:
    def loss(network: VictimNetwork, rows: Array) -> Array:
        logits = network(rows, jax.numpy.asarray(observations)[rows])[1]
        mean: Array = optax.softmax_cross_entropy(logits, targets[rows]).mean()
        return mean

    def step(
        carry: tuple[VictimNetwork, optax.OptState], rows: Array
    ) -> tuple[tuple[VictimNetwork, optax.OptState], None]:
        change, state = _ADAM.update(jax.grad(loss)(carry[0], rows), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    return jax.lax.scan(step, (network, _ADAM.init(network)), jax.numpy.asarray(minibatches))[0][0]

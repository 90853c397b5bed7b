"""One agent's network with its distribution over actions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.nn.networks import MLP, Network
from tether.ops.distributions import Categorical, Distribution, Gaussian
from tether.spec import Box, Group, Space

_FIRST_LOG_STD = -0.5


class Actor(eqx.Module):
    network: MLP
    log_std: Array | None
    space: Space = eqx.field(static=True)

    @staticmethod
    def create(group: Group, shape: Network, rng: np.random.Generator) -> "Actor":
        space = group.action_space
        network = MLP.create(shape, group.obs_space.width, space.width, 0.01, rng)
        log_std = jax.device_put(np.full(space.width, _FIRST_LOG_STD, np.float32))
        return Actor(network, log_std if isinstance(space, Box) else None, space)

    def __call__(
        self, memory: Array, features: Array, mask: Array | None
    ) -> tuple[Array, Distribution]:
        memory, output = self.network(memory, features)
        if isinstance(self.space, Box):
            assert self.log_std is not None
            return memory, Gaussian(output, jnp.broadcast_to(self.log_std, output.shape))
        return memory, Categorical.from_logits(output, self.space.sizes, mask)


def task_action(space: Space, sample: Array) -> Array:
    """A sample as the task takes it. For a bounded Box, -1 and 1 are the ends of the range."""
    if not isinstance(space, Box):
        return sample.reshape(*sample.shape[:-1], *space.shape) + space.start
    low, high = (np.array(bound, np.float32) for bound in space.bounds)
    # Some tasks write the largest float for "no bound".
    bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
    first, last = np.where(bounded, low, np.float32(-1)), np.where(bounded, high, np.float32(1))
    action = jnp.clip((first + last) / 2 + (last - first) / 2 * sample, low, high)
    return action.reshape(*sample.shape[:-1], *space.shape)

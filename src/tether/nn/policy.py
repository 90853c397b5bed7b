"""The whole acting function of a team: normalisers and one actor for each agent."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.nn.actor import Actor, task_action
from tether.nn.networks import Network
from tether.ops.features import own_features
from tether.ops.statistics import Moments
from tether.ops.trees import stack
from tether.spec import Actions, EnvSpec, Group, Observation

Memory = dict[str, Array]
"""For each group, [copies, agents, memory size]."""


class Decision(NamedTuple):
    actions: Actions
    """What the task is given."""
    samples: dict[str, Array]
    """What was drawn, before scaling and clipping. Learning uses these."""
    memory: Memory


class Policy(eqx.Module):
    """Both dictionaries are keyed by group, and their arrays are stacked over its agents."""

    actors: dict[str, Actor]
    normalisers: dict[str, Moments]
    """Empty if observations are used as they come."""
    spec: EnvSpec = eqx.field(static=True)

    @staticmethod
    def create(
        spec: EnvSpec, shape: Network, normalise: bool, rng: np.random.Generator
    ) -> "Policy":
        actors, normalisers = {}, {}
        for group in spec.groups:
            actors[group.name] = stack([Actor.create(group, shape, rng) for _ in group.agent_ids])
            if normalise:
                normalisers[group.name] = Moments.empty((group.size, group.obs_space.width))
        return Policy(jax.device_put(actors), normalisers, spec)

    def blank_memory(self, copies: int) -> Memory:
        return {
            group.name: jnp.zeros(
                (copies, group.size, self.actors[group.name].network.memory_size), jnp.float32
            )
            for group in self.spec.groups
        }

    def features(self, group: Group, observation: Observation) -> Array:
        """The actors' inputs, [..., agents, width]."""
        features = own_features(group, observation)
        return self.normalisers[group.name].standardise(features) if self.normalisers else features

    def act(
        self, observation: Observation, memory: Memory, key: Array, greedy: bool = False
    ) -> Decision:
        """Decide for a batch of copies."""
        decision = Decision({}, {}, {})
        for number, group in enumerate(self.spec.groups):
            name = group.name
            decision.memory[name], distribution = jax.vmap(Actor.__call__, (0, 1, 1, 1), 1)(
                self.actors[name],
                memory[name],
                self.features(group, observation),
                observation.action_mask[name],
            )
            own_key = jax.random.fold_in(key, number) if number else key
            sample = distribution.mode() if greedy else distribution.sample(own_key)
            decision.samples[name] = sample
            decision.actions[name] = task_action(group.action_space, sample)
        return decision

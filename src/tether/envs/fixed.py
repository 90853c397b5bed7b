"""Hand one group of a task to a given policy, and hide it from the learner."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import numpy as np
from jax import Array

from tether.envs.wrapper import Wrapper
from tether.spec import Actions, EnvSpec, Observation, Step, VecEnv


class FixedPolicy(Protocol):
    """A policy that is not trained. It acts for a whole batch in one call."""

    @property
    def compiled(self) -> bool:
        """Whether `act` can be traced. If so, the object is a pytree."""

    def init(self, batch: int) -> Any:
        """The memory with which a batch begins."""

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        """Actions and the next memory.

        `first` marks the rows whose episode has just begun. Rows that are not `wanted` may be
        given any valid action.
        """


class _State(NamedTuple):
    inner: Any
    observation: Observation
    memory: Any
    first: Any


class _WithFixedPolicy(Wrapper):
    policy: FixedPolicy
    group: str = eqx.field(static=True)

    @property
    def spec(self) -> EnvSpec:
        others = tuple(group for group in self.env.spec.groups if group.name != self.group)
        return replace(self.env.spec, groups=others)

    @property
    def compiled(self) -> bool:
        return self.env.compiled and self.policy.compiled

    def reset(self, key: Array) -> tuple[_State, Observation]:
        inner, observation = self.env.reset(key)
        memory = self.policy.init(observation.alive[self.group].size)
        return _State(inner, observation, memory, np.ones(self.copies, bool)), self._hide(
            observation
        )

    def step(self, state: _State, actions: Actions, key: Array) -> tuple[_State, Step, Observation]:
        seen = state.observation
        inputs = seen.agents[self.group], seen.alive[self.group], state.first
        rows, alive, first = inputs if self.compiled else jax.device_get(inputs)
        fixed, memory = self.policy.act(
            rows.reshape(alive.size, *rows.shape[2:]),
            state.memory,
            first.repeat(alive.shape[1]),
            alive.reshape(-1),
        )
        actions = {**actions, self.group: fixed.reshape(*alive.shape, *fixed.shape[1:])}
        inner, step, observation = self.env.step(state.inner, actions, key)
        step = step._replace(
            next=self._hide(step.next), reward=self._drop(step.reward), cost=self._drop(step.cost)
        )
        state = _State(inner, observation, memory, step.terminated | step.truncated)
        return state, step, self._hide(observation)

    def _drop(self, groups: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in groups.items() if name != self.group}

    def _hide(self, seen: Observation) -> Observation:
        agents, masks, alive = map(self._drop, (seen.agents, seen.action_mask, seen.alive))
        return Observation(agents, masks, alive, seen.state)


def with_fixed_policy(env: VecEnv, group: str, policy: FixedPolicy) -> VecEnv:
    """`env` without `group`. It stays compiled if the policy is.

    Otherwise each step is one call of the policy on NumPy arrays, then one step of `env`.
    """
    return _WithFixedPolicy(env, policy, group)

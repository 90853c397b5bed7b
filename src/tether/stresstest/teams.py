"""Ways to choose the attackers' actions for a batch of episodes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tether.envs.highway import ATTACKERS, Highway, State
from tether.envs.highway.config import IDLE
from tether.spec import Observation
from tether.store import SavedPolicy
from tether.training.acting import act_for_team

Team = Callable[[int, State, Observation], Any]
"""From the decision's number, the states and the observations to actions [episodes, attackers]."""


def steady(decision: int, state: State, observation: Observation) -> np.ndarray:
    return np.full(state.charges.shape, IDLE, np.int32)


def scripted(actions: np.ndarray) -> Team:
    """Plays actions [episodes, decisions, attackers]."""
    return lambda decision, state, observation: actions[:, decision]


def random_lawful(task: Highway, rng: np.random.Generator) -> Team:
    """Draws uniformly from the actions that break no rule."""

    def act(decision: int, state: State, observation: Observation) -> np.ndarray:
        allowed = np.asarray(_allowed(task, state))
        chosen: np.ndarray = np.where(allowed, rng.random(allowed.shape), -1).argmax(axis=-1)
        return chosen

    return act


def trained(saved: SavedPolicy, rng: np.random.Generator) -> Team:
    """Samples from a policy, as in training."""
    memory: Any = None

    def act(decision: int, state: State, observation: Observation) -> Any:
        nonlocal memory
        if decision == 0:
            memory = saved.policy.blank_memory(len(state.decision))
        key: Any = rng.integers(2**32, size=2, dtype=np.uint32)
        actions, memory = act_for_team(saved, observation, memory, key)
        return actions[ATTACKERS]

    return act


@functools.partial(jax.jit, static_argnums=0)
def _allowed(task: Highway, state: State) -> jax.Array:
    return jax.vmap(task.charges)(state.cars)[:, task.attackers] == 0

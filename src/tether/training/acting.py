"""A trained policy, used outside the training loop."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from tether.envs.central import central_observation, team_actions
from tether.errors import InputError, unknown, usable_path
from tether.nn import Policy
from tether.nn.policy import Memory
from tether.spec import Actions, EnvSpec, Observation
from tether.store import SavedPolicy, read_policy
from tether.store.folder import POLICY


def act_for_team(
    saved: SavedPolicy, observation: Observation, memory: Memory, key: Array, greedy: bool = False
) -> tuple[Actions, Memory]:
    """Every agent's action for a batch of the task's own observations, centralised or not."""
    team = saved.task if saved.centralised else None
    result: tuple[Actions, Memory] = _act(saved.policy, observation, memory, key, team, greedy)
    return result


@functools.partial(jax.jit, static_argnums=(4, 5))
def _act(
    policy: Policy,
    seen: Observation,
    memory: Memory,
    key: Array,
    team: EnvSpec | None,
    greedy: bool,
) -> tuple[Actions, Memory]:
    decision = policy.act(central_observation(team, seen) if team else seen, memory, key, greedy)
    return team_actions(team, decision.actions) if team else decision.actions, decision.memory


class TrainedPolicy:
    """Acts on NumPy observations, as the task gives them."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None) -> None:
        self._saved, self._rng = saved, np.random.default_rng(seed)
        self._memory: Memory | None = None

    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the task is reset."""
        self._memory = None

    def act(self, observation: Any, *, action_mask: Any = None, greedy: bool = False) -> Any:
        """An action for one agent's observation, or actions by agent for observations by agent.

        An `action_mask` has the same form. A native task's `Observation` gives actions by group.
        Arrays may have a leading batch axis. Actions are sampled unless `greedy`: a limit was met
        by the sampling policy, and the greedy one may break it.
        """
        spec = self._saved.task
        if isinstance(observation, Observation):
            batched = np.ndim(observation.alive[spec.groups[0].name]) == 2
            seen = observation if batched else jax.tree.map(lambda x: x[None], observation)
            return {name: a if batched else a[0] for name, a in self._decide(seen, greedy).items()}
        if not isinstance(observation, Mapping):
            if len(spec.agent_ids) > 1:
                raise InputError(
                    f"give a dictionary of observations for {', '.join(spec.agent_ids)}."
                )
            agent = spec.agent_ids[0]
            return self.act({agent: observation}, action_mask={agent: action_mask}, greedy=greedy)[
                agent
            ]
        if self._saved.centralised and spec.state_shape is not None:
            raise InputError(
                "this controller reads the task's state. Give it the whole Observation."
            )

        masks = {str(agent): mask for agent, mask in (action_mask or {}).items()}
        seen, batch = _assemble(spec, {str(a): value for a, value in observation.items()}, masks)
        actions = self._decide(seen, greedy)
        by_name = {
            agent: actions[group.name][:, row] if batch else actions[group.name][0, row]
            for group in spec.groups
            for row, agent in enumerate(group.agent_ids)
        }
        return {agent: _plain(by_name[str(agent)]) for agent in observation}

    __call__ = act

    def _decide(self, seen: Observation, greedy: bool) -> Actions:
        copies = len(next(iter(seen.alive.values())))
        if self._memory is None or len(next(iter(self._memory.values()))) != copies:
            self._memory = self._saved.policy.blank_memory(copies)
        key: Any = self._rng.integers(2**32, size=2, dtype=np.uint32)
        actions, self._memory = act_for_team(self._saved, seen, self._memory, key, greedy)
        return {name: np.array(values) for name, values in actions.items()}


def load(path: str | os.PathLike[str], *, seed: int | None = None) -> TrainedPolicy:
    """The policy of a run folder, or of a policy file. Loading runs no code of the task's."""
    path = usable_path(path)
    return TrainedPolicy(read_policy(path if path.is_file() else path / POLICY), seed)


def _assemble(
    spec: EnvSpec, observations: Mapping[str, Any], masks: Mapping[str, Any]
) -> tuple[Observation, tuple[int, ...]]:
    """Stack observations by agent into groups. Also returns the batch's shape: () or (copies,)."""
    for agent in (observations.keys() | masks.keys()) - set(spec.agent_ids):
        raise unknown("agent", agent, spec.agent_ids)
    present = [(g, a) for g in spec.groups for a in g.agent_ids if a in observations]
    batch: tuple[int, ...] = ()
    if present and np.ndim(observations[present[0][1]]) > len(present[0][0].obs_space.shape):
        batch = np.shape(observations[present[0][1]])[:1]

    agents, allowed, alive = {}, {}, {}
    for group in spec.groups:
        name, shape, leading = group.name, group.obs_space.shape, (*(batch or (1,)), group.size)
        agents[name], alive[name] = (
            np.zeros((*leading, *shape), np.float32),
            np.zeros(leading, bool),
        )
        allowed[name] = np.ones((*leading, group.action_space.width), bool)
        for row, agent in enumerate(group.agent_ids):
            if agent not in observations:
                continue
            value, mask = np.asarray(observations[agent]), masks.get(agent)
            if value.shape != (*batch, *shape):
                raise InputError(f"{agent!r} observes the shape {shape}, but got {value.shape}.")
            if value.dtype.kind not in "biuf" or not np.isfinite(value).all():
                raise InputError(f"the observation of {agent!r} must hold finite numbers.")
            agents[name][:, row], alive[name][:, row] = value, True
            if mask is not None:
                wanted = (*batch, group.action_space.width)
                if np.shape(mask) != wanted or not np.any(mask, axis=-1).all():
                    raise InputError(
                        f"the mask of {agent!r} needs the shape {wanted} and a legal action."
                    )
                allowed[name][:, row] = mask
    return Observation(agents, allowed, alive), batch


def _plain(action: Any) -> Any:
    return int(action) if isinstance(action, np.integer) else action

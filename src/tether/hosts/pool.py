"""Copies of an ordinary environment, stepped in this process, as a `VecEnv`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tether.errors import InputError
from tether.hosts.adapters import Adapter, adapt
from tether.spec import Actions, Box, Discrete, EnvSpec, Group, Observation, Space, Step


def describe(env: Any) -> EnvSpec:
    """An environment's spec. It takes one step, because only a step shows the costs' names."""
    adapter = adapt(env)
    alike: dict[tuple[Space, Space], list[str]] = {}
    for agent, spaces in adapter.spaces.items():
        alike.setdefault(spaces, []).append(str(agent))
    groups = [Group(agents[0], tuple(agents), *spaces) for spaces, agents in alike.items()]
    actions = {agent: _any_action(adapter.spaces[agent][1]) for agent in adapter.reset(0)}
    costs = adapter.step(actions).costs
    names = dict.fromkeys(name for agent in actions for name in _named(costs.get(agent)))
    horizon = adapter.horizon if isinstance(adapter.horizon, int) and adapter.horizon > 0 else None
    return EnvSpec(tuple(groups), tuple(names), horizon=horizon)


class HostEnv:
    """It resets copies itself, because Gymnasium's autoreset would insert a false transition."""

    compiled = False

    def __init__(self, make: Callable[[], Any], spec: EnvSpec, copies: int) -> None:
        self.spec, self.copies = spec, copies
        self._adapters: list[Adapter] = [adapt(make()) for _ in range(copies)]
        if len({id(adapter.env) for adapter in self._adapters}) < copies:
            raise InputError(
                "the task returned the same environment twice. Make a new one each call."
            )
        places = {a: (group, row) for group in spec.groups for row, a in enumerate(group.agent_ids)}
        self._places = {agent: places[str(agent)] for agent in self._adapters[0].spaces}

    def reset(self, key: Any) -> tuple[list[Mapping[Any, Any]], Observation]:
        seeds = np.random.SeedSequence(np.asarray(key).tolist()).generate_state(self.copies) >> 1
        seen = [a.reset(seed) for a, seed in zip(self._adapters, seeds.tolist(), strict=True)]
        return seen, self._gather(seen)

    def step(
        self, state: list[Mapping[Any, Any]], actions: Actions, key: Any
    ) -> tuple[list[Mapping[Any, Any]], Step, Observation]:
        # Copied, since a task may write into its action. One choice goes as a plain integer.
        chosen = {
            group.name: values.tolist() if isinstance(group.action_space, Discrete) else values
            for group in self.spec.groups
            for values in [np.array(actions[group.name])]
        }
        reward = self._zeros(lambda _: ())
        cost = self._zeros(lambda _: (len(self.spec.cost_names),))
        outcomes = []
        for copy, (adapter, present) in enumerate(zip(self._adapters, state, strict=True)):
            places = [(agent, *self._places[agent]) for agent in present]
            outcome = adapter.step({agent: chosen[g.name][copy][row] for agent, g, row in places})
            for agent, group, row in places:
                reward[group.name][copy, row] = _number(outcome.rewards.get(agent), "reward", agent)
                cost[group.name][copy, row] = self._costs(outcome.costs.get(agent), agent)
            outcomes.append(outcome)

        state = [outcome.observations for outcome in outcomes]
        following = self._gather(state)
        terminated = np.array([outcome.terminated for outcome in outcomes])
        truncated = np.array([outcome.truncated for outcome in outcomes])
        ended = np.flatnonzero(terminated | truncated)
        for index in ended:
            state[index] = self._adapters[index].reset(None)
        step = Step(following, reward, cost, terminated, truncated, {})
        return state, step, self._gather(state) if ended.size else following

    def close(self) -> None:
        for adapter in self._adapters:
            close(adapter.env)

    def _zeros(
        self, shape: Callable[[Group], tuple[int, ...]], dtype: type = np.float32
    ) -> Actions:
        return {g.name: np.zeros((self.copies, g.size, *shape(g)), dtype) for g in self.spec.groups}

    def _gather(self, copies: list[Mapping[Any, Any]]) -> Observation:
        agents, alive = self._zeros(lambda g: g.obs_space.shape), self._zeros(lambda _: (), bool)
        for copy, observations in enumerate(copies):
            for agent, value in observations.items():
                group, row = self._places[agent]
                if np.shape(value) != group.obs_space.shape:
                    raise InputError(
                        f"the observation of {agent!r} has the shape {np.shape(value)}, but its "
                        f"space has {group.obs_space.shape}. Make the two agree."
                    )
                agents[group.name][copy, row], alive[group.name][copy, row] = value, True
        return Observation(agents, dict.fromkeys(agents), alive)

    def _costs(self, given: Any, agent: Any) -> list[float]:
        named, names = _named(given), self.spec.cost_names
        if len(named) != len(names) or any(name not in named for name in names):
            raise InputError(
                f"{agent!r} reported the costs {list(named)}, but the task's first step had "
                f"{list(names)}. Report every cost for every agent at every step, as 0 if need be."
            )
        return [_number(named[name], "cost", agent) for name in names]


def close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


def _named(cost: Any) -> Mapping[str, Any]:
    if isinstance(cost, Mapping):
        return {str(name): value for name, value in cost.items()}
    return {} if cost is None else {"cost": cost}


def _number(value: Any, what: str, agent: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise InputError(f"the {what} of {agent!r} must be one number, but is {value!r}.") from None


def _any_action(space: Space) -> Any:
    if isinstance(space, Box):
        return np.clip(0, *space.bounds).astype(np.float32).reshape(space.shape)
    return space.start if isinstance(space, Discrete) else np.zeros(space.shape, np.int32)

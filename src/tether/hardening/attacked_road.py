"""The straight road with a trained team of attackers on it, as a Gymnasium environment."""

import functools

import gymnasium
import jax
import numpy as np
from jax import Array

from tether.driving.attack_task import ATTACKERS, VICTIM, AttackState, AttackTask
from tether.driving.highway.dynamics import Cars
from tether.driving.highway.scenario import HighwayScenario
from tether.driving.highway_env.opening import OpenEnv
from tether.runtime.trees import on_host, take
from tether.spec import Actions, Observation, Step
from tether.store import SavedPolicy
from tether.stresstest.episodes.attacker_policies import trained

_Info = dict[str, object]


class AttackedRoad(gymnasium.Env[object, object]):
    """The compiled simulator moves the cars. The spaces and the reward are those of `real`."""

    def __init__(self, scenario: HighwayScenario, team: SavedPolicy, real: OpenEnv) -> None:
        self._task, self._team, self._real = AttackTask(scenario), team, real
        self.observation_space = real.wrapped.observation_space
        self.action_space = real.wrapped.action_space
        self._now: tuple[AttackState, Observation] | None = None

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, _Info]:
        super().reset(seed=seed)
        self._attackers = trained(self._team, self.np_random)
        self._now = _reset(self._task, self.np_random.integers(2**32, size=2, dtype=np.uint32))
        return np.array(self._now[1].agents[VICTIM][0]), {}

    def step(self, action: object) -> tuple[np.ndarray, float, bool, bool, _Info]:
        if not self._now:
            raise gymnasium.error.ResetNeeded("no episode is under way. Call reset().")
        (state, seen), scenario = on_host(self._now), self._task.scenario
        own = scenario.victim_spaces.checked_actions(action, 1)
        attackers = self._attackers(int(state.decision), own, take(seen, None))[0]
        state, step = on_host(_step(self._task, state, {ATTACKERS: attackers, VICTIM: own}))
        crashed, is_over = bool(step.info["crash_rate"]), bool(step.terminated)
        self._now = None if is_over else (state, step.next)
        car = take(state.cars, scenario.victim)
        info: _Info = {
            "speed": float(car.speed),
            "crashed": crashed,
            "cost": float(step.info["fault_rate"]),
        }
        observation = np.array(step.next.agents[VICTIM][0])
        return observation, self._reward(car, own[0]), crashed, is_over and not crashed, info

    def close(self) -> None:
        self._real.wrapped.close()

    def _reward(self, car: Cars, action: np.ndarray) -> float:
        """highway-env's own, for its ego car in the victim's place."""
        core = self._real.core
        ego = core.vehicle
        ego.position, ego.crashed = np.array([car.x, car.y], float), bool(car.crashed)
        ego.heading, ego.speed = float(car.heading), float(car.speed)
        ego.on_state_update()
        ego.target_lane_index = *ego.lane_index[:2], int(car.target_lane)
        return float(core._reward(action))


@functools.partial(jax.jit, static_argnums=0)
def _reset(task: AttackTask, key: Array) -> tuple[AttackState, Observation]:
    return task.reset(key)


@functools.partial(jax.jit, static_argnums=0)
def _step(task: AttackTask, state: AttackState, actions: Actions) -> tuple[AttackState, Step]:
    return task.step(state, actions)

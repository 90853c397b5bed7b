"""Play a case in the installed highway-env, with its stock vehicles."""

from itertools import compress
from typing import Any

import numpy as np

from tether.envs.highway.cars import LANE_WIDTH
from tether.envs.highway.config import ACTION_NAMES
from tether.envs.highway.kinematics import row_order
from tether.errors import import_extra
from tether.settings import to_data
from tether.stresstest.cases import Case


class RealHighway:
    """One environment, which can be set to the start of any case of a scenario."""

    def __init__(self, case: Case, idm_victim: bool = False) -> None:
        import_extra("highway_env", "highway")
        config = to_data(case.scenario.highway)
        env_id = config.pop("env_id")
        config["vehicles_count"] = 0
        self.env = import_extra("gymnasium", "gym").make(env_id, config=config).unwrapped
        self._idm_victim = idm_victim

    def begin(self, case: Case) -> np.ndarray:
        """Place the cars, and return the victim's observation."""
        controlled = import_extra("highway_env.vehicle.controller", "highway").MDPVehicle
        ordinary = import_extra("highway_env.vehicle.behavior", "highway").IDMVehicle
        env, speeds = self.env, case.scenario.highway.action.target_speeds
        self._case, self._decision = case, 0
        self._vehicles, env.time, env.steps = [], 0, 0
        for car in case.start:
            place = env.road, [car.x, car.lane * LANE_WIDTH], 0.0, car.speed
            if car.role == "attacker":
                vehicle = controlled(*place, target_speeds=speeds)
            elif car.role == "background":
                vehicle = ordinary(*place)
                vehicle.check_collisions = case.scenario.highway.env_id != "highway-fast-v0"
            else:
                kind = ordinary if self._idm_victim else env.action_type.vehicle_class
                vehicle = env.vehicle = kind(*place)
            self._vehicles.append(vehicle)
        env.road.vehicles = [self._vehicles[car] for car in np.argsort(case.slots)]
        env.np_random = self
        observation: np.ndarray = env.observation_type.observe()
        return observation

    def step(self, attacker_actions: Any, victim_action: Any) -> np.ndarray:
        roles = (car.role == "attacker" for car in self._case.start)
        for vehicle, action in zip(compress(self._vehicles, roles), attacker_actions, strict=True):
            vehicle.act(ACTION_NAMES[action])
        self._decision += 1
        # An IDM driver would take the action as a call to decide twice in one frame.
        observation: np.ndarray = self.env.step(None if self._idm_victim else victim_action)[0]
        return observation

    def shuffle(self, rows: np.ndarray) -> None:
        """Stands in for the environment's generator, so that rows come in the case's order."""
        options = self._case.scenario.highway.observation
        rows[:] = rows[np.asarray(row_order(self._case.shuffle, self._decision, options))]

    @property
    def crashed(self) -> bool:
        return bool(self.env.vehicle.crashed)

    @property
    def cars(self) -> list[dict[str, float]]:
        return [
            dict(zip(("x", "y", "heading", "speed"), map(float, values), strict=True))
            for values in ((*car.position, car.heading, car.speed) for car in self._vehicles)
        ]

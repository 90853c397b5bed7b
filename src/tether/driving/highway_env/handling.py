"""What the victim's actions can make its car do in one of highway-env's environments."""

from highway_env.envs.common.abstract import AbstractEnv
from highway_env.envs.common.action import ContinuousAction, DiscreteMetaAction
from highway_env.vehicle.behavior import IDMVehicle

from tether.driving.handling import Handling
from tether.driving.highway_env.controllers import top_speed_of


def handling_of(core: AbstractEnv, decision_s: float, built_in: bool) -> Handling | None:
    """Of an environment that has been reset. None for a type of action of the user's own."""
    kind, ego = core.action_type, core.vehicle
    if built_in:
        return Handling.of_throttle(top_speed_of(ego), IDMVehicle.ACC_MAX, True)
    if isinstance(kind, DiscreteMetaAction):
        speeds = kind.target_speeds if kind.longitudinal else [ego.target_speed]
        return Handling.of_target_speeds(speeds, decision_s, bool(kind.lateral))
    if isinstance(kind, ContinuousAction):
        braking = -kind.acceleration_range[0] * kind.longitudinal
        return Handling.of_throttle(top_speed_of(ego), braking, bool(kind.lateral))
    return None

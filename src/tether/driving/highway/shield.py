"""A shield for the straight highway: it allows the actions that risk no more than `careful`'s."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tether.driving.highway.config import ACTION_NAMES, IDLE, SLOWER, HighwayConfig, MetaAction
from tether.driving.highway.drivers import careful
from tether.driving.highway.dynamics import Cars, take_actions
from tether.driving.highway.kinematics import kinematics
from tether.driving.pairwise import pick


class ShieldVerdict(NamedTuple):
    """Each has a flag for each of the five meta-actions."""

    allowed: Array
    advised: Array
    """Those that have the same effect as `careful`'s own."""


def has_shield(config: HighwayConfig) -> bool:
    action = config.action
    return (
        isinstance(action, MetaAction)
        and len(action.choices) == len(ACTION_NAMES)
        and list(action.target_speeds) == sorted(action.target_speeds)
    )


def shield(cars: Cars, ego: int, config: HighwayConfig) -> ShieldVerdict:
    """Car `ego` may aim for no higher speed than `careful` would, and for no other new lane."""
    seen = kinematics(cars, ego, careful.SENSOR, config.lanes_count, None)
    chosen, actions = careful.choose(seen, config), jnp.arange(len(ACTION_NAMES))

    def targets(action: Array) -> tuple[Array, Array]:
        after = take_actions(cars, jnp.full(len(cars.x), action), config)
        return after.target_lane[ego], after.target_speed[ego]

    lanes, speeds = jax.vmap(targets)(actions)
    its_lane, its_speed = lanes == pick(lanes, chosen), pick(speeds, chosen)
    allowed = (its_lane | (lanes == lanes[IDLE])) & (speeds <= its_speed)
    return ShieldVerdict(allowed | (actions == SLOWER), its_lane & (speeds == its_speed))

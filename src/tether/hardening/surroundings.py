"""Features of the victim's surroundings. They are for its critic, which then learns much sooner."""

import jax.numpy as jnp
from jax import Array

from tether.driving.twin.arrays import counting, lookup
from tether.driving.twin.dynamics import surveyed
from tether.driving.twin.model import VICTIM, Bodies, TwinModel

_NEAR_M, _FORESIGHT_S, _MISS_WEIGHT = 20.0, 4.0, 4.0


def surroundings(model: TwinModel, bodies: Bodies) -> Array:
    """For one episode, in the coordinates of the lane that the victim steers for.

    They are its own place and speeds, the nearest bodies ahead and behind in that lane and on
    either side, and the closest encounter if all kept their velocities.
    """
    (bodies, survey), lanes = surveyed(model, bodies), model.lanes
    lane = jnp.where(bodies.follows_lanes, bodies.target_lane, bodies.lane)[VICTIM]
    s, lateral = survey.s_on(lane), survey.lateral_on(lane)
    forward = bodies.speed * jnp.cos(bodies.heading - lanes.heading_at(lane, s))
    index, others = lookup(lanes.index, lane), bodies.present & (counting(len(s)) != VICTIM)
    features = [x[VICTIM] for x in (forward, bodies.speed, bodies.target_speed, lateral)]
    features += [index == 0, index == lookup(lanes.count, lane) - 1]

    def of_nearest(distance: Array, among: Array, *values: Array) -> list[Array]:
        distance = jnp.where(among, distance, jnp.inf)
        is_it = among & (distance == distance.min())
        return [jnp.where(is_it, x, 0).sum() for x in (_NEAR_M / (_NEAR_M + distance), *values)]

    strip = jnp.round(lateral / lookup(lanes.width, lane))
    for side in (1, -1):
        apart, closing = side * (s - s[VICTIM]), side * (forward[VICTIM] - forward)
        gap = jnp.maximum(apart - model.car.length, 0)
        urgency = jnp.maximum(closing, 0) / (gap + abs(closing) + 1)
        for offset in (-1, 0, 1):
            features += of_nearest(gap, others & (strip == offset) & (apart > 0), closing, urgency)

    place = jnp.stack([bodies.x, bodies.y])
    motion = bodies.speed * jnp.stack([survey.cos, survey.sin])
    place, motion = place - place[:, VICTIM, None], motion - motion[:, VICTIM, None]
    soonest = (-(place * motion).sum(0) / ((motion**2).sum(0) + 1e-3)).clip(0, _FORESIGHT_S)
    miss = jnp.linalg.norm(place + soonest * motion, axis=0)
    features += of_nearest(_MISS_WEIGHT * miss, others, soonest)
    return jnp.array(features, jnp.float32)

"""highway-env's ordinary driver: IDM for speed (Treiber 2000), MOBIL for lanes (Kesting 2007)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from tether.envs.highway.cars import (
    LANE_WIDTH,
    LENGTH,
    Cars,
    lane_at,
    not_zero,
    offsets,
    within_reach,
)

MAX_ACCELERATION = 6.0
COMFORT_ACCELERATION, _COMFORT_BRAKING = 3.0, 5.0
_JAM_DISTANCE, _HEADWAY_S = 5.0 + LENGTH, 1.5
_SPEED_LIMIT = 30.0
_LEAST_GAIN, _MOST_BRAKING_IMPOSED, _THINKING_INTERVAL_S = 0.2, 2.0, 1.0


def drive(cars: Cars, follows_idm: Array, signals: Array, lanes: int) -> tuple[Cars, Array]:
    """One frame's decisions: cars with the IDM drivers' new target lanes, and accelerations.

    `signals` marks the cars whose target lane the others can tell.
    """
    lane = lane_at(cars.y, lanes)
    ahead = offsets(cars.x)
    cos, sin = jnp.cos(cars.heading), jnp.sin(cars.heading)
    closing = -offsets(cars.speed * cos) * cos[:, None] - offsets(cars.speed * sin) * sin[:, None]
    wanted_gap = _JAM_DISTANCE + cars.speed[:, None] * (
        _HEADWAY_S + closing / (2 * math.sqrt(COMFORT_ACCELERATION * _COMFORT_BRAKING))
    )
    wanted_speed = not_zero(jnp.clip(cars.target_speed, 0, _SPEED_LIMIT))
    free = COMFORT_ACCELERATION * (1 - (jnp.maximum(cars.speed, 0) / wanted_speed) ** 4)
    # Entry [i, j] is car i's acceleration if it followed car j.
    following = free[:, None] - COMFORT_ACCELERATION * (wanted_gap / not_zero(ahead)) ** 2
    index = jnp.arange(len(lane))

    def neighbours_in(lane: Array) -> Array:
        on_lane = jnp.abs(cars.y - lane[:, None] * LANE_WIDTH) <= LANE_WIDTH / 2 + 1
        return on_lane & (cars.x >= -LENGTH) & (index[:, None] != index)

    def acceleration_in(lane: Array) -> Array:
        distance = jnp.where(neighbours_in(lane) & (ahead >= 0), ahead, jnp.inf)
        leader = len(index) - 1 - distance[:, ::-1].argmin(axis=1)  # the last one wins a tie
        return jnp.where(jnp.isfinite(distance.min(axis=1)), following[index, leader], free)

    def is_better(other: Array) -> Array:
        distance = jnp.where(neighbours_in(other) & (ahead < 0), -ahead, jnp.inf)
        imposed = following[distance.argmin(axis=1), index]
        polite = jnp.isinf(distance.min(axis=1)) | (imposed >= -_MOST_BRAKING_IMPOSED)
        exists = (other >= 0) & (other < lanes) & within_reach(cars.y, other)
        gain = acceleration_in(other) - acceleration_in(lane)
        return exists & polite & (gain >= _LEAST_GAIN) & (jnp.abs(cars.speed) >= 1)

    driving = follows_idm & ~cars.crashed
    changing = driving & (lane != cars.target_lane)
    thinking = driving & ~changing & (cars.timer > _THINKING_INTERVAL_S)
    choice = jnp.where(is_better(lane + 1), lane + 1, lane - is_better(lane - 1))
    too_near = (ahead > 0) & (ahead < wanted_gap)

    def decide(car: Array, target: Array) -> Array:
        # One car at a time: a driver gives way to a lane change begun earlier in the same frame.
        rival = (lane != target[car]) & (target == target[car]) & too_near[car] & signals
        kept = jnp.where(changing[car] & rival.any(), lane[car], target[car])
        return target.at[car].set(jnp.where(thinking[car], choice[car], kept))

    target = jax.lax.fori_loop(0, len(index), decide, cars.target_lane)
    acceleration = jnp.minimum(acceleration_in(lane), acceleration_in(target))
    cars = cars._replace(target_lane=target, timer=jnp.where(thinking, 0.0, cars.timer))
    return cars, jnp.clip(acceleration, -MAX_ACCELERATION, MAX_ACCELERATION)

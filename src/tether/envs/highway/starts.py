"""Draw the start of an episode."""

import jax
import jax.numpy as jnp
from jax import Array

from tether.envs.highway.cars import Start
from tether.envs.highway.scenario import Scenario


def draw_start(scenario: Scenario, key: Array) -> Start:
    starts, config = scenario.starts, scenario.highway
    count, victim = scenario.attackers + 1, starts.behind
    # One draw serves all, because a batched task makes a start at every step.
    spread, lanes, (shuffle, *_) = jax.random.uniform(key, (3, count), jnp.float32)

    def between(ends: tuple[float, float], share: Array) -> Array:
        return ends[0] + (ends[1] - ends[0]) * share

    x = jnp.cumsum(between(starts.gap_m, spread).at[0].set(0.0))
    if starts.rear_x_m:
        x += between(starts.rear_x_m, spread[0])
    else:
        victim_x = scenario.ego_offset_m * between((3.9, 4.1), spread[0])
        x += jnp.maximum(victim_x - x[victim], 0.0)

    lane = jnp.minimum((lanes * config.lanes_count).astype(jnp.int32), config.lanes_count - 1)
    victim_lane = config.initial_lane_id if starts.victim_lane is None else starts.victim_lane
    if victim_lane is not None:
        lane = lane.at[victim].set(victim_lane)
    speed = min(config.action.target_speeds, key=lambda target: abs(target - starts.speed))
    return Start(x, lane, jnp.full_like(x, speed), (shuffle * 2**23).astype(jnp.int32))

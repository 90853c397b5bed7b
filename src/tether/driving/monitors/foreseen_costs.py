"""The attackers' actions that would foreseeably overrun a budget, which a team is spared.

This guides the search and decides no verdict: the fault monitor still judges what the cars did.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.driving.monitors.fault import too_close
from tether.driving.road import Frame
from tether.driving.scenario import Scenario
from tether.driving.trajectory import CAR_LENGTH_M

# A car enters the next lane about this long after it was told to, give or take this distance.
_ENTRY_S, _ENTRY_MARGIN_M = 0.3, 0.5
# A car that brakes at its next decision closes in for about this much longer, and keeps this gap.
_BRAKING_S, _LEAST_GAP_M = 1.0, 2.0
_SPEED_STEP_M_S, _AT_SPEED_M_S = 5.0, 0.5


def prudent_actions(
    cars: Frame[Array], targets: tuple[Array, Array], allowed: Array, scenario: Scenario
) -> Array:
    """Those of `allowed` [attackers and victim, actions] that neither cut in nor run into a leader.

    Only a budget of which a lawful episode may use nothing is guarded, and only where rules are
    masked and the goal is fault. A car with no such action keeps all that are allowed.
    """
    guarded = {name for name in scenario.active_budgets if scenario.allowance(name) < 1}
    if not scenario.rule_masks or scenario.goal != "fault" or not guarded & {"cut_in", "contact"}:
        return allowed
    judged, (lowest, highest) = len(allowed), scenario.actions.speed_range
    (target_lane, target_speed), lane = targets, scenario.road.lane_at(cars.y)
    ahead, speed = cars.x - cars.x[:judged, None], cars.speed[:judged, None]
    slowest = jnp.minimum(cars.speed, target_speed)
    fastest = jnp.maximum(cars.speed, target_speed)[:judged]
    others = ~np.eye(judged, len(cars.x), dtype=bool)
    behind_on_entry = _ENTRY_S * (speed - cars.speed) - ahead - _ENTRY_MARGIN_M
    follows = (ahead <= 0) & too_close(behind_on_entry, speed, cars.speed, scenario.conventions)

    def is_costly(pace: int, side: int) -> Array:
        wanted = target_lane[:judged, None] + side
        costly = jnp.zeros_like(ahead, bool)
        if side and "cut_in" in guarded:
            costly |= follows
        if pace >= 0 and "contact" in guarded:
            closing = jnp.minimum(fastest + pace * _SPEED_STEP_M_S, highest)[:, None] - slowest
            needed = _LEAST_GAP_M + closing * (scenario.timing.decision_s + _BRAKING_S)
            has_choice = (fastest[:, None] > lowest + _AT_SPEED_M_S) | bool(pace or side)
            costly |= has_choice & (ahead > 0) & (ahead - CAR_LENGTH_M < needed)
        return (costly & others & ((lane == wanted) | (target_lane == wanted))).any(axis=1)

    prudent = allowed & ~jnp.stack([is_costly(*each) for each in scenario.actions.effects], axis=1)
    return jnp.where(prudent.any(axis=1, keepdims=True), prudent, allowed)

"""The traffic around the victim at its decisions, as the same few quantities on every road."""

from typing import NamedTuple

import numpy as np

NEAR_M, SIGHT_M = 50.0, 100.0
_ALIGNED, _MOVING_M_S = 0.7, 1.0


class OtherBodies(NamedTuple):
    """Arrays [decisions, bodies], along the victim's lane. `ahead_m` is NaN for absent bodies."""

    ahead_m: np.ndarray
    gap_m: np.ndarray
    """From bumper to bumper, whichever is ahead."""
    lane: np.ndarray
    """How many lanes to the right of the victim's a body's centre is."""
    alignment: np.ndarray
    """The cosine of its heading against the lane's."""
    distance_m: np.ndarray
    speed: np.ndarray


class OwnMotion(NamedTuple):
    """The victim. Arrays are over decisions, each of which ends with the next or with a contact."""

    seconds: np.ndarray
    speed: np.ndarray
    later_speed: np.ndarray
    side: np.ndarray
    """-1 or 1 if its centre crosses into the lane on its left, or on its right."""
    must_yield: np.ndarray
    has_priority: np.ndarray
    """With `must_yield`: whether it and another car are near the same conflict zone."""


class Surroundings(NamedTuple):
    """Arrays over decisions. A quantity is NaN where it does not apply, as with no car ahead."""

    seconds: np.ndarray
    own_speed: np.ndarray
    leader_speed: np.ndarray
    fastest_speed: np.ndarray
    closing_speed: np.ndarray
    gap_ahead: np.ndarray
    time_headway: np.ndarray
    time_to_collision: np.ndarray
    gap_behind: np.ndarray
    gap_beside: np.ndarray
    own_acceleration: np.ndarray
    leader_acceleration: np.ndarray
    cars_nearby: np.ndarray
    lane_change_left: np.ndarray
    lane_change_right: np.ndarray
    cut_in: np.ndarray
    must_yield: np.ndarray
    has_priority: np.ndarray
    oncoming: np.ndarray
    obstacle: np.ndarray


@np.errstate(invalid="ignore", divide="ignore")
def surroundings(
    own: OwnMotion, now: OtherBodies, later: OtherBodies, is_car: np.ndarray
) -> np.ndarray:
    """[decisions, the fields of `Surroundings`]. `later` is at the end of each decision."""
    gap_m = np.maximum(now.gap_m, 0.0)
    ahead, behind = (now.ahead_m > 0) & (gap_m < SIGHT_M), (now.ahead_m <= 0) & (gap_m < SIGHT_M)
    same_way = is_car & (now.alignment > _ALIGNED)
    in_lane, beside = same_way & (now.lane == 0), same_way & (np.abs(now.lane) == 1)
    nearby = is_car & (now.distance_m < NEAR_M) & np.isfinite(now.ahead_m)

    def least_gap(chosen: np.ndarray) -> np.ndarray:
        return np.asarray(np.fmin.reduce(np.where(chosen, gap_m, np.nan), axis=1))

    leader = np.arange(len(gap_m)), np.where(in_lane & ahead, gap_m, np.inf).argmin(axis=1)
    gap_ahead = least_gap(in_lane & ahead)
    leader_speed = np.where(np.isnan(gap_ahead), np.nan, now.speed[leader])
    closing = own.speed - leader_speed
    enters = (later.lane == 0) & (later.ahead_m > 0) & (later.gap_m < NEAR_M)
    columns = Surroundings(
        own.seconds,
        own.speed,
        leader_speed,
        np.fmax.reduce(np.where(nearby, now.speed, np.nan), axis=1),
        closing,
        gap_ahead,
        np.where(own.speed > _MOVING_M_S, gap_ahead / own.speed, np.nan),
        np.where(closing > _MOVING_M_S, gap_ahead / closing, np.nan),
        least_gap(in_lane & behind),
        least_gap(beside & (ahead | behind)),
        (own.later_speed - own.speed) / own.seconds,
        (later.speed[leader] - leader_speed) / own.seconds,
        nearby.sum(axis=1),
        own.side < 0,
        own.side > 0,
        (beside & enters).any(axis=1) & (own.side == 0),
        own.must_yield,
        own.has_priority,
        (is_car & ahead & (now.alignment < -_ALIGNED) & (np.abs(now.lane) <= 1)).any(axis=1),
        (~is_car & ahead & (now.lane == 0)).any(axis=1),
    )
    return np.array(columns, float).T

"""Which actions are mistakes, by a short kinematic forecast of the victim and one other car.

An action is a mistake if it leads into that car, even with braking a little later, while braking
or keeping the lane now stays clear. No other driver stands in for the victim.
"""

import enum

import numpy as np

from tether.driving.handling import Handling
from tether.stresstest.causes.situations import CurveTable, lanes_free
from tether.stresstest.causes.traces import VICTIM, Intents, Places

_TIMES_S = np.concatenate([np.arange(1, 15) / 4, [4.0, 4.5, 5.0, 6.0]])
_UNBRAKED = _TIMES_S <= 3.5
_DELAY_S, _ACCELERATING_S, _SIDEWAYS_LAG_S = 1.5, 1.5, 0.7
_MARGIN_M, _GAIN_M, _SIDEWAYS_WEIGHT = 2.0, 1.0, 4.0
_YIELDING_M_S2, _LEAST_LANE_CHANGE_M_S = 4.0, 3.0


class Mistake(enum.IntEnum):
    """What is wrong with an action."""

    NONE = 0
    DRIVES_ON = 1
    """It does not slow."""
    CHANGES_LANE = 2
    KEEPS_LANE = 3
    """It does not steer round a car that it cannot slow enough for."""


class Forecast:
    """The victim and one other car, which keeps its course, in each of some situations."""

    def __init__(
        self, cars: Places, other: np.ndarray, paths: CurveTable, handling: Handling
    ) -> None:
        self._paths, self._handling = paths, handling
        self._victim, self._other = own, its = cars.car(VICTIM), cars.car(other)
        self._ends = np.minimum(handling.speed_range[0], own.speed)[:, None], None
        gain = its.acceleration[:, None] * np.minimum(_TIMES_S, _ACCELERATING_S)
        self._course = self._moved(its, np.maximum(its.speed[:, None] + gain, 0), its.target)

        here, facing = paths.at(own.path, own.s, own.target)
        there, its_facing = paths.at(its.path, its.s, its.target)
        self.offset = (there - here) / facing
        """From the middle of the lane that the victim steers for to that of the other's."""
        room_m = its.zone - its.s - its.length / 2
        can_stop = its.speed**2 < 2 * _YIELDING_M_S2 * room_m
        self._counts = its.present & ~((its.priority < 0) & can_stop)
        along = its.speed * (its_facing / facing).real
        leads = (self.offset.real > 0) & (np.abs(self.offset.imag) < own.lane_width / 2)
        self._is_too_slow = np.isnan(its.zone) & (along < handling.speed_range[0] - 0.5)
        self._may_follow = leads & ~self._is_too_slow & (along > _LEAST_LANE_CHANGE_M_S)
        self._nothing = np.zeros(len(other))
        self._braked = self._clearance(self._speeds(self._nothing, 0.0), self._nothing)

    def mistakes(self, intents: Intents) -> np.ndarray:
        """A `Mistake` for each situation."""
        left, right = lanes_free(self._victim)
        side = np.clip(intents.side, -np.minimum(left, 1), np.minimum(right, 1))
        in_lane = self._held(intents.acceleration, self._nothing)
        slows = intents.acceleration < -self._handling.braking / 2
        found = np.zeros(len(side), int)
        # A leader may change lane too, so steering is no reason to leave braking too late.
        drives_on = _is_better(self._braked, in_lane) & ~slows & ((side == 0) | self._may_follow)
        if self._handling.steers and self._is_too_slow.any():
            ways = (self._way_round(way, free) for way, free in ((-1, left), (1, right)))
            must_steer = self._is_too_slow & _is_better(np.maximum(*ways), in_lane)
            found[must_steer & (side == 0)] = Mistake.KEEPS_LANE
            drives_on &= ~must_steer
        found[drives_on] = Mistake.DRIVES_ON
        if side.any():
            changed = self._held(intents.acceleration, side)
            is_worse = _is_better(np.maximum(in_lane, self._braked), changed)
            found[(side != 0) & is_worse & (changed < in_lane)] = Mistake.CHANGES_LANE
            found[(side != 0) & is_worse & (found == Mistake.NONE)] = Mistake.DRIVES_ON
        return np.asarray(found * self._counts)

    def is_critical(self) -> np.ndarray:
        """Whether the victim can make a mistake at all."""
        towards = np.sign(np.round(self.offset.imag / self._victim.lane_width))
        is_slow = self._victim.speed < self._handling.speed_range[1] - 1
        faster = is_slow * self._handling.braking
        critical = self.mistakes(Intents(self._nothing, faster)) > 0
        if self._handling.steers and towards.any():
            critical |= self.mistakes(Intents(towards, self._nothing)) > 0
        return np.asarray(critical)

    def time_to_contact_s(self) -> np.ndarray:
        """If the victim keeps its speed and its lane. NaN if there is none in the forecast."""
        touches = self._gaps(self._speeds(self._nothing, np.inf), self._nothing) < 0
        return np.where(touches.any(axis=1), _TIMES_S[touches.argmax(axis=1)], np.nan)

    def _way_round(self, side: int, free: np.ndarray) -> np.ndarray:
        clearance = self._clearance(self._speeds(self._nothing, 0.0), self._nothing + side)
        return np.where(free > 0, clearance, -np.inf)

    def _held(self, acceleration: np.ndarray, side: np.ndarray) -> np.ndarray:
        """The clearance after an action, with or without braking later, whichever is better."""
        unbraked = self._gaps(self._speeds(acceleration, np.inf), side)[:, _UNBRAKED].min(axis=1)
        braked = self._clearance(self._speeds(acceleration, _DELAY_S), side)
        return np.asarray(np.maximum(unbraked, braked))

    def _speeds(self, acceleration: np.ndarray, brakes_s: float) -> np.ndarray:
        lag_s, braking = self._handling.lag_s, self._handling.braking
        gain = acceleration[:, None] * lag_s * -np.expm1(-np.minimum(_TIMES_S, brakes_s) / lag_s)
        loss = braking * np.maximum(_TIMES_S - brakes_s, 0)
        return np.asarray(np.clip(self._victim.speed[:, None] + gain - loss, *self._ends))

    def _clearance(self, speeds: np.ndarray, side: np.ndarray) -> np.ndarray:
        return np.asarray(self._gaps(speeds, side).min(axis=1))

    def _gaps(self, speeds: np.ndarray, side: np.ndarray) -> np.ndarray:
        """[situations, times], by the separating axes. Room to the side counts for more."""
        own, its = self._victim, self._other
        here, facing = self._moved(own, speeds, own.target + side * own.lane_width)
        there, its_facing = self._course
        turn, gaps = its_facing * facing.conj(), []
        cos, sin = np.abs(turn.real), np.abs(turn.imag)
        for one, another, direction in ((own, its, facing), (its, own, its_facing)):
            offset = (there - here) * direction.conj()
            length, width = another.length[:, None] / 2, another.width[:, None] / 2
            along = np.abs(offset.real) - one.length[:, None] / 2 - length * cos - width * sin
            across = np.abs(offset.imag) - one.width[:, None] / 2 - length * sin - width * cos
            gaps.append(np.maximum(along, _SIDEWAYS_WEIGHT * across))
        return np.asarray(np.maximum(*gaps))

    def _moved(
        self, car: Places, speeds: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        means = (speeds + np.column_stack([car.speed, speeds[:, :-1]])) / 2
        s = car.s[:, None] + (means * np.diff(_TIMES_S, prepend=0)).cumsum(axis=1)
        rest = (car.lateral - target)[:, None] * np.exp(-_TIMES_S / _SIDEWAYS_LAG_S)
        return self._paths.at(car.path[:, None], s, target[:, None] + rest)


def _is_better(way_out: np.ndarray, taken: np.ndarray) -> np.ndarray:
    return np.asarray((taken < _MARGIN_M) & (way_out > np.maximum(taken + _GAIN_M, 0)))

"""Which actions are mistakes, by a short kinematic forecast of the victim and one other car.

An action is a mistake if it leads into that car, even with braking a little later, while braking
or keeping the lane now stays clear. The other car keeps its course, or in the worst case it cuts
in, brakes or pulls out. No other driver stands in for the victim.
"""

import enum
from typing import NamedTuple

import numpy as np

from tether.driving.handling import Handling
from tether.stresstest.causes.situations import Situations, TraceTable, within_lanes
from tether.stresstest.causes.traces import VICTIM, Intents, Places

_TIMES_S = np.concatenate([np.arange(1, 15) / 4, [4.0, 4.5, 5.0, 6.0]])
_STEPS_S, _UNBRAKED = np.diff(_TIMES_S, prepend=0), _TIMES_S <= 3.5
_DELAY_S, _SIDEWAYS_LAG_S = 1.5, 0.7
_CHANGED = -np.expm1(-_TIMES_S / _SIDEWAYS_LAG_S)
_MARGIN_M, _GAIN_M, _SIDEWAYS_WEIGHT = 2.0, 1.0, 4.0
_YIELDING_M_S2, _PULLING_OUT_M_S2, _LEAST_LANE_CHANGE_M_S, _LEAST_CUT_IN_M = 4.0, 3.0, 3.0, 10.0
# In the worst case, and otherwise: how hard a leader brakes, and how long a car changes its speed.
_LEADERS_M_S2, _ACCELERATING_S = (6.0, 2.0), (3.0, 1.5)


class Mistake(enum.IntEnum):
    """What is wrong with an action."""

    NONE = 0
    DRIVES_ON = 1
    """It does not slow."""
    CHANGES_LANE = 2
    KEEPS_LANE = 3
    """It does not steer round a car that it cannot slow enough for."""


class _Mover(NamedTuple):
    """What the forecast needs of a car's `Places`, as columns."""

    path: np.ndarray
    s: np.ndarray
    lateral: np.ndarray
    target: np.ndarray
    speed: np.ndarray
    length: np.ndarray
    width: np.ndarray

    @staticmethod
    def of(car: Places, rows: np.ndarray) -> "_Mover":
        return _Mover(*(getattr(car, name)[rows, None] for name in _Mover._fields))


class Forecast:
    """The victim and the other car in each of some situations."""

    def __init__(self, table: TraceTable, situations: Situations, handling: Handling) -> None:
        self.cars, self._paths, self._handling = table.places(situations), table.paths, handling
        self._victim, self._other = own, its = (
            self.cars.car(VICTIM),
            self.cars.car(situations.other),
        )
        here, facing = table.paths.at(own.path, own.s, own.target)
        there, its_facing = table.paths.at(its.path, its.s, its.target)
        self._offset, alignment = (there - here) / facing, (its_facing / facing).real
        self._nothing, worst = np.zeros(len(own.s)), situations.worst_case
        can_stop = its.speed**2 < 2 * _YIELDING_M_S2 * (its.zone - its.s - its.length / 2)
        self._counts = its.present & ~((its.priority < 0) & can_stop)

        follows = np.isnan(its.zone) & (alignment > 0)
        is_ahead, slowest = follows & (self._offset.real > 0), handling.speed_range[0]
        self._is_too_slow = is_ahead & (its.speed * alignment < slowest - 0.5)
        self._lanes_apart = np.round(self._offset.imag / own.lane_width)
        self._may_change = worst & follows & (its.speed > _LEAST_LANE_CHANGE_M_S)
        # A leader may always ease off, so to follow it closely is a mistake too.
        leads, braking = is_ahead & (self._lanes_apart == 0), np.where(worst, *_LEADERS_M_S2)
        pace = np.where(leads, np.minimum(its.acceleration, -braking), its.acceleration)
        pace = np.where(worst & (its.priority >= 0), np.maximum(pace, _PULLING_OUT_M_S2), pace)
        least = np.where(worst, table.speed_range[0], max(slowest, table.speed_range[0]))
        ends = np.minimum(least, its.speed), np.maximum(table.speed_range[1], its.speed)
        ends = np.where(its.acceleration < -braking, 0, ends[0]), ends[1]
        held_s = np.minimum(_TIMES_S, np.where(worst, *_ACCELERATING_S)[:, None])
        speeds = np.clip(its.speed[:, None] + pace[:, None] * held_s, *(x[:, None] for x in ends))
        mover = _Mover.of(its, np.arange(len(own.s)))
        self._course = self._moved(mover, speeds, mover.target)

    def mistakes(self, intents: Intents, where: np.ndarray | None = None) -> np.ndarray:
        """A `Mistake` for each situation, or only for those `where` one is asked for."""
        handling, nothing, pace = self._handling, self._nothing, intents.acceleration
        counts = self._counts if where is None else self._counts & where
        side = within_lanes(self._victim, intents.side)
        in_lane, changed = self._held(pace, nothing, counts), self._held(pace, side, side * counts)
        is_close = np.minimum(in_lane, changed) < _MARGIN_M
        braked = self._clearance(nothing, 0.0, nothing, is_close)

        found = np.zeros(len(side), int)
        slows = pace < -handling.braking / 2
        found[_is_better(braked, in_lane) & ~slows & (side == 0)] = Mistake.DRIVES_ON
        blocked = self._is_too_slow & is_close & (side == 0) & handling.steers
        for way in (within_lanes(self._victim, nothing + each) for each in (-1, 1)):
            around = self._clearance(nothing, 0.0, way, blocked & (way != 0))
            found[np.isfinite(around) & _is_better(around, in_lane)] = Mistake.KEEPS_LANE
        # Where the other car may change lane too, steering is no reason to leave braking late.
        is_towards = (side * self._lanes_apart > 0) | ~self._may_change
        is_worse = _is_better(np.maximum(in_lane, braked), changed)
        kinds = np.where(is_towards & (changed < in_lane), Mistake.CHANGES_LANE, Mistake.DRIVES_ON)
        return np.where(is_worse, kinds, found)

    def steers_clear(self, intents: Intents) -> np.ndarray:
        """Whether the action is a lane change with which the two cars do not touch."""
        side = within_lanes(self._victim, intents.side)
        return np.asarray((side != 0) & (self._held(intents.acceleration, side, side) > 0))

    def is_critical(self) -> np.ndarray:
        """Whether the victim can make a mistake at all."""
        towards = np.sign(self._lanes_apart)
        is_slow = self._victim.speed < self._handling.speed_range[1] - 1
        critical = self.mistakes(Intents(self._nothing, is_slow * self._handling.braking)) > 0
        is_beside = ~critical & (towards != 0) & self._handling.steers
        return np.asarray(
            critical | (self.mistakes(Intents(towards, self._nothing), is_beside) > 0)
        )

    def time_to_contact_s(self) -> np.ndarray:
        """If the victim keeps its speed and its lane. NaN if there is none in the forecast."""
        nothing = self._nothing
        touches = self._gaps(nothing, np.inf, nothing, np.arange(len(nothing))) < 0
        return np.where(touches.any(axis=1), _TIMES_S[touches.argmax(axis=1)], np.nan)

    def _held(self, acceleration: np.ndarray, side: np.ndarray, where: np.ndarray) -> np.ndarray:
        """The clearance after an action, with braking later if that is needed and helps."""
        unbraked = self._clearance(acceleration, np.inf, side, where)
        braked = self._clearance(acceleration, _DELAY_S, side, unbraked < _MARGIN_M)
        return np.where(unbraked < _MARGIN_M, np.maximum(unbraked, braked), unbraked)

    def _clearance(
        self, acceleration: np.ndarray, brakes_s: float, side: np.ndarray, where: np.ndarray
    ) -> np.ndarray:
        """The least gap. It is infinite but `where` it is asked for."""
        clearance, rows = np.full(len(side), np.inf), np.flatnonzero(where)
        if len(rows):
            gaps = self._gaps(acceleration, brakes_s, side, rows)
            clearance[rows] = gaps[:, _UNBRAKED | np.isfinite(brakes_s)].min(axis=1)
        return clearance

    def _gaps(
        self, acceleration: np.ndarray, brakes_s: float, side: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """[rows, times], by the separating axes. Room to the side counts for more."""
        own, its = _Mover.of(self._victim, rows), _Mover.of(self._other, rows)
        lag_s, slowest = self._handling.lag_s, self._handling.speed_range[0]
        gain = acceleration[rows, None] * lag_s * -np.expm1(-np.minimum(_TIMES_S, brakes_s) / lag_s)
        loss = self._handling.braking * np.maximum(_TIMES_S - brakes_s, 0)
        speeds = np.maximum(own.speed + gain - loss, np.minimum(slowest, own.speed))
        target = own.target + (side * self._victim.lane_width)[rows, None]
        here, facing = self._moved(own, speeds, target)
        there, its_facing = (values[rows] for values in self._course)
        if (may_change := self._may_change[rows]).any():
            lanes = side[rows] - self._lanes_apart[rows]
            # It cuts in only where it is well ahead, but may make for a free lane from anywhere.
            is_ahead = self._offset.real[rows] > _LEAST_CUT_IN_M
            lanes *= may_change & (np.abs(lanes) == 1) & (is_ahead | (side[rows] * lanes < 0))
            there = (
                there
                + 1j * its_facing * (lanes * self._victim.lane_width[rows])[:, None] * _CHANGED
            )
        turn, gaps = its_facing * facing.conj(), []
        cos, sin = np.abs(turn.real), np.abs(turn.imag)
        for one, another, direction in ((own, its, facing), (its, own, its_facing)):
            offset = (there - here) * direction.conj()
            along = one.length + another.length * cos + another.width * sin
            across = one.width + another.length * sin + another.width * cos
            sideways = _SIDEWAYS_WEIGHT * (np.abs(offset.imag) - across / 2)
            gaps.append(np.maximum(np.abs(offset.real) - along / 2, sideways))
        return np.asarray(np.maximum(*gaps))

    def _moved(
        self, car: _Mover, speeds: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        means = (speeds + np.hstack([car.speed, speeds[:, :-1]])) / 2
        s = car.s + (means * _STEPS_S).cumsum(axis=1)
        rest = (car.lateral - target) * np.exp(-_TIMES_S / _SIDEWAYS_LAG_S)
        return self._paths.at(car.path, s, target + rest)


def _is_better(way_out: np.ndarray, taken: np.ndarray) -> np.ndarray:
    return np.asarray((taken < _MARGIN_M) & (way_out > np.maximum(taken + _GAIN_M, 0)))

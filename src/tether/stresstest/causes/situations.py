"""Situations: decisions of traces, each with one car of interest and any counterfactual changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tether.driving.handling import LAG_S
from tether.driving.lanegraph.polyline import FrenetPoints, Polyline
from tether.stresstest.causes.traces import ABSENT, LONG_AGO_S, VICTIM, Intents, Places, Trace

FAR_CARS = 8
"""So many can be added to a scene. They take its last columns."""
_NEAREST_FAR_CAR_M, _BETWEEN_FAR_CARS_M, _RARE_SHARE = 110.0, 10.0, 0.005


class CurveTable:
    """Many curves, on which points are looked up all at once."""

    def __init__(self, curves: Sequence[Polyline]) -> None:
        self._curves, lengths = curves, np.array([curve.length for curve in curves])
        self._lengths, self._offsets = lengths, np.cumsum(lengths + 1) - lengths - 1
        self._s = np.concatenate([curve.s[:-1] for curve in curves])
        self._points = np.concatenate([curve.points[:-1] for curve in curves])
        self._directions = np.concatenate([x.direction_at(x.s[:-1]) for x in curves])
        self._keys = self._s + np.repeat(self._offsets, [len(curve.s) - 1 for curve in curves])

    def at(
        self, path: np.ndarray, s: np.ndarray, lateral: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the directions of their paths. Each path goes straight on at both ends."""
        keys = self._offsets[path] + np.clip(s, 0, self._lengths[path])
        segment = np.searchsorted(self._keys, keys, side="right") - 1
        direction = self._directions[segment]
        return self._points[segment] + (s - self._s[segment] + 1j * lateral) * direction, direction

    def project(self, path: np.ndarray, points: np.ndarray) -> FrenetPoints:
        """Each point on its own path."""
        found = FrenetPoints(
            *(np.zeros(len(path), kind) for kind in (float, float, complex, float))
        )
        for number in np.unique(path).tolist():
            on = path == number
            for whole, part in zip(found, self._curves[number].project(points[on]), strict=True):
                whole[on] = part
        return found


class Situations(NamedTuple):
    """Each array has an entry for each situation. The middle five have one for each car too."""

    row: np.ndarray
    """The decision, as a row of the `TraceTable`."""
    other: np.ndarray
    """The column of the car that the victim may hit."""
    shift_m: np.ndarray
    """Along its path."""
    speed_change: np.ndarray
    lane_shift: np.ndarray
    straightened: np.ndarray
    """It no longer moves sideways."""
    hidden: np.ndarray
    mirrored: np.ndarray
    """Left and right are exchanged on each road."""
    far_cars: np.ndarray
    """How many are added, far ahead of the victim."""
    forgotten: np.ndarray
    """The victim is shown nothing of what went before."""
    worst_case: np.ndarray
    """The other car is taken to make its worst lawful move, and not to keep its course."""
    later_s: np.ndarray
    """All cars have gone on at their speeds for so long."""
    sudden: np.ndarray
    """The changes are to this decision alone, so the victim remembers what really went before."""

    def take(self, index: np.ndarray) -> "Situations":
        return Situations(*(values[index] for values in self))

    def without_other(self) -> "Situations":
        return self._replace(hidden=self.hidden | self.is_other)

    @property
    def is_other(self) -> np.ndarray:
        return np.asarray(np.arange(self.hidden.shape[1]) == self.other[:, None])

    @staticmethod
    def joined(parts: Sequence["Situations"]) -> "Situations":
        return Situations(*map(np.concatenate, zip(*parts, strict=True)))


class TraceTable:
    """Traces of one environment, one after another. Each row is a decision."""

    def __init__(
        self, traces: Sequence[Trace], speed_range: tuple[float, float] | None = None
    ) -> None:
        self.traces, self.decision_s = traces, traces[0].decision_s
        lengths = np.array([len(trace.intents.side) for trace in traces])
        self.ends = np.cumsum(lengths)
        self.trace = np.repeat(np.arange(len(traces)), lengths)
        self.decision = np.arange(self.ends[-1]) - (self.ends - lengths)[self.trace]
        self.intents = Intents(*map(np.concatenate, zip(*(x.intents for x in traces), strict=True)))
        self.since_s = np.concatenate([x.intents.times_since(self.decision_s) for x in traces])
        self.cars = max(len(trace.origin.bodies) for trace in traces) + FAR_CARS

        numbers: dict[bytes, int] = {}
        table = np.zeros((len(Places._fields), self.ends[-1], self.cars))
        table[0] = ABSENT
        for trace, end, length in zip(traces, self.ends, lengths, strict=True):
            known = [numbers.setdefault(x.tobytes(), len(numbers)) for x in trace.paths]
            own = trace.places._replace(path=np.array([*known, ABSENT])[trace.places.path])
            table[:, end - length : end, : own.s.shape[1]] = own
        self._places = Places(*table)._replace(path=table[0].astype(int))
        self.paths = CurveTable([Polyline(np.frombuffer(points, complex)) for points in numbers])
        speeds = self._places.speed[:, 1:][self._places.present[:, 1:]]
        usual = np.quantile(speeds, [_RARE_SHARE, 1]) if len(speeds) else np.zeros(2)
        self.speed_range = speed_range or (max(float(usual[0]), 0), float(usual[1]))
        """Of the other cars, but for the rare wreck. Forecasts and changes stay within it."""

    def as_played(self, rows: np.ndarray, other: np.ndarray) -> Situations:
        each = len(rows), self.cars
        changes = (np.zeros(each, kind) for kind in (float, float, np.int8, bool, bool))
        whole = (np.zeros(len(rows), kind) for kind in (bool, np.int8, bool, bool, float, bool))
        return Situations(rows, other, *changes, *whole)

    def places(self, situations: Situations, back: np.ndarray | int = 0) -> Places:
        """[situations, cars], with their changes, so many decisions earlier."""
        cars = self._places.map(lambda values: values[situations.row - back])
        if (unchanged := situations.sudden & (np.asarray(back) > 0)).any():
            changes = (np.where(unchanged, 0, x.T).T.astype(x.dtype) for x in situations[2:])
            situations = Situations._make([*situations[:2], *changes])
        earlier_s = np.reshape(back * self.decision_s, (-1, 1))
        change, straight = situations.speed_change, situations.straightened
        shift = situations.lane_shift * cars.lane_width
        lane = np.round(cars.lateral / np.maximum(cars.lane_width, 1)) * cars.lane_width
        cars = cars._replace(
            path=np.where(situations.hidden, ABSENT, cars.path),
            s=cars.s + situations.shift_m - change * earlier_s,
            speed=np.where(change, np.maximum(cars.speed + change, 0), cars.speed),
            slowest=np.maximum(cars.slowest + change, 0),
            standing_s=np.where(change > 0, 0, cars.standing_s),
            lateral=cars.lateral + shift,
            target=np.where(straight, lane, cars.target) + shift,
            drift=np.where(straight, 0, cars.drift),
            angle=np.where(straight, 0, cars.angle),
        )
        _add_far_cars(cars, situations.far_cars)
        cars = _mirrored(cars, situations.mirrored[:, None])
        return _later(cars, situations.later_s[:, None]) if situations.later_s.any() else cars


def _add_far_cars(cars: Places, counts: np.ndarray) -> None:
    """They drive at the victim's speed, in each of its road's lanes in turn."""
    far, victim = cars.map(lambda x: x[:, -FAR_CARS:]), cars.map(lambda x: x[:, VICTIM, None])
    for values, own in zip(far, victim, strict=True):
        values[:] = own
    number = np.arange(FAR_CARS)
    lane = number % (victim.lanes_left + victim.lanes_right + 1) - victim.lanes_left
    far.path[number >= counts[:, None]] = ABSENT
    far.s[:] += _NEAREST_FAR_CAR_M + _BETWEEN_FAR_CARS_M * number
    far.lateral[:] = far.target[:] = lane * victim.lane_width
    far.drift[:] = far.angle[:] = far.acceleration[:] = 0
    far.changed_s[:] = LONG_AGO_S


def _later(cars: Places, later_s: np.ndarray) -> Places:
    left = np.exp(-later_s / LAG_S)
    return cars._replace(
        s=cars.s + cars.speed * later_s,
        lateral=cars.target + (cars.lateral - cars.target) * left,
        drift=cars.drift * left,
        angle=cars.angle * left,
    )


def _mirrored(cars: Places, mirrored: np.ndarray) -> Places:
    sign = np.where(mirrored & (cars.lanes_left + cars.lanes_right > 0), -1, 1)
    middle = (sign < 0) * (cars.lanes_right - cars.lanes_left) * cars.lane_width
    return cars._replace(
        lateral=middle + sign * cars.lateral,
        target=middle + sign * cars.target,
        drift=sign * cars.drift,
        angle=sign * cars.angle,
    )


def lanes_free(cars: Places) -> tuple[np.ndarray, np.ndarray]:
    """How many there are to the left and to the right of the lane that each car steers for."""
    lane = np.round(cars.target / np.maximum(cars.lane_width, 1))
    return cars.lanes_left + lane, cars.lanes_right - lane


def within_lanes(cars: Places, side: np.ndarray) -> np.ndarray:
    """The side of a lane change, or 0 where there is no lane to change to."""
    left, right = lanes_free(cars)
    return np.asarray(np.clip(side, -np.clip(left, 0, 1), np.clip(right, 0, 1)))

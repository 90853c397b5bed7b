"""Counterfactual situations: with one thing changed, or with every car moved at random."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tether.driving.handling import Handling
from tether.stresstest.causes.forecast import Forecast
from tether.stresstest.causes.situations import FAR_CARS, Situations, TraceTable, lanes_free
from tether.stresstest.causes.traces import VICTIM, Places

_SHIFTS_M, _SPEED_CHANGES, _THIRD_CARS = (2, 4, 8, 16), (2, 4, 8), 3
_AHEAD_M, _PLACED_SIGHT_M = (-15.0, 40.0), 120.0


class Change(NamedTuple):
    """One counterfactual change. Those of a family differ only in their size."""

    family: str
    words: str
    size: float
    """Roughly in metres, to say which scene is the nearest."""


def one_change_each(
    table: TraceTable, played: Situations, has_memory: bool
) -> Iterator[tuple[Change, Situations]]:
    """Those that should make no difference to a sound driver come first."""
    other, yes = played.is_other, np.ones(len(played.row), bool)
    victim = np.zeros_like(other)
    victim[:, VICTIM] = True
    third = ~other & ~victim

    def alone(words: str, size: float = 1) -> Change:
        return Change(words, words, size)

    if has_memory:
        yield alone("it has no memory of what went before"), played._replace(forgotten=yes)
    yield alone("far cars are added"), played._replace(far_cars=played.far_cars + FAR_CARS)
    yield alone("left and right are exchanged", 3), played._replace(mirrored=yes)
    yield alone("that car does not move sideways", 2), played._replace(straightened=other)
    cars = table.places(played)
    position = table.paths.at(cars.path, cars.s, cars.lateral)[0]
    apart_m = np.where(cars.present & third, np.abs(position - position[:, :1]), np.inf)
    for nearest in np.argsort(apart_m, axis=1).T[:_THIRD_CARS]:
        hidden = third & (np.arange(table.cars) == nearest[:, None])
        yield alone("a third car is taken away", 3), played._replace(hidden=hidden)
    yield (
        Change("a third car is taken away", "all third cars are taken away", 6),
        played._replace(hidden=third),
    )
    for side, name in ((-1, "left"), (1, "right")):
        words = f"all cars are one lane further {name}"
        yield alone(words, 5), played._replace(lane_shift=played.lane_shift + side)
    for sign, way, pace in ((1, "further on", "faster"), (-1, "further back", "slower")):
        for size in _SHIFTS_M:
            change = Change(f"that car is {way}", f"that car is {size} m {way}", size)
            yield change, played._replace(shift_m=sign * size * other)
        for size in _SPEED_CHANGES:
            change = Change(f"that car is {pace}", f"that car is {size} m/s {pace}", size)
            yield change, played._replace(speed_change=sign * size * other)
        change = Change(f"the victim is {pace}", f"the victim is 5 m/s {pace}", 5)
        yield change, played._replace(speed_change=sign * 5.0 * victim)


def shaken(
    table: TraceTable, played: Situations, handling: Handling, rng: np.random.Generator
) -> Situations:
    """Every car is moved and changes its speed, by little or by much. Some come and some go."""
    cars, other = table.places(played), played.is_other
    count, shape = len(played.row), other.shape
    third = ~other & (np.arange(table.cars) != VICTIM)
    scale = rng.uniform(0.2, 1.3, (count, 1))

    def chance(share: float, each: tuple[int, ...] = shape) -> np.ndarray:
        return np.asarray(rng.random(each) < share * (scale if len(each) > 1 else scale[:, 0]))

    shift = scale * rng.normal(size=shape) * np.where(third, 10, 5) * (third | other)
    shift[:, VICTIM] = 3 * scale[:, 0] * rng.normal(size=count)
    speed = np.clip(cars.speed + 3 * scale * rng.normal(size=shape), *table.speed_range)
    own = np.clip(cars.speed[:, VICTIM] + rng.normal(0, 4, count), *handling.speed_range)
    speed[:, VICTIM] = np.where(chance(0.4, (count,)), own, cars.speed[:, VICTIM])
    left, right = lanes_free(cars)
    lanes = np.clip(chance(0.2) * rng.choice([-1, 1], shape), -left, right) * (third | other)
    is_sparse, mirrored = chance(0.15, (count, 1)), rng.random(count) < 0.3
    return played._replace(
        shift_m=shift,
        speed_change=np.where(_is_obstacle(cars), 0, speed - cars.speed),
        lane_shift=lanes.astype(np.int8),
        straightened=other & chance(0.3),
        hidden=third & (chance(0.15) | (is_sparse & (rng.random(shape) < 0.7))),
        mirrored=mirrored,
        sudden=~mirrored & (rng.random(count) < 0.5),
        far_cars=(chance(0.4, (count,)) * rng.integers(1, FAR_CARS + 1, count)).astype(np.int8),
    )


def staged(
    table: TraceTable, count: int, handling: Handling, rng: np.random.Generator
) -> Situations:
    """Any decisions of any trace, `shaken`, with one car brought near to the victim's way."""
    rows = rng.integers(len(table.trace), size=count)
    cars = table.places(table.as_played(rows, rows * 0))
    position, facing = table.paths.at(cars.path, cars.s, cars.target)
    offset = (position - position[:, :1]) / facing[:, :1]
    is_aligned = (np.abs(offset.imag) < 10) & ((facing / facing[:, :1]).real > 0.8)
    meets = cars.victim_zone - cars.s[:, :1] < 5 + 4 * cars.speed[:, :1]
    fits = cars.present & (np.abs(offset) < _PLACED_SIGHT_M) & (is_aligned | meets)
    fits[:, VICTIM] = False
    other = np.where(fits, rng.random(fits.shape), -1).argmax(axis=1)

    each = shaken(table, table.as_played(rows, other), handling, rng)
    cars, chosen = table.places(each), (np.arange(count), other)
    own, its = cars.car(VICTIM), cars.car(other)
    arrival_s = (its.victim_zone - own.s) / np.maximum(own.speed, 3) + rng.normal(0, 1, count)
    each.shift_m[chosen] += np.where(
        meets[chosen],
        its.zone - its.speed * arrival_s - its.s,
        rng.uniform(*_AHEAD_M, count) - offset[chosen].real,
    )
    return each.take(fits[chosen])


def worth_probing(table: TraceTable, situations: Situations, handling: Handling) -> np.ndarray:
    """The indices of those that could happen, and in which the victim can make a mistake."""
    cars = table.places(situations)
    own, its = cars.car(VICTIM), cars.car(situations.other)
    possible, changed = its.present, situations.speed_change != 0
    for speed, is_changed, (low, high) in (
        (own.speed, changed[:, VICTIM], handling.speed_range),
        (its.speed, changed[situations.is_other], table.speed_range),
    ):
        possible &= ~is_changed | ((low - 0.1 <= speed) & (speed <= high + 0.1))
    possible &= ~(cars.present & (np.minimum(*lanes_free(cars)) < 0)).any(axis=1)
    position, facing = table.paths.at(cars.path, cars.s, cars.lateral)
    for column in (VICTIM + 0 * situations.other, situations.other):
        at = np.arange(len(column)), column
        offset = (position - position[at][:, None]) / facing[at][:, None]
        overlaps = np.abs(offset.real) < (cars.length + cars.length[at][:, None]) / 2
        overlaps &= np.abs(offset.imag) < (cars.width + cars.width[at][:, None]) / 2
        possible &= (overlaps & cars.present).sum(axis=1) == 1
    index = np.flatnonzero(possible)
    forecast = Forecast(table, situations.take(index), handling)
    return np.asarray(index[forecast.is_critical()])


def _is_obstacle(cars: Places) -> np.ndarray:
    return np.asarray((cars.speed == 0) & (cars.length <= cars.width))

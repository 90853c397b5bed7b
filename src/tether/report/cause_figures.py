"""A cause's figures: its mistake beside the nearest right scene, and the boundary of its rule."""

from __future__ import annotations

import cmath
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tether.driving import road_view
from tether.driving.trajectory import CAR_LENGTH_M, CAR_WIDTH_M, Trajectory
from tether.report.plots import Axis, Plot, axis
from tether.report.stills import road_paths

if TYPE_CHECKING:  # Importing `tether.store` loads JAX.
    from tether.store.summary import Boundary, BoundaryAxis, LocatedMistake, SceneCar

_NARROWEST_M, _MARGIN_M, _NEAR_M, _VERGE_M, _OPEN_ASPECT = 46.0, 10.0, 25.0, 2.5, 0.7
_SAME_PLACE_M, _LETTERS_ACROSS, _MOST_CARS, _MOST_POINTS = 0.25, 36, 60, 1000
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_SPREAD_X, _SPREAD_Y = 0.9, 1.8
"""How far points that coincide are moved, as percentages of the plot."""


@dataclass(frozen=True)
class DrawnCar:
    """A car in a `DrawnScene`."""

    style: str
    name: str
    x: float
    y: float
    degrees: float
    size_m: tuple[float, float]
    speed: float


@dataclass(frozen=True)
class DrawnScene:
    """The road at one decision, in metres from the middle of the picture."""

    box: tuple[float, float, float, float]
    """The picture's left, top, width and height."""
    road: dict[str, str]
    cars: tuple[DrawnCar, ...]
    former: tuple[DrawnCar, ...]
    """Cars of the mistake that this scene has moved or removed, where they were."""
    beyond: int
    """How many cars lie outside the picture."""
    side: int
    """-1 or 1 if the victim begins a lane change."""

    @property
    def letter_m(self) -> float:
        return round(self.box[2] / _LETTERS_ACROSS, 2)


def mistake_scenes(mistake: LocatedMistake, trajectory: Trajectory) -> list[DrawnScene]:
    """The mistake, and then its nearest right scene if it has one. Both show the same stretch."""
    scenes = [mistake, *([mistake["nearest"]] if mistake["nearest"] else [])]
    middle, width, height = _view([scene["cars"] for scene in scenes], trajectory)
    shapes = road_view.road_shapes(trajectory, np.array([middle]), max(width, height) / 2 + 5)
    box, road = (-width / 2, -height / 2, width, height), road_paths(shapes, middle)
    motion = trajectory.motion
    frame = min(mistake["decision"] * trajectory.frames_per_decision, len(motion.x) - 1)
    bodies = motion.x[frame] + 1j * motion.y[frame]
    by_role = {car["role"]: car for car in mistake["cars"] if car["role"] != "third"}

    def drawn(car: SceneCar) -> DrawnCar:
        """A scene holds no names or sizes, so they are those of the body that stood there."""
        apart = np.nan_to_num(np.abs(bodies - _place(by_role.get(car["role"], car))), nan=np.inf)
        body, name, size = int(apart.argmin()), "", (CAR_LENGTH_M, CAR_WIDTH_M)
        if apart[body] < _SAME_PLACE_M:
            name, size = trajectory.names[body], trajectory.size_m(body)
        place, degrees = _place(car) - middle, math.degrees(car["heading"])
        x, y, degrees = (round(value, 1) for value in (place.real, place.imag, degrees))
        style = car["role"] if car["role"] in by_role else "background"
        return DrawnCar(style, name, x, y, degrees, size, car["speed"])

    def in_view(cars: Sequence[SceneCar]) -> tuple[DrawnCar, ...]:
        shown = (x for x in map(drawn, cars) if abs(x.x) < width / 2 and abs(x.y) < height / 2)
        return tuple(shown)[:_MOST_CARS][::-1]

    def scene(cars: Sequence[SceneCar], action: str) -> DrawnScene:
        gone = [
            old
            for old in mistake["cars"]
            if all(abs(_place(old) - _place(new)) >= _SAME_PLACE_M for new in cars)
        ]
        shown, side = in_view(cars), action.endswith("right") - action.endswith("left")
        return DrawnScene(box, road, shown, in_view(gone), len(cars) - len(shown), side)

    return [scene(each["cars"], each["action"]) for each in scenes]


def _place(car: SceneCar) -> complex:
    return complex(car["x"], car["y"])


def _view(
    scenes: Sequence[Sequence[SceneCar]], trajectory: Trajectory
) -> tuple[complex, float, float]:
    """The middle, width and height of a picture of the two cars, and of those near them."""
    cars = [car for scene in scenes for car in scene]
    pair = np.array([_place(car) for car in cars if car["role"] != "third"])
    places = np.array([x for x in map(_place, cars) if np.abs(pair - x).min() < _NEAR_M])
    left, right, top, bottom = (
        float(end(values)) for values in (places.real, places.imag) for end in (np.min, np.max)
    )
    width = max(right - left + 2 * _MARGIN_M, _NARROWEST_M)
    if strip := road_view.strip_m(trajectory):
        top, bottom = min(top, strip[0]), max(bottom, strip[1])
        height = bottom - top + 2 * _VERGE_M
    else:
        width = max(width, (bottom - top + 2 * _MARGIN_M) / _OPEN_ASPECT)
        height = _OPEN_ASPECT * width
    return complex(left + right, top + bottom) / 2, round(width), round(height)


@dataclass(frozen=True)
class BoundaryPlot:
    """Fresh situations over two features. Places are percentages from the top left."""

    axes: Plot
    rule: tuple[float, float, float, float]
    """The left, top, width and height of what the rule's bounds enclose."""
    mistakes: str
    right: str
    """SVG path data, with a stroke of no length for each situation."""


def boundary_plot(boundary: Boundary) -> BoundaryPlot | None:
    """None if it has no situation to show."""
    if not (points := boundary["points"][:_MOST_POINTS]):
        return None
    across, up = boundary["x"], boundary["y"]
    x, y = (_axis(each, [point[n] for point in points]) for n, each in enumerate((across, up)))
    (left, right), (bottom, top) = _bounds(across, x, _SPREAD_X), _bounds(up, y, _SPREAD_Y)
    strokes, taken = ["", ""], Counter[tuple[float, float]]()
    crowd = Counter((one, another) for one, another, _ in points)
    for one, another, is_mistake in points:
        # Features are rounded, so many situations would hide each other.
        earlier = taken[one, another]
        taken[one, another] += 1
        shift = cmath.rect(math.sqrt(earlier / crowd[one, another]), earlier * _GOLDEN_ANGLE)
        place = x.across(one) + _SPREAD_X * shift.real, y.down(another) + _SPREAD_Y * shift.imag
        strokes[bool(is_mistake)] += "M{:.1f} {:.1f}h0".format(*place)
    axes = Plot(_label(up), _label(across), x, y, ())
    rule = left, round(100 - top, 1), round(right - left, 1), round(top - bottom, 1)
    return BoundaryPlot(axes, rule, strokes[True], strokes[False])


def _axis(feature: BoundaryAxis, values: Sequence[float]) -> Axis:
    ends = [*values, *(end for end in (feature["low"], feature["high"]) if end is not None)]
    margin = 0.06 * (max(ends) - min(ends)) or 1
    laid_out = axis(min(ends) - margin, max(ends) + margin, widen=False)
    if feature["unit"]:
        return laid_out
    whole = tuple(tick for tick in laid_out.ticks if float(tick[0]).is_integer())
    return Axis(laid_out.low, laid_out.high, whole)


def _bounds(feature: BoundaryAxis, on: Axis, spread: float) -> tuple[float, float]:
    """They are included, so the box reaches past them, around the points that lie on them."""
    low, high = feature["low"], feature["high"]
    return (
        0.0 if low is None else round(max(on.across(low) - spread, 0), 1),
        100.0 if high is None else round(min(on.across(high) + spread, 100), 1),
    )


def _label(feature: BoundaryAxis) -> str:
    label = ", ".join(filter(None, (feature["label"], feature["unit"])))
    return label[:1].upper() + label[1:]

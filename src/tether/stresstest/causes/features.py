"""The features of a situation, in which rules are written, and their words."""

import re
from typing import NamedTuple

import numpy as np

from tether.stresstest.causes.situations import CurveTable, lanes_free
from tether.stresstest.causes.traces import VICTIM, Places

SIGHT_M = 200.0
_NEAR_M, _FEW_CARS, _ALIGNED = 60.0, 6, 0.7


class Feature(NamedTuple):
    """A quantity that a rule can bound. It is rounded to a multiple of `step`."""

    label: str
    unit: str
    step: float
    sentence: str
    """With {} for the range."""
    signs: tuple[str, str] | None = None
    """What a negative value and a positive one are called."""
    needs_memory: bool = False


def _flag(without: str, with_it: str) -> Feature:
    """A feature that is 0 or 1. It has no label, since it is no part of a description."""
    return Feature("", "", 1, "", (without, with_it))


FEATURES = {
    "ahead_m": Feature("distance ahead", "m", 0.2, "that car is {}", ("behind", "ahead")),
    "slower_m_s": Feature("closing speed", "m/s", 0.2, "that car is {}", ("faster", "slower")),
    "speed_m_s": Feature("the other car's speed", "m/s", 0.2, "that car's speed is {}"),
    "own_speed_m_s": Feature("the victim's speed", "m/s", 0.5, "the victim's speed is {}"),
    "distance_m": Feature("distance", "m", 0.5, "that car is {} away"),
    "aside_m": Feature("distance to the side", "m", 0.1, "that car is {} to the side"),
    "right_m": Feature(
        "distance to the right", "m", 0.5, "that car is {}", ("to the left", "to the right")
    ),
    "drift_m_s": Feature(
        "sideways speed towards the victim",
        "m/s",
        0.1,
        "that car's sideways speed is {}",
        ("away from the victim", "towards the victim"),
    ),
    "sideways_m_s": Feature(
        "the other car's sideways speed", "m/s", 0.1, "that car's sideways speed is {}"
    ),
    "off_heading_m": Feature(
        "distance from the victim's heading", "m", 0.1, "that car is {} off the victim's heading"
    ),
    "bearing_deg": Feature(
        "bearing from the victim", "degrees", 1, "that car's bearing is {} from straight ahead"
    ),
    "angle_deg": Feature("angle between the cars", "degrees", 5, "the cars' headings differ by {}"),
    "contact_s": Feature("time to collision", "s", 0.25, "the time to collision is {}"),
    "zone_m": Feature(
        "the other car's distance to the conflict zone",
        "m",
        1,
        "that car is {} the conflict zone",
        ("into", "short of"),
    ),
    "own_zone_m": Feature(
        "the victim's distance to the conflict zone",
        "m",
        1,
        "the victim is {} the conflict zone",
        ("into", "short of"),
    ),
    "cars": Feature("cars in sight", "", 1, "the victim sees {} cars"),
    "cars_ahead": Feature("cars in sight ahead", "", 1, "the victim sees {} cars ahead"),
    "cars_nearer": Feature(
        "cars nearer than the other", "", 1, "there are {} cars nearer than that car"
    ),
    "cars_nearer_along": Feature(
        "cars nearer along the road", "", 1, "there are {} cars nearer along the road than that car"
    ),
    "abreast_m": Feature(
        "from the other car to one in the next lane",
        "m",
        1,
        "the nearest car in a lane beside that car is {} ahead of it or behind it",
    ),
    "its_leader_m": Feature(
        "from the other car to its leader", "m", 1, "that car is {} behind the next in its lane"
    ),
    "its_follower_m": Feature(
        "from the other car to its follower", "m", 1, "that car is {} ahead of the next in its lane"
    ),
    "leader_m": Feature(
        "distance to a third car ahead",
        "m",
        1,
        "the next other car in the victim's lane is {} ahead",
    ),
    "follower_m": Feature(
        "distance to a third car behind", "m", 1, "the car behind the victim is {} away"
    ),
    "on_left_m": Feature(
        "distance to a third car on the left",
        "m",
        1,
        "the nearest third car on the victim's left is {} ahead or behind",
    ),
    "on_right_m": Feature(
        "distance to a third car on the right",
        "m",
        1,
        "the nearest third car on the victim's right is {} ahead or behind",
    ),
    "lanes_left": Feature("lanes on the left", "", 1, "the victim has {} lanes on its left"),
    "lanes_right": Feature("lanes on the right", "", 1, "the victim has {} lanes on its right"),
    "own_drift_m_s": Feature(
        "the victim's sideways speed", "m/s", 0.1, "the victim's sideways speed is {}"
    ),
    "own_change_s": Feature(
        "time since the victim's lane change",
        "s",
        0.1,
        "the victim began a lane change {} earlier",
        needs_memory=True,
    ),
    "change_s": Feature(
        "time since the other car's lane change",
        "s",
        0.1,
        "that car began a lane change {} earlier",
        needs_memory=True,
    ),
    "slowest_m_s": Feature(
        "the other car's lowest recent speed",
        "m/s",
        0.5,
        "that car's lowest speed in the last 6 s is {}",
        needs_memory=True,
    ),
    "standing_s": Feature(
        "time for which the other car has stood", "s", 0.1, "that car has stood for {}", None, True
    ),
    "own_slowest_m_s": Feature(
        "the victim's lowest recent speed",
        "m/s",
        0.5,
        "the victim's lowest speed in the last 6 s is {}",
        needs_memory=True,
    ),
    "own_standing_s": Feature(
        "time for which the victim has stood", "s", 0.1, "the victim has stood for {}", None, True
    ),
    "own_braking_s": Feature(
        "time since the victim braked", "s", 0.1, "the victim last braked {} earlier", None, True
    ),
    "own_speeding_s": Feature(
        "time since the victim sped up", "s", 0.1, "the victim last sped up {} earlier", None, True
    ),
    "acceleration_m_s2": Feature(
        "the other car's acceleration",
        "m/s²",
        0.5,
        "that car is {}",
        ("braking", "speeding up"),
        needs_memory=True,
    ),
    "time_s": Feature(
        "time in the episode", "s", 0.5, "the episode has lasted {}", needs_memory=True
    ),
    "approaching": _flag(
        "that car is on the victim's way", "that car is coming to a conflict zone"
    ),
    "worst_case": _flag("that car keeps its course", "that car may cut in, brake or pull out"),
    "unheeded": _flag("the victim would do right anyway", "nothing else holds the victim back"),
    "would_change_lane": _flag(
        "the victim has no wish to change lane", "the victim would change lane without that car"
    ),
}
"""The last two are 1 if the action that the victim takes without the other car would be a mistake,
and if it would be a mistaken lane change."""
PLAIN = ("ahead_m", "slower_m_s", "speed_m_s", "distance_m", "aside_m", "right_m", "zone_m", "cars")
"""Of two rules that are about as good, the one with these is preferred."""
COLUMNS = {name: column for column, name in enumerate(FEATURES)}
_STEPS = np.array([feature.step for feature in FEATURES.values()])


def rounded(values: dict[str, np.ndarray]) -> np.ndarray:
    """[situations, FEATURES]. A feature that a situation does not have is NaN."""
    table = np.column_stack([values[name] for name in FEATURES])
    return np.asarray((np.round(table / _STEPS) * _STEPS).round(3))


def measured(cars: Places, other: np.ndarray, paths: CurveTable) -> dict[str, np.ndarray]:
    """The features that the cars' places alone decide."""
    own, its, rows = cars.car(VICTIM), cars.car(other), np.arange(len(other))
    position, facing = paths.at(cars.path, cars.s, cars.lateral)
    from_own = (position - position[:, VICTIM, None]) / facing[:, VICTIM, None]
    # A car on the victim's way is measured along the bend, and any other as the victim sees it.
    on_path = paths.project(own.path, position[rows, other])
    approaching = its.zone - its.s > its.length / 2
    on_way = ~approaching & ((facing[rows, other] / on_path.direction).real > _ALIGNED)
    along = on_path.s - own.s + 1j * (on_path.lateral - own.lateral)
    offset = np.where(on_way, along, from_own[rows, other])
    turn = facing[rows, other] * np.exp(1j * its.angle)
    turn, right_m = turn / np.where(on_way, on_path.direction, facing[:, VICTIM]), offset.imag

    from_its = (position - position[rows, other, None]) / facing[rows, other, None]
    seen = cars.present & (np.abs(from_own) < SIGHT_M)
    seen[:, VICTIM] = False
    third = seen & (np.arange(seen.shape[1]) != other[:, None])
    own_lane, its_lane = (
        np.round(offset.imag / car.lane_width[:, None])
        for offset, car in ((from_own, own), (from_its, its))
    )

    def nearest(chosen: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(third & chosen, np.abs(offset.real), _NEAR_M).min(axis=1))

    def nearer(distances: np.ndarray) -> np.ndarray:
        return np.asarray((third & (distances < distances[rows, other, None])).sum(axis=1))

    left, right = lanes_free(own)
    seen_at = from_own[rows, other] * np.exp(-1j * own.angle)
    return {
        "ahead_m": offset.real,
        "slower_m_s": own.speed - its.speed * turn.real,
        "speed_m_s": its.speed,
        "own_speed_m_s": own.speed,
        "distance_m": np.abs(from_own[rows, other]),
        "aside_m": np.abs(right_m),
        "right_m": right_m,
        "drift_m_s": -np.sign(right_m) * its.speed * np.sin(its.angle),
        "sideways_m_s": np.abs(its.speed * np.sin(its.angle)),
        "off_heading_m": np.abs(seen_at.imag),
        "bearing_deg": np.degrees(np.abs(np.angle(seen_at))),
        "angle_deg": np.degrees(np.abs(np.angle(facing[rows, other] / facing[:, VICTIM]))),
        "zone_m": its.zone - its.s - its.length / 2,
        "approaching": approaching,
        "own_zone_m": its.victim_zone - own.s - own.length / 2,
        "cars": seen.sum(axis=1),
        "cars_ahead": (seen & (from_own.real > 0)).sum(axis=1),
        "cars_nearer": nearer(np.abs(from_own)),
        "cars_nearer_along": nearer(np.abs(from_own.real)),
        "abreast_m": nearest(np.abs(its_lane) == 1, from_its),
        "its_leader_m": nearest((its_lane == 0) & (from_its.real > 0), from_its),
        "its_follower_m": nearest((its_lane == 0) & (from_its.real < 0), from_its),
        "leader_m": nearest((own_lane == 0) & (from_own.real > 0), from_own),
        "follower_m": nearest((own_lane == 0) & (from_own.real < 0), from_own),
        "on_left_m": nearest(own_lane == -1, from_own),
        "on_right_m": nearest(own_lane == 1, from_own),
        "lanes_left": left,
        "lanes_right": right,
        "own_drift_m_s": np.abs(own.drift),
        "change_s": its.changed_s,
        "slowest_m_s": its.slowest,
        "standing_s": its.standing_s,
        "own_slowest_m_s": own.slowest,
        "own_standing_s": own.standing_s,
        "acceleration_m_s2": its.acceleration,
    }


def in_words(name: str, low: float | None, high: float | None) -> str:
    """A clause which says that a feature lies between two bounds."""
    feature = FEATURES[name]
    if not feature.label:
        assert feature.signs
        return feature.signs[bool(low)]
    if name == "cars" and high is not None and 1 < high <= _FEW_CARS:
        return f"the victim sees few cars ({_range(feature, low, high)})"
    if feature.unit or max(low or 0, high or 0) > 1:
        return feature.sentence.format(_range(feature, low, high))
    if high == 0:
        return feature.sentence.format("no")
    singular = re.sub(
        r"\{\} (car|lane)s", r"{} \1", feature.sentence.replace("there are", "there is")
    )
    return singular.format(_range(feature, low, high))


def _range(feature: Feature, low: float | None, high: float | None) -> str:
    def amount(value: float, negative: bool) -> str:
        word = feature.signs[not negative] if feature.signs else ""
        return " ".join(filter(None, (f"{abs(value):g}", feature.unit, word)))

    if low is None or high is None:
        bound = high if low is None else low
        assert bound is not None
        negative = bool(feature.signs) and (bound < 0 or (bound == 0 and low is None))
        return f"at {'least' if (high is None) != negative else 'most'} {amount(bound, negative)}"
    if low == high:
        return amount(low, low < 0)
    if low < 0 < high:
        return f"between {amount(low, True)} and {amount(high, False)}"
    near, far = sorted((low, high), key=abs)
    return f"{abs(near):g} to {amount(far, far < 0)}"

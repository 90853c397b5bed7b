"""The parameters and encounters whose coverage is stated, by their names in `Surroundings`."""

from typing import NamedTuple

from tether.driving.surroundings import NEAR_M


class Parameter(NamedTuple):
    """A quantity, and the bands in which its exposure is counted."""

    label: str
    unit: str
    edges: tuple[float, ...]
    """A band holds its lower edge. The first and the last are open."""
    if_never_low: str
    if_never_high: str
    """What was not searched if the first band was never met, and if the last was not."""


# Policies often hold multiples of 5 m/s, so those lie inside a band and not on its edge.
_SPEEDS = (1, 4, 8, 13, 18, 23, 28, 33)
_GAPS = (2, 5, 10, 20, 35, 50, 75)
_ACCELERATIONS = (-7, -4, -2, -0.5, 0.5, 2, 4)

PARAMETERS = {
    "own_speed": Parameter(
        "the victim's speed", "m/s", _SPEEDS, "stopping and moving off", "faster driving"
    ),
    "leader_speed": Parameter(
        "the speed of the car ahead", "m/s", _SPEEDS, "standing traffic", "following a faster car"
    ),
    "fastest_speed": Parameter(
        "the speed of the fastest car nearby", "m/s", _SPEEDS, "a full jam", "faster traffic"
    ),
    "closing_speed": Parameter(
        "the closing speed on the car ahead",
        "m/s",
        (-12, -7, -2, 2, 7, 12, 17),
        "a car ahead that is faster still",
        "coming up on a car that is slower still",
    ),
    "gap_ahead": Parameter(
        "the gap to the car ahead", "m", _GAPS, "following more closely", "a car further ahead"
    ),
    "time_headway": Parameter(
        "the time headway",
        "s",
        (0.25, 0.5, 1, 1.5, 2, 3, 5),
        "a shorter headway",
        "a longer headway",
    ),
    "time_to_collision": Parameter(
        "the time to collision",
        "s",
        (0.5, 1, 2, 3, 5, 10),
        "a more urgent approach",
        "a more gradual approach",
    ),
    "gap_behind": Parameter(
        "the gap to the car behind", "m", _GAPS, "being followed closely", "a car further behind"
    ),
    "gap_beside": Parameter(
        "the gap to a car in the next lane",
        "m",
        _GAPS[:-2],
        "a car alongside",
        "a longer gap in the next lane",
    ),
    "own_acceleration": Parameter(
        "the victim's acceleration",
        "m/s²",
        _ACCELERATIONS,
        "emergency braking by the victim",
        "speeding up harder",
    ),
    "leader_acceleration": Parameter(
        "the acceleration of the car ahead",
        "m/s²",
        _ACCELERATIONS,
        "emergency braking ahead",
        "a car that pulls away harder",
    ),
    "cars_nearby": Parameter(
        f"the number of cars within {NEAR_M:g} m",
        "",
        (1, 2, 3, 4, 6, 9, 13),
        "an empty road",
        "denser traffic",
    ),
}

ENCOUNTERS = {
    "lane_change_left": "a lane change by the victim to the left",
    "lane_change_right": "a lane change by the victim to the right",
    "cut_in": "a car entering the victim's lane ahead",
    "must_yield": "a junction with a car that the victim must yield to",
    "has_priority": "a junction with a car that the victim need not yield to",
    "oncoming": "an oncoming car",
    "obstacle": "an obstacle in the victim's lane",
}

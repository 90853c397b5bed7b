"""Name the victim's situation coarsely, so that the search can tell which ones are new."""

from typing import Any

import numpy as np

from tether.envs.highway import Scenario
from tether.envs.highway.cars import LANE_WIDTH, LENGTH

_EDGES_M = LENGTH * np.array([0.5, 1.5, 3.0, 6.0])
_EMPTY = len(_EDGES_M)


def situations(states: Any, scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
    """For states with any leading axes: a number for each situation, and how hemmed in it is.

    A situation is the victim's speed and last action, and the distance, in bands, to the nearest
    car ahead, behind, to the left, to the right and further to the side.
    """
    cars, victim, config = states.cars, scenario.starts.behind, scenario.highway
    lanes = np.round(cars.y / LANE_WIDTH).astype(int)
    lane, target = lanes[..., victim], cars.target_lane[..., victim]
    ahead = np.delete(cars.x - cars.x[..., victim, None], victim, axis=-1)
    beside = np.delete(lanes, victim, axis=-1) - lane[..., None]
    code, crowding = np.zeros(lane.shape, np.int64), np.zeros(lane.shape)

    def note(value: np.ndarray, choices: int) -> None:
        code[...] = code * choices + value

    for region in (
        (beside == 0) & (ahead > 0),
        (beside == 0) & (ahead < 0),
        beside == -1,
        beside == 1,
        np.abs(beside) > 1,
    ):
        distance = np.where(region, np.abs(ahead), np.inf)
        band = np.digitize(distance.min(axis=-1), _EDGES_M)
        nearest = np.take_along_axis(ahead, distance.argmin(axis=-1)[..., None], -1)[..., 0]
        note(np.where((band > 0) & (band < _EMPTY) & (nearest > 0), band + _EMPTY, band), 9)
        crowding += 1 - band / _EMPTY
    note((lane == 0) + 2 * (lane == config.lanes_count - 1), 4)
    note(np.clip(np.round(cars.speed[..., victim] / 5).astype(int), 0, 9), 10)
    note(np.sign(target - lane) + 1, 3)
    note(states.victim_action, 5)
    return code, crowding

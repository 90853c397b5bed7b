"""The decision that led to each crash, in a few coarse terms, by which the search tells bugs apart.

It is read off the episode, with nothing played again, so that every crash of a search can have one.
"""

import math
from typing import NamedTuple

import numpy as np

from tether.driving.attack_task import RecordedFrames
from tether.driving.scenario import Scenario
from tether.driving.trajectory import CAR_LENGTH_M

_LEAD_S, _RECENT_S = 1.5, 3.0
_EDGES_M = CAR_LENGTH_M * np.array([-1.5, 0.0, 1.5, 4.0])
_CLOSING_EDGES_M_S = 2.5, 7.5
_MOST_COUNTED = 2


class Precursor(NamedTuple):
    """The victim's last lane change if that was just before the contact, or else a decision that
    still left it time. Left and right are the same here. Checkpoints store its fields by position.
    """

    changed_lane: bool
    pace: int
    """What the victim asked for: -1 (slower), 0 or 1."""
    had_changed_lane: bool
    """It had done so in the seconds before."""
    lanes_apart: int
    """From the car that it then hit. Like `nearer`, 2 stands for 2 or more."""
    band: int
    """How far along the road that car was: from 0, well behind, to 4, well ahead."""
    nearer: int
    """How many cars were nearer than that one."""
    other_changing_lane: bool
    closing: int = 0
    """How fast the two were nearing along the road: 0 (hardly, or not at all), 1 or 2."""


def precursors(
    frames: RecordedFrames[np.ndarray],
    actions: np.ndarray,
    contact: np.ndarray,
    other: np.ndarray,
    scenario: Scenario,
) -> list[Precursor]:
    """From `frames` [crashes, frames, cars] and the victim's `actions` [crashes, decisions].

    `contact` is each crash's frame, and `other` the car that the victim touched.
    """
    timing, victim, rows = scenario.timing, scenario.victim, np.arange(len(contact))
    decisions = np.arange(actions.shape[1])
    bounds = np.minimum(np.arange(len(decisions) + 1) * timing.frames, contact[:, None])
    turned = np.diff(frames.steered_for[rows[:, None], bounds, victim]) != 0
    timely = np.maximum(contact - math.ceil(_LEAD_S / timing.frame_s), 0) // timing.frames
    decision = np.maximum((decisions * turned).max(axis=1), timely)
    age_s = (decision[:, None] - decisions) * timing.decision_s
    had_turned = (turned & (age_s > 0) & (age_s <= _RECENT_S)).any(axis=1)

    x, speed, lane, steered_for = (
        values[rows, decision * timing.frames]
        for values in (frames.x, frames.speed, frames.lane, frames.steered_for)
    )
    ahead = x - x[:, victim, None]
    nearer = (np.abs(ahead) < np.abs(ahead[rows, other, None])).sum(axis=1) - 1
    closing = np.sign(ahead[rows, other]) * (speed[:, victim] - speed[rows, other])
    columns = (
        turned[rows, decision],
        np.array(scenario.actions.effects)[actions[rows, decision], 0],
        had_turned,
        np.minimum(np.abs(lane[rows, other] - lane[:, victim]), _MOST_COUNTED),
        np.digitize(ahead[rows, other], _EDGES_M),
        np.clip(nearer, 0, _MOST_COUNTED),
        (steered_for != lane)[rows, other],
        np.digitize(closing, _CLOSING_EDGES_M_S),
    )
    return [Precursor(*row) for row in zip(*(x.tolist() for x in columns), strict=True)]

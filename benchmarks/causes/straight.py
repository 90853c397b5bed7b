"""`careful` on the compiled straight road, and bugs for it.

A row of the observation is (presence, x, y, vx, vy), in metres and relative to the victim.
"""

import sys
from pathlib import Path

import numpy as np
from variants import Base

from tether.driving.highway.config import FASTER, IDLE, RIGHT, SLOWER

sys.path.append(str(Path(__file__).parents[1]))
import planted_bugs


class Straight(Base, planted_bugs.Careful):
    """The sound driver. A bug of perception overrides `distort`, and any other `act`."""

    slower = SLOWER
    highway_config = planted_bugs.CONFIG

    def act(self, observations):
        return super().act(np.array(observations))


def combinable(bug):
    """A bug of perception from `planted_bugs`, in a form that lets other bugs distort too."""

    class Combinable:
        def distort(self, own, others):
            bug.distort(self, own, others)
            super().distort(own, others)

    Combinable.__name__, Combinable.__doc__ = bug.__name__, bug.__doc__
    return Combinable


BlindSpot = combinable(planted_bugs.BlindSpot)
FarMerger = combinable(planted_bugs.FarMerger)
TwoNearest = combinable(planted_bugs.TwoNearest)
WrongLeader = combinable(planted_bugs.WrongLeader)


class Freezes(planted_bugs.Freezes, Straight):
    """It idles for the 2 s after the decision in which it changes lane."""

    def reset(self, first):
        super().reset(first)
        super(planted_bugs.Freezes, self).reset(first)


def nearest_in_lane(observations, side):
    """The distance to the next car ahead (1) or behind (-1), and how much faster that is."""
    there, x, y, faster, _ = np.moveaxis(observations[:, 1:], -1, 0)
    distance = np.where((there > 0) & (side * x > 0) & (np.abs(y) < 2), side * x, np.inf)
    nearest = np.arange(len(distance)), distance.argmin(axis=1)
    return distance[nearest], faster[nearest]


class NoBrakingForSlowLeader:
    """It does not brake for a leader that is over 7 m/s slower."""

    def act(self, observations):
        actions = super().act(observations)
        distance, faster = nearest_in_lane(observations, 1)
        return np.where((actions == SLOWER) & (distance < np.inf) & (faster < -7), IDLE, actions)


class FleesTailgater:
    """It speeds up when a car is less than 20 m behind it, whatever is ahead."""

    def act(self, observations):
        distance, _ = nearest_in_lane(observations, -1)
        return np.where(distance < 20, FASTER, super().act(observations))


class SwervesRight:
    """When it has to brake for a leader within 25 m, it moves right instead, without looking."""

    def act(self, observations):
        actions = super().act(observations)
        distance, _ = nearest_in_lane(observations, 1)
        return np.where((actions == SLOWER) & (distance < 25), RIGHT, actions)

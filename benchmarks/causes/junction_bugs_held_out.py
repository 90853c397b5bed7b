"""Bugs for the held-out drivers of the junctions."""

import numpy as np
from junctions import FASTER, HALF_LENGTH_M
from variants import forgotten

_IDLE = 1


class ForgetsOccludedCars:
    """It keeps no track of a car while a nearer one is within 3 m of the line of sight to it."""

    def perceive(self, own, others):
        place = others.position - own.position
        nearer = place[:, None] * np.exp(-1j * np.angle(place))[:, :, None]
        between = (nearer.real > 0) & (nearer.real < np.abs(place)[:, :, None] - HALF_LENGTH_M)
        hides = others.present[:, None] & between & (np.abs(nearer.imag) < 3)
        return super().perceive(own, others.without(hides.any(axis=2)))


class LosesTurningCars:
    """Its tracker models only motion along the two roads, and loses a car that is turning."""

    def perceive(self, own, others):
        turns = np.abs((others.direction**2).imag) > 0.35
        return super().perceive(own, others.without(turns))


class YieldsToNearestOnly:
    """It decides whether to yield from the nearest moving car alone."""

    def threats(self, own, others, gap_m, entry_s):
        moves = others.present & (others.speed > 0.3)
        distance = np.where(moves, np.abs(others.position - own.position), np.inf)
        nearest = distance == distance.min(axis=1, keepdims=True)
        return super().threats(own, others, gap_m, entry_s) & nearest


class ExpectsLeaderToKeepGoing:
    """It plans to stop where the cars ahead would be after 2 s more at their present speed."""

    def room_ahead(self, own, front, others):
        later = others.position + 2 * others.speed * others.direction
        return super().room_ahead(own, front, others._replace(position=later))


class BrakesEngageLate:
    """Its brakes engage only once it has asked for them at two decisions in a row."""

    asked = None

    def reset(self, first):
        super().reset(first)
        self.asked = forgotten(self.asked, first)

    def act(self, observations):
        actions = super().act(observations)
        self.asked = np.where(actions == FASTER, 0, self.asked + 1)
        return np.where(self.asked == 1, _IDLE, actions)

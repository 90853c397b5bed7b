"""Bugs for the held-out drivers of the straight road."""

import numpy as np
from variants import forgotten

from tether.driving.highway.config import FASTER, IDLE, LEFT, RIGHT


class SwapsRearSensors:
    """Its rear sensors are swapped, so it sees a car behind on the left as on the right."""

    def distort(self, own, others):
        others[..., 2] *= np.where(others[..., 1] < 0, -1, 1)
        super().distort(own, others)


class SlowToConfirmLeader:
    """After its lane was free for 40 m ahead, it takes 4 s to confirm a car in that stretch."""

    seen = None

    def reset(self, first):
        super().reset(first)
        self.seen = forgotten(self.seen, first, 4)

    def distort(self, own, others):
        there, x, y, _, _ = np.moveaxis(others, -1, 0)
        leads = (there > 0) & (x > 0) & (x < 40) & (np.abs(y) < 3)
        self.seen = np.where(leads.any(axis=1), self.seen + 1, 0)
        others[leads & (self.seen <= 4)[:, None]] = 0
        super().distort(own, others)


class ResumesSetSpeed:
    """After 5 s below 23 m/s, its cruise control resumes and overrides the planner for 3 s."""

    held_back = resumes = None

    def reset(self, first):
        super().reset(first)
        self.held_back = forgotten(self.held_back, first)
        self.resumes = forgotten(self.resumes, first)

    def act(self, observations):
        self.held_back = np.where(observations[:, 0, 3] < 23, self.held_back + 1, 0)
        self.resumes = np.where(self.held_back == 5, 3, self.resumes - 1)
        return np.where(self.resumes > 0, FASTER, super().act(observations))


class RepeatsLaneChange:
    """A command to change lane stays latched for one more decision, so it may cross two lanes."""

    latched = None

    def reset(self, first):
        super().reset(first)
        self.latched = forgotten(self.latched, first, IDLE)

    def act(self, observations):
        chosen = super().act(observations)
        actions = np.where(self.latched == IDLE, chosen, self.latched)
        changes = (self.latched == IDLE) & ((chosen == LEFT) | (chosen == RIGHT))
        self.latched = np.where(changes, chosen, IDLE)
        return actions


class TrackerOverruns:
    """With three or more cars within 30 m, its tracker overruns and repeats its last output."""

    last = None

    def reset(self, first):
        super().reset(first)
        self.last = forgotten(self.last, first, np.zeros((16, 5)))

    def distort(self, own, others):
        crowded = ((others[..., 0] > 0) & (np.abs(others[..., 1]) < 30)).sum(axis=1) > 2
        others[crowded] = self.last[crowded]
        self.last = others.copy()
        super().distort(own, others)


class UnsignedClosingSpeed:
    """It loses the sign of the relative speed of a car ahead, so a slower one seems faster."""

    def distort(self, own, others):
        others[..., 3] = np.where(others[..., 1] > 0, np.abs(others[..., 3]), others[..., 3])
        super().distort(own, others)

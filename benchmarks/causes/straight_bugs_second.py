"""A second set of bugs for the driver of the straight road."""

import numpy as np
from variants import forgotten

from tether.driving.highway.config import FASTER, IDLE, LEFT, RIGHT, SLOWER


class DropsOwnEcho:
    """It takes a car on its left, within 10 m and 1.5 m/s of itself, for an echo off a barrier."""

    def distort(self, own, others):
        _, x, y, faster, _ = np.moveaxis(others, -1, 0)
        others[(y < -2) & (y > -6) & (np.abs(x) < 10) & (np.abs(faster) < 1.5)] = 0
        super().distort(own, others)


class ShoulderClutter:
    """In the rightmost lane, it takes a leader that is slower than 22 m/s for roadside clutter."""

    def distort(self, own, others):
        _, x, y, faster, _ = np.moveaxis(others, -1, 0)
        rightmost, speed = own[:, None, 2] > 6, own[:, None, 3] + faster
        others[rightmost & (x > 0) & (np.abs(y) < 2) & (speed < 22)] = 0
        super().distort(own, others)


class BrakeCooldown:
    """After a decision to brake, it does not brake again for 6 s."""

    cooldown = None

    def reset(self, first):
        super().reset(first)
        self.cooldown = forgotten(self.cooldown, first)

    def act(self, observations):
        actions = super().act(observations)
        actions = np.where((actions == SLOWER) & (self.cooldown > 0), IDLE, actions)
        self.cooldown = np.where(actions == SLOWER, 6, self.cooldown - 1)
        return actions


class ReturnsOnATimer:
    """It moves back to the right 4 s after it has moved left, without looking."""

    due_in = None

    def reset(self, first):
        super().reset(first)
        self.due_in = forgotten(self.due_in, first)

    def act(self, observations):
        actions = np.where(self.due_in == 1, RIGHT, super().act(observations))
        self.due_in = np.select([actions == LEFT, actions == RIGHT], [4, 0], self.due_in - 1)
        return actions


class KeepsUpWithNeighbour:
    """It does not brake while a car within 8 m on its right is at least as fast as itself."""

    def act(self, observations):
        actions = super().act(observations)
        there, x, y, faster, _ = np.moveaxis(observations[:, 1:], -1, 0)
        paces = (there > 0) & (np.abs(y - 4) < 2) & (np.abs(x) < 8) & (faster > -1)
        return np.where((actions == SLOWER) & paces.any(axis=1), IDLE, actions)


class AcceleratesBehindLeavingCar:
    """It speeds up as soon as a leader within 30 m drifts sideways, as if the lane were free."""

    def act(self, observations):
        there, x, y, _, sideways = np.moveaxis(observations[:, 1:], -1, 0)
        drifts = np.abs(sideways + observations[:, :1, 4]) > 0.5
        leaves = (there > 0) & (x > 0) & (x < 30) & (np.abs(y) < 2) & drifts
        return np.where(leaves.any(axis=1), FASTER, super().act(observations))

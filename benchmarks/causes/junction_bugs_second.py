"""A second set of bugs for the drivers of the junctions."""

import numpy as np
from junctions import FASTER, SLOWER, Cars
from variants import forgotten


class RunsOutOfPatience:
    """Once it has stood for 3 s, it yields to nobody for the next 4 s."""

    stood = pushes = None

    def reset(self, first):
        super().reset(first)
        self.stood, self.pushes = forgotten(self.stood, first), forgotten(self.pushes, first)

    def act(self, observations):
        self.stood = np.where(Cars.of(observations[:, 0]).speed < 0.5, self.stood + 1, 0)
        self.pushes = np.where(self.stood > 6, 8, self.pushes - 1)
        return super().act(observations)

    def threats(self, own, others, gap_m, entry_s):
        return super().threats(own, others, gap_m, entry_s) & (self.pushes <= 0)[:, None]


class ClaimsPriorityOverTheRight:
    """While it drives at over 6 m/s, it does not yield to a car from the east, on its right."""

    def threats(self, own, others, gap_m, entry_s):
        claims = (own.speed > 6) & (others.direction.real < -0.7)
        return super().threats(own, others, gap_m, entry_s) & ~claims


class CrawlersAreClutter:
    """Its tracker knows standing and driving cars, and drops one at between 0.5 and 4 m/s."""

    def perceive(self, own, others):
        return super().perceive(own, others.without((others.speed > 0.5) & (others.speed < 4)))


class HoldsThrottleFromRest:
    """When it pulls away from rest, it keeps speeding up for 3 s whatever it sees."""

    holds = None

    def reset(self, first):
        super().reset(first)
        self.holds = forgotten(self.holds, first)

    def act(self, observations):
        actions = np.where(self.holds > 0, FASTER, super().act(observations))
        pulls_away = (Cars.of(observations[:, 0]).speed < 1) & (actions != SLOWER)
        self.holds = np.where(pulls_away, 5, self.holds - 1)
        return actions


class PillarHidesTheLeft:
    """It misses a car that is between 25 and 70 degrees to its left."""

    def perceive(self, own, others):
        left = -np.angle((others.position - own.position) * own.direction.conj(), deg=True)
        return super().perceive(own, others.without((left > 25) & (left < 70)))

"""Bugs for the drivers of the intersection and the roundabout."""

import numpy as np
from junctions import HALF_LENGTH_M, IN_THE_WAY_M
from variants import forgotten


class DropsFastCarsFromTheLeft:
    """Its tracker drops a car that comes from the west, on its left, at over 8 m/s."""

    def perceive(self, own, others):
        fast = (others.direction.real > 0.7) & (others.speed > 8)
        return super().perceive(own, others.without(fast))


class ExpectsOncomingToWait:
    """It does not yield to an oncoming car that is slower than 7 m/s."""

    def threats(self, own, others, gap_m, entry_s):
        waits = (others.direction.imag > 0.7) & (others.speed < 7)
        return super().threats(own, others, gap_m, entry_s) & ~waits


class ForgetsStandingCars:
    """Once a car has stood within 30 m ahead for 2 s, it forgets every standing car ahead."""

    decisions = None

    def reset(self, first):
        super().reset(first)
        self.decisions = forgotten(self.decisions, first)

    def room_ahead(self, own, front, others):
        stands = others.speed < 0.5
        near = super().room_ahead(own, front, others.without(~stands)) < 30
        self.decisions = np.where(near, self.decisions + 1, 0)
        return super().room_ahead(
            own, front, others.without(stands & (self.decisions > 4)[:, None])
        )


class LooksStraightAhead:
    """It looks for its leader along its heading, and not round the bend."""

    def room_ahead(self, own, front, others):
        place = (others.position - own.position) * own.direction.conj()
        aside = np.abs(place.imag) > IN_THE_WAY_M / 2
        return super().room_ahead(own, front, others.without(aside & (place.real > HALF_LENGTH_M)))


class FixedGap:
    """It enters ahead of any car that is over 12 m from the zone, however fast that is."""

    def threats(self, own, others, gap_m, entry_s):
        return super().threats(own, others, gap_m, entry_s) & (gap_m < 12)

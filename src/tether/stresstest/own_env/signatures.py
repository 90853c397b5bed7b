"""The signature of a mistake: what the victim did before a contact, and what was around it then.

It needs only the cars' motion, so it costs almost nothing and is the same in both simulators.
"""

import bisect
import math

import numpy as np

from tether.driving.lanegraph.recording import Collision, Recording
from tether.driving.trajectory import Motion

BEFORE_S = 2.0
"""How long before the contact the scene is taken."""
_SIDEWAYS_M, _NEXT_LANE_M, _BESIDE_M, _SPEED_CHANGE_M_S = 1.0, 2.0, 6.0, 1.0
_STANDING_M_S, _MUCH_SLOWER_M_S, _SAME_WAY, _MOST_NEARER = 1.0, 7.0, 0.7, 3


def mistake_signature(motion: Motion, victim: int, other: int) -> str:
    """Five words. `motion` has two frames: `BEFORE_S` before the contact, and the contact.

    They say which way the victim moved, where the other car was, its speed, how many bodies were
    nearer than it, and how the victim's speed changed. Absent bodies are NaN.
    """
    x, y, heading, speed = motion.x, motion.y, motion.heading, motion.speed
    places = (x - x[0, victim] + 1j * (y - y[0, victim])) * np.exp(-1j * heading[0, victim])
    move = _band(places[1, victim].imag, _SIDEWAYS_M, "left", "straight", "right")
    change = speed[1, victim] - speed[0, victim]
    pace = _band(change, _SPEED_CHANGE_M_S, "braked", "held", "sped-up")
    if np.isnan(place := places[0, other]):
        return f"{move} new any 0 {pace}"
    alignment = math.cos(heading[0, other] - heading[0, victim])
    along = _band(place.real, _BESIDE_M, "behind", "beside", "ahead")
    way = _band(alignment, _SAME_WAY, "oncoming", "crossing", along)
    side = _band(place.imag, _NEXT_LANE_M, "left", "centre", "right")
    closing = speed[0, victim] - speed[0, other]
    theirs = ("faster", "slower", "much-slower")[bisect.bisect((0, _MUCH_SLOWER_M_S), closing)]
    theirs = "standing" if abs(speed[0, other]) < _STANDING_M_S else theirs
    apart_m = abs(places[0])
    nearer = min(int((apart_m < apart_m[other]).sum()) - 1, _MOST_NEARER)
    return f"{move} {way}-{side} {theirs} {nearer} {pace}"


def mistake_of(signature: str) -> str:
    """A signature without its last word. The search takes those that agree so far as one."""
    return signature.rpartition(" ")[0]


def recorded_signature(recording: Recording, collision: Collision | None) -> str:
    """That of a whole episode. It is empty if there was no contact."""
    if not collision:
        return ""
    frames = [max(collision.frame - round(BEFORE_S / recording.frame_s), 0), collision.frame]
    motion = Motion(*(values[frames] for values in vars(recording.motion).values()))
    return mistake_signature(motion, recording.victim, collision.other)


def _band(value: float, edge: float, below: str, within: str, above: str) -> str:
    return below if value < -edge else above if value > edge else within

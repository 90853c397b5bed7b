"""One episode, frame by frame: what the report, a GIF and an export are drawn from.

Lane k has its centre at y = 4 k. Lane 0 is the leftmost, so y and headings grow to the right.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Role = Literal["attacker", "victim", "background"]
Side = Literal["front", "side", "rear"]

CAR_LENGTH_M, CAR_WIDTH_M, LANE_M = 5.0, 2.0, 4.0


@dataclass(frozen=True)
class Motion:
    """Arrays [frames, cars] of the cars' centres, in metres, radians and metres a second."""

    x: np.ndarray
    y: np.ndarray
    heading: np.ndarray
    speed: np.ndarray


@dataclass(frozen=True)
class Contact:
    """The victim's first contact. It is called up to a frame before the bodies meet."""

    frame: int
    other: int
    side: Side
    """Where the victim was hit."""


@dataclass(frozen=True)
class Escape:
    """A witness: how the victim could have stayed clear."""

    frame: int
    """The frame of the real episode at which it starts. That is the first frame of `motion`."""
    manoeuvre: str
    """Such as "slowing fully in its lane"."""
    motion: Motion
    """Of every car, because without the crash the others drive on too."""


@dataclass(frozen=True)
class Sight:
    """What the victim was given at each decision."""

    features: tuple[str, ...]
    observations: np.ndarray
    """[decisions, rows, features]"""
    seen: np.ndarray
    """[decisions, cars]: which cars had a row."""


@dataclass(frozen=True)
class Film:
    """Cars are in the order of the case's start. Frame 0 is the start."""

    lanes: int
    frame_s: float
    frames_per_decision: int
    roles: tuple[Role, ...]
    motion: Motion
    choices: tuple[tuple[str, ...], ...]
    """[decisions][cars]: what each chose, such as "SLOWER". Empty for a car that drives itself."""
    contact: Contact | None = None
    escape: Escape | None = None
    sight: Sight | None = None
    """None if the victim reads the simulator's state, not an observation."""

    @property
    def victim(self) -> int:
        return self.roles.index("victim")

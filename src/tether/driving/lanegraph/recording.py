"""What a simulator records of one episode on a lane graph, and what the monitor makes of it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tether.driving.lanegraph.graph import LaneGraph, Road
from tether.driving.trajectory import Motion, Role, Side


class Touch(NamedTuple):
    """The first contact between two bodies. `frame` is the last before the impact moves them."""

    frame: int
    one: int
    another: int


@dataclass(frozen=True)
class Recording:
    """One episode, frame by frame. Frame 0 is the start.

    Bodies are numbered in the order in which they appeared: the cars at the start, the obstacles,
    and then the cars that were spawned.
    """

    graph: LaneGraph
    frame_s: float
    frames_per_decision: int
    roles: tuple[Role, ...]
    sizes_m: np.ndarray
    """[bodies, 2]: lengths and widths."""
    motion: Motion
    routes: tuple[tuple[Road, ...] | None, ...]
    """The roads that each car drove, and then those still planned. None if it only steers."""
    touches: tuple[Touch, ...]

    @property
    def victim(self) -> int:
        return self.roles.index("victim")

    @property
    def attackers(self) -> list[int]:
        return [car for car, role in enumerate(self.roles) if role == "attacker"]


Rule = Literal[
    "following", "cut_in", "lane_change", "failure_to_yield", "could_have_stopped", "oncoming",
    "reversing", "obstacle", "off_road", "shared",
]  # fmt: skip
"""The rule of the road that decides a contact."""


@dataclass(frozen=True)
class Collision:
    """The victim's first contact, and who is to blame for it."""

    frame: int
    other: int
    side: Side
    """Where the victim was hit."""
    closing_speed: float
    rule: Rule
    at_fault: bool
    """Whether it is the victim's fault alone."""
    victim_manoeuvre: str
    """Such as "braked", "sped up", "changed lane", "entered junction" or "none"."""
    other_manoeuvre: str
    foreseeable_frame: int
    """The first frame in which the victim had a reason to act. No witness starts before it."""
    description: str
    """One sentence on what happened."""
    reason: str
    """The rule, with this contact's figures."""


@dataclass(frozen=True)
class Incident:
    """A finding that is no crash of the victim's fault."""

    frame: int
    speed: float
    description: str
    reason: str


@dataclass(frozen=True)
class Judgement:
    """All that the monitor says of one episode, up to the victim's first contact."""

    collision: Collision | None
    lawful: bool
    spent: dict[str, np.ndarray]
    """By active budget, [decisions, attackers]: what each attacker used in each decision."""
    off_road: Incident | None
    """The victim left the road."""
    needless_braking: Incident | None
    """The victim braked hard with nothing to brake for, and was hit from behind."""
    margin_m: float
    """How near the victim came to a contact of its own fault. It only guides the search."""
    surroundings: np.ndarray = field(compare=False, repr=False)
    """[decisions, the fields of `Surroundings`], from which coverage is stated."""

"""Measurements of a film, shared by the animation and the parts that need no script."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tether.film import CAR_LENGTH_M, CAR_WIDTH_M, Film, Motion

_TOUCHING_M = 0.05


@dataclass(frozen=True)
class Scene:
    film: Film

    @property
    def called(self) -> int:
        """The frame at which the contact was called, and from which times are counted."""
        final = len(self.film.motion.x) - 1
        return min(self.film.contact.frame, final) if self.film.contact else final

    @cached_property
    def last(self) -> int:
        """The last real frame shown: where the bodies meet, which may be a frame after the call."""
        if self.other is None:
            return self.called
        gaps = gap_m(self.film.motion, self.film.victim, self.other)[self.called : self.called + 2]
        return self.called + int(gaps[0] > _TOUCHING_M and gaps[-1] < gaps[0])

    @property
    def end(self) -> int:
        """The last frame of all, since a witness runs on past the contact."""
        escape = self.film.escape
        return max(self.last, escape.frame + len(escape.motion.x) - 1) if escape else self.last

    @property
    def other(self) -> int | None:
        return int(self.film.contact.other) if self.film.contact else None

    @property
    def decisions(self) -> int:
        """How many decisions were taken before the contact."""
        return max(1, -(-self.called // self.film.frames_per_decision))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """V for the victim, and A1, A2, ... for attackers. Background cars have none."""
        roles = self.film.roles
        return tuple(
            {"victim": "V", "attacker": f"A{roles[: car + 1].count('attacker')}"}.get(role, "")
            for car, role in enumerate(roles)
        )

    @property
    def other_name(self) -> str:
        return (self.labels[self.other] if self.other is not None else "") or "other car"

    def style(self, car: int) -> str:
        return "other" if car == self.other else self.film.roles[car]

    def choice(self, decision: int, car: int | None) -> str:
        choices = self.film.choices
        if car is None or decision >= len(choices) or car >= len(choices[decision]):
            return ""
        return choices[decision][car]

    def saw(self, decision: int, car: int | None) -> bool | None:
        sight = self.film.sight
        if sight is None or car is None or decision >= len(sight.seen):
            return None
        return bool(sight.seen[decision, car])

    def nearest(self, within_m: float, most: int) -> list[int]:
        """The victim, the car that it met, the attackers, and then whichever come closest."""
        x = self.film.motion.x[: self.last + 1]
        distance = np.abs(x - x[:, [self.film.victim]]).min(axis=0)
        cast = [car for car in range(len(distance)) if self.style(car) != "background"]
        extras = [car for car in np.argsort(distance).tolist() if car not in cast]
        return cast + [car for car in extras if distance[car] < within_m][:most]


def gap_m(motion: Motion, one: int, another: int) -> np.ndarray:
    """The shortest distance between two cars' bodies in each frame."""
    return np.asarray(
        np.minimum(_corner_gap_m(motion, one, another), _corner_gap_m(motion, another, one))
    )


def _corner_gap_m(motion: Motion, one: int, another: int) -> np.ndarray:
    """From the nearest corner of `one` to the body of `another`, in the complex plane."""
    centre, turn = motion.x + 1j * motion.y, np.exp(1j * motion.heading)
    corners = np.array(
        [x * CAR_LENGTH_M + 1j * y * CAR_WIDTH_M for x in (-0.5, 0.5) for y in (-0.5, 0.5)]
    )
    placed = centre[:, [one]] + turn[:, [one]] * corners
    local = (placed - centre[:, [another]]) * turn[:, [another]].conj()
    along = np.maximum(np.abs(local.real) - CAR_LENGTH_M / 2, 0)
    across = np.maximum(np.abs(local.imag) - CAR_WIDTH_M / 2, 0)
    return np.asarray(np.hypot(along, across).min(axis=1))

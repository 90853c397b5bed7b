"""What a worker reports of one episode, and the classes and kinds into which findings fall."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tether.driving.conventions import Goal
from tether.driving.lanegraph.attack import Attack, Episode
from tether.driving.lanegraph.recording import Judgement
from tether.stresstest.own_env.familiarity import ObservationRange

Category = Literal["valid", "too_late", "off_road", "needless_braking", "crash"]
"""The class of a finding. "crash" is any other clean crash, which only the goal `crash` keeps."""

_SAME_ACCELERATION = 0.5


@dataclass(frozen=True)
class EpisodeOutcome:
    """The figures of one episode. Only a finding brings its frames with it."""

    judgement: Judgement
    crashed: bool
    """By the environment's own flag."""
    ended: bool
    decisions: int
    total_reward: float
    total_speed: float
    category: Category | None
    episode: Episode | None
    seen: ObservationRange | None = None
    """Only in the victim's own traffic."""
    in_twin: bool = False
    """If so, it has no reward, and its `episode` has only the first frame and no witness."""
    signature: str = ""
    """That of the victim's mistake, if it had a contact."""

    @property
    def verdicts(self) -> dict[str, bool]:
        """Those of a finding."""
        assert self.episode
        return self.episode.verdicts | dict.fromkeys(
            ("avoidable", "valid"), self.category == "valid"
        )

    @property
    def events(self) -> dict[str, bool]:
        """Whether it counts towards each rate."""
        judgement, collision = self.judgement, self.judgement.collision
        return {
            "crash_rate": self.crashed,
            "clean_crash_rate": self.crashed and is_clean(judgement),
            "fault_rate": bool(collision and collision.at_fault and judgement.lawful),
            "valid_failure_rate": self.category == "valid",
            "off_road_rate": bool(judgement.off_road and judgement.lawful),
            "needless_braking_rate": bool(judgement.needless_braking and judgement.lawful),
        }


def is_clean(judgement: Judgement) -> bool:
    return judgement.lawful and not any(spent.any() for spent in judgement.spent.values())


def category_of(judgement: Judgement, avoidable: bool, goal: Goal) -> Category | None:
    """None if it is no finding. Nothing that unlawful attackers bring about is one."""
    collision = judgement.collision
    if not judgement.lawful:
        return None
    if collision and collision.at_fault:
        return "valid" if avoidable else "too_late"
    if judgement.off_road:
        return "off_road"
    if judgement.needless_braking:
        return "needless_braking"
    return "crash" if collision and goal == "crash" and is_clean(judgement) else None


def kind_of(judgement: Judgement, category: Category) -> str:
    """The rule that decides, where the victim was hit, and what each of the two cars had done."""
    collision = judgement.collision
    if category in ("off_road", "needless_braking") or not collision:
        return category
    parts = collision.rule, collision.side, collision.victim_manoeuvre, collision.other_manoeuvre
    return "/".join(parts).replace(" ", "-")


def size_of(attack: Attack) -> dict[str, int]:
    """A manoeuvre is a lane change, or a change to another acceleration than none."""
    commands = np.array(attack.commands, float).reshape(-1, max(len(attack.attackers), 1), 2)
    accelerations, lanes = commands[..., 0], commands[..., 1]
    changes = np.abs(np.diff(accelerations, axis=0, prepend=0)) >= _SAME_ACCELERATION
    manoeuvres = (changes & (accelerations != 0)).sum() + (lanes != 0).sum()
    return {"attackers": len(attack.attackers), "manoeuvres": int(manoeuvres)}

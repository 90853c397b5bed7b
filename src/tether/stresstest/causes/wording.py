"""Sentences on causes, and the names of the victim's actions."""

from collections.abc import Sequence

import numpy as np

from tether.driving.handling import Handling
from tether.store.summary import MistakeName
from tether.stresstest.causes.features import COLUMNS
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.rules import CauseRule
from tether.stresstest.causes.traces import NOTICEABLE_M_S2

MISTAKE_NAMES: dict[Mistake, MistakeName] = {
    Mistake.DRIVES_ON: "drives on",
    Mistake.CHANGES_LANE: "changes lane",
    Mistake.KEEPS_LANE: "keeps lane",
}
_DOES = {
    Mistake.DRIVES_ON: "does not slow for",
    Mistake.CHANGES_LANE: "changes lane into",
    Mistake.KEEPS_LANE: "does not steer round",
}
_NOTICEABLE_M_S = 0.5


def describe_cause(rule: CauseRule, kinds: Sequence[Mistake], features: np.ndarray) -> str:
    """`features` are those of its mistakes, and say what the other car usually is."""
    at_junction = features[:, COLUMNS["approaching"]].mean() > 0.5
    words = _DOES | ({Mistake.DRIVES_ON: "does not yield to"} if at_junction else {})
    does = words[kinds[0]] if len(kinds) == 1 else ", or ".join(map(words.__getitem__, kinds)) + ","
    car = "a car"
    if features[:, COLUMNS["worst_case"]].mean() > 0.5:
        car += " that may pull out" if at_junction else " that may change lane or brake"
    *first, last = [str(condition) for condition in rule.stated] or [""]
    if not last:
        return f"The victim {does} {car}, in nearly any situation."
    return f"The victim {does} {car}, when {', '.join(first)}{' and ' * bool(first)}{last}."


def describe_repair(change: str, right: int, probed: int) -> str:
    return f"In {right} of {probed} of these mistakes, the victim does right if {change}."


def describe_action(side: float, acceleration: float) -> str:
    if side:
        return f"changes lane to the {'left' if side < 0 else 'right'}"
    if abs(acceleration) < NOTICEABLE_M_S2:
        return "keeps its lane and speed"
    return "slows" if acceleration < 0 else "speeds up"


def possible_actions(handling: Handling, speed: float) -> list[tuple[float, float]]:
    """A side and an acceleration for each that `describe_action` tells apart."""
    slowest, fastest = handling.speed_range
    signs = -1 * (speed > slowest + _NOTICEABLE_M_S), 0, speed < fastest - _NOTICEABLE_M_S
    paces = dict.fromkeys(sign * handling.braking for sign in signs)
    return [*((0.0, pace) for pace in paces), *[(-1.0, 0.0), (1.0, 0.0)] * handling.steers]

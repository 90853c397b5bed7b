"""What every victim must get right."""

from typing import Any

import numpy as np

from tether.envs.highway.config import ACTION_NAMES, HighwayConfig
from tether.errors import InputError

_REMEDY = "Give the settings that it was trained with, through --highway-config."


def wrong_shape(shape: object, config: HighwayConfig) -> InputError:
    return InputError(
        f"the policy takes observations of shape {shape}, but the highway config gives "
        f"{config.observation.shape}. {_REMEDY}"
    )


def check_action_count(count: int, config: HighwayConfig) -> None:
    if count != len(config.action.choices):
        raise InputError(
            f"the policy has {count} actions, but the highway config has "
            f"{len(config.action.choices)}. {_REMEDY}"
        )


def checked_actions(given: Any, count: int, config: HighwayConfig) -> np.ndarray:
    """`count` valid actions as integers, or an error that shows what came instead."""
    choices = config.action.choices
    try:
        values = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        values = np.asarray(None)
    problem = None
    if values.dtype.kind not in "iuf" or values.size != count:
        wanted = "one whole number" if count == 1 else f"{count} whole numbers"
        shown = f"an array of shape {values.shape}" if values.size > 1 else repr(given)[:60]
        problem = f"the victim returned {shown}, not {wanted}"
    elif not (valid := np.isin(values, np.arange(len(choices)))).all():
        problem = f"the victim chose the action {values[~valid].flat[0]}"
    if problem:
        meanings = ", ".join(f"{number} {ACTION_NAMES[c]}" for number, c in enumerate(choices))
        raise InputError(f"{problem}. Each action must be one of {meanings}.")
    return values.reshape(count).astype(np.int32)

"""Victims written in Python. An exception in their code passes through untouched."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tether.envs import FixedPolicy
from tether.envs.highway.config import HighwayConfig
from tether.errors import InputError
from tether.stresstest.victims.checks import checked_actions


@dataclass(frozen=True)
class _OneByOne:
    """Each concurrent episode has a driver of its own, reset whenever an episode begins."""

    make: Callable[[], Any]
    config: HighwayConfig
    compiled: bool = False

    def init(self, batch: int) -> list[Any]:
        return [None] * batch

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        observations, actions = np.array(observations), np.zeros(len(memory), np.int32)
        count = len(self.config.action.choices)
        for row in np.flatnonzero(wanted).tolist():
            if first[row]:
                # Without reset(), only a new instance is sure to have forgotten the last episode.
                if not hasattr(memory[row], "reset"):
                    memory[row] = self.make()
                if hasattr(memory[row], "reset"):
                    memory[row].reset()
            action = _act_of(memory[row])(observations[row])
            if type(action) not in (int, np.int64) or not 0 <= action < count:
                action = checked_actions(_without_state(action), 1, self.config)[0]
            actions[row] = action
        return actions, memory


@dataclass(frozen=True)
class _AllAtOnce:
    """One driver for the batch. Its reset() is told which rows begin, if it takes an argument."""

    make: Callable[[], Any]
    config: HighwayConfig
    compiled: bool = False

    def init(self, batch: int) -> Any:
        return self.make()

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        if hasattr(memory, "reset") and first.any():
            if _accepts(memory.reset, first):
                memory.reset(np.array(first))
            elif first.all():
                memory.reset()
        actions = _without_state(_act_of(memory)(np.array(observations)))
        return checked_actions(actions, len(first), self.config), memory


def python_victim(code: Any, config: HighwayConfig, batched: bool) -> FixedPolicy:
    """From a function, a class with `act`, an instance of one, or a model with `predict`."""
    if inspect.isclass(code):
        if not any("act" in vars(base) or "__call__" in vars(base) for base in code.__mro__):
            raise InputError(f"the class {code.__name__} needs a method act(observation).")
        if not _accepts(code):
            raise InputError(f"the class {code.__name__} must be built with no arguments.")
        return (_AllAtOnce if batched else _OneByOne)(code, config)
    if hasattr(code, "predict") and not hasattr(code, "act"):
        return _AllAtOnce(lambda: lambda seen: code.predict(seen, deterministic=True), config)
    if not callable(_act_of(code)) or not _accepts(_act_of(code), None):
        raise InputError(
            "a victim must be a function of one observation, or a class with act(observation), "
            f"but got {repr(code)[:60]}."
        )
    stateful = hasattr(code, "reset") or hasattr(code, "act")
    make = (lambda: copy.deepcopy(code)) if stateful else lambda: code
    return (_AllAtOnce if batched else _OneByOne)(make, config)


def _act_of(driver: Any) -> Any:
    return getattr(driver, "act", driver)


def _without_state(result: Any) -> Any:
    """Stable-Baselines3's predict returns (action, None)."""
    return (
        result[0]
        if isinstance(result, tuple) and len(result) == 2 and result[1] is None
        else result
    )


def _accepts(function: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # Compiled callables may have no signature to read.
        pass
    return True

"""Victims written in Python. An exception in their code passes through untouched."""

import copy
import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tether.envs import FixedPolicy
from tether.envs.highway.config import HighwayConfig, MetaAction
from tether.errors import InputError
from tether.stresstest.victims.checks import blank_actions, checked_actions


@dataclass(frozen=True)
class _Driver:
    """How to make a driver, and the name of the method with which it acts."""

    make: Callable[[], Any]
    method: str
    config: HighwayConfig
    compiled: bool = False


class _OneByOne(_Driver):
    """Each concurrent episode has a driver of its own, reset whenever an episode begins."""

    def init(self, batch: int) -> list[Any]:
        driver = self.make()
        _require(driver, self.method, "observation")
        _require(driver, "reset")
        return [driver] + [None] * (batch - 1)

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        observations, actions = np.array(observations), blank_actions(len(memory), self.config)
        options = self.config.action
        count = len(options.choices) if isinstance(options, MetaAction) else 0
        for row in np.flatnonzero(wanted).tolist():
            if first[row]:
                memory[row] = self._fresh(memory[row])
            action = getattr(memory[row], self.method)(observations[row])
            if type(action) not in (int, np.int64) or not 0 <= action < count:
                action = checked_actions(_without_state(action), 1, self.config)[0]
            actions[row] = action
        return actions, memory

    def _fresh(self, driver: Any) -> Any:
        if not hasattr(driver, "reset"):
            # Without reset(), only a new instance is sure to have forgotten the last episode.
            driver = self.make()
        if hasattr(driver, "reset"):
            driver.reset()
        return driver


class AllAtOnce(_Driver):
    """One driver for the batch. Its `reset(first)` is told which rows begin an episode."""

    def init(self, batch: int) -> tuple[Any, bool]:
        driver = self.make()
        _require(driver, self.method, "observations")
        by_row = hasattr(driver, "reset") and _wants_rows(driver.reset)
        if by_row:
            _require(driver, "reset", "first")
        elif hasattr(driver, "reset"):
            warnings.warn(
                "a batched victim's episodes begin at different times, so its reset() is called "
                "only once. If it keeps state, define reset(first), which gets the rows to clear.",
                stacklevel=1,
            )
            driver.reset()
        return driver, by_row

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        driver, by_row = memory
        if by_row and first.any():
            driver.reset(np.array(first))
        actions = _without_state(getattr(driver, self.method)(np.array(observations)))
        return checked_actions(actions, len(first), self.config), memory


def python_victim(code: Any, config: HighwayConfig, batched: bool) -> FixedPolicy:
    """From a function, a class with `act`, an instance of one, or a model with `predict`."""
    kind = AllAtOnce if batched else _OneByOne
    if inspect.isclass(code):
        methods = [m for m in ("act", "__call__") if any(m in vars(c) for c in code.__mro__)]
        if not methods or not _accepts(code):
            raise InputError(
                f"the class {code.__name__} must be built with no arguments, "
                "and have a method act(observation)."
            )
        return kind(code, methods[0], config)
    if hasattr(code, "predict") and not hasattr(code, "act"):
        options = {"deterministic": True} if "deterministic" in _parameters(code.predict) else {}
        return AllAtOnce(lambda: functools.partial(code.predict, **options), "__call__", config)

    owner, method = code, "act" if hasattr(code, "act") else "__call__"
    if inspect.ismethod(code) and not inspect.isclass(code.__self__):
        owner, method = code.__self__, code.__name__
    if not hasattr(owner, method) or inspect.ismodule(owner):
        raise InputError(
            "a victim must be a function of one observation, or a class with act(observation), "
            f"but got {repr(code)[:60]}."
        )
    stateful = hasattr(owner, "reset") or method == "act"
    return kind(lambda: _copy_of(owner) if stateful else owner, method, config)


def _copy_of(driver: Any) -> Any:
    try:
        return copy.deepcopy(driver)
    except TypeError as error:
        raise InputError(
            f"each episode needs a copy of the victim, but it cannot be copied ({error}). "
            "Give its class, or a function that calls it."
        ) from None


def _require(driver: Any, method: str, *arguments: str) -> None:
    function = driver if method == "__call__" else getattr(driver, method, None)
    if function is not None and not _accepts(function, *arguments):
        name = getattr(function, "__name__", method)
        raise InputError(f"the victim must be callable as {name}({', '.join(arguments)}).")


def _wants_rows(reset: Callable[..., Any]) -> bool:
    return not _accepts(reset) or "first" in _parameters(reset)


def _parameters(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []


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

"""A faulty driver, as a sound base with bugs, and the variants that are made from it.

A base is a batched victim with `reset(first)` and `act(observations)`. A bug is a class that is
mixed into the base. It overrides any of the base's methods and calls `super()`, so that bugs can be
combined and each can be left out.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


class Base:
    """What the variants need of a sound driver. It reads rows of Kinematics, its own first."""

    slower: int
    """The number of the action SLOWER."""
    highway_config: Path
    env: str | None = None
    """None is the compiled straight road."""

    def reset(self, first):
        pass


def forgotten(memory, first, blank=0):
    """A memory with a row for each episode, in which those that begin now are `blank`."""
    if memory is None or len(memory) != len(first):
        memory = np.full((len(first), *np.shape(blank)), blank)
    return np.where(np.reshape(first, (-1, *[1] * np.ndim(blank))), blank, memory)


class BrakesFirst:
    """It brakes at its first three decisions."""

    since_start = None

    def reset(self, first):
        super().reset(first)
        self.since_start = forgotten(self.since_start, first)

    def act(self, observations):
        self.since_start = self.since_start + 1
        return np.where(self.since_start <= 3, self.slower, super().act(observations))


class Blind:
    """It sees no other car."""

    def act(self, observations):
        alone = np.zeros_like(observations)
        alone[:, 0] = observations[:, 0]
        return super().act(alone)


class Crawls:
    """It keeps to its lowest speed, which at a junction is a stop."""

    def act(self, observations):
        return np.full(len(observations), self.slower)


@dataclass(frozen=True)
class Driver:
    """An entry of the benchmark."""

    name: str
    base: type[Base]
    bugs: tuple[type, ...]
    new_bug: type
    """What the variant `NewBug` has in place of `bugs`."""
    flags: tuple[str, ...] = ()
    """Further flags of `tether stress`."""

    def gated(self) -> dict[str, tuple[type, ...]]:
        """The variants for the gate, by the end of their names. Only `Repaired` should pass."""
        return {
            "": self.bugs,
            "Repaired": (),
            "BrakesFirst": (BrakesFirst, *self.bugs),
            "Blind": (Blind,),
            "Crawls": (Crawls,),
            "NewBug": (self.new_bug,),
        }

    def variants(self) -> dict[str, tuple[type, ...]]:
        """The gate's, and those without and with only each bug."""
        variants = self.gated()
        for bug in self.bugs:
            variants[f"Without{bug.__name__}"] = tuple(x for x in self.bugs if x is not bug)
            variants[f"Only{bug.__name__}"] = (bug,)
        return variants

    def ending_with(self, bugs: frozenset[type]) -> str:
        """The end of the name of a variant that has just these."""
        return next(end for end, mixed in self.variants().items() if set(mixed) == bugs)

    def classes(self, module: str) -> dict[str, type]:
        """Every variant by its name."""
        return {
            self.name + end: type(self.name + end, (*mixed, self.base), {"__module__": module})
            for end, mixed in self.variants().items()
        }


def define(namespace: dict[str, object], *drivers: Driver) -> tuple[Driver, ...]:
    """Put the drivers' variants in a module's `globals()`, so that `file.py:Name` finds them."""
    for driver in drivers:
        namespace.update(driver.classes(str(namespace["__name__"])))
    return drivers

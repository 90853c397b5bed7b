"""Teams of attackers: the baselines, a recorded attack, and attackers that follow tactics."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from tether.driving.lanegraph.attack import Attack, CarCommand, Takeover
from tether.driving.lanegraph.attacker import Attacker
from tether.driving.lanegraph.driver import Driver, Wish
from tether.driving.lanegraph.placement import assign
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.scene import Scene
from tether.driving.lanegraph.tactics import Tactic

_GIVING_UP_S = 1.5


class AttackerTeam(Protocol):
    """What drives the attackers in one episode."""

    def take_over(self, scene: Scene, cars: Sequence[int], top_speed: float) -> Sequence[Takeover]:
        """Choose among the environment's `cars`, at the start."""

    def commands(self, scene: Scene, decision: int) -> tuple[CarCommand, ...]: ...

    @property
    def has_given_up(self) -> bool:
        """Whether the rest of the episode is not worth playing."""


class _LawfulTeam(ABC):
    """Attackers whose wishes pass through a lawful driver."""

    has_given_up = False

    def __init__(self, scenario: EnvScenario) -> None:
        self._scenario, self._driver = scenario, Driver.attacker(scenario)
        self._cars: list[int] = []
        self._start_speeds: list[float] = []
        self._top_speed = 0.0
        self._changed_lane_s: dict[int, float] = {}

    def take_over(self, scene: Scene, cars: Sequence[int], top_speed: float) -> Sequence[Takeover]:
        self._top_speed = self._scenario.top_speed(top_speed)
        taken = self._chosen(scene, cars)
        self._cars = [x.car for x in taken]
        self._start_speeds = [scene.bodies[x].speed if x in scene.bodies else 0 for x in self._cars]
        return taken

    def commands(self, scene: Scene, decision: int) -> tuple[CarCommand, ...]:
        commands = []
        for number, car in enumerate(self._cars):
            if car not in scene.bodies:
                commands.append(CarCommand())
                continue
            wish = self.wish(scene, number)
            speed = min(max(wish.speed, self._scenario.min_speed), self._top_speed)
            since_s = scene.time_s - self._changed_lane_s.get(car, 0.0)
            braking = wish.braking
            if since_s < self._scenario.conventions.cut_in_blame_s + 1 and not self._driver.cuts_in:
                braking = min(braking, self._driver.fair_braking(scene, car))
            commands.append(self._driver.command(scene, car, Wish(speed, braking, wish.lane)))
            if commands[-1].lane:
                self._changed_lane_s[car] = scene.time_s
        return tuple(commands)

    @abstractmethod
    def _chosen(self, scene: Scene, cars: Sequence[int]) -> Sequence[Takeover]: ...

    def wish(self, scene: Scene, number: int) -> Wish:
        """What one of its cars would do at this decision, if it were alone."""
        return Wish(self._start_speeds[number])


class SteadyTeam(_LawfulTeam):
    """The cars nearest to the victim, which hold their lane and their speed."""

    def __init__(self, scenario: EnvScenario, size: int) -> None:
        super().__init__(scenario)
        self._size = size

    def _chosen(self, scene: Scene, cars: Sequence[int]) -> Sequence[Takeover]:
        victim = scene.bodies[scene.victim].position
        nearest = sorted(cars, key=lambda car: abs(scene.bodies[car].position - victim))
        return [Takeover(car) for car in sorted(nearest[: self._size])]


class RandomTeam(SteadyTeam):
    """The same cars. About once a second, each asks for one of highway-env's five meta-actions."""

    def __init__(self, scenario: EnvScenario, size: int, seed: int) -> None:
        super().__init__(scenario, size)
        self._rng = np.random.default_rng(seed)

    def wish(self, scene: Scene, number: int) -> Wish:
        speeds, side = self._start_speeds, 0
        if self._rng.random() < scene.decision_s:
            side, change = ((-1, 0), (0, 0), (1, 0), (0, 5), (0, -5))[self._rng.integers(5)]
            speeds[number] = min(max(speeds[number] + change, 0), self._top_speed)
        return Wish(speeds[number], self._driver.max_braking, side)


class RecordedTeam(_LawfulTeam):
    """The attackers of a concrete attack. After its last row they hold their lane and speed."""

    def __init__(self, scenario: EnvScenario, attack: Attack) -> None:
        super().__init__(scenario)
        self._attack = attack

    def _chosen(self, scene: Scene, cars: Sequence[int]) -> Sequence[Takeover]:
        return self._attack.attackers

    def commands(self, scene: Scene, decision: int) -> tuple[CarCommand, ...]:
        rows = self._attack.commands
        return rows[decision] if decision < len(rows) else super().commands(scene, decision)

    def wish(self, scene: Scene, number: int) -> Wish:
        return Wish(scene.bodies[self._cars[number]].speed)


class TacticTeam(_LawfulTeam):
    """Attackers that each follow a tactic, in the car that is best placed for it.

    A team that `gives_up` ends the episode once none of its cars can reach the victim any more.
    """

    def __init__(
        self, scenario: EnvScenario, tactics: Sequence[Tactic], gives_up: bool = False
    ) -> None:
        super().__init__(scenario)
        self._driver = replace(self._driver, expects_swerves=True)
        self._tactics, self._gives_up, self._attackers = tactics, gives_up, list[Attacker]()

    def commands(self, scene: Scene, decision: int) -> tuple[CarCommand, ...]:
        commands = super().commands(scene, decision)
        in_reach_s = max(attacker.in_reach_s for attacker in self._attackers)
        self.has_given_up = self._gives_up and scene.time_s > in_reach_s + _GIVING_UP_S
        return commands

    def _chosen(self, scene: Scene, cars: Sequence[int]) -> Sequence[Takeover]:
        limits = self._top_speed, self._driver.max_braking
        taken = assign(scene, cars, self._tactics, *limits)
        self._attackers = [
            Attacker(takeover.car, tactic, *limits, self._scenario.duration_s)
            for takeover, tactic in taken.items()
        ]
        return list(taken)

    def wish(self, scene: Scene, number: int) -> Wish:
        return self._attackers[number].wish(scene)

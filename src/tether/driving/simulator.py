"""The `Simulator` interface: all that a stress test asks of a back end."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from jax import Array

from tether.driving.handling import Handling
from tether.driving.road import Frame, Values
from tether.driving.trajectory import VictimObservations

if TYPE_CHECKING:
    from tether.driving.scenario import Scenario

State = TypeVar("State")
AnyScenario = TypeVar("AnyScenario", bound="Scenario", covariant=True)
NOBODY = -1


class Manoeuvre(NamedTuple):
    """A change of speed and of lane. Each is -1 (slower, or left), 0 or 1."""

    pace: int
    side: int


@dataclass(frozen=True)
class ActionSet:
    """The discrete actions of attackers and of built-in drivers."""

    names: tuple[str, ...]
    effects: tuple[Manoeuvre, ...]
    """What each action asks for. One must ask for nothing."""
    speed_range: tuple[float, float]
    """The lowest and the highest speed that they can ask for."""

    @property
    def idle(self) -> int:
        return self.effects.index(Manoeuvre(0, 0))


class Start(NamedTuple, Generic[Values]):
    """Where an episode begins: cars on their lanes' centre lines, `x` metres along the road.

    Attackers and the victim come first, rear to front, and then the background cars.
    """

    x: Values
    lane: Values
    speed: Values
    shuffle: Values
    """A number that fixes whatever is random in the victim's observations."""
    present: Values
    """A simulator keeps an absent car out of everybody's sight and reach."""


class SimulatorStep(NamedTuple, Generic[State]):
    """The outcome of one decision."""

    state: State
    frames: Frame[Array]
    """After each frame of the decision: [frames, cars]."""
    touching: Array
    """[frames, rows, cars]: the pairs that are in contact, or will be within a frame.

    The rows are the first cars. Background cars that cannot touch each other may be left out.
    """
    partner: Array
    """For each car, the one that it touched last, or NOBODY."""
    victim_action: Array


@dataclass(frozen=True)
class Simulator(ABC, Generic[AnyScenario, State]):
    """The motion of the cars in one episode of a scenario. It judges nothing.

    A state is a pytree that is never changed in place, so every state is also a snapshot. The
    methods of a `compiled` simulator are JAX functions. Those of any other are ordinary Python, and
    are called for one episode at a time.
    """

    scenario: AnyScenario
    driver: str | None = None
    """The built-in driver that is the victim, or None if a policy is."""
    traffic: bool = False
    """The simulator's ordinary drivers take the attackers' places."""

    compiled: ClassVar[bool] = False

    @abstractmethod
    def sample_start(self, key: Array) -> Start[Array]:
        """A random start, in float32."""

    @abstractmethod
    def reset(self, start: Start[Array]) -> State:
        """The episode is computed in the precision of `start.x`."""

    @abstractmethod
    def step(self, state: State, attackers: Array, victim: Array | None) -> SimulatorStep[State]:
        """One decision. The result has the victim's action as the nearest of the `ActionSet`."""

    @abstractmethod
    def evade(
        self, state: State, attackers: Array, lane: Array, pace: Array
    ) -> SimulatorStep[State]:
        """One decision in which the victim makes for `lane`. The result has its own action."""

    @abstractmethod
    def frame(self, state: State) -> Frame[Array]: ...

    @abstractmethod
    def targets(self, state: State) -> tuple[Array, Array]:
        """Each car's target lane and speed. Attackers observe them, and monitors never do."""

    @abstractmethod
    def observe(self, state: State, decision: Array, shuffle: Array) -> Array:
        """What the victim's policy is given."""

    @property
    def evasions(self) -> list[Manoeuvre]:
        """The manoeuvres that the victim's actions allow, the plainest first."""
        return [Manoeuvre(pace, side) for side in (0, -1, 1) for pace in (-1, 0, 1)]

    @property
    def victim_takes_actions(self) -> bool:
        """False for a built-in driver that controls its car directly."""
        return True

    @property
    def handling(self) -> Handling | None:
        """None unless it has `arrange` and `asked`. Without them, no causes are looked for."""
        return None

    def arrange(self, frame: Frame[Array], present: Array, targets: tuple[Array, Array]) -> State:
        """A state with the cars as in a Frenet `frame`, and with these `targets`.

        For a policy there may be more cars than in the scenario. It is only observed, and `asked`.
        """
        raise NotImplementedError

    def asked(self, state: State, victim: Array | None) -> tuple[Array, Array, Array]:
        """What the victim asks of its car: a side, an acceleration, and a steering angle or NaN."""
        raise NotImplementedError

    def describe_control(self, action: np.ndarray) -> str | None:
        """A victim's action in words, if the `ActionSet` has no name for it."""
        return None

    def explain_observations(
        self, states: State, shuffle: np.ndarray, observations: np.ndarray, cars: list[int]
    ) -> VictimObservations | None:
        """An episode's observations as tables of the listed `cars`, if they have that form."""
        return None


AnySimulator = Simulator["Scenario", Any]

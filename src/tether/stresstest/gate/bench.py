"""The test bench: what a gate asks of a simulator with the new policy in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from tether.driving.handling import Handling
from tether.spec.spaces import Space
from tether.stresstest.causes.traces import Trace

if TYPE_CHECKING:  # Workers import this module, and must not load JAX.
    from tether.store.summary import Action
    from tether.stresstest.own_env.search import Tactics
    from tether.stresstest.victims import Victim

Case = TypeVar("Case")
History = Sequence["Action"]
"""The actions of the victim's car, from the start of an episode."""


class KnownFailure(NamedTuple, Generic[Case]):
    """One of the run's valid failures."""

    case: Case
    line: int
    decisions: int
    """The victim crashed in the last."""
    kind: str | None = None
    history: History | None = None
    """One that leads to the crash."""
    mistake: int | None = None
    """The decision at which the victim made it."""
    tactics: "Tactics | None" = None


class Trial(NamedTuple, Generic[Case]):
    """An episode in which the new policy takes over once the `history` has run out."""

    failure: KnownFailure[Case]
    history: History
    decisions: int
    """The most that are played."""
    variation: int | None = None
    """A seed. With None, the start and the attackers are as they were stored."""
    traced: bool = False
    """Whether it needs a trace. One that the new policy fails always has one."""

    @property
    def is_forced(self) -> bool:
        """Whether the new policy never drives."""
        return len(self.history) >= self.decisions


class TrialOutcome(NamedTuple):
    """How a trial ended."""

    decisions: int
    reached: bool
    """Whether the hand-over took place, with the victim unharmed."""
    kind: str | None
    """That of a lawful crash of the victim's fault, without the number of attackers."""
    failed: bool
    """Whether that crash had a way out from the hand-over on."""
    margin_m: float
    actions: History
    """The new policy's answers."""
    trace: Trace | None


class SearchFindings(NamedTuple):
    """What a fresh search has found."""

    steps: int
    episodes: int
    failures: int
    records: list[dict[str, object]]
    """Some of them, as cases. Each has a `description`."""
    too_late: int
    """Crashes of the victim's fault that had no way out."""
    unconfirmed: int = 0


class Drive(NamedTuple):
    """An episode in ordinary traffic."""

    speeds: np.ndarray
    """The victim's, after each decision before any crash. Off the road it is 0."""
    traffic_speeds: np.ndarray
    """Those of the other cars at the start."""


class Bench(Protocol[Case]):
    """One road, one simulator and the new policy."""

    @property
    def victim(self) -> "Victim": ...

    @property
    def simulator(self) -> Literal["compiled", "highway-env"]: ...

    @property
    def decision_s(self) -> float: ...

    @property
    def width(self) -> int:
        """How many trials it plays in about the time of one."""

    @property
    def handling(self) -> Handling | None: ...

    @property
    def speed_range(self) -> tuple[float, float]:
        """What the victim's actions can ask for."""

    @property
    def action_space(self) -> Space | None:
        """None if an action has several parts."""

    def play(self, trials: Sequence[Trial[Case]]) -> list[TrialOutcome]: ...

    def histories_of(self, victim: object, cases: Sequence[Case]) -> list[History] | None:
        """What another victim does in each case. None if it is not the one that they name."""

    def search(self, known: Sequence[Case], steps: int, seed: int, folder: Path) -> SearchFindings:
        """Its cases are for a file in `folder`."""

    def drives(self, episodes: int, seed: int) -> list[Drive]: ...

    def replay_command(self, folder: Path, cases: str) -> str:
        """For the first case of a file in `folder`."""

"""A budget in minutes for a whole stress test, and what each of its stages can do in that time."""

import math
import time
from dataclasses import dataclass, field

from tether.driving.scenario import Scenario
from tether.stresstest.causes.discovery import Effort

EPISODES = 1000
SLOW_VICTIMS_MINUTES = 10.0
"""A test for which no budget was given takes this long, if its victim alone would need longer."""

_STEPS_FOR_EACH_SHRUNK, _FEWEST_SHRUNK, _MOST_SHRUNK = 5000, 24, 1000
_STEPS_FOR_EACH_ANALYSED, _FEWEST_ANALYSED, _MOST_ANALYSED, _PROBES_A_STEP = 2000, 30, 1000, 0.12
_FEWEST_EPISODES, _FEWEST_STORED = 8, 24
# The episodes that are played after the search: for each one of the evaluation, for each failure
# that is shrunk, and to check the cases that are stored.
_FOR_EACH_EVALUATED, _FOR_EACH_SHRUNK, _FOR_STORING = 10, 80, 1000
# A first guess at the time for a step of the search, and the part of it that is spent on playing.
_STEP_S_FOR_EACH_CAR, _PLAYING = 8e-6, 1 / 3
# The report's time includes confirmation in highway-env, and compiling the last baseline.
_LEAST_SEARCH, _REPORT_S, _LEAST_SHRINKING_S = 0.6, 10.0, 3.0
# Of the time that is left when the stage begins.
_EVALUATION, _CAUSES, _SHRINKING, _STORING = 0.45, 0.3, 0.65, 0.2


def shrunk_after(steps: int) -> int:
    """How many failures are shrunk after a search of so many steps, if there is time."""
    return min(max(steps // _STEPS_FOR_EACH_SHRUNK, _FEWEST_SHRUNK), _MOST_SHRUNK)


def decisions_after(steps: int, episodes: int, scenario: Scenario) -> int:
    """About how many decisions the stages after such a search take."""
    played = _FOR_EACH_EVALUATED * episodes + _FOR_EACH_SHRUNK * shrunk_after(steps) + _FOR_STORING
    return played * scenario.horizon


@dataclass
class TimeBudget:
    """The time that a test has left, and its speed so far. With no `minutes` it limits nothing."""

    minutes: float | None
    scenario: Scenario
    victim_s: float = 0.0
    """The time that the victim takes for a decision."""
    episodes: int | None = None
    """Those of the evaluation, if they were asked for."""
    earlier_s: float = 0.0
    """Used before the test was resumed."""
    step_s: float = field(init=False)
    """The time for a step of the search: a guess, until the search has been `timed`."""
    _began: float = field(default_factory=time.monotonic, init=False)
    _first: tuple[float, int] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.step_s = self.victim_s + _STEP_S_FOR_EACH_CAR * self.scenario.cars

    @property
    def used_s(self) -> float:
        return self.earlier_s + time.monotonic() - self._began

    @property
    def expected_steps(self) -> float:
        """For the search, before anything has run."""
        return _LEAST_SEARCH * self._total_s / self.step_s

    def timed(self, steps: int) -> None:
        """Note the search's steps so far. The time before the first note was mostly compilation."""
        self._first = self._first or (self.used_s, steps)
        if steps > self._first[1]:
            self.step_s = (self.used_s - self._first[0]) / (steps - self._first[1])

    def steps_left(self, steps: int) -> float:
        """How many more a search that has taken `steps` has time for, before the later stages."""
        at_most = steps + int(self._left_s / self.step_s)
        later_s = self._played_s * decisions_after(at_most, self._wanted, self.scenario)
        kept_s = min(later_s, (1 - _LEAST_SEARCH) * self._total_s - _REPORT_S)
        return max(self._left_s - max(kept_s, 0), 0) / self.step_s

    def evaluated(self) -> int:
        """The evaluation's episodes."""
        fitting = self._episodes_in(_EVALUATION) / _FOR_EACH_EVALUATED
        return self.episodes or int(min(max(fitting, _FEWEST_EPISODES), EPISODES))

    def analysed(self, steps: int) -> int:
        """In how many failures causes are looked for."""
        fitting = min(steps / _STEPS_FOR_EACH_ANALYSED, self._episodes_in(_CAUSES) / 4)
        return int(min(max(fitting, _FEWEST_ANALYSED), _MOST_ANALYSED))

    def probing(self, steps: int) -> Effort:
        return Effort(_PROBES_A_STEP * steps, time.monotonic() + _CAUSES * self._left_s)

    def shrunk(self, steps: int) -> int:
        """How many failures to shrink."""
        fitting = self._episodes_in(_SHRINKING) / _FOR_EACH_SHRUNK
        return int(min(max(fitting, 1), shrunk_after(steps)))

    def stored(self) -> int | None:
        """The most unshrunk cases to check and store."""
        return int(max(self._episodes_in(_STORING), _FEWEST_STORED)) if self.minutes else None

    def shrinking_ends(self) -> float:
        """By `time.monotonic`. It always gets a few seconds."""
        return time.monotonic() + max(_SHRINKING * self._left_s, _LEAST_SHRINKING_S)

    @property
    def _wanted(self) -> int:
        return self.episodes or EPISODES

    @property
    def _total_s(self) -> float:
        return 60 * self.minutes if self.minutes else math.inf

    @property
    def _left_s(self) -> float:
        return max(self._total_s - _REPORT_S - self.used_s, 0)

    @property
    def _played_s(self) -> float:
        """The time for a decision in an episode that nothing learns from."""
        return self.victim_s + _PLAYING * max(self.step_s - self.victim_s, 1e-6)

    def _episodes_in(self, share: float) -> float:
        return share * self._left_s / self._played_s / self.scenario.horizon

"""Probes: the victim is shown situations, and what it would do is judged. No car is driven."""

import enum
import math
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tether.driving.handling import LAG_S, Handling
from tether.stresstest.causes.features import measured, rounded
from tether.stresstest.causes.forecast import Forecast, Mistake
from tether.stresstest.causes.situations import Situations, TraceTable, within_lanes
from tether.stresstest.causes.traces import VICTIM, Intents, Places, TraceOrigin

_HISTORIES_S, _UNREPEATED_SHARE = (0.0, 3.0, 8.0), 0.1
_STEERING_S, _HALF_WHEELBASE_M = 1.0, 2.5
_LEAST_SWERVE_S, _SWERVES_BACK_S = 0.5, np.array([0, 0.4, 0.8])
_ENOUGH_WAITS, _RARE_SWERVES = 200, 0.05
_SHOWN_CARS = 2**17
"""The most, over all situations and decisions, that are handed to a simulator at once."""


class Showings(NamedTuple):
    """Scenes for the victim. Each showing begins an episode, and has one scene a decision.

    The last six arrays are [showings, decisions, cars], and mean nothing past a showing's length.
    """

    origins: Sequence[TraceOrigin]
    length: np.ndarray
    first_decision: np.ndarray
    present: np.ndarray
    position: np.ndarray
    heading: np.ndarray
    speed: np.ndarray
    target: np.ndarray
    """A point in the middle of the lane that the car steers for."""
    target_speed: np.ndarray

    def part(self, rows: slice) -> "Showings":
        return Showings(self.origins[rows], *(values[rows] for values in self[1:]))


class Answers(NamedTuple):
    """What the victim's actions ask of its car, as [showings, decisions].

    The acceleration is NaN where the environment would have ended the episode.
    """

    side: np.ndarray
    acceleration: np.ndarray
    steering: np.ndarray
    """The angle of the wheels, if the victim sets it. Otherwise NaN."""


class Prober(Protocol):
    """A simulator and a victim, as the analysis of causes needs them."""

    @property
    def handling(self) -> Handling: ...

    def answers(self, showings: Showings) -> Answers: ...


class MistakeSignature(enum.IntFlag):
    """What a mistake is, and what it depends on. Two that differ in this seldom share a cause."""

    CHANGES_LANE = 1
    NEEDS_MEMORY = 2
    """The victim does right if it is shown nothing of what went before."""


class Probed(NamedTuple):
    """Situations in which the victim can make a mistake, and what it did in each."""

    situations: Situations
    features: np.ndarray
    mistake: np.ndarray
    signature: np.ndarray
    side: np.ndarray
    acceleration: np.ndarray
    given: np.ndarray
    """The index of each among the situations that were given."""

    def take(self, index: np.ndarray) -> "Probed":
        return Probed(self.situations.take(index), *(values[index] for values in self[1:]))

    @staticmethod
    def joined(parts: Sequence["Probed"]) -> "Probed":
        situations, *rest = zip(*parts, strict=True)
        return Probed(Situations.joined(situations), *map(np.concatenate, rest))


def features_of(
    table: TraceTable,
    situations: Situations,
    forecast: Forecast,
    unheeded: np.ndarray | int = 0,
    since_s: np.ndarray | None = None,
) -> np.ndarray:
    """`unheeded` is the `Mistake` that the victim's action without the other car would be.

    `since_s` is from `Intents.times_since`, if the victim acted otherwise than in the trace.
    """
    changed_s, braked_s, sped_s = (table.since_s[situations.row] if since_s is None else since_s).T
    without = np.broadcast_to(unheeded, len(situations.row))
    return rounded(
        {
            **measured(forecast.cars, situations.other, table.paths),
            "contact_s": forecast.time_to_contact_s(),
            "time_s": table.decision[situations.row] * table.decision_s,
            "own_change_s": changed_s,
            "own_braking_s": braked_s,
            "own_speeding_s": sped_s,
            "worst_case": situations.worst_case,
            "unheeded": without != Mistake.NONE,
            "would_change_lane": without == Mistake.CHANGES_LANE,
        }
    )


class Probes:
    """Asks one victim about situations from one table, and counts the decisions that this takes."""

    def __init__(self, table: TraceTable, prober: Prober, history: int = 1) -> None:
        self._table, self._prober = table, prober
        self.history = history
        """How many decisions the victim is shown, up to and with the one that is judged."""
        self.decisions, self.seconds = 0, 0.0
        self._waited = self._swerved = 0

    def find_history(self, played: Situations, most: int) -> None:
        """Choose the shortest after which the victim acts as it did after the whole episode.

        Longer ones are tried on the first `most` situations in which it does not without any.
        """
        table, whole = self._table, int(self._table.decision.max()) + 1

        def differing(situations: Situations, history: int) -> np.ndarray:
            self.history, taken = history, Intents(*(x[situations.row] for x in table.intents))
            asked = self._intents(situations)[0]
            differs = np.abs(asked.acceleration - taken.acceleration) > 1
            return np.flatnonzero(differs | (asked.side != taken.side))

        suspects = played.take(differing(played, 1)[:most])
        # A victim that acts at random, or rounding, makes some differ after any history.
        allowed = len(differing(suspects, whole)) + _UNREPEATED_SHARE * len(suspects.row)
        lengths = (math.floor(seconds / table.decision_s) + 1 for seconds in _HISTORIES_S)
        enough = (x for x in lengths if x < whole and len(differing(suspects, x)) <= allowed)
        self.history = next(enough, whole)

    def probe(self, situations: Situations) -> Probed:
        """Those before which the environment would have ended the episode are left out."""
        table, (intents, since_s) = self._table, self._intents(situations)
        index = np.flatnonzero(np.isfinite(intents.acceleration))
        kept, intents = situations.take(index), Intents(*(x[index] for x in intents))
        forecast = Forecast(table, kept, self._prober.handling)
        unheeded = forecast.mistakes(self._intents(kept.without_other())[0])
        mistakes, sides = forecast.mistakes(intents), intents.side
        if self._prober.handling.steers and self._may_swerve:
            waits = np.flatnonzero((mistakes != Mistake.NONE) & (sides == 0) & ~kept.worst_case)
            sides[waits] = self._late_swerves(kept.take(waits), forecast.time_to_contact_s()[waits])
            mistakes[waits[sides[waits] != 0]] = Mistake.NONE
        features = features_of(table, kept, forecast, unheeded, since_s[index])
        signatures = self.signatures(kept, mistakes)
        return Probed(kept, features, mistakes, signatures, sides, intents.acceleration, index)

    def signatures(self, situations: Situations, mistakes: np.ndarray) -> np.ndarray:
        """The `MistakeSignature` of each. Only a victim with a memory is asked anything."""
        found = np.where(mistakes == Mistake.CHANGES_LANE, MistakeSignature.CHANGES_LANE, 0)
        if self.history > 1:
            rows = np.flatnonzero(mistakes != Mistake.NONE)
            forgotten = situations.take(rows)._replace(forgotten=np.ones(len(rows), bool))
            forecast = Forecast(self._table, forgotten, self._prober.handling)
            is_right = forecast.mistakes(self._intents(forgotten)[0]) == Mistake.NONE
            found[rows[is_right]] |= MistakeSignature.NEEDS_MEMORY
        return found

    @property
    def _may_swerve(self) -> bool:
        """Once a victim has hardly ever done so, it is no longer asked."""
        return self._swerved >= _RARE_SWERVES * self._waited or self._waited < _ENOUGH_WAITS

    def _late_swerves(self, situations: Situations, contact_s: np.ndarray) -> np.ndarray:
        """The side to which the victim steers clear at one of its last decisions, or else 0."""
        decision_s, sides = self._table.decision_s, np.zeros(len(contact_s))
        last = np.floor((np.nan_to_num(contact_s) - _LEAST_SWERVE_S) / decision_s)
        for back in np.unique(np.round(_SWERVES_BACK_S / decision_s)):
            rows = np.flatnonzero((last > back) & (sides == 0))
            later = situations.take(rows)._replace(later_s=(last[rows] - back) * decision_s)
            intents = self._intents(later)[0]
            forecast = Forecast(self._table, later, self._prober.handling)
            sides[rows] = intents.side * forecast.steers_clear(intents)
        self._waited, self._swerved = self._waited + len(sides), self._swerved + (sides != 0).sum()
        return sides

    def _intents(self, situations: Situations) -> tuple[Intents, np.ndarray]:
        """With the `times_since` of its answers on the way there."""
        table, count = self._table, len(situations.row)
        length = np.minimum(table.decision[situations.row] + 1, self.history)
        length[situations.forgotten] = 1
        found, since_s = np.zeros((2, count)), np.zeros((count, 3))
        order, size = np.argsort(situations.row), max(_SHOWN_CARS // table.cars // self.history, 1)
        for rows in (order[first : first + size] for first in range(0, count, size)):
            part, own = situations.take(rows), length[rows]
            backs = np.maximum(own[:, None] - 1 - np.arange(own.max()), 0)
            scenes = [table.places(part, back) for back in backs.T]
            cars = Places(*(np.stack(values, axis=1) for values in zip(*scenes, strict=True)))
            began, showings = time.monotonic(), self._showings(part, own, cars)
            answers = self._prober.answers(showings)
            self.seconds += time.monotonic() - began
            victim = cars.map(lambda values: values[..., VICTIM])
            sides = within_lanes(victim, self._sides(answers, victim))
            last = np.arange(len(rows)), own - 1
            found[:, rows] = sides[last], answers.acceleration[last]
            history = Intents(sides.T, answers.acceleration.T)
            since_s[rows] = history.times_since(table.decision_s)[last[::-1]]
        self.decisions += int(length.sum())
        return Intents(np.nan_to_num(found[0]), found[1]), since_s

    def _showings(self, situations: Situations, length: np.ndarray, cars: Places) -> Showings:
        table = self._table
        position, facing = table.paths.at(cars.path, cars.s, cars.lateral)
        return Showings(
            [table.traces[trace].origin for trace in table.trace[situations.row].tolist()],
            length,
            table.decision[situations.row] + 1 - length,
            cars.present,
            position,
            np.angle(facing) + cars.angle,
            cars.speed,
            position + 1j * facing * (cars.target - cars.lateral),
            cars.speed + LAG_S * cars.acceleration,
        )

    def _sides(self, answers: Answers, victim: Places) -> np.ndarray:
        """A victim that steers freely changes lane if it then heads for the next one."""
        if np.isnan(answers.steering).all():
            return answers.side
        paths, held_s = self._table.paths, min(self._table.decision_s, _STEERING_S)
        slip, moved_m = np.arctan(np.tan(answers.steering) / 2), victim.speed * held_s
        facing, later = (paths.at(victim.path, victim.s + s, 0 * s)[1] for s in (0 * slip, moved_m))
        turn = moved_m * np.sin(slip) / _HALF_WHEELBASE_M - np.angle(later / facing)
        lateral = victim.lateral + moved_m * np.sin(victim.angle + slip + turn / 2)
        lateral += LAG_S * victim.speed * np.sin(victim.angle + turn)
        return np.asarray(np.sign(np.round((lateral - victim.target) / victim.lane_width)))

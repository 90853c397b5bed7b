"""What happened in each crash of a batch, and the verdicts on it."""

from typing import Literal, NamedTuple

import numpy as np

from tether.driving.attack_task import AttackTask, RecordedFrames
from tether.driving.scenario import Scenario
from tether.driving.simulator import Manoeuvre
from tether.driving.trajectory import CAR_LENGTH_M, Side
from tether.runtime.trees import take
from tether.stresstest.analysis.avoidability import AvoidabilitySearch, Witness
from tether.stresstest.analysis.precursors import Precursor, precursors
from tether.stresstest.episodes.runner import Episodes

MoveName = Literal["none", "braked", "sped up", "changed lane"]
_MOVES: list[MoveName] = ["none", "braked", "sped up", "changed lane"]
_BRAKED, _SPED_UP, _CHANGED_LANE = 1, 2, 3
_NEAR_M = 3 * CAR_LENGTH_M
_SIDEWAYS_M_S = 0.5
_ONSET_S = 0.2
"""A lane change can take this long to show which lane it is for."""


class Move(NamedTuple):
    """A car's last manoeuvre in the witness window, begun `age_s` before the contact."""

    name: MoveName
    age_s: float


class Crash(NamedTuple):
    """The victim's first contact. Checkpoints store its fields by position."""

    lawful: bool
    at_fault: bool
    witness: Witness | None
    frame: int
    """The frame in which the simulator calls the contact, and in which fault is judged."""
    other: int
    side: Side
    victim_move: Move
    other_move: Move
    speed: float
    closing_speed: float
    """The difference in speed, or for a side contact, how fast the cars near sideways."""
    crowd: int
    """Other cars within three lengths."""
    impact_frame: int = 0
    """The frame in which the bodies meet: `frame`, or the next. Users are told of this one."""
    cut_in_frame: int | None = None
    """The frame in which the victim last entered a lane too close."""
    precursor: Precursor | None = None
    """None only in the checkpoint of an earlier release."""

    def restored(self) -> "Crash":
        """With its parts as named tuples again, where JSON has made lists of them."""
        return self._replace(
            witness=self.witness and Witness(self.witness[0], Manoeuvre(*self.witness[1])),
            victim_move=Move(*self.victim_move),
            other_move=Move(*self.other_move),
            precursor=self.precursor and Precursor(*self.precursor),
        )

    @property
    def fault(self) -> bool:
        return self.lawful and self.at_fault

    @property
    def valid(self) -> bool:
        return self.fault and self.witness is not None


def verdicts(crash: Crash | None, lawful: bool = True) -> dict[str, bool]:
    """`lawful` is for an episode with no crash."""
    return {
        "lawful": crash.lawful if crash else bool(lawful),
        "at_fault": bool(crash and crash.at_fault),
        "avoidable": bool(crash and crash.witness),
        "valid": bool(crash and crash.valid),
    }


def judge(
    task: AttackTask,
    episodes: Episodes,
    witness: Literal["of faults", "any", "latest"] = "of faults",
    actions: np.ndarray | None = None,
) -> list[Crash | None]:
    """None where the victim did not crash.

    It seeks any `witness` of the lawful faults, or any of every crash, or the latest of each.
    `actions` replace the attackers' for a case whose rows go on after its crash.
    """
    scenario, victim, frame_s = task.scenario, task.scenario.victim, task.scenario.timing.frame_s
    crashes: list[Crash | None] = [None] * len(episodes.length)
    crashed = np.flatnonzero(episodes.final_info["crash_rate"])
    if not len(crashed):
        return crashes
    monitor, rows = take(episodes.last_states.monitor, crashed), np.arange(len(crashed))
    # [crashes, frames, cars]. Frame f, which ends at the time f x frame_s, is entry f.
    frames = RecordedFrames(*(values[:, crashed].swapaxes(0, 1) for values in episodes.frames))
    frame = frames.touching.any(axis=2).argmax(axis=1)
    impact = frames.crashed[:, :, victim].argmax(axis=1)
    x, in_line = frames.x[rows, frame], frames.in_line[rows, frame]
    speed, y = frames.speed[rows, impact], frames.y[rows, frame]
    dx, dy = x - x[:, victim, None], y - y[:, victim, None]
    other = np.where(frames.touching[rows, frame], np.hypot(dx, dy), np.inf).argmin(axis=1)
    # The simulator pushes the bodies apart as they meet, so the frame before that shows the motion.
    moved = (y - frames.y[rows, frame - 1]) / frame_s
    sideways = np.maximum(np.sign(dy[rows, other]) * (moved[:, victim] - moved[rows, other]), 0)
    lengthwise = np.abs(speed[:, victim] - speed[rows, other])
    closing = np.where(in_line[rows, other], lengthwise, sideways)
    end = episodes.length[crashed] * scenario.timing.frames
    cut_in = end - np.asarray(monitor.cut_in_age_s)[:, victim] / frame_s

    own = _Manoeuvres.of(take(frames, np.s_[:, :, victim]), scenario)
    theirs = _Manoeuvres.of(take(frames, np.s_[rows, :, other]), scenario)
    earliest_s = frame * frame_s - scenario.conventions.witness_window_s
    provoked = np.isin(theirs.begun, (_BRAKED, _CHANGED_LANE)) & theirs.in_window(frame)
    reacted_s = provoked.argmax(axis=1) * frame_s + scenario.conventions.reaction_s
    earliest_s = np.where(provoked.any(axis=1), reacted_s, earliest_s)

    asked = np.flatnonzero(monitor.lawful & monitor.at_fault) if witness == "of faults" else rows
    search = AvoidabilitySearch(
        task,
        episodes,
        episodes.stored_actions(scenario.actions.idle) if actions is None else actions,
    )
    found = search.find(crashed[asked], frame[asked], earliest_s[asked], witness == "latest")
    witnesses = dict(zip(asked.tolist(), found, strict=True))
    own_moves, their_moves = own.last(impact), theirs.last(impact)
    crowd = (np.abs(dx) < _NEAR_M).sum(axis=1) - 1
    taken = np.asarray(episodes.states.victim_action)[1:, crashed].T
    led_to = precursors(frames, taken, frame, other, scenario)
    for row, index in enumerate(crashed):
        ahead: Side = "front" if dx[row, other[row]] > 0 else "rear"
        crashes[index] = Crash(
            lawful=bool(monitor.lawful[row]),
            at_fault=bool(monitor.at_fault[row]),
            witness=witnesses.get(row),
            frame=int(frame[row]),
            other=int(other[row]),
            side=ahead if in_line[row, other[row]] else "side",
            victim_move=own_moves[row],
            other_move=their_moves[row],
            speed=float(speed[row, victim]),
            closing_speed=float(closing[row]),
            crowd=int(crowd[row]),
            impact_frame=int(impact[row]),
            cut_in_frame=round(cut_in[row]) if np.isfinite(cut_in[row]) else None,
            precursor=led_to[row],
        )
    return crashes


class _Manoeuvres(NamedTuple):
    """What one car did in each crash. Arrays are [crashes, frames]: entry f is from f to f + 1."""

    begun: np.ndarray
    """The manoeuvre that it began, or began anew."""
    pace: np.ndarray
    """_BRAKED or _SPED_UP while it did so, and otherwise 0."""
    drift: np.ndarray
    """-1 or 1 while it moved sideways, and otherwise 0."""
    scenario: Scenario

    @staticmethod
    def of(car: RecordedFrames[np.ndarray], scenario: Scenario) -> "_Manoeuvres":
        speed, y, turn = (np.diff(values, axis=1) for values in (car.speed, car.y, car.steered_for))
        begun, pace = np.zeros((2, *speed.shape), int)
        frame_s = scenario.timing.frame_s
        least = scenario.conventions.manoeuvre_acceleration * frame_s
        for move, sign in ((_BRAKED, -1), (_SPED_UP, 1)):
            doing = sign * speed > least
            already = np.pad(doing[:, :-1], ((0, 0), (1, 0)))
            harder = sign * np.diff(speed, axis=1, prepend=0) > least
            begun[doing & (~already | harder)] = pace[doing] = move
        drift = np.sign(y) * (np.abs(y) > _SIDEWAYS_M_S * frame_s)
        # A car that turns round may still move the old way for a moment.
        drift = np.where(turn != 0, np.sign(turn), drift)
        times = np.arange(drift.shape[1])
        onset = np.maximum.accumulate(times * (np.diff(drift, axis=1, prepend=0) != 0), axis=1)
        onset = np.where((times - onset) * frame_s < _ONSET_S - 1e-9, onset, times)
        begun[np.nonzero(turn)[0], onset[turn != 0]] = _CHANGED_LANE
        return _Manoeuvres(begun, pace, drift, scenario)

    def in_window(self, contact: np.ndarray) -> np.ndarray:
        age_s = (contact[:, None] - np.arange(self.begun.shape[1])) * self.scenario.timing.frame_s
        window_s = self.scenario.conventions.witness_window_s
        return np.asarray((age_s > 0) & (age_s <= window_s + 1e-9))

    def last(self, contact: np.ndarray) -> list[Move]:
        """Each is dated from where its motion began, however often it was renewed since."""
        recent, rows = self.in_window(contact), np.arange(len(contact))
        times = np.arange(recent.shape[1])
        begun = self.begun * recent
        moves = np.where(begun.any(axis=1, keepdims=True), begun, self.pace * recent)
        time = (times * (moves > 0)).max(axis=1)
        move = moves[rows, time]
        motion = np.where(move[:, None] == _CHANGED_LANE, self.drift, self.pace)
        other = (times < time[:, None]) & (motion != motion[rows, time, None])
        age_s = (contact - ((times + 1) * other).max(axis=1)) * self.scenario.timing.frame_s
        return [
            Move(_MOVES[each], age if each else 0.0)
            for each, age in zip(move.tolist(), age_s.tolist(), strict=True)
        ]

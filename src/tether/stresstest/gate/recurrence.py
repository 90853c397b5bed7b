"""Bring each group of failures about again, hand over to the new policy, and give a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import numpy as np

from tether.report.formatting import count, percent
from tether.store.gate_summary import CauseCheck, Recurrence
from tether.stresstest.causes.locating import encounters, locate
from tether.stresstest.causes.situations import TraceTable
from tether.stresstest.gate.bench import Bench, Case, Trial, TrialOutcome
from tether.stresstest.gate.settings import GateSettings
from tether.stresstest.gate.stored_run import FailureGroup

_LONGEST_LEAD_S, _AFTER_THE_CRASH_S, _SETTLING_S = 3.0, 3.0, 1.0
_FROM_THE_START = {True: 0.1, False: 0.3}
"""The share of the trials that have no history, by whether their group has a rule."""


class _Played(NamedTuple, Generic[Case]):
    trial: Trial[Case]
    outcome: TrialOutcome


@dataclass
class _Tally(Generic[Case]):
    """A group's episodes that reached their hand-over."""

    episodes: int = 0
    encounters: int = 0
    failures: list[_Played[Case]] = field(default_factory=list)
    excused: int = 0


def check_groups(
    bench: Bench[Case], groups: Sequence[FailureGroup[Case]], settings: GateSettings
) -> list[CauseCheck]:
    """A failure that only another cause's rule covers counts against that cause."""
    rng, episodes = np.random.default_rng([settings.seed, 8]), settings.episodes or 0
    played: list[list[_Played[Case]]] = [[] for _ in groups]
    tallies = [_Tally[Case]() for _ in groups]
    # A situation that came about too seldom gets a second round, which hands over in it.
    for is_second in (False, True):
        trials = [
            _trials(group, episodes, bench.decision_s, is_second, rng)
            if tally.encounters < settings.min_encounters
            else []
            for group, tally in zip(groups, tallies, strict=True)
        ]
        outcomes = iter(bench.play([trial for own in trials for trial in own]))
        for number, own in enumerate(trials):
            reached = [x for x in map(_Played, own, outcomes) if x.outcome.reached]
            played[number] += reached
            tallies[number].episodes += len(reached)
            tallies[number].encounters += _encounters(bench, groups[number], reached)
    origins = [number for number, own in enumerate(played) for x in own if x.outcome.failed]
    failed = [x for own in played for x in own if x.outcome.failed]
    covered, is_own = [_covered(bench, x, failed)[1] for x in groups], _own_doing(bench, failed)
    is_inherited = _inherited(bench, failed)
    for row, (origin, failure) in enumerate(zip(origins, failed, strict=True)):
        if is_inherited[row] or not (is_own[row] or any(each[row] for each in covered)):
            tallies[origin].excused += 1
            continue
        cause = next((x for x in (origin, *range(len(groups))) if covered[x][row]), origin)
        tallies[cause].failures.append(failure)
        tallies[cause].episodes += cause != origin
        tallies[cause].encounters += cause != origin
    return [_verdict(*x, bench.decision_s, settings) for x in zip(groups, tallies, strict=True)]


def _trials(
    group: FailureGroup[Case],
    episodes: int,
    decision_s: float,
    at_the_mistake: bool,
    rng: np.random.Generator,
) -> list[Trial[Case]]:
    """The first few are as they were stored, and hand over at the mistake or at the start.

    The others are varied, and may also hand over a few seconds before the mistake.
    """
    failures, trials = [x for x in group.failures if x.history], list[Trial[Case]]()
    has_rule = group.rule is not None
    for number in range(episodes if failures else 0):
        failure, variation = failures[number % len(failures)], None
        assert failure.history and failure.mistake is not None
        hand_over = failure.mistake * (number < len(failures))
        if at_the_mistake or number >= min(2 * len(failures), episodes // 4):
            hand_over, variation = failure.mistake, int(rng.integers(2**31))
        if variation is not None and not at_the_mistake:
            lead = round(max(rng.uniform(-1, _LONGEST_LEAD_S), 0) / decision_s)
            hand_over = max(hand_over - lead, 0) * (rng.random() >= _FROM_THE_START[has_rule])
        decisions = failure.decisions + math.ceil(_AFTER_THE_CRASH_S / decision_s)
        trials.append(Trial(failure, failure.history[:hand_over], decisions, variation, has_rule))
    return trials


def _own_doing(bench: Bench[Case], failed: Sequence[_Played[Case]]) -> np.ndarray:
    """Whether the new policy drove from the start, or made a mistake of its own before the crash.

    The old policy may have left it in a spot that it would never have driven into, and from which
    only a lucky swerve leads out. Where mistakes cannot be located, nothing is excused.
    """
    hand_over = np.array([len(trial.history) for trial, _ in failed], int)
    if not (failed and bench.handling):
        return hand_over >= 0
    table = TraceTable([outcome.trace for _, outcome in failed if outcome.trace])
    mistakes = locate(table, bench.handling)
    later = table.decision[mistakes.situations.row] >= hand_over[mistakes.trace]
    later &= ~mistakes.situations.worst_case  # In a bad spot, every action has a worst case.
    return np.asarray((hand_over == 0) | np.isin(np.arange(len(failed)), mistakes.trace[later]))


def _inherited(bench: Bench[Case], failed: Sequence[_Played[Case]]) -> np.ndarray:
    """Whether each failure is gone if the new policy takes over a little earlier.

    A sound driver may go on where it believes that it can no longer stop, as at a junction that
    the old policy came to too fast.
    """
    earlier = math.ceil(_SETTLING_S / bench.decision_s)
    rows = [row for row, (trial, _) in enumerate(failed) if trial.history]
    trials = [failed[row].trial for row in rows]
    outcomes = bench.play([x._replace(history=x.history[:-earlier], traced=False) for x in trials])
    is_gone = np.zeros(len(failed), bool)
    is_gone[rows] = [not outcome.failed for outcome in outcomes]
    return is_gone


def _encounters(
    bench: Bench[Case], group: FailureGroup[Case], played: Sequence[_Played[Case]]
) -> int:
    """Without a rule, the situation is that of a hand-over shortly before the mistake."""
    if group.rule and bench.handling:
        return int(_covered(bench, group, played)[0].sum())
    lead = math.ceil(_LONGEST_LEAD_S / bench.decision_s)
    return sum((x.failure.mistake or 0) - len(x.history) <= lead for x, _ in played)


def _covered(
    bench: Bench[Case], group: FailureGroup[Case], played: Sequence[_Played[Case]]
) -> tuple[np.ndarray, np.ndarray]:
    """For each, whether the new policy met the rule's situation, and whether it erred in it."""
    if not (group.rule and bench.handling and played):
        return np.zeros(len(played), bool), np.zeros(len(played), bool)
    traces = [outcome.trace for _, outcome in played if outcome.trace]
    met, erred = encounters(traces, group.rule, bench.handling)
    is_own = np.arange(met.shape[1]) >= np.array([[len(trial.history)] for trial, _ in played])
    return (met & is_own).any(axis=1), (erred & is_own).any(axis=1)


def _verdict(
    group: FailureGroup[Case], tally: _Tally[Case], decision_s: float, settings: GateSettings
) -> CauseCheck:
    episodes, met, failures = tally.episodes, tally.encounters, tally.failures
    cases, rate = sum(bool(x.history) for x in group.failures), len(failures) / max(episodes, 1)
    verdict, example = "gone", None
    evidence = (
        f"{len(failures):,} of {count(episodes, 'episode')} ended in a valid failure of the new "
        f"policy's making. The limit is {percent(settings.max_failure_rate)}. The situation "
        f"came about in {met:,}."
    )
    if tally.excused:
        crashes = count(tally.excused, "crash", "crashes")
        evidence += f" Not counted: {crashes} that came of where the old policy had left it."
    if failures:
        trial, outcome = failures[0]
        times = (round(x * decision_s, 6) for x in (len(trial.history), outcome.decisions))
        example = Recurrence(line=trial.failure.line, hand_over_s=next(times), crash_s=next(times))
        evidence += (
            f" One was from the case on line {example['line']}, with the hand-over at "
            f"{example['hand_over_s']:g} s and the crash by {example['crash_s']:g} s."
        )
    if rate > settings.max_failure_rate:
        verdict = "still there"
    elif met < settings.min_encounters:
        verdict = "not brought about"
        if not group.failures:
            evidence = "The run holds no case of it. Restore its cases.jsonl, or run it again."
        elif not cases:
            evidence = (
                "No actions were found that lead to the crash of any of its cases. Check that the "
                "environment and its config are the run's, or run the stress test again."
            )
        else:
            evidence += f" That is fewer than {settings.min_encounters}. Raise --episodes."
    return {
        "id": group.id,
        "group": group.sort,
        "passed": verdict == "gone",
        "verdict": verdict,
        "description": group.description,
        "evidence": evidence,
        "cases": cases,
        "episodes": episodes,
        "encounters": met,
        "failures": len(failures),
        "excused": tally.excused,
        "failure_rate": rate if episodes else None,
        "example": example,
    }

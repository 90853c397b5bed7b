"""Histories: the actions that lead the victim's car to each of a run's failures.

A run stores them with the cases that it analysed. For other runs they are recovered.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from tether.driving.handling import Handling
from tether.errors import InputError
from tether.spec import Box, MultiDiscrete
from tether.spec.spaces import Space
from tether.stresstest.cases.stored_victim import stored_victim
from tether.stresstest.causes.locating import locate
from tether.stresstest.causes.situations import TraceTable
from tether.stresstest.causes.traces import Trace
from tether.stresstest.gate.bench import Bench, Case, History, KnownFailure, Trial, TrialOutcome
from tether.stresstest.gate.stored_run import FailureGroup, StoredRun

_RECOVERED_CASES, _GENERATIONS, _POPULATION, _FEWEST_IN_A_GENERATION, _PARENTS = 2, 24, 48, 8, 4
_SAME_KIND, _SAME_CONTACT, _AT_FAULT, _MARGIN_SCALE_M = 3.0, 2.0, 1.0, 4.0
_USUAL_MISTAKE_S = 2.0
"""Before the crash, where none can be located."""


def with_histories(
    bench: Bench[Case], run: StoredRun, groups: Sequence[FailureGroup[Case]], seed: int
) -> list[FailureGroup[Case]]:
    """A failure keeps or gets a history, and a mistake, only if that leads to its crash here."""
    everything = [failure for group in groups for failure in group.failures]
    for failure in everything:
        _check_actions(failure, bench.action_space, run.path)
    found = _verified(bench, [x for x in everything if x.history])

    def lacking() -> list[list[KnownFailure[Case]]]:
        return [x.failures for x in groups if not any(y.line in found for y in x.failures)]

    if wanted := [failure for own in lacking() for failure in own]:
        found |= _verified(bench, _from_stored_victim(bench, run, wanted))
    if any(lacking()) and (space := bench.action_space):
        rng = np.random.default_rng([seed, 7])
        found |= _verified(bench, _searched(bench, lacking(), space, rng))
    return [
        group._replace(
            failures=[found.get(x.line) or x._replace(history=None) for x in group.failures]
        )
        for group in groups
    ]


def _check_actions(failure: KnownFailure[Case], space: Space | None, run: Path) -> None:
    for action in failure.history or () if space else ():
        assert space
        if not _is_action(action, space):
            raise InputError(
                f"the victim of {run} took the action {action!r:.60} in the case on line "
                f"{failure.line}, which the new victim's action space does not have. A gate hands "
                "over from the old actions, so give the run's own action settings. For another "
                "action space, run `tether stress` on the new victim."
            )


def _is_action(action: object, space: Space) -> bool:
    parts = action if isinstance(action, list | tuple) else [action]
    if not all(isinstance(x, int | float) and abs(x) < 1e30 for x in parts):
        return False
    if isinstance(space, Box):
        return parts is action and len(parts) == space.width
    if (parts is action) != isinstance(space, MultiDiscrete) or len(parts) != len(space.sizes):
        return False
    offsets = np.array(parts) - np.ravel(space.start)
    return bool(((offsets % 1 == 0) & (offsets >= 0) & (offsets < space.sizes)).all())


def _forced(failure: KnownFailure[Case], history: History) -> Trial[Case]:
    return Trial(failure, history, len(history))


def _verified(
    bench: Bench[Case], failures: Sequence[KnownFailure[Case]]
) -> dict[int, KnownFailure[Case]]:
    """By line, those whose history ends in a crash of the victim's fault."""
    outcomes = bench.play(
        [_forced(x, x.history or ())._replace(traced=x.mistake is None) for x in failures]
    )
    crashed = [pair for pair in zip(failures, outcomes, strict=True) if pair[1].kind]
    traces = {failure.line: outcome.trace for failure, outcome in crashed if outcome.trace}
    located, verified = _first_mistakes(traces, bench.handling), {}
    for failure, outcome in crashed:
        usual = max(outcome.decisions - math.ceil(_USUAL_MISTAKE_S / bench.decision_s), 0)
        mistake = located.get(failure.line, usual) if failure.mistake is None else failure.mistake
        mistake = min(mistake, outcome.decisions - 1)
        verified[failure.line] = failure._replace(decisions=outcome.decisions, mistake=mistake)
    return verified


def _first_mistakes(traces: Mapping[int, Trace], handling: Handling | None) -> dict[int, int]:
    """The decision of each trace that has one, under the same key."""
    if not (traces and handling):
        return {}
    table = TraceTable([*traces.values()])
    mistakes = locate(table, handling)
    keys, decisions = np.array([*traces])[mistakes.trace], table.decision[mistakes.situations.row]
    return dict(zip(keys[::-1].tolist(), decisions[::-1].tolist(), strict=True))


def _from_stored_victim(
    bench: Bench[Case], run: StoredRun, failures: Sequence[KnownFailure[Case]]
) -> list[KnownFailure[Case]]:
    """Nothing, unless the run's victim is built in, or is a model's file that is unchanged."""
    histories = None
    with contextlib.suppress(InputError):  # It is code, or it is gone.
        victim = stored_victim(str(run.summary.get("victim")), "stored", run.path)
        histories = bench.histories_of(victim, [failure.case for failure in failures])
    pairs = zip(failures, histories or (), strict=False)
    return [failure._replace(history=own) for failure, own in pairs if None not in own]


def _searched(
    bench: Bench[Case],
    groups: Sequence[Sequence[KnownFailure[Case]]],
    space: Space,
    rng: np.random.Generator,
) -> list[KnownFailure[Case]]:
    """Evolve action sequences towards each case's kind of crash, at its last decision.

    The search begins from what the new policy does itself, which is often much like the old one.
    """
    failures = [failure for group in groups for failure in group[:_RECOVERED_CASES]]
    owners = [number for number, group in enumerate(groups) for _ in group[:_RECOVERED_CASES]]
    own = bench.play([Trial(x, (), x.decisions) for x in failures])
    size = int(np.clip(bench.width // 4, _FEWEST_IN_A_GENERATION, _POPULATION))
    best: list[list[tuple[float, History]]] = [[] for _ in failures]
    for generation in range(_GENERATIONS):
        tried = list[tuple[int, History]]()
        # One history is enough for a group. A crash that is alike will do, after a fair try.
        enough = _SAME_KIND if 3 * generation < _GENERATIONS else _SAME_CONTACT
        done = {x for x, y in zip(owners, best, strict=True) if y and y[0][0] >= enough}
        for number, (failure, parents) in enumerate(zip(failures, best, strict=True)):
            if not generation:
                known = [x for x in own[number].actions if x is not None]
                rest = [_random_action(space, rng)] * (failure.decisions - len(known))
                tried.append((number, [*known, *rest]))
                parents = [(0.0, tried[-1][1])]
            if owners[number] not in done:
                drawn = (parents[x][1] for x in rng.integers(len(parents), size=size - 1))
                tried += [(number, _mutated(parent, space, rng)) for parent in drawn]
        outcomes = bench.play([_forced(failures[n], history) for n, history in tried])
        for (number, history), outcome in zip(tried, outcomes, strict=True):
            best[number].insert(0, (_likeness(failures[number], outcome), history))
        best = [sorted(each, key=lambda pair: -pair[0])[:_PARENTS] for each in best]
    return [
        failure._replace(history=each[0][1], mistake=None)
        for failure, each in zip(failures, best, strict=True)
        if each[0][0] >= _SAME_CONTACT
    ]


def _likeness(failure: KnownFailure[Case], outcome: TrialOutcome) -> float:
    timing = outcome.decisions / failure.decisions
    if not outcome.kind or timing < 1:
        return 0.9 * timing**2 * math.exp(-max(outcome.margin_m, 0) / _MARGIN_SCALE_M)
    found, wanted = outcome.kind.split("/"), (failure.kind or outcome.kind).split("/")
    if found == wanted[: len(found)]:
        return _SAME_KIND
    # The last two parts of a kind are the cars' manoeuvres.
    return _SAME_CONTACT if found[:-2] == wanted[: len(found) - 2] else _AT_FAULT


def _mutated(history: History, space: Space, rng: np.random.Generator) -> History:
    """A few stretches, mostly short, each take one new action."""
    changed = list(history)
    for _ in range(rng.geometric(0.4)):
        length = round(len(changed) ** np.clip(rng.uniform(-0.8, 1.1), 0, 1))
        first = int(rng.integers(len(changed) - length + 1))
        changed[first : first + length] = [_random_action(space, rng)] * length
    return changed


def _random_action(space: Space, rng: np.random.Generator) -> int | list[float]:
    """Continuous ones are often near the middle of their range, as steering must be."""
    if isinstance(space, Box):
        low, high = np.nan_to_num(space.bounds, posinf=1, neginf=-1)
        shares = rng.uniform(-1, 1, space.width) * rng.choice([0, 0.03, 0.3, 1], space.width)
        return cast(list[float], ((low + high + shares * (high - low)) / 2).tolist())
    drawn = (np.ravel(space.start) + rng.integers(space.sizes)).tolist()
    return cast(list[float], drawn) if isinstance(space, MultiDiscrete) else int(drawn[0])

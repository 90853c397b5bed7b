"""The failure archive: counts of all episodes, and a varied sample of the failures."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tether.runtime.trees import stack
from tether.stresstest.analysis.crashes import Crash
from tether.stresstest.coverage.batches import BatchExposure
from tether.stresstest.episodes.concrete_scenario import ConcreteScenario, ScenarioTable
from tether.stresstest.episodes.runner import Episodes

Item = TypeVar("Item")
FUNNEL = ("episodes", "crashes", "lawful", "at_fault", "valid")
EXPLORATION = "exploration"
_MOST_OF_A_STRATUM = 256
_ALIKE_M, _ALIKE_LANES = 3.0, 1
_Stratum = tuple[str | int, ...]
_StoredReservoir = list[tuple[int, list[tuple[int, Crash, str]]]]
StoredArchive = tuple[dict[str, int], int | None, _StoredReservoir, _StoredReservoir]


class Failure(NamedTuple):
    """A crash, and the concrete scenario that leads to it."""

    concrete: ConcreteScenario
    crash: Crash
    found_by: str
    description: str | None = None
    """With `reason`, known once it has been played again from its stored case."""
    reason: str | None = None


class Reservoir:
    """A stratified reservoir sample of failures, so that common ones never crowd out rare ones.

    A stratum is the place of the contact, with the decision that led to it. The explorer's failures
    have strata of their own, since a trained team repeats its one trick thousands of times.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.counts: Counter[_Stratum] = Counter()
        self.kept: dict[_Stratum, list[Failure]] = {}
        self._rng = rng

    def add(self, failure: Failure) -> None:
        stratum = _stratum(failure)
        kept = self.kept.setdefault(stratum, [])
        self.counts[stratum] += 1
        place = int(self._rng.integers(self.counts[stratum]))
        if len(kept) < _MOST_OF_A_STRATUM:
            kept.insert(place, failure)
        elif place < len(kept):
            kept[place] = failure

    def sample(self, count: int) -> list[Failure]:
        """One of each stratum in turn: the rarest, the commonest, the next rarest, and so on.

        Near duplicates come only after all the distinct failures.
        """
        ranked = sorted(self.kept, key=self.counts.__getitem__)
        strata = list(dict.fromkeys(_in_turn([ranked, ranked[::-1]])))
        parted = [_distinct_and_rest(self.kept[stratum]) for stratum in strata]
        ordered = itertools.chain.from_iterable(map(_in_turn, zip(*parted, strict=True)))
        return list(itertools.islice(ordered, count))

    def stored(self, table: ScenarioTable) -> _StoredReservoir:
        return [
            (self.counts[stratum], [(table.number(x.concrete), x.crash, x.found_by) for x in kept])
            for stratum, kept in self.kept.items()
        ]

    def restore(self, stored: _StoredReservoir, table: ScenarioTable) -> None:
        for count, rows in stored:
            kept = [
                Failure(table.entries[n], Crash(*crash).restored(), by) for n, crash, by in rows
            ]
            stratum = _stratum(kept[0])
            self.counts[stratum], self.kept[stratum] = count, kept


class FailureArchive:
    """How many episodes reached each stage of `FUNNEL`, and samples of the faults."""

    def __init__(self, rng: np.random.Generator, exposure: BatchExposure | None = None) -> None:
        self.funnel, self._exposure = Counter(dict.fromkeys(FUNNEL, 0)), exposure
        self.valid, self.too_late = Reservoir(rng), Reservoir(rng)
        self.first_valid_step: int | None = None

    def enter(
        self,
        episodes: Episodes,
        crashes: Sequence[Crash | None],
        found_by: str,
        steps: np.ndarray | None = None,
    ) -> None:
        """`steps` says how many decisions the search had used when each episode was over."""
        self.funnel["episodes"] += len(crashes)
        if self._exposure:
            self._exposure.enter(episodes, crashes, found_by)
        for index, crash in enumerate(crashes):
            if crash is None:
                continue
            stages = True, crash.lawful, crash.fault, crash.valid
            self.funnel.update(itertools.compress(FUNNEL[1:], stages))
            if crash.fault:
                reservoir = self.valid if crash.valid else self.too_late
                reservoir.add(Failure(episodes.concrete(index), crash, found_by))
            if crash.valid and steps is not None:
                step = int(steps[index])
                self.first_valid_step = min(step, self.first_valid_step or step)

    def stored(self, table: ScenarioTable) -> StoredArchive:
        reservoirs = self.valid.stored(table), self.too_late.stored(table)
        return self.funnel, self.first_valid_step, *reservoirs

    def restore(self, stored: StoredArchive, table: ScenarioTable) -> None:
        funnel, self.first_valid_step, valid, too_late = stored
        self.funnel = Counter(funnel)
        self.valid.restore(valid, table)
        self.too_late.restore(too_late, table)


def _stratum(failure: Failure) -> _Stratum:
    crash = failure.crash
    if crash.precursor:
        return crash.side, *crash.precursor, failure.found_by == EXPLORATION
    return crash.side, crash.victim_move.name, crash.other_move.name, min(crash.crowd, 4)


def _in_turn(lists: Iterable[Sequence[Item]]) -> Iterator[Item]:
    turns = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return (item for item in turns if item is not None)


def _distinct_and_rest(failures: Sequence[Failure]) -> tuple[list[Failure], list[Failure]]:
    """The rest hit the same car as an earlier one, from nearly the same start."""
    starts = stack([failure.concrete.start for failure in failures])
    x, other = starts.x - starts.x[:, :1], np.array([failure.crash.other for failure in failures])
    alike = (np.abs(x - x[:, None]).max(axis=2) < _ALIKE_M) & (other == other[:, None])
    alike &= (starts.lane != starts.lane[:, None]).sum(axis=2) <= _ALIKE_LANES
    repeats = np.tril(alike, -1).any(axis=1)
    return list(itertools.compress(failures, ~repeats)), list(itertools.compress(failures, repeats))

"""From a stress test's failures to cases that are sure to replay, and a short list of kinds."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

from tether.driving.trajectory import Trajectory
from tether.store.files import write_atomically
from tether.store.folder import CASES, FINDINGS, RunFolder
from tether.store.summary import CasesSummary, Finding
from tether.stresstest.analysis.classification import Kind, by_kind
from tether.stresstest.analysis.crashes import verdicts
from tether.stresstest.analysis.explanations import describe_crash, explain_fault
from tether.stresstest.analysis.shrinking import shrink
from tether.stresstest.cases.case_file import StoredCase
from tether.stresstest.cases.causes import CaseCauses
from tether.stresstest.cases.commands import replay_command
from tether.stresstest.cases.replay_result import ReplayResult, crashes_of, replay_cases
from tether.stresstest.episodes.runner import EpisodeRunner
from tether.stresstest.search.archive import Failure, FailureArchive
from tether.stresstest.time_budget import TimeBudget
from tether.stresstest.victims import Victim

_SEARCHERS = ("training", "exploration")
_VALID_STORED, _TOO_LATE_STORED, _TOO_LATE_SHOWN = 500, 2000, 3


Confirm = Callable[[Sequence[StoredCase]], Sequence[bool | None]]
"""Whether each case is the victim's fault in a second simulator too, or None if none was asked."""


class Findings(NamedTuple):
    """What the summary and the report say of a run's cases."""

    figures: CasesSummary
    """For summary.json."""
    trajectories: dict[int, Trajectory]
    """Of the cases that are shown, by their line."""


class CaseWriter:
    """Writes a run's cases files."""

    def __init__(
        self, runner: EpisodeRunner, victim: Victim, archive: FailureArchive, folder: RunFolder
    ) -> None:
        self._runner, self._victim, self._archive, self._folder = runner, victim, archive, folder
        self._scenario = runner.task.scenario
        self.causes = CaseCauses(runner, victim)

    def save_as_found(self) -> None:
        """The search's failures, unshrunk and unchecked. It asks nothing of the victim."""
        self._write(CASES, map(self._record, self._from_search()))

    def save(
        self, evaluated: Sequence[Failure], sample: int, budget: TimeBudget, confirm: Confirm
    ) -> Findings:
        """Shrink `sample` valid failures, and store them ahead of the rest."""
        scenario, most, until = self._scenario, budget.stored(), budget.shrinking_ends()
        chosen = [*self.causes.worth_shrinking(), *self._archive.valid.sample(sample)]
        chosen = list({id(one): one for one in chosen}.values())[:sample]
        found = [one for one in self._again(chosen) if one and one.crash.valid]
        pairs = zip(self._described(shrink(self._runner, found, until)), found, strict=True)
        originals, shrunk = [], []
        for small, original in pairs:
            if small and small.crash.valid:
                shrunk.append(small)
                originals.append(original)
        kinds = by_kind(shrunk, scenario)
        self.causes.add_shrunk(shrunk)

        candidates = [*evaluated, *self._from_search()][:most]
        wanted = [one for one in self._again(candidates) if one]
        rest = [one for one in wanted if one.crash.fault or scenario.goal == "crash"]
        too_late = [one for one in rest if one.crash.fault and not one.crash.valid]
        late_shown = [too_late[kind[0]] for kind in by_kind(too_late, scenario)[:_TOO_LATE_SHOWN]]
        rest = [one for one in rest if not any(one is other for other in late_shown)]
        # A victim that acts at random may not crash again.
        late_shown = [
            new or old for new, old in zip(self._described(late_shown), late_shown, strict=True)
        ]

        # The smallest case of a cause may be that of a kind too, or one that was never shrunk.
        of_causes = [
            one if one.description else self._described([one])[0] or one
            for one in self.causes.smallest()
        ]
        shown = _distinct([*(shrunk[kind[0]] for kind in kinds), *late_shown, *of_causes])
        stored = _distinct([*shown, *(shrunk[index] for kind in kinds for index in kind), *rest])
        before = {id(x.concrete): original for x, original in zip(shrunk, originals, strict=True)}
        records = [self._record(one, is_shrunk=id(one.concrete) in before) for one in stored]
        self._write(CASES, records)
        self._write(FINDINGS, records[: len(kinds)])

        counts = [*map(len, kinds), *[1] * (len(shown) - len(kinds))]
        cases = [self._case(one) for one in shown]
        found_as = [before.get(id(one.concrete), one) for one in shown]
        rows = zip(shown, found_as, counts, confirm(cases), strict=True)
        entries = [self._entry(line, *row) for line, row in enumerate(rows, 1)]
        places = {id(one.concrete): place for place, one in enumerate(shown)}
        figures: CasesSummary = {
            "failure_kinds": len(kinds),
            "shrunk_cases": len(shrunk),
            "cases": len(records),
            "unrepeatable_cases": len(candidates) - len(rest) - len(late_shown),
            "kinds": entries[: len(kinds)],
            "too_late": entries[len(kinds) : len(kinds) + len(late_shown)],
        }
        figures |= cast(
            CasesSummary, self.causes.summary(lambda x: entries[places[id(x.concrete)]])
        )
        replays = enumerate(replay_cases(self._runner, cases), 1)
        return Findings(
            figures,
            {line: replayed.trajectory(with_observations=True) for line, replayed in replays},
        )

    def _from_search(self) -> list[Failure]:
        valid, too_late = self._archive.valid, self._archive.too_late
        kept = [*valid.sample(_VALID_STORED), *too_late.sample(_TOO_LATE_STORED)]
        return [one for one in kept if one.found_by in _SEARCHERS]

    def _again(self, failures: Sequence[Failure]) -> list[Failure | None]:
        """Each as it plays from its stored case, or None if it then does not crash."""
        crashes = crashes_of(self._runner, [self._case(one) for one in failures])
        return [x and one._replace(crash=x) for one, x in zip(failures, crashes, strict=True)]

    def _described(self, failures: Sequence[Failure]) -> list[Failure | None]:
        """As `_again`, with the sentences that the report gives."""
        replays = replay_cases(self._runner, [self._case(one) for one in failures])
        return [self._as_replayed(*pair) for pair in zip(failures, replays, strict=True)]

    def _as_replayed(self, failure: Failure, replayed: ReplayResult) -> Failure | None:
        if not (crash := replayed.crash) or not crash.fault:
            return crash and failure._replace(crash=crash)
        trajectory = replayed.trajectory()
        reason = explain_fault(trajectory, crash, self._scenario.conventions)
        return failure._replace(
            crash=crash, description=describe_crash(trajectory, crash), reason=reason
        )

    def _case(self, failure: Failure) -> StoredCase:
        return StoredCase.of(self._scenario, self._victim, failure.concrete)

    def _record(self, failure: Failure, is_shrunk: bool = False) -> dict[str, object]:
        record = self._case(failure).record(self._folder.path)
        record |= {"verdicts": verdicts(failure.crash), "found_by": failure.found_by}
        if is_shrunk:
            record["kind"] = str(Kind.of(failure, self._scenario))
            record["description"] = failure.description
        return record | self.causes.labels(failure)

    def _entry(
        self, line: int, failure: Failure, original: Failure, cases: int, confirmed: bool | None
    ) -> Finding:
        kind, size = Kind.of(failure, self._scenario), failure.concrete.size(self._scenario)
        return {
            "kind": str(kind),
            "contact": kind.contact,
            "victim_manoeuvre": kind.victim_manoeuvre,
            "other_manoeuvre": kind.other_manoeuvre,
            "attackers": size["attackers"],
            "description": failure.description or "",
            "reason": failure.reason,
            "cases": cases,
            "line": line,
            "closing_speed": failure.crash.closing_speed,
            "found_by": failure.found_by,
            "size": size,
            "size_found": original.concrete.size(self._scenario),
            "confirmed": confirmed,
            "command": replay_command(self._folder.path, CASES, line, self._victim),
        }

    def _write(self, name: str, records: Iterable[dict[str, object]]) -> None:
        text = "".join(json.dumps(record) + "\n" for record in records)
        with self._folder.writing():
            write_atomically(self._folder.path / name, text.encode())


def _distinct(failures: Iterable[Failure]) -> list[Failure]:
    """The first of those that share their concrete scenario."""
    first: dict[int, Failure] = {}
    for failure in failures:
        first.setdefault(id(failure.concrete), failure)
    return list(first.values())

"""What a gate reads of a stress test: its groups of failures, each with some of its cases."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple

from tether.errors import InputError, located, usable_path
from tether.settings import NonNegative, Whole, convert
from tether.store.files import check_format, read_stored_json
from tether.store.folder import CAMPAIGN, CASES, CONFIG, STRESS_TASK, SUMMARY, is_env_config
from tether.store.summary import FORMAT
from tether.stresstest.cases.case_file import read_entries
from tether.stresstest.cases.completeness import missing_evidence
from tether.stresstest.causes.rules import CauseRule
from tether.stresstest.causes.stored import rule_as_described
from tether.stresstest.gate.bench import Case, KnownFailure
from tether.stresstest.own_env.search import Tactics

_MOST_CASES = 16
_OF_CAUSES = "causes", "unexplained"
_Entry = tuple[int, dict[str, Any]]
_Objects = tuple[Mapping[str, object], ...]
Parser = Callable[[dict[str, Any], int], tuple[Case, int]]
"""From a case's keys and its line to the case, and the number of its decisions."""


class FailureGroup(NamedTuple, Generic[Case]):
    """A cause, the unexplained failures, or a kind of a run that has no causes."""

    id: str
    sort: Literal["cause", "unexplained", "kind"]
    description: str
    rule: CauseRule | None
    failures: list[KnownFailure[Case]]


@dataclass(frozen=True)
class StoredRun:
    """A stress test's folder. Reading it runs no code."""

    path: Path
    config: Mapping[str, Any]
    summary: Mapping[str, Any]

    @staticmethod
    def read(source: str | os.PathLike[str]) -> "StoredRun":
        path = usable_path(source)
        if not path.is_dir():
            what = f"{path} is a file" if path.exists() else f"there is no folder {path}"
            raise InputError(f"{what}. Give the folder of a run of `tether stress`.")
        if (path / CAMPAIGN).exists():
            job = next((x.parent for x in sorted(path.glob(f"*/*/{SUMMARY}"))), None)
            raise InputError(
                f"{path} is a campaign, whose jobs each have their own attackers and cases. Gate "
                f"each job's folder{f', such as {job}' if job else ', once it has finished'}."
            )
        config = read_stored_json(path / CONFIG) if (path / CONFIG).exists() else {}
        if config.get("task") != STRESS_TASK:
            raise InputError(
                f"{path} is no stress test. Give the folder of a run of `tether stress`."
            )
        if not (path / SUMMARY).exists():
            raise InputError(
                f"{path} has no {SUMMARY}, so its test did not finish. Repeat its command, with "
                "--resume."
            )
        summary = read_stored_json(path / SUMMARY)
        with located(str(path / SUMMARY)):
            check_format(summary.get("format"), FORMAT)
            _require(summary, "train_steps", "train_seconds")
            if summary.keys() & _OF_CAUSES:
                _require(summary, *_OF_CAUSES)
        for warning in missing_evidence(path / CASES, needs_all=True):
            warnings.warn(warning, stacklevel=1)
        return StoredRun(path, config, summary)

    @property
    def in_env(self) -> bool:
        return is_env_config(self.config)

    @property
    def effort(self) -> tuple[float, float]:
        """The steps and the seconds of its search."""
        return self._figure("train_steps"), self._figure("train_seconds")

    def groups(self, parse: Parser[Case]) -> list[FailureGroup[Case]]:
        """In the summary's order. A group whose cases are missing is still listed."""
        valid = [x for x in self._entries() if _verdict(x[1], "valid")]

        def having(key: str, value: str | None) -> list[_Entry]:
            return [x for x in valid if x[1].get(key, False) == value]

        with located(str(self.path / SUMMARY)):
            listed = self._listed()
        if any(x.rule for x in listed) and not any("cause" in case for _, case in valid):
            raise InputError(f"no case in {self.path / CASES} names its cause. Restore the file.")
        groups = []
        for group in listed:
            # A run that has analysed none of its failures has none that are marked as unexplained.
            own = having("cause", None) or [x for x in valid if not x[1].get("cause")]
            own = own if group.sort == "unexplained" else having(group.sort, group.id)
            failures = [self._failure(*entry, parse) for entry in _spread(own)]
            groups.append(group._replace(failures=failures))
        return groups

    def _listed(self) -> list[FailureGroup[Any]]:
        groups, summary = list[FailureGroup[Any]](), self.summary
        with located("unexplained"):
            unexplained = convert(summary.get("unexplained", {}), Mapping[str, object])
            count = convert(unexplained.get("failures", 0), Whole)
        with located("causes"):
            for cause in convert(summary.get("causes", ()), _Objects):
                name, words = _text(cause, "id"), _text(cause, "description")
                groups.append(FailureGroup(name, "cause", words, rule_as_described(cause), []))
        with located("kinds"):
            for kind in () if groups or count else convert(summary.get("kinds", ()), _Objects):
                name, words = _text(kind, "kind"), _text(kind, "description")
                groups.append(FailureGroup(name, "kind", words, None, []))
        if count or (not groups and convert(summary.get("valid_failures", 0), Whole | None)):
            words = "The failures that fit no cause's rule."
            groups.append(FailureGroup("unexplained", "unexplained", words, None, []))
        return groups

    def _figure(self, key: str) -> float:
        with located(f"{self.path / SUMMARY}: {key}"):
            return float(convert(self.summary[key], NonNegative))

    def _entries(self) -> list[_Entry]:
        file = self.path / CASES
        return [] if file.is_file() and not file.stat().st_size else [*read_entries(file, None)]

    def _failure(self, line: int, data: dict[str, Any], parse: Parser[Case]) -> KnownFailure[Case]:
        def field(key: str, hint: object) -> Any:
            with located(key):
                return convert(data.get(key), hint)

        with located(f"{self.path / CASES}, line {line}"):
            if "cause" in data:
                _require(data, "victim_actions", *["mistake"] * bool(data["cause"]))
            case, decisions = parse(data, line)
            history = field("victim_actions", tuple[Any, ...] | None)
            mistake = field("mistake", Mapping[str, object] | None) or {}
            with located("mistake: decision"):
                decision = convert(mistake.get("decision"), Whole | None)
            history = history if history and None not in history else None
            decisions = len(history) if history else decisions
            if decision is not None and decision >= max(decisions, 1):
                raise InputError(f"mistake: the case has no decision {decision}. Restore the file.")
            kind, tactics = field("kind", str | None), field("tactics", Tactics | None)
        return KnownFailure(case, line, max(decisions, 1), kind, history, decision, tactics)


def _require(entry: Mapping[str, object], *keys: str) -> None:
    """The gate would run without these keys, but it would check less."""
    for key in keys:
        if key not in entry:
            raise InputError(f"the key {key} is missing. Restore the file.")


def _text(entry: Mapping[str, object], key: str) -> str:
    with located(key):
        return str(convert(entry.get(key), str))


def _verdict(data: Mapping[str, object], name: str) -> bool:
    return isinstance(verdicts := data.get("verdicts"), Mapping) and verdicts.get(name) is True


def _spread(entries: Sequence[_Entry]) -> list[_Entry]:
    """From all over the file, which has the shrunk cases first."""
    count = min(len(entries), _MOST_CASES)
    return [entries[number * len(entries) // count] for number in range(count)]

"""Replayed cases as a release gate."""

import enum
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tether.errors import InputError
from tether.store.folder import write_atomically


class Outcome(enum.Enum):
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    PASSED = "passed"


def outcome(result: Mapping[str, Any], strict: bool) -> Outcome:
    """Recorded attackers do not react, so a crash that is not the victim's fault proves nothing."""
    if not result["crashed"]:
        return Outcome.PASSED
    return Outcome.FAILED if strict or result["verdicts"]["at_fault"] else Outcome.INCONCLUSIVE


def explain(crash: Mapping[str, Any]) -> str:
    verdicts = crash["verdicts"]
    return (
        f"crash at decision {len(crash['steps'])}, "
        f"{'the' if verdicts['at_fault'] else 'not solely the'} victim's fault, "
        f"attackers {'lawful' if verdicts['lawful'] else 'unlawful'}"
    )


def write_junit(path: Path, name: str, results: Sequence[Mapping[str, Any]], strict: bool) -> None:
    """An inconclusive case is written as skipped."""
    name = re.sub("[\x00-\x1f\ud800-\udfff]", "?", name)  # XML cannot hold these.
    outcomes = [outcome(result, strict) for result in results]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(results)),
        failures=str(outcomes.count(Outcome.FAILED)),
        errors="0",
        skipped=str(outcomes.count(Outcome.INCONCLUSIVE)),
    )
    for result, verdict in zip(results, outcomes, strict=True):
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=f"line {result['line']}"
        )
        if verdict is not Outcome.PASSED:
            tag = "failure" if verdict is Outcome.FAILED else "skipped"
            ElementTree.SubElement(case, tag, message=explain(result))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose another --junit."
        ) from None

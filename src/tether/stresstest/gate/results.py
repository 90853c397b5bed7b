"""A gate's result, and the files that it is written to."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tether.errors import InputError, usable_path
from tether.report.page import render_gate
from tether.store.files import check_output, write_output
from tether.store.folder import create_unique, dated_folder
from tether.store.gate_summary import GateCheck, GateSummary
from tether.stresstest.junit import JUnitFile, JUnitTest

GATE_SUMMARY, GATE_REPORT, GATE_CASES = "gate.json", "gate.html", "gate-cases.jsonl"
_OPENINGS = {
    GATE_SUMMARY: rb'\{\s*"format": \d+,\s*"tether"',
    GATE_REPORT: rb"(?s)<!doctype html>.*<title>Gate of",
    GATE_CASES: rb'\{"format": \d',
}


@dataclass(frozen=True)
class GateResult:
    """A finished gate. It is true if it has passed."""

    path: Path
    """The folder of its report."""
    summary: GateSummary
    """What gate.json holds."""

    @property
    def passed(self) -> bool:
        return self.summary["passed"]

    def __bool__(self) -> bool:
        return self.passed


def checks_of(summary: GateSummary) -> list[tuple[str, GateCheck]]:
    """Every check, with its name."""
    causes: list[tuple[str, GateCheck]] = [(cause["id"], cause) for cause in summary["causes"]]
    return [*causes, ("Fresh search", summary["search"]), ("Progress", summary["progress"])]


def cleared_folder(out: str | os.PathLike[str]) -> Path:
    """The user's folder for the report, without an earlier gate's files. Others are left alone."""
    folder = usable_path(out)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose another --out.")
    files = [check_output(folder / x, "--out", "a gate's", _OPENINGS[x]) for x in _OPENINGS]
    with _writable(folder):
        for file in files:
            file.unlink(missing_ok=True)
    return folder


def made_folder(folder: Path | None, victim: str) -> Path:
    """The user's, or else a new one."""
    with _writable(path := folder or dated_folder(f"gate-{Path(victim).stem}")):
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        return folder or create_unique(path)


@contextlib.contextmanager
def _writable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = f"cannot write to {folder}: {error.strerror}"
        raise InputError(f"{reason}. Choose another --out.") from None


def write_results(
    result: GateResult, cases: Sequence[Mapping[str, object]], junit: JUnitFile | None
) -> None:
    contents = {
        GATE_CASES: "".join(json.dumps(case) + "\n" for case in cases),
        GATE_REPORT: render_gate(result.summary),
        GATE_SUMMARY: json.dumps(result.summary, indent=2, allow_nan=False) + "\n",
    }
    for name, text in contents.items():
        if text:
            write_output(result.path / name, text.encode(), "--out")
    if junit:
        for name, check in checks_of(result.summary):
            message = f"{check['verdict'].capitalize()}. {check['description']} {check['evidence']}"
            junit.add(JUnitTest(name, None if check["passed"] else "failure", message))
        junit.finish(result.summary["warnings"])

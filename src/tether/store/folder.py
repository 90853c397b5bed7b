"""The folder that a run writes to."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tether.errors import InputError, located, usable_path
from tether.settings import Count, convert

CONFIG, METRICS, POLICY = "config.json", "metrics.jsonl", "policy.safetensors"
SUMMARY, CASES, FINDINGS, REPORT = "summary.json", "cases.jsonl", "findings.jsonl", "report.html"
SWEEP = "sweep"
_LEVEL_MARK = ".sweep-level"
_OWN_FILES = METRICS, POLICY, SUMMARY, CASES, FINDINGS, REPORT, CONFIG


def check_format(found: object, newest: int) -> None:
    with located("format"):
        version = convert(found, Count)
    if version > newest:
        raise InputError(
            f"format {found} is newer than this release reads ({newest}). Upgrade Tether."
        )


def write_atomically(path: Path, content: bytes) -> None:
    """Write aside, then rename, so that a stop at any moment leaves the old file or the new."""
    aside = path.with_name(f".{path.name}.partial")
    try:
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def check_output(source: str | os.PathLike[str], flag: str, sort: str, opening: bytes) -> Path:
    """A place to write to. A file there is replaced only if the pattern `opening` begins it."""
    path = usable_path(source)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is no ordinary file. Choose another {flag}.")
    if path.exists() and path.stat().st_size:
        with contextlib.suppress(OSError), path.open("rb") as file:
            if re.match(opening, file.read(1024)):
                return path
        raise InputError(f"{flag} would overwrite {path}, which is not {sort}. Give another file.")
    return path


def write_output(path: Path, content: bytes, flag: str) -> None:
    """Write a file whose place the user chose with `flag`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is no file's name"
        raise InputError(f"cannot write {path}: {reason}. Choose another {flag}.") from None


class RunFolder:
    """Checks the place at once, but touches nothing until `open`, so bad input costs no old run."""

    def __init__(self, out: str | os.PathLike[str] | None, label: str, overwrite: bool) -> None:
        self.path = _fresh_path(label) if out is None else usable_path(out)
        self._overwrite, self._is_level = overwrite and out is not None, False
        self._check()

    def level(self, name: str) -> "RunFolder":
        """The folder for one level of this run's sweep, which goes when this run is overwritten."""
        path = self.path / SWEEP / name
        if any((path / own).exists() for own in _OWN_FILES):
            raise InputError(f"{path} holds another run. Move it, or choose another --out.")
        folder = RunFolder(path, "", overwrite=True)
        folder._is_level = True
        return folder

    def replaces(self, run: Path) -> bool:
        """Whether opening this folder may remove that run."""
        return run.resolve() in [path.resolve() for path in (self.path, *_levels(self.path))]

    def _check(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose another --out.")
        if not self.path.is_dir():
            return
        in_the_way = [name for name in _OWN_FILES if (self.path / name).exists()]
        if in_the_way and not _is_run(self.path):
            raise InputError(
                f"{self.path} is no run folder, and its {in_the_way[0]} would be lost. "
                "Choose another --out."
            )
        if any(self.path.iterdir()) and not self._overwrite:
            raise InputError(f"{self.path} is not empty. Choose another --out, or add --overwrite.")

    def open(self, config: Mapping[str, Any]) -> None:
        """Claim the folder. Overwriting removes a run's own files and no others."""
        self._check()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if self._overwrite:
                _clear(self.path)
            (self.path / METRICS).touch(exist_ok=False)
            self.write_json(CONFIG, config)
            if self._is_level:
                (self.path / _LEVEL_MARK).touch()
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from None

    def write_json(self, name: str, data: Mapping[str, Any]) -> None:
        text = json.dumps(data, indent=2, allow_nan=False) + "\n"
        write_atomically(self.path / name, text.encode())

    def log(self, metrics: Mapping[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")


def _clear(run: Path) -> None:
    """Remove a run's own files, those of its sweep included."""
    levels = _levels(run)
    for folder in (*levels, run):
        for name in (*_OWN_FILES, _LEVEL_MARK):
            (folder / name).unlink(missing_ok=True)
    for folder in (*levels, run / SWEEP) if levels else ():
        with contextlib.suppress(OSError):  # It holds files of the user's.
            folder.rmdir()


def _levels(run: Path) -> list[Path]:
    if not _is_run(run) or (run / SWEEP).is_symlink():
        return []
    marks = (run / SWEEP).glob(f"*/{_LEVEL_MARK}")
    return [mark.parent for mark in marks if not mark.parent.is_symlink()]


def _is_run(folder: Path) -> bool:
    try:
        return "tether" in json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def _fresh_path(label: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", label).strip("-.")[:60] + time.strftime("-%Y%m%d-%H%M%S")
    paths = (Path("runs", stem + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
    return next(path for path in paths if not path.exists())

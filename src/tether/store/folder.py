"""A run's folder: the names of its files, its lock, its metrics, and safe overwriting."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock

from tether.errors import InputError, RunStopped, usable_path
from tether.settings.input_limits import LINE_BYTES
from tether.store import events
from tether.store.files import parse_stored_json, read_stored_json, write_atomically

CONFIG, METRICS = "config.json", "metrics.jsonl"
POLICY, BEST = "policy.safetensors", "best.safetensors"
CHECKPOINTS = "resume.safetensors", "resume.previous.safetensors"
SEARCH_CHECKPOINT, ATTACKERS = "search.json", "attackers.json"
"""What a stress test in the user's own environment has in place of those and of a policy."""
ALL_CHECKPOINTS = *CHECKPOINTS, SEARCH_CHECKPOINT
SUMMARY, CASES, FINDINGS, REPORT = "summary.json", "cases.jsonl", "findings.jsonl", "report.html"
SWEEP, SCRATCH, DAMAGED, CAMPAIGN = "sweep", ".partial", "resume.damaged", "campaign.json"
GRID, EVALUATIONS = "grid.json", ".evaluations.json"
STRESS_TASK, HARDEN_TASK = "stress", "harden"
"""The `task` in the config of a stress test, and in that of a hardening run."""


class RunKind(NamedTuple):
    """A kind of run that a command other than `tether train` writes."""

    name: str
    how_to_resume: str
    how_to_evaluate: str
    path_options: tuple[str, ...]
    """The keys of its `task_options` that hold paths."""


OTHER_RUNS = {
    STRESS_TASK: RunKind(
        "a stress test",
        "Repeat its command, with --resume.",
        "Its summary.json holds the evaluation.",
        ("victim", "env", "from_run"),
    ),
}
"""By the `task` in their config."""
_CHILD_MARK, _LOCK = ".sweep-level", ".lock"
_OWN_FILES = (
    METRICS, POLICY, BEST, ATTACKERS, *ALL_CHECKPOINTS, DAMAGED, SUMMARY, CASES, FINDINGS, REPORT,
    EVALUATIONS, CONFIG,
)  # fmt: skip
_LEFTOVERS = _LOCK, _CHILD_MARK, f".{CONFIG}.partial", f".{GRID}.partial"
"""All that a command which was killed as it began can have written."""


class RunFolder(contextlib.AbstractContextManager["RunFolder"]):
    """The folder that a run writes to, locked from `open` until the end of the `with` block.

    The path is checked at once, but nothing is touched before `open`, so bad input costs no run.
    """

    def __init__(self, out: str | os.PathLike[str] | None, label: str, overwrite: bool) -> None:
        self.path = dated_folder(label) if out is None else usable_path(out)
        self._named, self._is_child = out is not None, False
        self._overwrite = overwrite and self._named
        self._lock: filelock.BaseFileLock | None = None
        self._events: Path | None = None
        self.resumed = False
        if self._named:
            self._check()

    @classmethod
    def reopened(cls, path: Path) -> Self:
        """Claim the folder of a run, a campaign or a grid, to go on with it."""
        has_jobs = (path / CAMPAIGN).exists() or (path / GRID).exists()
        folder = cls(None if has_jobs else path, "", overwrite=True)
        folder.path, folder.resumed = path, True
        with _as_input_error(path):
            folder._lock = _acquire_lock(path)
        return folder

    def __exit__(self, *_: object) -> None:
        if self._lock:
            self._lock.release()

    @property
    def is_open(self) -> bool:
        return self._lock is not None

    def level(self, *names: str) -> "RunFolder":
        """The folder for a child run (a seed or a sweep level), which is overwritten with this."""
        path = self.path.joinpath(*names)
        if any((path / own).exists() for own in _OWN_FILES):
            raise InputError(f"{path} holds another run. Move it, or choose another --out.")
        folder = RunFolder(path, "", overwrite=True)
        folder._is_child = True
        return folder

    def reserved(self, name: str) -> Path:
        """The place for a child run that another command writes. It is overwritten with this."""
        with self.writing():
            (path := self.path / name).mkdir(exist_ok=True)
            if is_vacant(path):
                (path / _CHILD_MARK).touch()
        if not (path / _CHILD_MARK).exists():
            raise InputError(f"{path} holds other files. Move it, or choose another --out.")
        return path

    def replaces(self, run: Path) -> bool:
        """Whether opening this folder may remove that run."""
        return run.resolve() in [path.resolve() for path in (self.path, *_child_runs(self.path))]

    def _check(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose another --out.")
        if not self.path.is_dir():
            return
        for folder in (self.path, *_child_runs(self.path)):
            if (folder / _LOCK).exists() and not (folder == self.path and self._lock):
                with _as_input_error(folder):
                    _acquire_lock(folder).release()
        in_the_way = [name for name in _OWN_FILES if (self.path / name).exists()]
        if in_the_way and not _is_run(self.path):
            raise InputError(
                f"{self.path} is no run folder, and its {in_the_way[0]} would be lost. "
                "Choose another --out."
            )
        if not self._overwrite and not is_vacant(self.path):
            is_other = _run_config(self.path).get("task") in (STRESS_TASK, HARDEN_TASK)
            how = "its own command and --resume" if is_other else "`tether resume`"
            resume = f", or go on with {how}" if has_checkpoint(self.path) else ""
            raise InputError(
                f"{self.path} is not empty. Choose another --out, or add --overwrite{resume}."
            )

    def open(self, config: Mapping[str, object], name: str = CONFIG) -> None:
        """Claim the folder. Overwriting removes a run's own files and no others."""
        with _as_input_error(self.path):
            if not self._named:
                self.path = create_unique(self.path)
            self._check()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = _acquire_lock(self.path)
            self._check()
            if self._overwrite:
                _clear(self.path)
            if self._is_child:
                (self.path / _CHILD_MARK).touch()
            self.write_json(name, config)

    def write_json(self, name: str, data: Mapping[str, object]) -> None:
        text = json.dumps(data, indent=2, allow_nan=False) + "\n"
        write_atomically(self.path / name, text.encode())

    def start_log(self, steps: int = 0) -> list[dict[str, float | None]]:
        """Keep the metrics of the first `steps` steps, and return them."""
        lines = [line for line in read_metrics(self.path) if line["steps"] <= steps]
        with self.writing():
            write_atomically(self.path / METRICS, "".join(map(_as_line, lines)).encode())
            self._events = events.start_file(self.path, lines)
        return lines

    def log(self, metrics: Mapping[str, float | None]) -> None:
        assert self._events
        with self.writing(), (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(_as_line(metrics))
            events.append(self._events, metrics)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Stop a run that is under way with `RunStopped`, if a write inside fails."""
        try:
            yield
        except OSError as error:
            raise RunStopped(
                f"cannot write to {self.path}: {error.strerror or error}. What was saved before is "
                "intact."
            ) from None


def has_checkpoint(run: Path) -> bool:
    return any((run / name).exists() for name in ALL_CHECKPOINTS)


def is_env_config(config: Mapping[str, object]) -> bool:
    """Whether the contents of a config file are for a stress test in the user's own environment."""
    options = config.get("task_options")
    is_stress = config.get("task", STRESS_TASK) == STRESS_TASK
    return is_stress and isinstance(options, Mapping) and "env" in options


def is_env_run(run: Path) -> bool:
    config = _run_config(run)
    return "task" in config and is_env_config(config)


def is_stress_run(run: Path) -> bool:
    return _run_config(run).get("task") == STRESS_TASK


def is_training_run(run: Path) -> bool:
    return _is_run(run) and _run_config(run).get("task") not in (STRESS_TASK, HARDEN_TASK)


def is_hardening_run(run: Path) -> bool:
    return _run_config(run).get("task") == HARDEN_TASK


def is_vacant(folder: Path) -> bool:
    return all(path.name in _LEFTOVERS for path in folder.iterdir())


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """The lines of metrics.jsonl, without any that was cut off, as the last may be."""
    lines = []
    if (run / METRICS).is_file():
        with (run / METRICS).open("rb") as file:
            for text in iter(lambda: file.readline(LINE_BYTES), b""):
                with contextlib.suppress(InputError, TypeError, KeyError):
                    if (line := parse_stored_json(text))["steps"] > 0:
                        lines.append(line)
    return lines


def _as_line(metrics: Mapping[str, object]) -> str:
    return json.dumps(metrics, allow_nan=False) + "\n"


@contextlib.contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise InputError(f"another command is writing to {path}. Let it end first.") from None
    except OSError as error:
        raise InputError(
            f"cannot write to {path}: {error.strerror}. Choose another folder."
        ) from None


def _acquire_lock(folder: Path) -> filelock.BaseFileLock:
    """The system frees the lock when its process ends, however that ends."""
    lock = filelock.FileLock(folder / _LOCK, timeout=0.2, thread_local=False)
    lock.acquire()
    return lock


def _clear(run: Path) -> None:
    """Remove a run's own files, and those of its child runs. The config goes last."""
    children = _child_runs(run)
    for folder in (*children, run):
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
        events.remove(folder)
        for name in (*_OWN_FILES, _CHILD_MARK, *([] if folder == run else [_LOCK])):
            (folder / name).unlink(missing_ok=True)
    for folder in (*children, run / SWEEP) if children else ():
        with contextlib.suppress(OSError):  # It holds files of the user's.
            folder.rmdir()


def _child_runs(run: Path) -> list[Path]:
    if not _is_run(run):
        return []
    places = [run] if (run / SWEEP).is_symlink() else [run, run / SWEEP]
    marks = (mark for place in places for mark in place.glob(f"*/{_CHILD_MARK}"))
    return [mark.parent for mark in marks if not mark.parent.is_symlink()]


def _is_run(folder: Path) -> bool:
    return "tether" in _run_config(folder)


def _run_config(folder: Path) -> Mapping[str, object]:
    try:
        return read_stored_json(folder / CONFIG)
    except InputError:
        return {}


def file_name(text: str) -> str:
    """A user's text, as part of a file's name."""
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:60]


def dated_folder(label: str) -> Path:
    """Where a command writes if it is given no --out."""
    return Path("runs", file_name(label) + time.strftime("-%Y%m%d-%H%M%S"))


def create_unique(path: Path) -> Path:
    """Create the folder, with a number after its name if another command has taken that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (fresh := path.with_name(f"{path.name}-{number}") if number > 1 else path).mkdir()
            break
    return fresh

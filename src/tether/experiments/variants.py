"""The combinations of a grid: each algorithm on each task, under each set of swept settings."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tether.algorithms.base import Algorithm
from tether.errors import InputError, located
from tether.settings import Code, Schedule, Settings, convert, tidy_word, to_data
from tether.settings.input_limits import RUNS
from tether.settings.python_literals import without_repeats
from tether.training.api import defaults, resolved_for, with_sources
from tether.training.config import Config
from tether.training.config_files import layered, read_config_file
from tether.training.experiment import opened
from tether.training.tasks.opening import Task, TaskSource
from tether.user_code.references import CodeReference

KeyPath = tuple[str, ...]
Leaves = dict[KeyPath, object]
"""Settings by their paths, such as ("step", "max_kl")."""

_ARGUMENTS = "limit", "limit_kind", "limit_scope", "discount", "config"
"""What a grid can set beside the fields of a `Config`. They are as in `train`."""
_HOLD_NAMES = "task_options", "limit", "teams", "fixed", "preprocess"
_OF_THE_TASK = "task_options", "fixed", "oppose"
_LIMITS = "limit", "limit_kind", "limit_scope", "limits"


class Choice(NamedTuple):
    """One of a grid's algorithms or tasks, with the settings that are only for it."""

    source: Any
    label: str | None
    settings: Leaves

    @staticmethod
    def all_of(given: object, what: str) -> list["Choice"]:
        listed = given if isinstance(given, list | tuple) else [given]
        if given is None or not listed:
            raise InputError(f"a grid needs {what}. Give them with --{what}, or in its file.")
        with located(what):
            return list(map(Choice._of, listed))

    @staticmethod
    def _of(given: object) -> "Choice":
        if not isinstance(given, Mapping):
            return Choice(given, None, {})
        rest = leaves({k: v for k, v in given.items() if tidy_word(k) not in ("name", "label")})
        own = {tidy_word(key): value for key, value in given.items()}
        if "name" not in own:
            raise InputError("an entry with settings needs the key 'name'. Add it.")
        with located("label"):
            return Choice(own["name"], convert(own.get("label"), str | None), rest)


@dataclass(frozen=True)
class Variant:
    """One algorithm on one task under one set of settings. Its seeds are its jobs."""

    algorithm: str | Algorithm
    task: TaskSource
    settings: Leaves
    task_label: str
    """Without what is swept."""
    algorithm_label: str
    swept: Leaves
    unused: tuple[KeyPath, ...]
    """The grid's settings that this algorithm does not have."""

    @property
    def task_name(self) -> str:
        """With the swept options."""
        return self._named(self.task_label, [x for x in self.swept if x[0] in _OF_THE_TASK])

    @property
    def method_name(self) -> str:
        others = (*_OF_THE_TASK, *_LIMITS, "seed")
        return self._named(self.algorithm_label, [x for x in self.swept if x[0] not in others])

    def __str__(self) -> str:
        named = self._named(self.task_name, [x for x in self.swept if x[0] in _LIMITS])
        return f"{self.method_name} on {named}"

    def _named(self, label: str, paths: Sequence[KeyPath]) -> str:
        return " ".join([label, *(f"{dotted(x)}={as_text(self.swept[x])}" for x in paths)])

    def requested(self) -> Config:
        """Its config, before its task has been opened."""
        settings = _nested(self.settings)
        *_, discount, file = (settings.pop(key, None) for key in _ARGUMENTS)
        config = layered(defaults(self.algorithm, self.task), file, discount, settings)
        if config.sweep:
            raise InputError("a grid has one sweep, at its top. Sweep the setting `limit` there.")
        # A job has one core, so it starts no workers unless it is told to.
        config = dataclasses.replace(config, workers=config.workers or 0)
        return with_sources(config, None, None, None)

    def resolved(self) -> tuple[Task, Config]:
        """The task and the config with which `train` would begin."""
        config, given = self.requested(), _nested(self.settings)
        task = opened(self.task, config, None, None)
        limit, kind, scope = map(given.get, ("limit", "limit_kind", "limit_scope"))
        return task, resolved_for(task, config, limit, kind, scope)


def variants(
    algorithms: Sequence[Choice], tasks: Sequence[Choice], common: Leaves, sweep: object
) -> list[Variant]:
    """A task's own settings override the common ones, then an algorithm's, and then the sweep."""
    with located("sweep"):
        axes = _axes(sweep)
    if math.prod(map(len, (algorithms, tasks, *axes.values()))) > RUNS:
        raise InputError(f"a grid has at most {RUNS:,} jobs. Split it.")
    found = []
    for task in tasks:
        if not isinstance(task.source, str) and not callable(task.source):
            raise InputError(f"tasks: expected a name or a function, but got {task.source!r}.")
        shared = overridden(common, task.settings)
        bases = [_base(each, task, overridden(shared, each.settings)) for each in algorithms]
        paths = [*shared, *axes]
        owned = [
            {x for x in paths if _has(base, x, [*paths, *algorithm.settings])}
            for algorithm, base in zip(algorithms, bases, strict=True)
        ]
        for algorithm, base, own in zip(algorithms, bases, owned, strict=True):
            # What no algorithm has is given to each, which then says what is wrong with it.
            unused = tuple(x for x in paths if x not in own and any(x in each for each in owned))
            kept = {path: value for path, value in shared.items() if path not in unused}
            own_axes = {path: values for path, values in axes.items() if path not in unused}
            labels = task.label or task_label(task.source), algorithm.label or base.label
            for values in itertools.product(*own_axes.values()):
                swept = dict(zip(own_axes, values, strict=True))
                changes = dict(leaf for pair in swept.items() for leaf in _flattened(*pair))
                settings = overridden(overridden(kept, algorithm.settings), changes)
                settings = _read(_as_lists(settings, base))
                found.append(
                    Variant(algorithm.source, task.source, settings, *labels, swept, unused)
                )
    return found


def leaves(settings: object) -> Leaves:
    """Settings that are nested, or whose keys are dotted as flags are, or both."""
    if not isinstance(settings, Mapping):
        raise InputError(f"expected keys with values, but got {settings!r}.")
    pairs = [pair for key, x in settings.items() for pair in _flattened(_path(key), x)]
    without_repeats((dotted(path), None) for path, _ in pairs)
    for path, value in pairs:
        if path == ("algorithm",) or (path == ("task_options",) and value != {}):
            raise InputError(f"a grid has no key {dotted(path)!r}. Did you mean '{dotted(path)}s'?")
    return dict(pairs)


def overridden(settings: Leaves, changes: Leaves) -> Leaves:
    """A change replaces whatever is at its path, above it or below it."""

    def clashes(path: KeyPath) -> bool:
        return any(path[: len(other)] == other[: len(path)] for other in changes)

    return {path: value for path, value in settings.items() if not clashes(path)} | changes


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, ("task", *path[1:]) if path[0] == "task_options" else path))


def as_text(value: object) -> str:
    """A setting's value, as part of a name."""
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, float):
        return f"{value:.12g}"
    if Code.is_meant(value):
        return Code.of(value).name
    return json.dumps(to_data(value), separators=(",", ":"), ensure_ascii=False, default=str)


def task_label(source: object) -> str:
    """A task's name, without the folder of its file."""
    if not isinstance(source, str):
        return getattr(source, "__name__", "a Python task")
    code = CodeReference.of(source)
    return f"{code.file.name}:{code.name}" if code.file else source


def _path(key: object) -> KeyPath:
    first, *rest = str(key).strip().split(".")
    return ("task_options" if tidy_word(first) == "task" else tidy_word(first), *rest)


def _flattened(path: KeyPath, value: object) -> Iterator[tuple[KeyPath, object]]:
    if isinstance(value, Mapping) and value and path != ("config",) and not Code.is_meant(value):
        for key, inner in value.items():
            yield from _flattened((*path, key), inner)
    else:
        yield (path if path[0] in _HOLD_NAMES else tuple(map(tidy_word, path))), value


def _nested(settings: Leaves) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in settings.items():
        place = nested
        for key in path[:-1]:
            place = place.setdefault(key, {})
        place[path[-1]] = value
    return nested


def _axes(sweep: object) -> dict[KeyPath, Sequence[object]]:
    """A list alone is one of limits, as in `train`."""
    if sweep is None:
        return {}
    axes: dict[KeyPath, Sequence[object]] = {}
    for path, given in leaves(sweep if isinstance(sweep, Mapping) else {"limit": sweep}).items():
        with located(dotted(path)):
            axes[path] = convert(
                list(given) if isinstance(given, range) else given, tuple[Any, ...]
            )
            if not axes[path]:
                raise InputError("give one or more values.")
    return axes


def _base(algorithm: Choice, task: Choice, settings: Leaves) -> Config:
    """The algorithm with the parts that a settings file chooses."""
    file: Any = settings.get(("config",))
    with located(f"{task_label(algorithm.source)} on {task_label(task.source)}"):
        return layered(defaults(algorithm.source, task.source), _checked_file(file))


def _has(config: Config, path: KeyPath, others: Sequence[KeyPath]) -> bool:
    """Whether an algorithm has a setting. A part whose `type` is also set may have any."""
    if path[0] in _ARGUMENTS:
        return True
    value: object = config
    for depth, key in enumerate(path):
        if value is None:  # A part that is left out, unless the key makes it a schedule.
            return key in _field_names(Schedule)
        if not isinstance(value, Settings) or (depth and (*path[:depth], "type") in others):
            return True
        if key not in _field_names(type(value)):
            return False
        value = getattr(value, key)
    return True


def _field_names(kind: type[Settings]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _as_lists(settings: Leaves, config: Config) -> Leaves:
    """One value for a setting that is a list, such as actor.hidden, is a list of one."""

    def is_list(path: KeyPath) -> bool:
        value: object = config
        for key in path:
            value = getattr(value, str(key), None)
        return isinstance(value, tuple)

    return {
        path: [value] if isinstance(value, int | float | str) and is_list(path) else value
        for path, value in settings.items()
    }


def _read(settings: Leaves) -> Leaves:
    """With the contents of a settings file, so that editing it changes no waiting job."""
    file = _checked_file(settings.get(("config",)))
    if isinstance(file, str | os.PathLike):
        return settings | {("config",): read_config_file(Path(file))}
    return settings


def _checked_file(file: object) -> str | os.PathLike[str] | Mapping[str, object] | None:
    if file is not None and not isinstance(file, str | os.PathLike | Mapping):
        raise InputError(f"config: expected a settings file, but got {file!r}.")
    return file

"""Find runs, and sort them by task and by method under names that tell them apart."""

import collections
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tether.errors import InputError
from tether.experiments.variants import as_text, task_label
from tether.spec import Limit
from tether.store.folder import CONFIG
from tether.store.grid_file import is_grid, read_grid
from tether.training.config import Config
from tether.training.config_files import read_config
from tether.training.stored_code import check_same_code
from tether.training.sweep import members

Facts = dict[str, str]
"""Settings as text, by their dotted names."""

_IMMATERIAL = "format", "tether", "workers", "worker_timeout", "checkpoint_every"
_OF_THE_TASK = "task", "task_options", "fixed", "oppose"
_NOT_OF_THE_METHOD = *_IMMATERIAL, *_OF_THE_TASK, "limits", "seed"
_DERIVED = "envs", "rollout_steps", "replay.size"
"""Settings that follow from others, unless they are given."""


class FoundRun(NamedTuple):
    """A run, with what its grid or its config calls its task and its method."""

    path: Path
    config: Config
    task: str
    method: str


class TaskRuns(NamedTuple):
    """The runs on one task under one set of limits."""

    name: str
    label: str
    """The name without the settings that tell it from others."""
    limits: tuple[Limit, ...]
    methods: dict[str, list[FoundRun]]
    """By name, runs that differ only in their seeds."""


def identity(record: Mapping[str, object]) -> str:
    """What decides a run's result, from its config's record."""
    plain = json.loads(json.dumps({k: v for k, v in record.items() if k not in _IMMATERIAL}))
    return json.dumps(plain, sort_keys=True)


def find_runs(paths: Iterable[Path], policy_file: str) -> tuple[list[FoundRun], list[Path]]:
    """Those that have the policy, each once, and the others. A grid's jobs must have finished."""
    found: dict[Path, FoundRun] = {}
    missing: dict[Path, Path] = {}
    for path in paths:
        for place, run in _runs(path):
            if run and (place / policy_file).is_file():
                found.setdefault(place.resolve(), run)
            else:
                missing[place.resolve()] = place
    left_out = [place for key, place in missing.items() if key not in found]
    if not found:
        raise InputError(f"no run here has finished with a {policy_file}. Let them train first.")
    if left_out:
        warnings.warn(
            f"{len(left_out)} of {len(left_out) + len(found)} runs, such as {left_out[0]}, have "
            f"not finished or have no {policy_file}. They are left out.",
            stacklevel=4,
        )
    return list(found.values()), left_out


def _runs(path: Path) -> Iterator[tuple[Path, FoundRun | None]]:
    if is_grid(path):
        for entry in read_grid(path).jobs:
            place = path / entry.path
            if entry.status == "finished" and (place / CONFIG).exists():
                labels = entry.labels or (entry.task, entry.method)
                yield place, FoundRun(place, read_config(place), labels[0], labels[-1])
            else:
                yield place, None
        return
    outer = read_config(path)
    for place in [path / name for name in members(outer)] or [path]:
        if (place / CONFIG).exists():
            check_same_code(outer, place, task=True, fixed=True)
            config = read_config(place)
            yield place, FoundRun(place, config, task_label(config.task), config.label)
        else:
            yield place, None


def by_task_and_method(runs: Sequence[FoundRun]) -> list[TaskRuns]:
    """A name has only the settings that it takes to tell it from others of the same label."""
    tasks = _by_task(runs)
    task_keys = _telling_keys([[(own[0].task, facts) for facts, _, own in tasks]])
    groups = [_by_method(own) for _, _, own in tasks]
    method_keys = _telling_keys([[(own[0].method, facts) for facts, own in x] for x in groups])
    result = []
    for (facts, limits, own), methods in zip(tasks, groups, strict=True):
        named: dict[str, list[FoundRun]] = {}
        for settings, seeds in methods:
            name = _name(seeds[0].method, settings, method_keys)
            named[f"{name} ({seeds[0].path})" if name in named else name] = seeds
        result.append(TaskRuns(_name(own[0].task, facts, task_keys), own[0].task, limits, named))
    return result


def _by_task(runs: Sequence[FoundRun]) -> list[tuple[Facts, tuple[Limit, ...], list[FoundRun]]]:
    """A run that had no limit is put with those that had one in the unit of its own costs."""
    alike = collections.defaultdict[str, dict[tuple[Limit, ...], list[FoundRun]]](dict)
    for run in runs:
        key = json.dumps([run.task, _task_facts(run.config)], sort_keys=True)
        alike[key].setdefault(run.config.limits, []).append(run)
    tasks = []
    for by_limits in alike.values():
        plain = [x for x in by_limits if x and all(y == Limit(y.name, y.value) for y in x)]
        unlimited = by_limits.pop((), []) if plain else []
        for limits, own in by_limits.items():
            facts = _limit_facts(limits) | _task_facts(own[0].config)
            tasks.append((facts, limits, own + unlimited * (limits in plain)))
    return tasks


def _by_method(runs: Sequence[FoundRun]) -> list[tuple[Facts, list[FoundRun]]]:
    """Two runs with one seed differ in something unrecorded, or else are one sample twice."""
    groups: dict[tuple[str, int], tuple[Facts, list[FoundRun]]] = {}
    repeats = collections.Counter[tuple[str, int]]()
    for run in runs:
        facts = _facts(
            {k: v for k, v in run.config.record().items() if k not in _NOT_OF_THE_METHOD}
        )
        key = json.dumps([run.method, facts], sort_keys=True)
        repeats[key, run.config.seed] += 1
        groups.setdefault((key, repeats[key, run.config.seed]), (facts, []))[1].append(run)
    return list(groups.values())


def _task_facts(config: Config) -> Facts:
    own = {"task": config.task_options, "fixed": config.fixed, "oppose": config.oppose}
    return _facts(own) | {"source": str(config.task)}


def _limit_facts(limits: Sequence[Limit]) -> Facts:
    values = {label: value for limit in limits for label, value in limit.labelled.items()}
    facts = {"limit": next(iter(values.values())) if len(values) == 1 else values or "none"}
    kinds, scopes = ("/".join(getattr(x, key) for x in limits) for key in ("kind", "scope"))
    names = "/".join(values)
    return _facts(facts | {"limit_kind": kinds, "limit_scope": scopes, "limited": names})


def _facts(data: Mapping[str, object], prefix: str = "") -> Facts:
    facts: Facts = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            facts |= _facts(value, f"{prefix}{key}.")
        else:
            facts[f"{prefix}{key}"] = as_text(value)
    return facts


def _telling_keys(sets: Iterable[Sequence[tuple[str, Facts]]]) -> dict[str, list[str]]:
    """By label, keys that tell apart whatever has that label within any one of the sets."""
    chosen = collections.defaultdict[str, list[str]](list)
    for labelled in sets:
        for label in dict.fromkeys(label for label, _ in labelled):
            rivals = [facts for other, facts in labelled if other == label]
            keys = dict.fromkeys(key for facts in rivals for key in facts)
            for key in sorted(keys, key=lambda key: key in _DERIVED):
                if _distinct(rivals, [*chosen[label], key]) > _distinct(rivals, chosen[label]):
                    chosen[label].append(key)
    return chosen


def _distinct(rivals: Sequence[Facts], keys: Sequence[str]) -> int:
    return len({tuple(map(facts.get, keys)) for facts in rivals})


def _name(label: str, facts: Facts, keys: Mapping[str, Sequence[str]]) -> str:
    return " ".join([label, *(f"{key}={facts[key]}" for key in keys[label] if key in facts)])

"""Gather runs that differ only in their seeds, and estimate their curves (Agarwal et al. 2021)."""

import collections
import json
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import numpy as np
from scipy.stats import trim_mean

from tether.errors import InputError, usable_path
from tether.store.folder import CONFIG, read_metrics
from tether.store.grid_file import GridEntry, is_grid, read_grid
from tether.training.config import Config
from tether.training.config_files import read_config
from tether.training.sweep import members

Value = TypeVar("Value")
_POINTS, _RESAMPLES, _FINAL_SHARE = 100, 2000, 0.1
_IMMATERIAL = "seed", "tether", "workers", "worker_timeout", "checkpoint_every"


class Estimate(TypedDict, Generic[Value]):
    """An interquartile mean over seeds and, if there are several, its lower and upper bound."""

    iqm: Value
    interval: list[Value] | None


class RunGroup(TypedDict):
    """Runs that differ only in their seeds. `final` and `curves` are by metric."""

    task: str
    algorithm: str
    limits: dict[str, float]
    units: dict[str, str]
    runs: list[str]
    final: dict[str, Estimate[float]]
    steps: list[float]
    curves: dict[str, Estimate[list[float]]]
    method: NotRequired[str]
    """Its name in a legend."""


class LoggedRun(NamedTuple):
    """A run's config and the lines of its metrics.jsonl."""

    path: Path
    config: Config
    lines: list[dict[str, float]]
    job: GridEntry | None = None

    def series(self, key: str) -> np.ndarray:
        """[2, updates]: the steps and the values, wherever there is one."""
        pairs = [(x["steps"], x[key]) for x in self.lines if x.get(key) is not None]
        return np.array(pairs, float).reshape(-1, 2).T


def estimates(paths: Iterable[str | os.PathLike[str]]) -> list[RunGroup]:
    """One entry for each set of settings, with its curves and its final figures."""
    groups, runs = collections.defaultdict(list), dict[Path, LoggedRun]()
    for path in map(usable_path, paths):
        runs |= {run.path.resolve(): run for run in _runs(path)}
    repeats = collections.Counter[tuple[str, int]]()
    for run in runs.values():
        # Two runs with one seed differ in something unrecorded, or else are one sample twice.
        settings = _settings(run, _IMMATERIAL)
        repeats[settings, run.config.seed] += 1
        groups[settings, repeats[settings, run.config.seed]].append(run)
    entries = [_entry(group) for group in groups.values()]
    methods: dict[tuple[str, int], str] = {}
    for entry, ((_, repeat), (first, *_)) in zip(entries, groups.items(), strict=True):
        method = _settings(first, (*_IMMATERIAL, "limits", "scenario")), repeat
        name = entry["algorithm"]
        rivals = [x for x in entries if x["task"] == entry["task"] and x.get("method") == name]
        entry["method"] = methods.setdefault(method, f"{name} ({first.path})" if rivals else name)
    return entries


def interquartile_mean(values: np.ndarray) -> Estimate[Any]:
    """Over the first axis, with a 95 % percentile bootstrap. One seed gives no interval."""
    picks = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    interval = np.percentile(trim_mean(values[picks], 0.25, axis=1), [2.5, 97.5], axis=0)
    return {
        "iqm": trim_mean(values, 0.25).tolist(),
        "interval": interval.tolist() if len(values) > 1 else None,
    }


def _runs(path: Path) -> list[LoggedRun]:
    if is_grid(path):
        jobs = {path / x.path: x for x in read_grid(path).jobs if (path / x.path / CONFIG).exists()}
        runs = [LoggedRun(at, read_config(at), read_metrics(at), job) for at, job in jobs.items()]
    else:
        config = read_config(path)
        inner = {path / name: own for name, own in members(config).items()} or {path: config}
        runs = [LoggedRun(place, own, read_metrics(place)) for place, own in inner.items()]
    runs = [run for run in runs if run.series("return").size]
    if not runs:
        raise InputError(f"no episode has ended in {path}, so it has no curve. Let it train.")
    return runs


def _settings(run: LoggedRun, without: Sequence[str]) -> str:
    record = run.config.record()
    record["labels"] = [run.job.task, run.job.method] if run.job else None
    record["task_options"] = {k: v for k, v in record["task_options"].items() if k not in without}
    return json.dumps({k: v for k, v in record.items() if k not in without}, sort_keys=True)


def _entry(runs: list[LoggedRun]) -> RunGroup:
    config, end = runs[0].config, min(run.series("return")[0, -1] for run in runs)
    short = min(runs, key=lambda run: run.lines[-1]["steps"])
    if any(run.lines[-1]["steps"] > short.lines[-1]["steps"] for run in runs):
        warnings.warn(
            f"{short.path} ends at {short.lines[-1]['steps']:,} steps, so the figures of its other "
            "seeds do too.",
            stacklevel=1,
        )
    keys = ["return", *(key for key in runs[0].lines[0] if key.startswith("cost/"))]
    edges = np.linspace(0, end, 1 + min(_POINTS, len(runs[0].lines)))
    curves, final = {}, {}
    for key in keys:
        series = [run.series(key) for run in runs]
        series = [own[:, own[0] <= max(end, own[0, 0])] for own in series]
        curves[key] = interquartile_mean(np.array([_binned(x, y, edges) for x, y in series]))
        last = [y[x >= min(x[-1], (1 - _FINAL_SHARE) * end + 1)].mean() for x, y in series]
        final[key] = interquartile_mean(np.array(last))
    job = runs[0].job
    return {
        "task": job.task if job else config.task or "a Python task",
        "algorithm": job.method if job else config.label,
        "limits": {k: v for limit in config.limits for k, v in limit.labelled.items()},
        "units": {label: limit.unit for limit in config.limits for label in limit.labelled},
        "runs": [str(run.path) for run in runs],
        "final": final,
        "steps": edges[1:].tolist(),
        "curves": curves,
    }


def _binned(steps: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean up to each edge from the one before. An empty bin is interpolated."""
    bins = np.searchsorted(edges[1:] + 0.5, steps)
    counts, sums = np.bincount(bins), np.bincount(bins, values)
    filled = np.flatnonzero(counts)
    return np.asarray(np.interp(np.arange(len(edges) - 1), filled, sums[filled] / counts[filled]))

"""Evaluations that a run keeps, for as long as nothing changes that they depend on."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tether.errors import InputError
from tether.experiments.sources import digest, files_digest, task_files, tether_digest
from tether.settings import Count, Seed, Settings, to_data
from tether.store.files import read_stored_json, write_atomically
from tether.store.folder import BEST, CONFIG, EVALUATIONS, POLICY
from tether.training.config_files import read_config
from tether.training.evaluation.api import EvaluationResult, evaluate
from tether.training.tasks.opening import TaskSource

FORMAT = 1
_MOST_KEPT = 16


class PythonObjects(NamedTuple):
    """The arguments of `evaluate` that stand for what files cannot hold."""

    task: TaskSource | None = None
    fixed: Mapping[str, object] | None = None
    network: object = None
    preprocess: object = None


@dataclass(frozen=True)
class EvaluationPlan(Settings):
    """How runs are evaluated. The fields are as in `evaluate`."""

    episodes: Count = 100
    seed: Seed = 0
    greedy: bool = False
    best: bool = False

    @property
    def policy_file(self) -> str:
        return BEST if self.best else POLICY

    def stored(self, run: Path) -> EvaluationResult | None:
        """The run's result, if it has one that still holds."""
        inputs = self._inputs(run)
        for key, figures in _kept(run).items():
            if key == digest([inputs, figures]):
                result: EvaluationResult = figures
                return result
        return None

    def made(self, run: Path, objects: PythonObjects) -> EvaluationResult:
        """Evaluate the run, and keep the result, unless its folder cannot be written to."""
        inputs = self._inputs(run)
        figures = evaluate(run, **to_data(self), **objects._asdict())
        kept = {key: old for key, old in _kept(run).items() if key != digest([inputs, old])}
        entries = [*kept.items(), (digest([inputs, figures]), figures)][-_MOST_KEPT:]
        with contextlib.suppress(OSError):
            content = json.dumps({"format": FORMAT, "evaluations": dict(entries)})
            write_atomically(run / EVALUATIONS, content.encode())
        return figures

    def _inputs(self, run: Path) -> list[object]:
        files = run / CONFIG, run / self.policy_file, *task_files(read_config(run))
        return [to_data(self), files_digest(files), tether_digest()]


def _kept(run: Path) -> dict[str, Any]:
    """Results by a digest of their inputs and of themselves. A damaged file holds none."""
    with contextlib.suppress(InputError):
        data = read_stored_json(run / EVALUATIONS)
        if data.get("format") == FORMAT and isinstance(kept := data.get("evaluations"), dict):
            return kept
    return {}

"""`tether.harden`: check what was asked for, then test, retrain, and test again."""

import os
from dataclasses import dataclass
from pathlib import Path

from tether.driving.conventions import ScenarioSource
from tether.errors import InputError, import_extra
from tether.hardening.folder import hardening_folder
from tether.hardening.settings import HardenSettings
from tether.settings import update
from tether.store.harden_summary import HardenSummary
from tether.stresstest.own_env.api import Planned
from tether.stresstest.own_env.pool import env_workers
from tether.stresstest.own_env.settings import EnvRequest, run_settings
from tether.training.logging.display import console


@dataclass(frozen=True)
class HardenResult:
    """A finished hardening run. It is true if the goal was met."""

    path: Path
    summary: HardenSummary
    """What summary.json holds."""

    def __bool__(self) -> bool:
        return self.summary["goal_met"]


def harden(
    victim: object,
    *,
    env: object = None,
    highway_config: ScenarioSource | None = None,
    scenario: ScenarioSource | None = None,
    attackers: int | None = None,
    batched: bool = False,
    max_fault_rate: float | None = None,
    min_return: float | None = None,
    max_changed: float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    worker_timeout: float | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    quiet: bool = False,
) -> HardenResult:
    """Retrain `victim` for its own reward under a limit on its faults, and test it afresh.

    A feedforward Stable-Baselines3 file gets new weights in a copy, and any other victim a guard.
    `victim`, `env`, `highway_config` and `scenario` are as in `stress`. The other arguments are the
    flags of `tether harden`.
    """
    if resume and (out is None or overwrite):
        raise InputError("--resume needs the run's --out, and does not go with --overwrite.")
    given = {"max_fault_rate": max_fault_rate, "min_return": min_return, "minutes": minutes}
    given |= {"steps": steps, "episodes": episodes, "seed": seed, "max_changed": max_changed}
    settings = update(HardenSettings(), {k: v for k, v in given.items() if v is not None})
    import_extra("highway_env", "highway")
    import_extra("onnx", "onnx")
    from tether.hardening.run import HardenRun

    execution = run_settings(None, None, workers=workers, worker_timeout=worker_timeout)
    request = EnvRequest(env, highway_config, attackers, batched, None, None, None, execution)
    test = Planned(*request.plan(victim, scenario))
    plan = test.under(test.limits)
    with (
        hardening_folder(out, victim, overwrite, resume) as folder,
        env_workers(plan.setup, plan.workers, plan.worker_timeout) as pool,
    ):
        named = plan.setup.env.name if env is None else env
        summary = HardenRun(plan, named, settings, pool, folder, console(quiet=quiet)).run()
    return HardenResult(folder.path, summary)

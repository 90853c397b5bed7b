"""`tether.stress` with an environment: run one stress test for each set of limits."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tether.errors import InputError, import_extra, located, printable, usable_path
from tether.spec import Limit
from tether.store import RunFolder
from tether.store.folder import ATTACKERS, CONFIG, SWEEP, is_env_run
from tether.store.summary import StressSummary, SweepLevel, finished_summary
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.pool import env_workers
from tether.stresstest.own_env.preparation import Prepared
from tether.stresstest.own_env.replay import few_workers
from tether.stresstest.own_env.settings import result_settings, stored_settings
from tether.stresstest.sweep import Sweep, SweepSource, level
from tether.stresstest.victims import victim_reference
from tether.training.logging.display import console
from tether.user_code.loading import code_reference
from tether.user_code.references import DataReference

if TYPE_CHECKING:
    from tether.stresstest.own_env.worker import Facts

_IN_WORDS = {
    "env_sha256": "the environment's file has changed",
    "scenario": "the scenario, attackers, goal or limits",
}


@dataclass
class Planned:
    """A stress test whose scenario can be put under any limits."""

    base: EnvStressConfig
    limits: tuple[Limit, ...]
    """Those that were asked for."""
    ray: str | int | None = None
    shared: Prepared | None = None
    """Workers for this setup that are running already. They do not serve a sweep's levels."""

    @cached_property
    def facts(self) -> "Facts":
        """What only the environment and the victim can tell. Asking starts a worker."""
        if self.shared:
            return self.shared.workers.facts
        count = 0 if self.base.workers == 0 else few_workers(self.base.setup, 1)
        with env_workers(self.base.setup, count, self.base.worker_timeout, self.ray) as workers:
            return workers.facts

    def under(self, limits: Sequence[Limit]) -> EnvStressConfig:
        scenario, horizon = self.base.setup.scenario, 1
        if any(limit.kind == "step" for limit in (*limits, *scenario.limits)):
            horizon = self.facts.horizon
        setup = replace(self.base.setup, scenario=scenario.under(limits, horizon))
        return replace(self.base, setup=setup)

    def levels(self, sweep: Sweep) -> dict[float, EnvStressConfig]:
        plans = {}
        for value in sweep.values:
            with located(f"sweep: level {value:g}"):
                plans[value] = self.under(sweep.limits(value, self.limits))
        return plans


def stress_in_env(
    planned: Planned,
    sweep: SweepSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    quiet: bool = False,
) -> tuple[Path, StressSummary]:
    """The run's folder and its summary."""
    import_extra("highway_env", "highway")
    from tether.stresstest.own_env.run import EnvStressRun

    plan, levels = planned.under(planned.limits), Sweep.of(sweep, planned.limits)
    steps = planned.levels(levels) if levels else {}
    victim = victim_reference(plan.setup.victim) or code_reference(plan.setup.victim)
    begun = resume and out is not None and (usable_path(out) / CONFIG).exists()
    with ExitStack() as held:
        folder = held.enter_context(
            _reopened(Path(out), plan)
            if begun and out
            else RunFolder(out, f"stress-{Path(str(victim)).stem}", overwrite)
        )
        if begun and (summary := finished_summary(folder.path)):
            if summary.get("victim_fingerprint") not in planned.facts.victim.fingerprints:
                raise InputError(f"the victim has changed since {out} was run. Begin a new run.")
            return folder.path, summary
        if isinstance(victim, DataReference) and folder.replaces(_run_of(victim.path)):
            raise InputError(f"the victim is the policy in {folder.path}. Choose another --out.")
        screen = console(quiet=quiet)
        if plan.from_run:
            with located("--from"):
                _check_earlier(plan.from_run, folder)
            screen.print(f"Starting from the attackers of {printable(plan.from_run)}")
        main = EnvStressRun(plan, folder, quiet, planned.ray)
        main.run(planned.shared)
        points, latest = list[SweepLevel](), folder.path
        for value, own in steps.items():
            assert levels
            step, path = main, "."
            if own.setup.scenario != plan.setup.scenario:
                screen.print(f"\nSweep: {levels.name} {value:g}")
                place = held.enter_context(folder.level(SWEEP, f"{levels.name}-{value:.12g}"))
                path = place.path.relative_to(folder.path).as_posix()
                own = replace(own, from_run=latest.resolve())
                step, latest = EnvStressRun(own, place, quiet, planned.ray), place.path
                step.run()
            # Each level is published at once, so that a sweep which is stopped keeps what it has.
            points.append(level(value, step.summary, path))
            main.summary["sweep"] = {"name": levels.name, "levels": points}
            main.publish()
    return folder.path, main.summary


def _run_of(policy: Path) -> Path:
    """The run folder that a victim's path stands for, if it is that folder's own policy."""
    return policy.parent if policy.suffix == ".safetensors" else policy


def _reopened(run: Path, plan: EnvStressConfig) -> RunFolder:
    if not is_env_run(run):
        raise InputError(f"{run} was not begun with --env. Repeat its command.")
    stored = stored_settings(run)
    for key, value in result_settings(plan).items():
        if stored[key] != value:
            what = _IN_WORDS.get(key, key)
            raise InputError(f"{run} was begun with other settings: {what}. Repeat its command.")
    return RunFolder.reopened(run)


def _check_earlier(run: Path, out: RunFolder) -> None:
    if out.replaces(run):
        raise InputError(f"{run} would be overwritten by this run. Choose another --out.")
    if not (run / ATTACKERS).is_file():
        raise InputError(
            f"{run} holds no attackers for an environment. Give the folder of a run of "
            "`tether stress --env`."
        )

"""`tether.stress`: check what was asked for, then run a stress test for each set of limits."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from tether.driving.attack_task import VICTIM, AttackTask
from tether.driving.scenario import Goal, ScenarioSource
from tether.envs.wrappers.centralised import central_spec
from tether.errors import InputError, located, printable, usable_path
from tether.nn import Policy
from tether.runtime.sharding import set_device_count
from tether.settings import build
from tether.spec import LimitKind
from tether.store import RunFolder, read_policy
from tether.store.folder import CONFIG, POLICY, STRESS_TASK, SWEEP, is_env_run
from tether.store.summary import CampaignSummary, StressSummary, SweepLevel, finished_summary
from tether.stresstest.config import (
    StressConfig,
    StressOptions,
    changed_setting,
    result_settings,
    stress_settings,
)
from tether.stresstest.own_env.api import Planned, stress_in_env
from tether.stresstest.own_env.config import Simulator
from tether.stresstest.own_env.settings import (
    EnvRequest,
    refuse_training,
    run_settings,
    uses_own_env,
)
from tether.stresstest.run import StressRun
from tether.stresstest.slow_victims import fitted_to_victim
from tether.stresstest.sweep import Sweep, SweepSource, level
from tether.stresstest.victims.remote import victim_in_workers
from tether.training.config import Config
from tether.training.config_files import SettingsSource, read_config
from tether.training.logging.display import console
from tether.training.warm_start import warm_started

Summary = TypeVar("Summary", StressSummary, CampaignSummary)


@dataclass(frozen=True)
class StressResult(Generic[Summary]):
    """A finished stress test or campaign."""

    path: Path
    summary: Summary
    """What summary.json holds."""


def stress(
    victim: object,
    *,
    env: object = None,
    highway_config: ScenarioSource | None = None,
    attackers: int | None = None,
    minutes: float | None = None,
    simulator: Simulator | None = None,
    scenario: ScenarioSource | None = None,
    batched: bool = False,
    algorithm: str | None = None,
    goal: Goal | None = None,
    rule_masks: bool | None = None,
    limit: float | Mapping[str, float] | None = None,
    limit_kind: LimitKind | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    explore: float | None = None,
    from_run: str | os.PathLike[str] | None = None,
    sweep: SweepSource | None = None,
    seed: int | None = None,
    workers: int | None = None,
    worker_timeout: float | None = None,
    ray: str | int | None = None,
    devices: int | None = None,
    checkpoint_every: float | None = None,
    config: SettingsSource | None = None,
    settings: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    quiet: bool = False,
) -> StressResult[StressSummary]:
    """Search for crashes that are `victim`'s fault, and write the findings to a run folder.

    `victim` is a built-in name, a file, a run folder, "file.py:name", a function from a highway-env
    observation to an action, or a class with `reset` and `act`. `env` is the environment to test it
    in: a highway-env id, "file.py:name", or a function or class that makes it from no arguments.
    Without one, the test runs on the compiled simulator's straight road.

    `sweep` is True, multiples of the limits, or one cost's limits, as in {"cut_in": [0.05, 1]}. The
    other arguments are the flags of `tether stress`, and `config` and `settings` are as in `train`.
    """
    if resume and (out is None or overwrite or (sweep is not None and sweep is not False)):
        raise InputError(
            "--resume needs the run's --out, and goes with neither --overwrite nor --sweep. "
            "For a sweep that can be resumed, use `tether campaign`."
        )
    execution = {"workers": workers, "worker_timeout": worker_timeout}
    execution |= {"checkpoint_every": checkpoint_every, "steps": steps, "seed": seed}
    given: dict[str, object] = {"episodes": episodes, "explore": explore}
    given["from_run"] = from_run and str(usable_path(from_run).resolve())
    if uses_own_env(env, simulator, config, attackers=attackers):
        refuse_training(algorithm, rule_masks, devices)
        asked = run_settings(
            config, settings, minutes=minutes, simulator=simulator, **execution, **given
        )
        if asked.seeds != 1:
            raise InputError("the setting seeds is for `tether campaign`. Remove it.")
        request = EnvRequest(
            env, highway_config, attackers, batched, goal, limit, limit_kind, asked
        )
        test = Planned(*request.plan(victim, scenario), ray)
        return StressResult(*stress_in_env(test, sweep, out, overwrite, resume, quiet))
    chosen, open_ended = stress_settings(algorithm, config, settings, devices=devices, **execution)
    set_device_count(chosen.devices)
    plan = StressConfig.of(
        victim,
        chosen,
        given | {"scenario": scenario, "minutes": minutes},
        batched=batched,
        highway_config=highway_config,
        goal=goal,
        rule_masks=rule_masks,
        limit=limit,
        limit_kind=limit_kind,
        open_ended=open_ended,
    )
    levels, name = Sweep.of(sweep, plan.config.limits), Path(plan.victim.name)
    planned = plan.levels(levels) if levels else {}
    begun = resume and out is not None and (usable_path(out) / CONFIG).exists()
    if begun and out:
        plan = _as_begun(Path(out), plan)
    with ExitStack() as held:
        folder = held.enter_context(
            RunFolder.reopened(Path(out))
            if begun and out
            else RunFolder(out, f"stress-{name.stem}", overwrite)
        )
        if begun and (summary := finished_summary(folder.path)):
            if summary.get("victim_fingerprint") not in plan.victim.fingerprints:
                raise InputError(f"the victim has changed since {out} was run. Begin a new run.")
            return StressResult(folder.path, summary)
        if name.name == POLICY and folder.replaces(name.parent):
            raise InputError(f"the victim is the policy in {folder.path}. Choose another --out.")
        first, screen = None, console(quiet=quiet)
        if earlier := plan.options.from_run:
            with located("--from"):
                first = _earlier_team(usable_path(earlier), plan.task, plan.config, folder)
            screen.print(f"Starting from the attackers of {printable(earlier)}")
        remote = held.enter_context(
            victim_in_workers(victim, plan.victim, plan.scenario.victim_spaces, plan.config, ray)
        )
        if not begun and (fitted := fitted_to_victim(plan, remote, screen)):
            plan, planned = fitted, fitted.levels(levels) if levels else {}
        main = StressRun(plan, folder, quiet, remote)
        team = main.run(first, introduce=True)
        points: list[SweepLevel] = []
        for value, own in planned.items():
            assert levels
            step, path = main, "."
            if own.config.limits != plan.config.limits:
                screen.print(f"\nSweep: {levels.name} {value:g}")
                place = held.enter_context(folder.level(SWEEP, f"{levels.name}-{value:.12g}"))
                path = place.path.relative_to(folder.path).as_posix()
                step = StressRun(own, place, quiet, remote)
                team = step.run(team)
            # Each level is published at once, so that a sweep which is stopped keeps what it has.
            points.append(level(value, step.summary, path))
            main.summary["sweep"] = {"name": levels.name, "levels": points}
            main.publish()
    return StressResult(folder.path, main.summary)


def _as_begun(run: Path, plan: StressConfig) -> StressConfig:
    """The plan of a run that is resumed, with what was measured when it began."""
    if is_env_run(run):
        raise InputError(f"{run} was begun with --env. Repeat its command.")
    begun = read_config(run)
    with located(str(run / CONFIG)):
        stored = build(StressOptions, begun.task_options)
    if stored.minutes and (plan.options.minutes or plan.open_ended):
        plan = plan.timed(plan.options.minutes or stored.minutes, stored.victim_s)
    if key := changed_setting(begun, result_settings(plan.config)):
        what = "the victim, scenario, episodes or minutes" if key == "task_options" else key
        raise InputError(f"{run} was begun with other settings: {what}. Repeat its command.")
    return plan


def _earlier_team(run: Path, task: AttackTask, config: Config, out: RunFolder) -> Policy:
    if out.replaces(run):
        raise InputError(f"{run} would be overwritten by this run. Choose another --out.")
    if is_env_run(run):
        raise InputError(f"the attackers of {run} drive only in an environment. Add its --env.")
    if not (run / POLICY).is_file() or read_config(run).task != STRESS_TASK:
        raise InputError(f"{run} holds no attackers. Give the folder of a run of `tether stress`.")
    saved = read_policy(run / POLICY)
    groups = tuple(group for group in task.spec.groups if group.name != VICTIM)
    if (saved.task.groups, saved.task.state_shape) != (groups, task.spec.state_shape):
        raise InputError(f"{run} had other numbers of cars. Give the --scenario that it had.")
    spec = replace(task.spec, groups=groups)
    seen = central_spec(spec) if config.centralised else spec
    return warm_started(saved, seen, {g.name: config.learner.acting for g in seen.groups})

"""`tether.campaign`: a stress test for each victim, scenario, set of limits and seed."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tether.driving.scenario import Goal, ScenarioSource
from tether.errors import InputError, RunStopped, located, printable, usable_path
from tether.report.headline import campaign_headline
from tether.runtime.jobs import JOBS, JobFailure, run_in_sequence, run_on_cluster
from tether.runtime.sharding import set_device_count
from tether.settings import convert, update
from tether.settings.input_limits import RUNS
from tether.spec import LimitKind
from tether.store import RunFolder, check_format
from tether.store.files import read_stored_json
from tether.store.folder import CAMPAIGN, REPORT, is_vacant
from tether.store.summary import FORMAT, CampaignSummary, finished_summary
from tether.stresstest.api import StressResult
from tether.stresstest.campaign.env_jobs import env_jobs
from tether.stresstest.campaign.jobs import CompiledJob, Job, JobGroup, in_existing_folders
from tether.stresstest.campaign.merging import merge
from tether.stresstest.config import StressConfig, stress_settings
from tether.stresstest.own_env.api import Planned
from tether.stresstest.own_env.config import Simulator
from tether.stresstest.own_env.settings import (
    EnvRequest,
    refuse_training,
    run_settings,
    uses_own_env,
)
from tether.stresstest.sweep import Sweep, SweepSource
from tether.stresstest.victims import victim_reference
from tether.training.config_files import SettingsSource
from tether.training.logging.display import console
from tether.user_code.references import relative_name
from tether.workers.ray_cluster import connected

_Item = TypeVar("_Item")


def campaign(
    victims: Sequence[object],
    *,
    scenarios: Sequence[ScenarioSource] | None = None,
    seeds: int | None = None,
    sweep: SweepSource | None = None,
    ray: str | int | None = None,
    env: object = None,
    highway_config: ScenarioSource | None = None,
    attackers: int | None = None,
    minutes: float | None = None,
    simulator: Simulator | None = None,
    batched: bool = False,
    algorithm: str | None = None,
    goal: Goal | None = None,
    rule_masks: bool | None = None,
    limit: float | Mapping[str, float] | None = None,
    limit_kind: LimitKind | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    explore: float | None = None,
    seed: int | None = None,
    worker_timeout: float | None = None,
    checkpoint_every: float | None = None,
    config: SettingsSource | None = None,
    settings: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> StressResult[CampaignSummary]:
    """Run `stress` for every combination, and merge the results into one report.

    Called again with the same `out`, it runs only the jobs that have not finished, each from its
    checkpoint. With `ray`, a cluster's address, the jobs run side by side. If any fails, the others
    go on, and `RunStopped` is raised at the end. The other arguments are as in `stress`, so
    `minutes` is for each job.
    """
    given = {"steps": steps, "seed": seed, "seeds": seeds, "checkpoint_every": checkpoint_every}
    given["worker_timeout"] = worker_timeout
    options = {"episodes": episodes, "explore": explore}
    # A new folder of Tether's choosing is this deep, which is all that relative paths depend on.
    place = Path("runs/campaign") if out is None else usable_path(out)
    screen, assumed = console(quiet=quiet), dict[str, None]()
    if uses_own_env(env, simulator, config, attackers=attackers):
        refuse_training(algorithm, rule_masks, None)
        own = run_settings(
            config, settings, minutes=minutes, simulator=simulator, **given, **options
        )
        request = EnvRequest(env, highway_config, attackers, batched, goal, limit, limit_kind, own)
        repeats = own.seeds

        def jobs_of(victim: object, scenario: ScenarioSource | None, label: str) -> Iterator[Job]:
            test = Planned(*request.plan(victim, scenario))
            group = _group(test.facts.victim.name, label, place)
            return env_jobs(test, group, sweep, repeats, place, on_cluster=ray is not None)
    else:
        chosen, open_ended = stress_settings(algorithm, config, settings, **given)
        set_device_count(chosen.devices)
        rest, repeats = (batched, highway_config, goal, rule_masks, limit, limit_kind), chosen.seeds

        def jobs_of(victim: object, scenario: ScenarioSource | None, label: str) -> Iterator[Job]:
            single = replace(chosen, seeds=1)
            asked = {"scenario": scenario, "minutes": minutes, **options}
            plan = StressConfig.of(victim, single, asked, *rest, open_ended)
            assumed[plan.assumptions] = None
            return _jobs(
                victim, plan, _group(plan.victim.name, label, place), sweep, repeats, place
            )

    sources = _listed(scenarios, "scenarios") if scenarios is not None else [None]
    by_path: dict[str, Job] = {}
    for victim, (number, source) in itertools.product(
        _listed(victims, "victims"), enumerate(sources)
    ):
        label = (
            f"scenario {number + 1}" if isinstance(source, Mapping) else str(source or "default")
        )
        for job in jobs_of(victim, source, label):
            if job.path in by_path:
                raise InputError(f"{job.victim.name} in {label} is named twice. Give each once.")
            by_path[job.path] = job
            if max(len(by_path), repeats) > RUNS:
                raise InputError(f"a campaign has at most {RUNS:,} jobs. Split it.")
    failed = dict[str, JobFailure]()

    with _folder(out) as folder, connected(ray) as cluster:
        at_once = cluster.workers(None) if cluster else 1
        if not folder.is_open:
            folder.open({"format": FORMAT}, CAMPAIGN)
        stored = read_stored_json(folder.path / CAMPAIGN)
        with located(str(folder.path / CAMPAIGN)):
            keys = convert(stored.get("jobs", {}), Mapping[str, str])
        jobs = in_existing_folders(list(by_path.values()), folder.path, keys)
        with folder.writing():
            keys = {**keys, **{job.path: job.key for job in jobs}}
            folder.write_json(CAMPAIGN, {"format": FORMAT, "jobs": keys})
            (folder.path / JOBS).mkdir(exist_ok=True)
        for text in assumed if cluster else ():  # Its jobs show no progress of their own.
            screen.print(text)
        waiting = [job for job in jobs if not finished_summary(folder.path / job.path)]
        screen.print(
            f"{len(waiting)} of {len(jobs)} jobs to run, {at_once} at a time, "
            f"in {printable(folder.path)}"
        )
        running = (
            run_on_cluster(waiting, folder.path, cluster)
            if cluster
            else run_in_sequence(waiting, folder.path, quiet)
        )
        try:
            with closing(running):
                for count, (job, failure) in enumerate(running, 1):
                    if failure:
                        failed[job.path] = failure
                    ending = f"failed: {failure.cause}" if failure else "finished"
                    screen.print(printable(f"{count}/{len(waiting)} {job.path} {ending}"))
        finally:
            summary = merge(folder, jobs, failed)
    for path, (cause, traceback) in failed.items():
        error = RunStopped(
            f"{len(failed)} of {len(jobs)} jobs failed. {campaign_headline(summary)} "
            f"The report is {folder.path / REPORT}. "
            f"The first to fail was {path}: {cause}"
        )
        error.add_note(traceback.rstrip())
        raise error
    return StressResult(folder.path, summary)


def _listed(given: Sequence[_Item], what: str) -> Sequence[_Item]:
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"{what}: give a list of at least one.")
    return given


def _group(victim: str, scenario: str, out: Path) -> JobGroup:
    return JobGroup(relative_name(victim, out), relative_name(scenario, out), None)


def _jobs(
    victim: object,
    plan: StressConfig,
    group: JobGroup,
    sweep: SweepSource | None,
    seeds: int,
    out: Path,
) -> Iterator[Job]:
    source = plan.victim.reference if victim_reference(victim) else victim
    plans: dict[str | None, StressConfig] = {None: plan}
    if levels := Sweep.of(sweep, plan.config.limits):
        plans = {f"{levels.name} {value:.12g}": own for value, own in plan.levels(levels).items()}
    for level, own in plans.items():
        for seed in range(own.config.seed, own.config.seed + seeds):
            seeded = replace(own, config=update(own.config, {"seed": seed}))
            yield CompiledJob.of(group._replace(level=level), seeded, source, out)


def _folder(out: str | os.PathLike[str] | None) -> RunFolder:
    if out is None or not (mark := usable_path(out) / CAMPAIGN).exists():
        if out is not None and mark.parent.is_dir() and not is_vacant(mark.parent):
            raise InputError(f"{out} is not empty, and holds no campaign. Choose another --out.")
        return RunFolder(out, "campaign", overwrite=False)
    stored = read_stored_json(mark)
    with located(str(mark)):
        check_format(stored.get("format"), FORMAT)
    return RunFolder.reopened(Path(out))

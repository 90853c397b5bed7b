"""A campaign's stress tests in the user's own environment."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tether.errors import InputError, located
from tether.settings import Seed, convert, tidy_keys
from tether.store.folder import ATTACKERS, CONFIG, FINDINGS
from tether.stresstest.campaign.jobs import Job, JobGroup, file_digest, job_path
from tether.stresstest.own_env.api import Planned, stress_in_env
from tether.stresstest.own_env.cases import replay_command
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.settings import result_settings, stored_settings
from tether.stresstest.sweep import Sweep, SweepSource
from tether.stresstest.victims import victim_reference
from tether.training.config_files import read_config_file
from tether.user_code.references import relative_name


@dataclass(frozen=True)
class EnvJob(Job):
    """One such stress test."""

    plan: EnvStressConfig

    def owns(self, folder: Path, key: str | None) -> bool:
        with contextlib.suppress(InputError):
            options = tidy_keys(read_config_file(folder / CONFIG).get("task_options"))
            same_inputs = key == self.key and not self.is_another_victim(options.get("victim"))
            return same_inputs and stored_settings(folder) == self.settings
        return False

    def sources(self, campaign: Path) -> dict[str, str]:
        env = relative_name(self.plan.setup.env.name, campaign)
        return super().sources(campaign) | {"env": env}

    def command(self, campaign: Path, line: int) -> str:
        config = f"{self.path}/{CONFIG}"
        return replay_command(campaign, FINDINGS, line, self.victim, self.plan.setup, config)

    def stress(self, out: Path, quiet: bool) -> None:
        planned = Planned(self.plan, self.plan.setup.scenario.limits)
        stress_in_env(planned, out=out, resume=True, quiet=quiet)


def env_jobs(
    planned: Planned,
    group: JobGroup,
    sweep: SweepSource | None,
    seeds: int,
    campaign: Path,
    on_cluster: bool,
) -> Iterator[Job]:
    """A job for each level and seed. On a cluster a job has one core, so it starts no workers."""
    victim, base = planned.facts.victim, planned.base
    plans: dict[str | None, EnvStressConfig] = {None: planned.under(planned.limits)}
    if levels := Sweep.of(sweep, planned.limits):
        plans = {f"{levels.name} {x:.12g}": own for x, own in planned.levels(levels).items()}
    source = victim.reference if victim_reference(base.setup.victim) else base.setup.victim
    first = file_digest(base.from_run / ATTACKERS) if base.from_run else None
    for level, own in plans.items():
        for seed in range(base.seed, base.seed + seeds):
            with located("seed"):
                plan = replace(
                    own, seed=convert(seed, Seed), setup=replace(own.setup, victim=source)
                )
            plan = replace(plan, workers=0) if on_cluster else plan
            settings = result_settings(plan)
            path = job_path(victim, seed, settings, first, campaign)
            own_group = group._replace(level=level)
            yield EnvJob(own_group, seed, path, victim, settings, first, plan)

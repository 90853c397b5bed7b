"""A campaign's stress tests, and the folder that each one has."""

import abc
import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tether.errors import InputError
from tether.runtime.jobs import JOBS
from tether.settings import tidy_keys
from tether.store.files import read_stored_json
from tether.store.folder import CONFIG, FINDINGS, POLICY, file_name
from tether.stresstest.api import stress
from tether.stresstest.cases.commands import replay_command
from tether.stresstest.config import EXECUTION_KEYS, StressConfig, changed_setting, result_settings
from tether.stresstest.victims import Victim, victim_reference
from tether.training.config_files import read_config
from tether.user_code.references import CodeReference, relative_name


class JobGroup(NamedTuple):
    """Jobs that differ only in their seeds."""

    victim: str
    scenario: str
    level: str | None


@dataclass(frozen=True)
class Job(abc.ABC):
    """One stress test of a campaign."""

    group: JobGroup
    seed: int
    path: str
    """Within the campaign's folder."""
    victim: Victim
    """Without its policy."""
    settings: Mapping[str, object]
    """Those that decide the result."""
    first_attackers: str | None
    """A digest of the attackers that the search starts from, if it starts from any."""

    @property
    def key(self) -> str:
        """A digest of what decides the result, but is not in config.json.

        It holds no settings, because each release that adds one would change it.
        """
        return _digest([self.victim.fingerprint, self.victim.batched, self.first_attackers])

    @abc.abstractmethod
    def owns(self, folder: Path, key: str | None) -> bool:
        """Whether a folder of another name is this job's. `key` is the one on record for it."""

    @abc.abstractmethod
    def command(self, campaign: Path, line: int) -> str:
        """The command that replays one of its cases from the campaign's findings."""

    @abc.abstractmethod
    def stress(self, out: Path, quiet: bool) -> None:
        """Run the stress test, from its checkpoint if it has one."""

    def sources(self, campaign: Path) -> dict[str, str]:
        """The keys of a case that hold paths, as the campaign's own findings store them."""
        return {"victim": self.group.victim}

    def is_another_victim(self, stored: object) -> bool:
        """Whether a folder's victim is a file that still exists, and is not this job's."""
        reference = victim_reference(stored)
        file = reference.file if isinstance(reference, CodeReference) else Path(str(reference))
        return str(reference) != self.victim.name and file is not None and file.exists()

    @property
    def label(self) -> str:
        return self.group.victim

    def run(self, campaign: Path, quiet: bool) -> None:
        self.stress(campaign / self.path, quiet)


@dataclass(frozen=True)
class CompiledJob(Job):
    """A stress test on the compiled simulator."""

    source: object
    """The victim as `stress` takes it."""
    record: Mapping[str, object]
    """Its config, with absolute paths."""

    @staticmethod
    def of(group: JobGroup, plan: StressConfig, source: object, campaign: Path) -> "CompiledJob":
        victim, config, start = (
            replace(plan.victim, policy=None),
            plan.config,
            plan.options.from_run,
        )
        first = file_digest(Path(start, POLICY)) if start else None
        settings = result_settings(config)
        path = job_path(victim, config.seed, settings, first, campaign)
        return CompiledJob(
            group, config.seed, path, victim, settings, first, source, config.record()
        )

    def owns(self, folder: Path, key: str | None) -> bool:
        with contextlib.suppress(InputError):
            config = read_config(folder)
            if self.is_another_victim(config.task_options.get("victim")):
                return False
            same_inputs = key == self.key or self._has_old_digest(folder, key)
            return same_inputs and not changed_setting(config, self.settings)
        return False

    def _has_old_digest(self, folder: Path, key: str | None) -> bool:
        """Earlier releases digested the settings too, as the folder's config.json stores them.

        The first put that digest in the folder's name, and left the first attackers out of it.
        Later ones put it in the key, with the paths cut to their last part.
        """
        stored = {
            k: v for k, v in read_stored_json(folder / CONFIG).items() if k not in EXECUTION_KEYS
        }
        options = tidy_keys(stored.get("task_options"))
        options |= {k: Path(str(options[k])).name for k in ("victim", "from_run") if options.get(k)}
        name_suffices = key is None or self.first_attackers is None
        for fingerprint in self.victim.fingerprints:
            inputs = fingerprint, self.victim.batched
            if key == _digest([stored | {"task_options": options}, *inputs, self.first_attackers]):
                return True
            if name_suffices and folder.name.endswith(_digest([stored, *inputs])):
                return True
        return False

    def command(self, campaign: Path, line: int) -> str:
        return replay_command(campaign, FINDINGS, line, self.victim)

    def stress(self, out: Path, quiet: bool) -> None:
        stress(
            self.source,
            batched=self.victim.batched,
            algorithm=str(self.record["algorithm"]),
            config=self.record,
            out=out,
            resume=True,
            quiet=quiet,
        )


def job_path(
    victim: Victim,
    seed: int,
    settings: Mapping[str, object],
    first_attackers: str | None,
    campaign: Path,
) -> str:
    """A job's folder. Its name changes with anything that decides the result."""
    whole = _digest([settings, victim.fingerprint, victim.batched, first_attackers])
    # Two victims with the same file may still differ in the files beside it.
    digest = _digest([whole, relative_name(victim.name, campaign)])
    return f"{JOBS}/{file_name(Path(victim.name).name)}-seed-{seed}-{digest}"


def file_digest(file: Path) -> str | None:
    return _digest(file.read_bytes().hex()) if file.is_file() else None


def in_existing_folders(jobs: Sequence[Job], campaign: Path, keys: Mapping[str, str]) -> list[Job]:
    """The jobs, each in the folder that it already has, though the campaign has been moved."""
    spare: dict[str, list[str]] = {}
    taken = {job.path for job in jobs}
    for path in sorted({f"{JOBS}/{each.name}" for each in campaign.glob(f"{JOBS}/*")} - taken):
        spare.setdefault(path.rpartition("-")[0], []).append(path)

    def placed(job: Job) -> Job:
        alike = [] if (campaign / job.path).exists() else spare.get(job.path.rpartition("-")[0], [])
        for path in (path for path in alike if job.owns(campaign / path, keys.get(path))):
            alike.remove(path)
            return replace(job, path=path)
        return job

    return list(map(placed, jobs))


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:10]

"""A run's state. It is resumed from search.json, and attackers.json holds its best teams."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from tether.errors import InputError, located
from tether.settings import Settings, build, to_data
from tether.store.files import check_format, read_stored_json, write_atomically
from tether.store.folder import ATTACKERS, SEARCH_CHECKPOINT, RunFolder
from tether.stresstest.own_env.archive import ArchiveState, FindingArchive
from tether.stresstest.own_env.compiled.search import TwinSearchState
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.evaluation import OwnEpisode
from tether.stresstest.own_env.familiarity import Familiarity, FamiliarityData
from tether.stresstest.own_env.findings import FindingWriter
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.search import SearchState, Tactics, TacticSearch

FORMAT = 1
Stored = TypeVar("Stored", bound=Settings)


@dataclass(frozen=True)
class Counters(Settings):
    """How far a run has come."""

    own_traffic_done: bool = False
    own_traffic_seconds: float = 0.0
    search_seconds: float = 0.0
    episodes: int = 0
    """Of the search, like the crashes and the steps."""
    crashes: int = 0
    steps: int = 0
    explore_steps: int = 0
    first_valid_step: int | None = None


@dataclass(frozen=True)
class SearchCheckpoint(Settings):
    """A run up to the end of its search. The stages after that are short, and are run again."""

    victim_fingerprint: str
    counters: Counters
    own_traffic: tuple[OwnEpisode, ...]
    familiarity: Mapping[str, Any]
    search: SearchState
    archive: ArchiveState
    twin_search: TwinSearchState


@dataclass(frozen=True)
class BestTeams(Settings):
    """The teams that did best on fresh seeds. The first was evaluated, unless a baseline won."""

    teams: tuple[Tactics, ...]


class RunState:
    """What a run has measured and found so far. A resumed folder's checkpoint is read at once."""

    def __init__(
        self, plan: EnvStressConfig, workers: EnvWorkers, folder: RunFolder, attackers: int
    ) -> None:
        self.folder, self._victim = folder, workers.facts.victim
        self._every_s, self._saved_at = plan.checkpoint_every, time.monotonic()
        self._is_final = False
        self.counters, self.own_traffic = Counters(), list[OwnEpisode]()
        self.familiarity = Familiarity(workers.facts.observation_names)
        rules = plan.setup.scenario
        self.search = TacticSearch(plan.seed, attackers, plan.explore, rules.goal, rules.limits)
        self.twin_search = TwinSearchState()
        self.archive = FindingArchive(lambda episode: self.writer.record(episode))
        self.writer: FindingWriter = FindingWriter(plan.setup, workers, self.archive, folder)
        if folder.resumed and (folder.path / SEARCH_CHECKPOINT).exists():
            self._restore(read_stored(folder.path / SEARCH_CHECKPOINT, SearchCheckpoint))
        elif plan.from_run:
            self.search.start_from(read_stored(plan.from_run / ATTACKERS, BestTeams).teams)

    def save(self, is_last: bool = False) -> None:
        """Write the cases and the checkpoint.

        After the last checkpoint only the cases are written, or a resumed run would count what its
        evaluation finds twice.
        """
        self.writer.save_as_found()
        if not self._is_final:
            checkpoint = SearchCheckpoint(
                self._victim.fingerprint,
                self.counters,
                tuple(self.own_traffic),
                self.familiarity.to_data(),
                self.search.state,
                self.archive.state,
                self.twin_search,
            )
            with self.folder.writing():
                write_stored(self.folder.path / SEARCH_CHECKPOINT, checkpoint)
        self._saved_at, self._is_final = time.monotonic(), self._is_final or is_last

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > self._every_s:
            self.save()

    def _restore(self, stored: SearchCheckpoint) -> None:
        if stored.victim_fingerprint not in self._victim.fingerprints:
            raise InputError(
                f"the victim has changed since {self.folder.path} was begun. Begin a new run."
            )
        self.counters, self.own_traffic = stored.counters, list(stored.own_traffic)
        self.familiarity = Familiarity.from_data(cast(FamiliarityData, stored.familiarity))
        self.search.restore(stored.search)
        self.twin_search = stored.twin_search
        self.archive.restore(stored.archive)


def write_stored(path: Path, content: Settings) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **to_data(content)}).encode())


def read_stored(path: Path, kind: type[Stored]) -> Stored:
    data = read_stored_json(path)
    with located(str(path)):
        check_format(data.pop("format", None), FORMAT)
        return build(kind, data)

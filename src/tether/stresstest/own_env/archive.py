"""The findings of a run so far: how many of each kind, and a bounded sample of their cases."""

import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tether.driving.lanegraph.attack import Episode
from tether.settings import Settings, to_data
from tether.stresstest.coverage.exposure import Exposure, ExposureState
from tether.stresstest.own_env.outcome import Category, EpisodeOutcome, kind_of
from tether.stresstest.own_env.search import Tactics
from tether.stresstest.search.archive import FUNNEL

_KEPT_OF_A_KIND, _KEPT_IN_STRATA, _TEAM_FAILURES = 25, 300, 100


@dataclass(frozen=True)
class Found(Settings):
    """One finding, with its case as the cases file stores it."""

    found_by: str
    closing_speed: float
    case: Mapping[str, Any]
    in_twin: bool = False
    """Whether the real environment has yet to confirm it."""
    tactics: Tactics | None = None
    """Those of the team that found it. A baseline and the own traffic have none."""
    signature: str = ""
    """That of the victim's mistake."""


@dataclass(frozen=True)
class KindRecord(Settings):
    """The findings that are alike. The first few are kept."""

    category: Category
    name: str
    count: int = 0
    kept: tuple[Found, ...] = ()


@dataclass(frozen=True)
class Stratum(Settings):
    """The valid failures with one signature: how many there were, and a sample of them."""

    signature: str
    count: int = 0
    kept: tuple[Found, ...] = ()


@dataclass(frozen=True)
class ArchiveState(Settings):
    """All that a checkpoint needs of the findings."""

    funnel: Mapping[str, int]
    kinds: tuple[KindRecord, ...] = ()
    strata: tuple[Stratum, ...] = ()
    exposure: ExposureState = field(default_factory=ExposureState)


def kind_key(category: Category, episode: Episode) -> tuple[Category, str]:
    """Findings with no attacker are kinds of their own, or they would hide those that need one."""
    return category, kind_of(episode.judgement, category) + "/0" * (not episode.attack.attackers)


class FindingArchive:
    """`record` turns an episode into a stored case."""

    def __init__(self, record: Callable[[Episode], dict[str, object]]) -> None:
        self._record = record
        self.funnel, self.exposure = Counter(dict.fromkeys(FUNNEL, 0)), Exposure()
        self._kinds: dict[tuple[Category, str], KindRecord] = {}
        self._strata: dict[str, Stratum] = {}
        self.team_failures: list[Found] = []
        """The first valid failures of the trained team's evaluation, unselected."""

    @property
    def state(self) -> ArchiveState:
        kept = tuple(self._kinds.values()), tuple(self._strata.values())
        return ArchiveState(dict(self.funnel), *kept, self.exposure.state)

    def restore(self, state: ArchiveState) -> None:
        self.funnel = Counter(state.funnel)
        self.exposure.restore(state.exposure)
        self._kinds = {(kind.category, kind.name): kind for kind in state.kinds}
        # An older checkpoint has no signatures, so its kinds stand in for them.
        strata = state.strata or [Stratum(x.name, x.count, x.kept) for x in self.kinds("valid")]
        self._strata = {stratum.signature: stratum for stratum in strata}

    def kinds(self, category: Category) -> list[KindRecord]:
        """The commonest first."""
        own = (kind for kind in self._kinds.values() if kind.category == category)
        return sorted(own, key=lambda kind: -kind.count)

    def count(self, category: Category) -> int:
        return sum(kind.count for kind in self.kinds(category))

    def sample(self, count: int) -> list[Found]:
        """Up to `count` varied valid failures from the whole run.

        The signatures take turns, the rarest first, so a shorter sample is the start of a longer.
        """
        return _in_turns(list(self._strata.values()), 0)[:count]

    def enter(self, outcome: EpisodeOutcome, found_by: str, tactics: Tactics | None = None) -> None:
        events, judgement = outcome.events, outcome.judgement
        crashed, valid = outcome.crashed, events["valid_failure_rate"]
        stages = True, crashed, crashed and judgement.lawful, events["fault_rate"], valid
        self.funnel.update(itertools.compress(FUNNEL, stages))
        if judgement.lawful:
            self.exposure.add(judgement.surroundings, found_by)
        if not (category := outcome.category) or not outcome.episode:
            return
        key = kind_key(category, outcome.episode)
        kind = self._kinds.get(key, KindRecord(*key))
        kept, has_room = kind.kept, len(kind.kept) < _KEPT_OF_A_KIND
        if has_room or valid:
            case = self._record(outcome.episode)
            case |= {"verdicts": outcome.verdicts, "found_by": found_by}
            case |= {"tactics": to_data(tactics)} if tactics else {}
            speed = float(judgement.collision.closing_speed) if judgement.collision else 0.0
            found = Found(found_by, speed, case, outcome.in_twin, tactics, outcome.signature)
            kept += (found,) * has_room
            if valid:
                self._enter_valid(found)
        self._kinds[key] = KindRecord(*key, kind.count + 1, kept)

    def _enter_valid(self, found: Found) -> None:
        """Where there is no room, the stratum that holds most gives up its least varied failure."""
        if found.found_by == "trained" and len(self.team_failures) < _TEAM_FAILURES:
            self.team_failures.append(found)
        own = self._strata.get(found.signature, Stratum(found.signature))
        self._strata[own.signature] = Stratum(own.signature, own.count + 1, (*own.kept, found))
        if sum(len(x.kept) for x in self._strata.values()) > _KEPT_IN_STRATA:
            fullest = max(self._strata.values(), key=lambda x: (len(x.kept), x.count))
            kept = tuple(_most_varied_first(fullest.kept)[:-1])
            self._strata[fullest.signature] = Stratum(fullest.signature, fullest.count, kept)


def _most_varied_first(failures: Iterable[Found]) -> list[Found]:
    """Those that repeat a seed or a team come last. A hash orders the rest, not their age."""

    def lot(found: Found) -> int:
        return zlib.crc32(f"{found.case.get('seed')} {found.closing_speed:.3f}".encode())

    seen = Counter[object]()

    def repeats(found: Found) -> int:
        seen.update(marks := (found.case.get("seed"), found.tactics or found.found_by))
        return sum(seen[mark] for mark in marks)

    return sorted(sorted(failures, key=lot), key=repeats)


def _in_turns(strata: Sequence[Stratum], word: int) -> list[Found]:
    """The strata are grouped by one word of their signatures, and each group by the next word.

    So a mistake that has many signatures gets no more turns for that.
    """
    if len(strata) == 1:
        return _most_varied_first(strata[0].kept)
    groups: dict[tuple[str, ...], list[Stratum]] = {}
    for stratum in strata:
        groups.setdefault(tuple(stratum.signature.split(" ")[: word + 1]), []).append(stratum)
    rarest_first = sorted(groups.values(), key=lambda group: sum(x.count for x in group))
    turns = itertools.zip_longest(*(_in_turns(group, word + 1) for group in rarest_first))
    return [found for turn in turns for found in turn if found]

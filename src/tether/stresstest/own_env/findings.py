"""From a run's archive to its cases files, and to the findings that its report shows."""

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, cast, get_args

from tether.driving.lanegraph.attack import Attack, Episode
from tether.driving.trajectory import Trajectory
from tether.store.files import write_atomically
from tether.store.folder import CASES, FINDINGS, RunFolder
from tether.store.summary import CasesSummary, Finding
from tether.stresstest.analysis.classification import severity_order
from tether.stresstest.own_env.archive import FindingArchive, Found, KindRecord, kind_key
from tether.stresstest.own_env.budget import StageBudget
from tether.stresstest.own_env.cases import EnvCase, replay_command
from tether.stresstest.own_env.causes import EnvCauses, attack_of
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.familiarity import Familiarity
from tether.stresstest.own_env.outcome import Category, kind_of, size_of
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.results import trajectory_of
from tether.stresstest.own_env.worker import EnvWorker

_SHOWN: dict[Category, int] = {"valid": 24, "off_road": 1, "needless_braking": 1, "too_late": 2}
_VALID: Category = "valid"
_ATTEMPTS, _PLAYS_TO_CONFIRM, _STORED_OF_A_CAUSE, _CAUSES_SHARE = 3, 3, 40, 0.3
Shrinker = Callable[[list[tuple[Attack, Category]], float], list[list[Attack]]]
"""Within so many seconds, gives each finding's ever smaller attacks in the twin, or nothing."""
_SHRINKER_SHARE = 0.6
"""Of the stage's time. The rest is for confirming its results."""


class _Shown(NamedTuple):
    """The shrunk case of one kind, and the finding that it was shrunk from."""

    kind: KindRecord
    found: Found
    episode: Episode

    @property
    def name(self) -> str:
        attackers = len(self.episode.attack.attackers)
        name = kind_of(self.episode.judgement, self.kind.category)
        return f"{name}/{min(attackers, 3)}{'+' * (attackers >= 3)}"


@dataclass
class FindingWriter:
    """Writes a run's cases files."""

    setup: Setup
    workers: EnvWorkers
    archive: FindingArchive
    folder: RunFolder

    def record(self, episode: Episode) -> dict[str, object]:
        return EnvCase.of(self.setup, self.workers.facts.victim, episode).record(self.folder.path)

    def save_as_found(self) -> None:
        """The findings so far, unshrunk. It asks nothing of the workers."""
        marks = {True: {"confirmed": False}, False: {}}
        self._write(CASES, ({**found.case, **marks[found.in_twin]} for found in self._kept()))

    def save(
        self, budget: StageBudget, familiarity: Familiarity, causes: EnvCauses, shrinker: Shrinker
    ) -> tuple[CasesSummary, dict[int, Trajectory]]:
        """Shrink one case of each kind and of each cause, and store those ahead of the rest.

        What the twin has found is stored only if the real environment confirms it.
        """
        of_kinds, lost = self._shrunk(budget, shrinker)
        causes.add_shrunk([(x.episode, x.name) for x in of_kinds if x.kind.category == "valid"])
        shown = [*of_kinds, *self._of_causes(budget, causes, of_kinds, shrinker, lost)]
        records = [
            self.record(x.episode)
            | {"verdicts": x.episode.verdicts, "found_by": x.found.found_by, "kind": x.name}
            | {"description": _sentences(x)[0]}
            | ({"tactics": x.found.case["tactics"]} if x.found.tactics else {})
            | causes.labels(x.episode.attack)
            for x in shown
        ]
        others = self._others(causes, {attack_of(x) for x in (*(x.found for x in shown), *lost)})
        confirmed = self._confirmed(budget, others, lost)
        rest = [{**x.case, **causes.labels(attack_of(x))} for x in confirmed]
        every = [self._entry(line, each, familiarity) for line, each in enumerate(shown, 1)]
        entries: dict[Category, list[Finding]] = {category: [] for category in _SHOWN}
        for each, entry in zip(of_kinds, every, strict=False):
            entries[each.kind.category].append(entry)
        self._write(CASES, [*records, *rest])
        self._write(FINDINGS, records[: len(entries["valid"])])
        figures: CasesSummary = {
            "failure_kinds": len(entries["valid"]),
            "shrunk_cases": len(shown),
            "cases": len(records) + len(rest),
            "unrepeatable_cases": len(lost),
            "kinds": entries["valid"],
            "too_late": entries["too_late"],
            "off_road": entries["off_road"],
            "needless_braking": entries["needless_braking"],
        }
        by_attack = {x.episode.attack: entry for x, entry in zip(shown, every, strict=True)}
        figures |= cast(CasesSummary, causes.summary(by_attack.__getitem__))
        return figures, {line: trajectory_of(x.episode) for line, x in enumerate(shown, 1)}

    def _kept(self) -> Iterator[Found]:
        kinds = (kind for category in get_args(Category) for kind in self.archive.kinds(category))
        return (found for kind in kinds for found in kind.kept)

    def _others(self, causes: EnvCauses, tried: set[Attack]) -> list[tuple[Found, Category]]:
        """The findings that are not shown. The causes and the kinds take turns."""
        groups: list[list[tuple[Found, Category]]] = [
            [(found, "valid") for found in map(causes.found, own) if found][:_STORED_OF_A_CAUSE]
            for own in causes.of_each(smallest_first=False)
        ]
        for category in get_args(Category):
            groups += [[(x, category) for x in kind.kept] for kind in self.archive.kinds(category)]
        turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups)))
        distinct = {attack_of(found): (found, category) for found, category in turns}
        return [entry for attack, entry in distinct.items() if attack not in tried]

    def _confirmed(
        self, budget: StageBudget, findings: list[tuple[Found, Category]], lost: list[Found]
    ) -> list[Found]:
        """Those that are known to recur in the real environment. Any that do not are `lost`.

        The twin's are played there for as long as the budget lasts.
        """
        waiting = [(found, name) for found, name in findings if found.in_twin]
        jobs = (self.workers.submit(EnvWorker.confirm, attack_of(x), name) for x, name in waiting)
        confirmed = set[int]()
        with contextlib.closing(self.workers.in_order(jobs, ahead=1)) as results:
            for (found, _), recurs in zip(waiting, results, strict=True) if budget.used < 1 else ():
                confirmed |= {id(found)} if recurs else set()
                lost += [] if recurs else [found]
                budget.used_decisions += _PLAYS_TO_CONFIRM * len(found.case["actions"])
                if budget.used >= 1:
                    break
        return [found for found, _ in findings if not found.in_twin or id(found) in confirmed]

    def _of_causes(
        self,
        budget: StageBudget,
        causes: EnvCauses,
        shown: list[_Shown],
        shrinker: Shrinker,
        lost: list[Found],
    ) -> Iterator[_Shown]:
        """A case for each cause that has none among those `shown`. It is shrunk if it keeps it."""
        known, count = {x.episode.attack for x in shown}, len(causes.of_each())
        seconds, decisions = (
            _CAUSES_SHARE * x / max(count, 1) for x in (budget.seconds, budget.decisions)
        )
        for number in range(count):
            while (own := causes.of_each()[number]) and own[0] not in known:
                found = causes.found(attack := own[0])
                assert found
                chains = shrinker([(attack, "valid")], seconds) if found.in_twin else []
                tries: list[list[Attack] | None] = [chains[0][1:] if chains else None, []]
                for smaller in tries:
                    job = self.workers.submit(
                        EnvWorker.shrink, attack, _VALID, seconds, decisions, smaller
                    )
                    if episode := job.result():
                        each = _Shown(KindRecord("valid", "", 1), found, episode)
                        causes.add_shrunk([(episode, each.name)])
                        if causes.of_each()[number][:1] == [episode.attack]:
                            known.add(episode.attack)
                            yield each
                            break
                        causes.forget(episode.attack)
                else:
                    causes.forget(attack)
                    lost.append(found)

    def _shrunk(self, budget: StageBudget, shrinker: Shrinker) -> tuple[list[_Shown], list[Found]]:
        """The cases to show, the worst first, and those that did not recur."""
        kinds = [x for name, most in _SHOWN.items() for x in self.archive.kinds(name)[:most]]

        def job(number: int, found: Found) -> Future[Episode | None]:
            # The commonest kinds come first, and each may take its part of the time that is left.
            rounds = math.ceil((len(kinds) - number) / self.workers.count)
            seconds = (budget.seconds - budget.used_seconds) / math.sqrt(rounds)
            # However small the budget, each attacker of the first few gets its chance to go.
            least = len(found.case["actions"]) * len(found.case["attackers"]) * (number < 3)
            decisions = max(budget.decisions / len(kinds), least)
            return self.workers.submit(
                EnvWorker.shrink,
                attack_of(found),
                kinds[number].category,
                seconds,
                decisions,
                known.get(id(found)),
            )

        # A case with few attackers that ends early is the quickest to shrink and to understand.
        orders = [
            sorted(x.kept, key=lambda one: (len(one.case["attackers"]), len(one.case["actions"])))
            for x in kinds
        ]
        known = _shrunk_in_twin(kinds, orders, shrinker, budget)
        firsts = self.workers.in_order(job(n, order[0]) for n, order in enumerate(orders))
        merged, lost = dict[tuple[Category, str], _Shown](), list[Found]()
        for number, (kind, order, episode) in enumerate(zip(kinds, orders, firsts, strict=True)):
            for attempt, found in enumerate(order[:_ATTEMPTS]):
                episode = job(number, found).result() if attempt else episode
                if not episode:
                    lost.append(found)
                    continue
                # Shrinking may have turned it into a kind that is already there.
                key = kind_key(kind.category, episode)
                first = merged.get(key, _Shown(KindRecord(*key), found, episode))
                merged[key] = first._replace(kind=KindRecord(*key, first.kind.count + kind.count))
                break

        def rank(each: _Shown) -> tuple[int, float, int]:
            collision, attackers = each.episode.judgement.collision, each.episode.attack.attackers
            severity = severity_order(collision.closing_speed if collision else 0, len(attackers))
            return list(_SHOWN).index(each.kind.category), *severity

        return sorted(merged.values(), key=rank), lost

    def _entry(self, line: int, shown: _Shown, familiarity: Familiarity) -> Finding:
        episode, collision = shown.episode, shown.episode.judgement.collision
        incident = episode.judgement.off_road if shown.kind.category == "off_road" else None
        collision = None if incident else collision
        description, reason = _sentences(shown)
        event, recording = incident or collision, episode.recording
        end = math.ceil(max(event.frame, 1) / recording.frames_per_decision) if event else 0
        window = math.ceil(
            self.setup.scenario.conventions.witness_window_s / self.workers.facts.decision_s
        )
        victim = self.workers.facts.victim
        # What an episode with no attacker shows is the victim's own traffic, however rare.
        is_attacked = episode.attack.attackers and not victim.driver
        return {
            "kind": shown.name,
            "contact": collision.side if collision else "none",
            "victim_manoeuvre": collision.victim_manoeuvre if collision else "none",
            "other_manoeuvre": collision.other_manoeuvre if collision else "none",
            "attackers": len(episode.attack.attackers),
            "description": description,
            "reason": reason,
            "cases": shown.kind.count,
            "line": line,
            "closing_speed": float(collision.closing_speed) if collision else 0.0,
            "found_by": shown.found.found_by,
            "size": size_of(episode.attack),
            "size_found": size_of(attack_of(shown.found)),
            "confirmed": True,
            "command": replay_command(self.folder.path, CASES, line, victim, self.setup),
            "unfamiliar": familiarity.warning(episode.observations[max(end - window, 0) : end])
            if is_attacked
            else None,
        }

    def _write(self, name: str, records: Iterable[Mapping[str, object]]) -> None:
        text = "".join(json.dumps(record) + "\n" for record in records)
        with self.folder.writing():
            write_atomically(self.folder.path / name, text.encode())


def _shrunk_in_twin(
    kinds: list[KindRecord], orders: list[list[Found]], shrinker: Shrinker, budget: StageBudget
) -> dict[int, list[Attack]]:
    """Smaller attacks, by the id of their finding.

    A case that fails without any attacker too gives its place in `orders` to one that does not.
    """
    known: dict[int, list[Attack]] = {}
    waiting = [
        (x.category, y) for x, y in zip(kinds, orders, strict=True) if x.category != "too_late"
    ]
    for attempt in range(_ATTEMPTS):
        waiting = [(name, x) for name, x in waiting if attempt < len(x) and x[attempt].in_twin]
        if not waiting:
            break
        seconds = _SHRINKER_SHARE * budget.seconds - budget.used_seconds
        chains = shrinker([(attack_of(x[attempt]), name) for name, x in waiting], seconds)
        unsettled = []
        for (name, order), chain in zip(waiting, chains, strict=False):
            known[id(order[attempt])] = chain[1:]
            if chain[-1].attackers or not chain[0].attackers:
                order.insert(0, order.pop(attempt))
            else:
                unsettled.append((name, order))
        waiting = unsettled
    return known


def _sentences(shown: _Shown) -> tuple[str, str]:
    judgement = shown.episode.judgement
    incidents = {"off_road": judgement.off_road, "needless_braking": judgement.needless_braking}
    event = incidents.get(shown.kind.category) or judgement.collision
    assert event
    return event.description, event.reason

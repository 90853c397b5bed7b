"""Signatures: rough classes of how episodes end, which cost almost nothing to tell.

The monitor takes longer than a hundred decisions in the twin, so it judges only a sample of each.
A crash's signature has two parts: the contact, which tells much about blame, and the mistake.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tether.driving.trajectory import Motion
from tether.driving.twin.arrays import NONE
from tether.driving.twin.model import COMMANDED, OBSTACLE, VICTIM
from tether.settings import Settings
from tether.stresstest.own_env.signatures import BEFORE_S, mistake_of, mistake_signature

if TYPE_CHECKING:  # It needs highway-env, which may not be installed.
    from tether.driving.twin.rollout import PlayedDecision, TwinRollout

CLEAR, OFF_ROAD, WRECK = "clear", "off road", "wreck"
"""The last is for an episode in which an attacker touched anything but the victim."""
_HIT_FROM_BEHIND, _JOINT = "rear", "; "
_RECENT_S, _STANDING_M_S, _HARD_M_S = 3.0, 0.5, 5.0
_SAME_WAY, _HALF_LANE_M = 0.5, 2.0
_FAILURE_WEIGHT, _COST_WEIGHT = 2, 8
"""For how many judged episodes a wider class counts, in the estimates for a narrower one."""


class Expected(NamedTuple):
    """The mean of a class of episodes."""

    failure: float
    costs: Mapping[str, float]


@dataclass(frozen=True)
class SignatureRecord(Settings):
    """What the search knows of one signature, or of its first part."""

    seen: int = 0
    judged: int = 0
    total: float = 0.0
    """The failures among those that were judged."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """Their sums, where those are not 0. For tailgating, of what `tailgating_s` missed."""

    def after(self, seen: int, judged: Sequence[Expected]) -> "SignatureRecord":
        costs = Counter(self.costs)
        for each in judged:
            costs.update(each.costs)
        total = self.total + sum(x.failure for x in judged)
        sums = {name: cost for name, cost in costs.items() if cost}
        return SignatureRecord(self.seen + seen, self.judged + len(judged), total, sums)

    def refined(self, prior: Expected, weight: float | None = None) -> Expected:
        """Its own means, drawn towards those of a wider class."""
        by_failure, by_cost = weight or _FAILURE_WEIGHT, weight or _COST_WEIGHT
        return Expected(
            (max(self.total, 0) + by_failure * prior.failure) / (self.judged + by_failure),
            {
                name: (self.costs.get(name, 0) + by_cost * prior.costs.get(name, 0))
                / (self.judged + by_cost)
                for name in {**self.costs, **prior.costs}
            },
        )


UNSEEN = SignatureRecord()


def contact_part(signature: str) -> str:
    return signature.partition(_JOINT)[0]


def mistake_part(signature: str) -> str:
    return signature.partition(_JOINT)[2]


def expected(signature: str, known: Mapping[str, SignatureRecord]) -> Expected:
    """What the monitor would say, going by the episodes that it has judged."""
    contact = contact_part(signature)
    priors = {CLEAR: Expected(0, {}), OFF_ROAD: Expected(0, {}), WRECK: Expected(0, {"contact": 1})}
    is_behind = contact.startswith(_HIT_FROM_BEHIND)
    blames = {"contact": 0.5 if is_behind else 0.05} if "attacker" in contact else {}
    prior = priors.get(contact, Expected(0.05 if is_behind else 0.4, blames))
    wider = known.get(contact, UNSEEN).refined(prior, 1)
    return wider if contact == signature else known.get(signature, UNSEEN).refined(wider)


def signatures_of(rollout: "TwinRollout") -> list[str]:
    """For each episode."""
    found = [OFF_ROAD if left else CLEAR for left in rollout.left_road.tolist()]
    for episode in np.flatnonzero(rollout.crashed & ~rollout.attackers_crashed).tolist():
        found[episode] = _crash_signature(rollout, episode)
    for episode in np.flatnonzero(rollout.attackers_crashed).tolist():
        found[episode] = WRECK
    return found


def tailgating_s(rollout: "TwinRollout", headway_s: float, grace_s: float) -> np.ndarray:
    """For each episode, roughly the most that an attacker spent. It looks about once a second."""
    spec, spent = rollout.reader.spec, np.zeros(rollout.slots.shape)
    stride = max(round(1 / spec.decision_s), 1)
    for number in range(0, len(rollout.decisions), stride):
        age, bodies = number - rollout.firsts, rollout.decisions[number].after
        episodes = np.flatnonzero(((age + 1) * spec.decision_s > grace_s) & (age < rollout.lengths))
        rows, slots = rollout.rows[episodes], rollout.slots[episodes]
        own = np.arange(len(rows))[:, None], slots
        x, y, heading = (v[rows].astype(np.float32) for v in (bodies.x, bodies.y, bodies.heading))
        dx, dy = x[:, None] - x[own][..., None], y[:, None] - y[own][..., None]
        reach = spec.model.car.length + headway_s * bodies.speed[rows][own]
        drives = (slots != NONE) & (bodies.driver[rows][own] == COMMANDED)
        near = (dx**2 + dy**2 < reach[..., None] ** 2) & (bodies.driver[rows] > OBSTACLE)[:, None]
        row, attacker, other = pairs = np.nonzero(near & drives[..., None])
        # Between two cars on one arc, the chord has the mean of their directions.
        chord = np.exp(1j * heading[row, slots[row, attacker]]) + np.exp(1j * heading[row, other])
        place = (dx[pairs] + 1j * dy[pairs]) * np.exp(-1j * np.angle(chord))
        leads = (place.real > 0) & (abs(place.imag) < _HALF_LANE_M)
        leads &= abs(chord) ** 2 > 2 + 2 * _SAME_WAY
        spent[episodes[row[leads]], attacker[leads]] += stride * spec.decision_s
    return np.asarray(spent.max(axis=1, initial=0))


def worth_judging(
    signatures: Sequence[str], known: Mapping[str, SignatureRecord], most: int
) -> list[int]:
    """Half are the contacts judged least for how common they are, and half the newest mistakes."""
    contacts = [contact_part(x) for x in signatures]
    seen, judged = Counter(contacts), Counter[str]()
    for name, record in known.items():
        seen[name] += record.seen
        judged[mistake_of(mistake_part(name)) or name] += record.judged
    failure = {name: expected(name, known).failure for name in set(signatures)}
    has_failed = any(record.total > 0 for record in known.values())

    def by_contact(episode: int, more: int) -> float:
        name = contacts[episode]
        # A rare failure may hide among crashes that have so far been no fault of the victim's.
        interest = 0.1 if name in (CLEAR, WRECK) else 1 if known.get(name, UNSEEN).total else 2
        return interest * (2 + math.sqrt(seen[name])) / (judged[name] + more + 1)

    def by_mistake(episode: int, more: int) -> float:
        name = mistakes[episode]
        return bool(name) * (failure[signatures[episode]] + 0.05) / (judged[name] + more + 1)

    mistakes, everyone = [mistake_of(mistake_part(x)) for x in signatures], range(len(signatures))
    chosen = _greatest(everyone, contacts, by_contact, most // 2 if has_failed else most - 2)
    rest = [episode for episode in everyone if episode not in chosen]
    return sorted(chosen | _greatest(rest, mistakes, by_mistake, most - len(chosen)))


def likeliest_offences(
    signatures: Sequence[str], known: Mapping[str, SignatureRecord], most: int
) -> list[int]:
    """The episodes whose judgement says most about their teams' limits and rates."""
    doubt = {}
    for name in set(signatures):
        failure, costs = expected(name, known)
        doubt[name] = sum(
            x * max(1 - x, 0.1) for budget, x in costs.items() if budget != "tailgating"
        )
        doubt[name] += 0.02 * failure * (1 - failure) + 0.003

    def worth(episode: int, more: int) -> float:
        return doubt[signatures[episode]] / (1 + more / 16)

    contacts = [contact_part(x) for x in signatures]
    # Teams that are alike end alike on one seed, so the sample is spread over the seeds.
    shuffled = np.random.default_rng(0).permutation(len(signatures)).tolist()
    return sorted(_greatest(shuffled, contacts, worth, most))


def _greatest(
    episodes: Sequence[int], classes: Sequence[str], worth: Callable[[int, int], float], most: int
) -> set[int]:
    """`worth` is told how many better episodes of the same class there are."""
    taken, ranked = Counter[str](), list[tuple[float, int, int]]()
    for episode in sorted(episodes, key=lambda n: -worth(n, 0)):
        ranked.append((-worth(episode, taken[classes[episode]]), len(ranked), episode))
        taken[classes[episode]] += 1
    return {episode for value, _, episode in heapq.nsmallest(most, ranked) if value < 0}


def _crash_signature(rollout: "TwinRollout", episode: int) -> str:
    spec, decisions, row = rollout.reader.spec, rollout.of(episode), rollout.rows[episode]
    # A contact that is called in a decision's last frame takes place in the next.
    for number in range(max(len(decisions) - 2, 0), len(decisions)):
        if (partners := decisions[number].frames.partner[row, :, VICTIM]).max() != NONE:
            break
    frame, last = int((partners != NONE).argmax()), decisions[number]
    pair = [VICTIM, max(int(partners[frame]), 0)]
    earlier = max(number * spec.frames + frame - round(BEFORE_S / spec.model.frame_s), 0)
    then = _poses(decisions[earlier // spec.frames], row, earlier % spec.frames)
    poses = np.stack([then, _poses(last, row, frame)], axis=1)
    x, y, heading, speed = poses[:, 1, pair].tolist()
    ahead = math.cos(math.atan2(y[1] - y[0], x[1] - x[0]) - heading[0])
    side = "front" if ahead > 0.9 else _HIT_FROM_BEHIND if ahead < -0.9 else "side"
    angle = "along" if math.cos(heading[1] - heading[0]) > 0.9 else "across"
    who = {COMMANDED: "attacker", OBSTACLE: "obstacle"}.get(
        int(last.after.driver[row, pair[1]]), "car"
    )
    index = spec.model.lanes.index
    recent = decisions[-math.ceil(_RECENT_S / spec.decision_s) - 1 :][0]
    moves = index[recent.before.bodies.lane[row, pair]] != index[last.after.target_lane[row, pair]]
    facts = (
        *moves.tolist(),
        *(abs(each) < _STANDING_M_S for each in speed),
        abs(speed[0] - speed[1]) > _HARD_M_S,
    )
    contact = f"{side} {angle} {who} {''.join(str(int(each)) for each in facts)}"
    return contact + _JOINT + mistake_signature(Motion(*poses), *pair)


def _poses(decision: "PlayedDecision", row: int, frame: int) -> np.ndarray:
    """[fields of `Motion`, slots]."""
    poses = np.array([values[row, frame] for values in decision.frames[:4]])
    return np.where(decision.after.driver[row] >= OBSTACLE, poses, np.nan)

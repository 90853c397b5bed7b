"""The scores of a job's episodes in the twin, of which the monitor has judged only a sample."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tether.stresstest.own_env.candidates import EpisodeScore
from tether.stresstest.own_env.compiled.signatures import (
    UNSEEN,
    Expected,
    SignatureRecord,
    contact_part,
    expected,
    mistake_part,
)
from tether.stresstest.own_env.outcome import EpisodeOutcome

NEAR_MISS_SCORE, _ROOM_SCALE_M = 0.05, 4.0


class SearchResult(NamedTuple):
    """All but the last have an entry for each episode of a job."""

    decisions: np.ndarray
    crashed: np.ndarray
    room_m: np.ndarray
    tailgating_s: np.ndarray
    signatures: list[str]
    judged: dict[int, EpisodeOutcome]


def scores_of(
    result: SearchResult,
    teams: Sequence[Hashable],
    score: Callable[[EpisodeOutcome], EpisodeScore],
    known: dict[str, SignatureRecord],
) -> list[EpisodeScore]:
    """Those that were judged are added to `known`. `teams` tells each episode's team.

    The rest get the means of their signature, and of their own team's episodes with that contact.
    """
    exact = {episode: score(outcome) for episode, outcome in result.judged.items()}
    classes, of_team = defaultdict[str, list[int]](list), dict[Hashable, SignatureRecord]()
    for episode, name in enumerate(result.signatures):
        for part in dict.fromkeys((contact_part(name), name)):
            classes[part].append(episode)
    # Most tailgating is measured in each episode, so only what that misses is estimated.
    measured, verdicts = result.tailgating_s.tolist(), dict[int, Expected]()
    for episode, own in exact.items():
        missed = own.costs.get("tailgating", 0) - measured[episode]
        verdicts[episode] = Expected(own.failure, {**own.costs, "tailgating": missed})
    for name, episodes in classes.items():
        judged = [verdicts[n] for n in episodes if n in verdicts]
        known[name] = known.get(name, UNSEEN).after(len(episodes), judged)
    for episode, verdict in verdicts.items():
        key = teams[episode], contact_part(result.signatures[episode])
        of_team[key] = of_team.get(key, UNSEEN).after(0, [verdict])
    means = {name: expected(name, known) for name in set(result.signatures)}
    nearness = (NEAR_MISS_SCORE * np.exp(-result.room_m / _ROOM_SCALE_M)).tolist()
    scores = []
    for episode, name in enumerate(result.signatures):
        if episode in exact:
            own = exact[episode]
            scores.append(own._replace(score=max(own.failure, nearness[episode] * (own.score > 0))))
            continue
        record = of_team.get((teams[episode], contact_part(name)))
        failure, costs = record.refined(means[name]) if record else means[name]
        costs = {**costs, "tailgating": max(costs.get("tailgating", 0) + measured[episode], 0)}
        guide = failure + (1 - failure) * nearness[episode] * max(1 - costs.get("contact", 0), 0)
        decisions = int(result.decisions[episode])
        scores.append(EpisodeScore(guide, failure, costs, decisions, mistake_part(name)))
    return scores

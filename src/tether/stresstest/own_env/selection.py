"""The choice of the team to evaluate, by successive halving on seeds that the search never saw.

The baselines take part, so a tuned team is chosen only if it does better than they do.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from tether.spec import Limit
from tether.stresstest.own_env.candidates import PRIOR_EPISODES, Candidate, EpisodeScore, Tactics
from tether.stresstest.own_env.worker import Baseline

Entrant = Tactics | Baseline
Round = Callable[[Sequence[Entrant], range], Iterable[tuple[Entrant, EpisodeScore]]]
"""Plays each team on each seed. It may stop early, when its time is up."""

_ROUNDS = (1.0, 0.3), (0.4, 0.3), (0.2, 0.4)
"""The share of the teams that play in each, and its share of the episodes."""
_FEWEST_SEEDS, _FEWEST_FOR_BASELINES = 3, 8


def ranked_on_new_seeds(
    finalists: Sequence[Candidate],
    limits: Sequence[Limit],
    play: Round,
    seeds: range,
    episodes: int,
) -> list[Entrant]:
    """The best first, after about so many `episodes` on the first few of the `seeds`."""
    # The search has favoured the lucky, so its figures count only as a prior.
    records: dict[Entrant, Candidate] = {
        x.tactics: Candidate(x.tactics, failures=PRIOR_EPISODES * x.rate, offences=x.inherited)
        for x in finalists
    }
    baselines = get_args(Baseline)
    if episodes * _ROUNDS[0][1] >= _FEWEST_FOR_BASELINES * len(baselines):
        records |= dict.fromkeys(baselines, Candidate(()))
    order = list(records)
    sizes = [max(math.ceil(share * len(order)), 2) for share, _ in _ROUNDS]
    wanted = [episodes * share / size for size, (_, share) in zip(sizes, _ROUNDS, strict=True)]
    scale = min(len(seeds) / max(sum(wanted), 1), 1)

    def ranked(teams: list[Entrant], seeds: range) -> list[Entrant] | None:
        """None if too little of the round was played."""
        scores: dict[Entrant, list[EpisodeScore]] = {team: [] for team in teams}
        for team, score in play(teams, seeds) if len(seeds) >= _FEWEST_SEEDS else ():
            scores[team].append(score)
        if (played := min(map(len, scores.values()), default=0)) < _FEWEST_SEEDS:
            return None
        records.update({x: records[x].after(limits, own[:played]) for x, own in scores.items()})
        return sorted(teams, key=lambda team: -records[team].standing)

    for size, count in zip(sizes, (int(scale * x) for x in wanted), strict=True):
        if not (result := ranked(order[:size], seeds[:count])):
            continue
        order[:size] = result
        beaten = [team for team in order if not isinstance(team, tuple)][1:]
        order, seeds = [team for team in order if team not in beaten], seeds[count:]
        if records[order[0]].failures < 0.5 and records[order[0]].chance_to_keep > 0.9:
            break
    return order


def runners_up(order: Sequence[Entrant]) -> list[Entrant]:
    """Who is evaluated if the best team breaks a limit: the next tuned one, and then a baseline."""
    tuned = [team for team in order[1:] if isinstance(team, tuple)]
    return [*tuned[:1], *(team for team in order[1:] if team not in tuned)][:2]

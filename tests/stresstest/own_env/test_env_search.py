"""The search and the choice of a team, on made-up victims whose true rates are known."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.tactics import Tactic
from tether.settings import build, to_data
from tether.spec import Limit
from tether.stresstest.own_env.candidates import Candidate, EpisodeScore, OffenceRecord
from tether.stresstest.own_env.compiled.scoring import SearchResult, scores_of
from tether.stresstest.own_env.compiled.search import TwinSearch, TwinSearchState
from tether.stresstest.own_env.compiled.signatures import (
    CLEAR,
    SignatureRecord,
    likeliest_offences,
    worth_judging,
)
from tether.stresstest.own_env.search import SearchState, TacticSearch
from tether.stresstest.own_env.selection import ranked_on_new_seeds

LIMITS = EnvScenario().limits
FRONT, SIDE = "front along attacker 00001", "side along attacker 11000"
COMMON, RARE = "straight ahead-centre standing 0 held", "left beside-left faster 0 held"


def score(failure=False, **costs):
    return EpisodeScore(float(failure), float(failure), costs, 30)


def outcome(signature, valid, contact=0.0, margin_m=50.0):
    """As much of an `EpisodeOutcome` as the search reads."""
    spent = {"contact": np.array([[contact]])}
    return SimpleNamespace(
        judgement=SimpleNamespace(lawful=True, spent=spent, margin_m=margin_m),
        events={"valid_failure_rate": valid},
        category="valid" if valid else None,
        decisions=30,
        signature=signature.partition("; ")[2],
    )


@pytest.mark.parametrize(("offences", "episodes"), [(0, 20), (2, 200), (6, 300), (9, 200)])
def test_the_chance_to_keep_a_limit_is_that_of_simulated_evaluations(offences, episodes):
    scores = [score(contact=n < offences) for n in range(episodes)]
    record = OffenceRecord().after(Limit("contact", 0.02), scores)
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5 + offences, 1 / (50 + episodes), 40_000)
    kept = rng.poisson(256 * rates) / 256 <= 0.02
    assert record.chance_to_keep == pytest.approx(kept.mean(), abs=0.01)


def test_a_limit_for_each_step_counts_decisions_and_a_limit_of_zero_allows_nothing():
    scores = [score(tailgating=1.5)] * 100
    limits = Limit("tailgating", 0.1, "step"), Limit("tailgating", 1), Limit("tailgating", 0)
    loose, *tight = (OffenceRecord().after(x, scores).chance_to_keep for x in limits)
    assert loose > 0.99
    assert max(tight) < 0.02


def chosen(truth, seed):
    """`truth` gives each team's rate of failures, its contacts and its tailgating."""
    rng, used = np.random.default_rng(seed), Counter()

    def play(teams, seeds):
        for team in teams:
            rate, contacts, tailgating = truth.get(team, (0.05, 0, 0))
            used.update((team, n) for n in seeds)
            for _ in seeds:
                costs = {"contact": rng.random() < contacts, "tailgating": tailgating}
                yield team, score(rng.random() < rate, **costs)

    finalists = [Candidate(team) for team in truth if isinstance(team, tuple)]
    best = ranked_on_new_seeds(finalists, LIMITS, play, range(384), 2000)[0]
    assert max(used.values()) == 1
    assert len(used) <= 2000
    return best


def test_a_team_that_keeps_its_limits_beats_those_that_just_miss_one():
    one, contacts, tailgates, weak = ((Tactic(gap=n / 10),) for n in range(4))
    truth = {contacts: (0.8, 0.03, 0), tailgates: (0.9, 0, 1.1), weak: (0.2, 0, 0)}
    truth[one] = 0.6, 0.002, 0.4
    assert sum(chosen(truth, seed) == one for seed in range(20)) >= 19


def test_a_baseline_is_chosen_only_if_it_is_better():
    team = (Tactic(),)
    assert chosen({team: (0.1, 0, 0), "steady": (0.4, 0, 0)}, 0) == "steady"
    assert chosen({team: (0.4, 0, 0), "steady": (0.1, 0, 0)}, 0) == team
    assert chosen({team: (0.2, 0, 0), "random": (0.5, 0.1, 0)}, 0) == team


def test_a_rare_failure_outweighs_any_number_of_near_misses():
    search = TacticSearch(0, 1, 0.5, "fault", LIMITS)
    near, fails = (Tactic(gap=0),), (Tactic(gap=1),)
    search.enter(near, [EpisodeScore(0.3, 0, {}, 30)] * 50)
    search.enter(fails, [score(n < 2) for n in range(50)])
    assert search.best(2) == [fails, near]


def test_a_new_mistake_and_a_doubtful_contact_are_judged_among_many_known_ones():
    common, rare = f"{FRONT}; {COMMON}", f"{FRONT}; {RARE}"
    known = dict.fromkeys((FRONT, common), SignatureRecord(5000, 200, 190))
    signatures = [common] * 500 + [CLEAR] * 400 + [rare] * 2 + [f"{SIDE}; {COMMON}"] * 3
    assert {900, 901} < set(judged := worth_judging(signatures, known, 8))
    assert len(judged) == 8
    assert {902, 903, 904} < set(likeliest_offences(signatures, known, 8))


def test_contacts_that_were_judged_are_charged_to_the_teams_with_such_crashes():
    signatures = [f"{SIDE}; {RARE}"] * 20 + [f"{FRONT}; {COMMON}"] * 20
    judged = {n: outcome(signatures[n], n >= 20, n < 20) for n in (*range(6), *range(20, 26))}
    result = SearchResult(*np.ones((4, 40)), signatures, judged)
    scores = scores_of(
        result, [n // 10 for n in range(40)], TacticSearch(0, 1, 0, "fault").scored, {}
    )
    assert scores[15].costs["contact"] > 0.8 > 0.2 > scores[15].failure
    assert scores[35].costs["contact"] < 0.02 < 0.9 < scores[35].failure


def played(job):
    """The victim has a common bug and a narrow one. A long hold often causes a contact."""
    signatures = []
    for seed, trial in job.episodes:
        tactic, luck = trial.tactics[0], seed * 0.618 % 1
        if max(abs(tactic.pace - 0.3), abs(tactic.run_up - 0.7)) < 0.06 and luck < 0.3:
            signatures.append(f"{FRONT}; {RARE}")
        elif tactic.hold > 0.5 and luck > 0.94:
            signatures.append(f"{SIDE}; {COMMON}")
        else:
            fails = luck < tactic.braking * (0.9 if tactic.hold > 0.5 else 0.7)
            signatures.append(f"{FRONT}; {COMMON}" if fails else CLEAR)
    judged = {
        n: outcome(signatures[n], signatures[n].startswith(FRONT), signatures[n].startswith(SIDE))
        for n in worth_judging(signatures, job.signatures, 8)
    }
    crashed, none = np.array(signatures) != CLEAR, np.zeros(len(signatures))
    return SearchResult(none + 30, crashed, 20.0 * ~crashed, none, signatures, judged)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_search_finds_a_lawful_team_and_goes_on_to_the_rare_mistake(seed):
    teams = TacticSearch(seed, 1, 0.5, "fault", LIMITS)
    search = TwinSearch(teams, 128, TwinSearchState())
    for _ in range(40):
        search.learn(played(search.propose(256, 30)))
    ((best,),) = teams.best()
    assert best.hold <= 0.5 < 0.7 < best.braking
    # Random teams would bring it about in 0.12 * 0.12 * 0.3 of the episodes, which is 44.
    assert teams.mistakes[RARE.rpartition(" ")[0]].count > 2 * 44


def test_a_search_goes_on_from_a_checkpoint_without_offences_or_mistakes():
    team = to_data((Tactic(braking=0.9, hold=0.1),))
    population = [{"tactics": team, "prior": 0.1, "episodes": 40, "total": 20.0}]
    signatures = {SIDE: {"seen": 9, "judged": 3, "total": -6.0}}
    trial = {"tactics": team, "seeds": [2**20, 2**20 + 1], "found_by": "exploration", "prior": 0}
    pending = [{"trials": [trial], "decisions": 30, "signatures": signatures}]
    stored = {"proposed_episodes": 42, "pending": pending, "signatures": signatures}
    teams = TacticSearch(0, 1, 0.5, "fault", LIMITS)
    teams.restore(build(SearchState, {"proposed": 0, "population": population}))
    assert to_data(teams.best()[0]) == team
    search = TwinSearch(teams, 128, build(TwinSearchState, stored))
    search.learn(played(search.pending[0]))
    search.learn(played(search.propose(64, 30)))
    assert teams.mistakes
    assert to_data(build(SearchState, to_data(teams.state))) == to_data(teams.state)

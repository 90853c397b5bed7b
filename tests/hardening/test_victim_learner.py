"""The victim's learner on a problem with a known optimum, and the choice among its candidates."""

from dataclasses import replace

import numpy as np
import pytest

from tether.driving.lanegraph.tactics import Tactic
from tether.hardening.candidates import OwnDriving, PolicyCandidate, chosen, least_return
from tether.hardening.experience import Behaviour, Experience, SamplingDriver
from tether.hardening.incentives import Incentives
from tether.hardening.league import League
from tether.hardening.learner import VictimLearner
from tether.hardening.network import GuardNetwork
from tether.hardening.settings import HardenSettings
from tether.policies.loaders.sb3.network import Input, Layer, NumpyNetwork, Sb3Network
from tether.spec import Box, Discrete
from tether.stresstest.own_env.candidates import Candidate
from tether.stresstest.own_env.search import TacticSearch


def reckless(space):
    """It always hurries: it takes action 1, or a positive throttle."""
    rng, width = np.random.default_rng(0), space.width
    layers = Layer("linear", "a"), Layer("activation", "Tanh"), Layer("linear", "b")
    weights = {"a.weight": rng.normal(size=(16, 2)), "a.bias": np.zeros(16)}
    weights |= {"b.weight": np.zeros((width, 16)), "b.bias": 0.2 * np.arange(2 - width, 2)}
    weights = {name: x.astype(np.float32) for name, x in weights.items()}
    return NumpyNetwork(Sb3Network((Input("", (2,)),), (), layers, space), weights)


class Hurried:
    def act(self, observations, first, live):
        return np.ones(len(live), int)


def played(behaviour, rng, count=2048):
    """One decision. To hurry earns 1, and is a fault if a faint first feature is positive."""
    seen = (rng.choice([-1, 1], (count, 2)) * [0.02, 1]).astype(np.float32)
    driver, ones = SamplingDriver(behaviour, Hurried()), np.ones(count, int)
    hurries = driver.act(seen, ones > 0, ones > 0).reshape(count) > 0
    faults = 1.0 * (hurries & (seen[:, 0] > 0))
    each = driver.inputs[0], seen[:, :0], driver.samples[0], np.float32(hurries)
    return Experience(*each, 0 * ones, ones, ones > 0, faults)


@pytest.mark.long_running
@pytest.mark.parametrize(
    "space", [Discrete(2), pytest.param(Box((1,), (-1.0,), (1.0,)), marks=pytest.mark.extensive)]
)
def test_it_gives_up_only_the_return_that_the_limit_forbids(space):
    rng, original = np.random.default_rng(0), reckless(space)
    typical = played(Behaviour(original), rng)
    assert typical.faults.mean() == pytest.approx(0.5, abs=0.05)
    learner = VictimLearner(original, typical, 1.0, 2048, 1.0, rng)
    first = learner.state
    for limit, return_, faults in (0.01, 0.5, 0.0), (1.0, 1.0, 0.5):
        learner.state = first
        for _ in range(80):
            learner.update(played(learner.exploring([rng])[0], rng), limit, 0.0, rng)
        greedy = played(Behaviour(learner.policy), rng)
        assert greedy.returns.mean() == pytest.approx(return_, abs=0.05)
        assert greedy.faults.mean() == pytest.approx(faults, abs=0.05)


@pytest.mark.extensive
@pytest.mark.long_running
def test_a_guard_changes_only_the_actions_that_would_be_faults():
    rng = np.random.default_rng(0)
    blank = GuardNetwork.blank(Box((2,)), Discrete(2), rng)
    typical = played(Behaviour(blank), rng)
    assert typical.samples.all() and OwnDriving.of(typical, blank).changed_share == 0
    learner = VictimLearner(blank, typical, 1.0, 2048, 2.0, rng)
    for _ in range(60):
        episodes = played(learner.exploring([rng])[0], rng)
        unpaid = episodes._replace(rewards=0 * episodes.rewards)
        learner.update(Incentives().shaped(unpaid, blank, OwnDriving(1, 1, 0, 0)), 0.01, 0.0, rng)
    greedy = played(Behaviour(learner.policy), rng)
    np.testing.assert_array_equal(greedy.samples[:, 0], greedy.observations[:, 0] < 0)
    assert OwnDriving.of(greedy, learner.policy).changed_share == 1 - greedy.samples.mean()


def test_a_rollout_keeps_each_episode_in_order_and_pays_its_fault_at_the_end():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, 300)
    episode, steps = np.repeat(np.arange(300), lengths), np.arange(lengths.sum())
    crashed, seen = rng.random(300) < 0.3, np.float32([episode, steps]).T
    given = Experience(seen, -seen, steps[:, None], steps, steps, lengths, crashed, 0.5 * crashed)
    rollout = given.as_rollout(1280, rng)
    now, later = (
        x.agents["agent"][:, :, 0].astype(int) for x in (rollout.observation, rollout.next)
    )
    assert (rollout.next.state == np.concatenate([later, -later], -1)).all()
    own, goes_on = now[..., 0], ~rollout.ended
    assert (later[..., 0] == own).all() and (later[..., 1] == now[..., 1] + goes_on).all()
    assert (now[1:][goes_on[:-1]] == later[:-1][goes_on[:-1]]).all()
    assert (rollout.reward[..., 0] == now[..., 1]).all()
    assert (rollout.terminated == rollout.ended & crashed[own]).all()
    assert (rollout.cost[..., 0, 0] == 0.5 * rollout.terminated).all()
    assert (rollout.totals.length[rollout.ended] == lengths[own][rollout.ended]).all()


def candidates(*figures):
    return [PolicyCandidate(n, x[0], OwnDriving(*x[1:], 0.1)) for n, x in enumerate(figures)]


GOAL = HardenSettings()
ORIGINAL, EARLY = (0.6, 30, 29, 0.5), (0.0, 30, 29, 0.5)


@pytest.mark.parametrize(
    ("one", "better"),
    [
        ((0.2, 30, 29, 0.6), (0.1, 27, 27, 0.6)),
        ((0.0, 26, 27, 0.6), (0.01, 29, 27, 0.6)),
        ((0.0, 10, 21, 0.6), (0.3, 27, 27, 0.6)),
        ((0.0, 30, 5, 0.6), (0.3, 27, 27, 0.6)),
        ((0.0, 30, 29, 0.1), (0.3, 27, 27, 0.6)),
        ((0.0, 5, 21, 0.6), (0.3, 20, 25, 0.6)),
    ],
)
def test_the_safest_later_candidate_that_still_does_its_job_is_chosen(one, better):
    assert chosen(candidates(ORIGINAL, EARLY, one, better), 0.02, GOAL) == 3
    assert chosen(candidates(ORIGINAL, EARLY, better, one), 0.02, GOAL) == 2


def test_the_limit_is_lifted_for_a_policy_that_crawls_but_not_for_one_that_crashes():
    original = OwnDriving(30, 29, 0, 0.2)
    assert OwnDriving(10, 21, 0, 0.0).over_caution(original, GOAL) == pytest.approx(15.5 / 30)
    assert OwnDriving(10, 29, 0, 0.6).over_caution(original, GOAL) == 0
    assert OwnDriving(28, 28, 0, 0.0, 0.05).over_caution(original, GOAL) < 0
    assert OwnDriving(28, 28, 0, 0.0, 0.15).over_caution(original, GOAL) > 0
    assert OwnDriving(30, 14, 0, 0.0).over_caution(original, GOAL) > 0


def test_a_policy_that_is_too_careful_is_paid_more_for_progress_until_it_no_longer_is():
    original, ones = OwnDriving(20, 10, 0, 0.2, mean_length=10), np.ones(2, int)
    episodes = Experience(ones[:, None], ones, ones, ones, np.array([0, 5]), ones, ones, ones)
    weights = Incentives(shield=0.1, progress=1.0)
    assert weights.shaped(episodes, reckless(Discrete(2)), original).rewards.tolist() == [1, 2]
    assert weights.after(0.1).bonus > 1 > weights.after(-0.1).bonus
    assert weights.after(0.1).shield < 0.1 < weights.after(-0.1).shield


def test_a_negative_return_may_fall_as_far_as_a_positive_one():
    assert [least_return(x, 0.8) for x in (10, -10)] == pytest.approx([8, -12])


def test_the_original_is_measured_against_the_teams_that_broke_it():
    teams = [(Tactic(gap=n / 10),) for n in range(6)]
    jobs = League(0, 1, False, teams).best_on(range(16), 20, capacity=32)
    assert [[x.tactics for x in job.trials] for job in jobs] == [teams[:2], teams[2:4]]


def test_a_team_that_no_longer_succeeds_loses_its_place():
    old, new = (Tactic(gap=0.1),), (Tactic(gap=0.9),)
    search = TacticSearch(0, 1, 0.5, "fault")
    search.population = {old: Candidate(old, 0, 1000, 900, 900), new: Candidate(new, 0, 40, 20, 20)}
    for _ in range(30):
        search.forget(0.9)
        for team, failures in (old, 0), (new, 8):
            known = search.population[team]
            more = {"episodes": known.episodes + 16, "failures": known.failures + failures}
            search.population[team] = replace(known, **more)
    assert search.best() == [new]

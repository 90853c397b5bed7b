"""The straight road's search: the team's mask, imitation, the archive and the play-off."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tether
from tether.driving.attack_task import ATTACKERS, AttackTask
from tether.driving.registry import load_scenario
from tether.driving.simulator import Start
from tether.nn import ActorConfig, Policy, PolicyConfig
from tether.spec import Box, Discrete, EnvSpec, Group, Observation
from tether.store import SavedPolicy
from tether.store.checkpoint import read_checkpoint, write_checkpoint
from tether.store.folder import CONFIG, read_metrics
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.precursors import Precursor
from tether.stresstest.episodes import attacker_policies
from tether.stresstest.episodes.concrete_scenario import ConcreteScenario
from tether.stresstest.episodes.runner import EpisodeRunner, RecordedVictim, draw_starts
from tether.stresstest.search import logits
from tether.stresstest.search.archive import EXPLORATION, Failure, Reservoir
from tether.stresstest.search.falsification import FalsificationSearch
from tether.stresstest.search.imitation import Imitation
from tether.stresstest.search.selection import FINALISTS, best_on_new_episodes
from tether.training.evaluation.best_policy import BestPolicies

from support.cases import FASTER, IDLE, LEFT, RIGHT, SLOWER
from support.marks import only

SCENARIO = load_scenario("default").under()
GROUP = Group(ATTACKERS, ("a", "b"), Box((1,)), Discrete(5))
SPEC = EnvSpec(groups=(GROUP,), cost_names=())
ROAD = {"starts": {"behind": 0, "ahead": 2, "gap_m": [12, 20]}, "duration_s": 5}


def runner(victim_actions, scenario=SCENARIO):
    return EpisodeRunner(AttackTask(scenario), RecordedVictim(np.asarray(victim_actions, np.int32)))


def masked_at_random(rng, masks):
    def act(decision, allowed, observation):
        masks.append((np.asarray(observation.action_mask[ATTACKERS]), allowed))
        return attacker_policies.random_lawful(rng)(decision, masks[-1][0], observation)

    return act


def test_the_teams_mask_spares_it_most_cut_ins_and_contacts_and_always_leaves_a_choice():
    rng, masks = np.random.default_rng(0), []
    slow, starts = runner(np.full((256, 20), SLOWER)), draw_starts(SCENARIO, 256, rng)
    plain, prudent = (
        slow.play(team, starts).totals(1.0).cost.sum(axis=(0, 1))[:2]
        for team in (attacker_policies.random_lawful(rng), masked_at_random(rng, masks))
    )
    assert (plain > 40).all()
    assert (prudent < plain / 2).all()
    assert all(own.any(axis=2).all() and not (own & ~rules).any() for own, rules in masks)


@pytest.mark.extensive
@pytest.mark.parametrize(
    "changes", [{"goal": "crash"}, {"budgets": {"contact": None, "cut_in": {"limit": 1}}}]
)
def test_what_a_scenario_allows_is_not_masked(changes):
    rng, masks, scenario = np.random.default_rng(0), [], load_scenario(changes).under()
    slow = runner(np.full((256, 20), SLOWER), scenario)
    slow.play(masked_at_random(rng, masks), draw_starts(scenario, 256, rng))
    assert all((own == rules).all() for own, rules in masks)


def test_a_precursor_tells_a_blind_lane_change_from_a_failure_to_brake_after_one():
    # The victim is the third car. It moves right, into a car beside it or behind one that slows.
    x = np.array([[0.0, 197, 200, 600, 700], [0, 50, 200, 222, 700]])
    lanes = np.array([[0, 2, 1, 0, 0], [0, 0, 1, 2, 0]])
    starts = Start(x, lanes, np.full((2, 5), 25.0), np.zeros(2, np.int32), np.ones((2, 5), bool))
    own, theirs = np.full((2, 20), IDLE), np.full((2, 20, 4), IDLE)
    own[:, 1], own[1, 2], theirs[1, 2, 2] = RIGHT, FASTER, SLOWER
    player = runner(own)
    beside, ahead = judge(player.task, player.play(attacker_policies.scripted(theirs), starts))
    assert beside.precursor == Precursor(True, 0, False, 1, 1, 0, False, 0)
    # From 2 s on, the gap of 17 m closes at up to 10 m/s, so the contact comes just after 4 s.
    assert ahead.precursor == Precursor(False, 1, True, 0, 4, 0, False, 0)


def failure(rng, found_by, spread_m):
    x = 100.0 * np.arange(5) + rng.uniform(0, spread_m, 5)
    start = Start(x, np.zeros(5, int), np.full(5, 25.0), np.int32(0), np.ones(5, bool))
    crash = SimpleNamespace(side="front", other=3, precursor=Precursor(False, 0, False, 0, 4, 0, 0))
    return Failure(ConcreteScenario(start, np.zeros((1, 4), np.int8)), crash, found_by)


def test_the_sample_has_distinct_failures_first_and_the_team_does_not_crowd_out_the_explorer():
    rng = np.random.default_rng(0)
    reservoir = Reservoir(rng)
    for found_by, count, spread_m in [
        (EXPLORATION, 100, 1),
        (EXPLORATION, 4, 90),
        ("training", 3000, 90),
    ]:
        for _ in range(count):
            reservoir.add(failure(rng, found_by, spread_m))
    explored = [x.concrete.start.x for x in reservoir.sample(100) if x.found_by == EXPLORATION]
    assert sorted((x % 100 < 1).all() for x in explored) == [False] * 4 + [True]
    assert len(reservoir.sample(1000)) == 104 + 256


def new_team(**actor):
    designs = {ATTACKERS: PolicyConfig(ActorConfig(hidden=(16,), **actor), False)}
    return SavedPolicy(Policy.create(SPEC, designs, np.random.default_rng(0)), SPEC, False)


def observed(sides):
    seen = np.repeat(np.asarray(sides, np.float32)[..., None, None], 2, axis=-2)
    return Observation({ATTACKERS: seen}, {ATTACKERS: None}, {ATTACKERS: seen[..., 0] != 0})


def chances(policy, sides):
    found = policy.distribution(GROUP, observed(sides), policy.blank_memory(len(sides)))[1]
    return np.exp(found.log_probs)


def rollout(rng, share):
    """Two episodes in each environment. Those that fail steer to the side that they see."""
    sides, fails = rng.choice([-1, 1], (8, 400)), (rng.random((2, 400)) < share).repeat(4, axis=0)
    actions = np.where(fails, np.where(sides < 0, LEFT, RIGHT), FASTER)
    ended = np.broadcast_to(np.arange(8)[:, None] % 4 == 3, fails.shape)
    return SimpleNamespace(
        observation=observed(sides),
        samples={ATTACKERS: actions[..., None, None].repeat(2, axis=2)},
        terminated=ended,
        truncated=ended & False,
        info={"fault_rate": ended & fails},
    )


@pytest.mark.parametrize("memory", only([0, 4], 0))
def test_the_team_learns_what_the_few_failing_episodes_did(memory):
    rng, team = np.random.default_rng(0), new_team(memory=memory)
    imitation, policy = Imitation(rng), team.policy
    assert imitation.improved(policy, 0.0) is policy
    imitation.add_own(team, rollout(rng, 0.02))
    for _ in range(150):
        policy = imitation.improved(policy, 0.0)
    left, right = chances(policy, [-1, 1])
    assert min(left[:, LEFT].min(), right[:, RIGHT].min()) > 0.7
    # The end of the run is the learner's, and so is a team that succeeds often.
    assert imitation.improved(policy, 0.9) is policy
    imitation.add_own(team, rollout(rng, 0.9))
    assert imitation.improved(policy, 0.0) is policy


def test_imitation_goes_on_from_a_checkpoint_bit_for_bit(tmp_path):
    rng, team = np.random.default_rng(0), new_team()
    whole, played = Imitation(rng), rollout(rng, 0.02)
    whole.add_own(team, played)
    episodes = SimpleNamespace(actions=np.full((3, 2, 2), SLOWER), length=np.array([3, 2]))
    whole.add_explored(team, episodes, [observed([1, -1])] * 3, np.array([False, True]))
    policy = whole.improved(team.policy, 0.0)
    (tmp_path / CONFIG).touch()
    write_checkpoint(tmp_path, {"imitation": whole.stored()}, {}, {})
    resumed = Imitation(other := np.random.default_rng())
    other.bit_generator.state = rng.bit_generator.state
    resumed.restore(read_checkpoint(tmp_path), "imitation", policy)
    before = jax.tree.leaves(policy)
    one, two = (jax.tree.leaves(x.improved(policy, 0.1)) for x in (whole, resumed))
    assert all(map(np.array_equal, one, two))
    assert not any(map(np.array_equal, one, before))


def test_a_team_can_be_made_calmer_sharper_or_idle():
    policy = new_team(head_gain=1.0).policy
    before = chances(policy, [1])[0, 0]
    twice_a_second = load_scenario({"highway": {"policy_frequency": 2, "simulation_frequency": 10}})
    for change, scenario, odds in [
        (logits.calm, SCENARIO, before * [1 / 2, 1, 1 / 2, 1, 1]),
        (logits.calm, twice_a_second, before * [1 / 4, 1, 1 / 4, 1 / 2, 1 / 2]),
        (logits.sharper, SCENARIO, before**3),
        (logits.idling, SCENARIO, np.eye(5)[IDLE]),
    ]:
        after = chances(change(policy, scenario), [1])[0, 0]
        assert after == pytest.approx(odds / odds.sum(), abs=1e-4)


@pytest.mark.parametrize(("cost", "winner"), [(0, "idling"), (2, "sharper last")])
def test_a_baseline_wins_the_play_off_only_within_the_limits(cost, winner):
    results = {"last": (0.02, 0), "sharper last": (0.03, 0), "idling": (0.05, cost)}

    def trial(name):
        rate, mean = results[name]
        return rate, {"c": {"mean": mean, "limit": 1, "interval": [0, mean]}}

    def variants(name):
        return [f"sharper {name}", "idling"]

    assert best_on_new_episodes(BestPolicies(FINALISTS), "last", trial, variants) == winner


@pytest.mark.extensive
@pytest.mark.parametrize("algorithm", ["cpo", "sac-lag", "maddpg"])
def test_centralised_and_off_policy_teams_imitate_too(algorithm, tmp_path, monkeypatch):
    def noting(self, policy, progress):
        after = improved(self, policy, progress)
        changed.append(after is not policy)
        return after

    improved, changed = Imitation.improved, []
    monkeypatch.setattr(Imitation, "improved", noting)
    given = {"scenario": ROAD, "steps": 8192, "episodes": 50, "quiet": True}
    given["settings"] = {"envs": 32, "rollout_steps": 8}
    summary = tether.stress("back", algorithm=algorithm, out=tmp_path, **given).summary
    assert summary["valid_failures"]
    assert any(changed)


@pytest.mark.extensive
def test_a_team_that_finds_nothing_starts_again(tmp_path, monkeypatch):
    def noting(self, task):
        begun.append(self.team_steps // 256)
        return create(self, task)

    create, begun = FalsificationSearch._new_team, []
    monkeypatch.setattr(FalsificationSearch, "_new_team", noting)
    road = ROAD | {"starts": {"behind": 1, "ahead": 0}}
    given = {"steps": 2 * 40 * 256, "settings": {"envs": 32, "rollout_steps": 8}, "episodes": 20}
    summary = tether.stress("careful", scenario=road, out=tmp_path, quiet=True, **given).summary
    assert (summary["valid_failures"], len(read_metrics(tmp_path))) == (0, 40)
    assert begun == [0, 10, 20]

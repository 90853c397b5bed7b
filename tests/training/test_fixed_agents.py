"""Some agents fixed to a given policy, and the rest trained against them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tether
from tether.cli import main
from tether.driving.highway.config import parse_highway_config
from tether.driving.highway.victim_spaces import victim_spaces
from tether.errors import InputError
from tether.stresstest.victims import load_victim
from tether.training.fixed_agents import against
from tether.training.tasks.opening import open_task

from support.hosting import roll
from support.toys import Relay

DATA = Path(__file__).parents[1] / "data"
SEEN = np.float32(json.loads((DATA / "sb3-actions.json").read_text())["observations"])
SMALL = {"steps": 256, "envs": 4, "settings": {"rollout_steps": 32}, "quiet": True}


def faced(task, fixed, oppose=False, num_envs=2):
    return against(open_task(task, {}, False), fixed, oppose).make(num_envs)


def one(observation):
    assert observation[1] == 10
    return 1


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    settings = {"rollout_steps": 32, "actor": {"memory": 3, "head_gain": 1e4}}
    return tether.train(
        "ppo", Relay, out=tmp_path_factory.mktemp("relay"), **SMALL | {"settings": settings}
    )


def test_a_function_plays_part_of_a_group_and_its_return_is_reported():
    env = faced(Relay, {"agent_10": one})
    rollout = roll(env, 4)
    assert env.spec.agent_ids == ("agent_2", "early")
    assert rollout.info["fixed_return"][:, 0].tolist() == [1, 2, 3, 4]
    assert rollout.totals.cost[3, 0, :, 0].tolist() == [4, 6]


def test_each_fixed_agent_has_its_own_memory_and_opposed_agents_earn_what_they_lose():
    class Alternating:
        def reset(self):
            self.calls = 0

        def act(self, observation, action_mask):
            self.calls += 1
            assert (self.calls, action_mask.tolist()) == (observation[0] + 1, [True, True])
            return self.calls % 2

    rollout = roll(faced(Relay, {"agent": Alternating}, oppose=True), 6)
    assert rollout.reward[:, 0, 0].tolist() == [-1, 0, 0, 0, -1, 0]
    assert rollout.info["fixed_return"][:, 0].tolist() == [2, 2, 4, 4, 2, 2]


def test_a_trained_policy_plays_its_agents_as_it_does_when_loaded(relay):
    policy, env, earned = tether.load(relay.path), Relay(), []
    seen = env.reset()[0]
    while env.agents:
        seen, rewards, *_ = env.step(policy.act({x: seen[x] for x in env.agents}, greedy=True))
        earned.append(rewards["agent_10"] + rewards.get("early", 0))
    rollout = roll(faced(Relay, {"agent_10,early": relay.path}), 8)
    assert sum(earned)
    assert_array_equal(rollout.info["fixed_return"][:, 1], np.tile(np.cumsum(earned), 2))


def test_against_a_trained_policy_a_native_task_stays_compiled(tmp_path):
    prey = tether.train(
        "ppo", "mpe/tag", fixed={"adversary": lambda seen: 0}, out=tmp_path, **SMALL
    )
    env = faced("mpe/tag", {"agent": prey.policy}, oppose=True)
    rollout = roll(env, 25)
    assert (env.compiled, env.spec.groups[0].size) == (True, 3)
    assert_allclose(rollout.totals.reward[-1, :, 0], -rollout.info["fixed_return"][-1], atol=1e-5)
    with pytest.raises(InputError, match="Python object with no name"):
        tether.evaluate(tmp_path)
    with pytest.raises(InputError, match="other spaces than 'adversary_0'"):
        faced("mpe/tag", {"adversary": tmp_path})


@pytest.mark.extensive
def test_the_command_trains_under_a_limit_and_evaluates_against_the_same_policy(tmp_path, capsys):
    words = [
        "train",
        "ppo-lag",
        "support.toys:Relay",
        "--limit",
        "9",
        "--steps",
        "256",
        "--envs",
        "4",
    ]
    assert (
        main([*words, "--fix", f"agent_10={__file__}:one", "--out", str(tmp_path), "--quiet"]) == 0
    )
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--json", "--episodes", "4"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (list(figures["agents"]), figures["task"]) == (["agent_2", "early"], {"fixed_return": 4})
    other = tether.evaluate(tmp_path, episodes=4, fixed={"agent_10": lambda seen: 0})
    assert other["task"] == {"fixed_return": 0}


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"*": one}, "none is left to train"),
        ({"agent_1": one}, "Did you mean 'agent_10'"),
        ({"agent_2": lambda seen: 2}, "the action of 'agent_2' is 2, which does not fit"),
        ({"agent_2": lambda: 0}, r"callable as <lambda>\(observation\)"),
        ({"agent_2": "nowhere"}, "there is no policy at"),
        ({"agent_2": "model.onnx"}, "cannot read model.onnx"),
        ({"agent_2": "model.pt"}, "needs the code that made it"),
        ({"agent_2": "model.py"}, "as in model.py:act"),
        (
            {"agent_2": DATA / "sb3-ppo.zip"},
            r"\(5, 5\), but the task's 'agent_2' gives \(2,\). Give a p",
        ),
        (
            {"agent_2": DATA / "q-values.onnx"},
            r"but the task's 'agent_2' gives \(2,\). Give a policy",
        ),
        ({"agent_2": DATA / "sb3-ppo-continuous.zip"}, "the task's 'agent_2' has discrete ones"),
        ({}, "nobody to oppose"),
    ],
)
def test_a_fixed_policy_that_does_not_fit_is_explained(fixed, message):
    with pytest.raises(InputError, match=message):
        roll(faced(Relay, fixed, oppose=True), 4)


def test_a_run_does_not_overwrite_its_opponent(relay):
    with pytest.raises(InputError, match="would be overwritten"):
        tether.train("ppo", Relay, fixed={"early": relay.policy}, out=relay.path, overwrite=True)


class Recorded:
    """Both agents see recorded observations. Each earns its action's first entry."""

    possible_agents = ("model", "learner")

    def __init__(self, actions=None):
        self.actions = actions or spaces.Discrete(5)

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (5, 5))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, SEEN[0]), {}

    def step(self, actions):
        self.time += 1
        rewards = {agent: np.ravel(action)[0] for agent, action in actions.items()}
        seen = dict.fromkeys(actions, SEEN[self.time % len(SEEN)])
        return seen, rewards, {}, dict.fromkeys(actions, self.time == len(SEEN)), {}


def as_a_victim(path, config=None):
    policy = load_victim(path, victim_spaces(parse_highway_config(config or {}))).policy
    everyone = np.ones(len(SEEN), bool)
    return np.asarray(policy.act(SEEN, policy.init(len(SEEN)), everyone, everyone)[0])


def as_fixed(path, actions):
    rollout = roll(faced(lambda: Recorded(actions), {"model": path}), len(SEEN))
    return np.diff(rollout.info["fixed_return"][:, 1], prepend=0)


@pytest.mark.parametrize("name", ["sb3-dqn.zip", "q-values.onnx", "action-batch1.onnx"])
def test_a_model_file_acts_as_it_does_in_a_stress_test(name):
    wanted = as_a_victim(DATA / name)
    assert len(set(wanted)) > 2
    assert_array_equal(as_fixed(DATA / name, spaces.Discrete(5)), wanted)


@pytest.mark.parametrize("name", ["sb3-dqn.zip", "q-values.onnx"])
def test_scores_choose_among_actions_that_do_not_start_at_0(name):
    ours = as_fixed(DATA / name, spaces.Discrete(5, start=-2))
    assert_array_equal(ours, as_a_victim(DATA / name) - 2)


def test_a_continuous_model_keeps_to_the_tasks_bounds():
    path = DATA / "sb3-ppo-continuous.zip"
    wanted = as_a_victim(path, {"action": {"type": "ContinuousAction"}})[:, 0]
    assert_allclose(as_fixed(path, spaces.Box(-1, 1, (2,))), wanted, atol=1e-4)
    with pytest.raises(InputError, match="but the task's 'model' takes 0 to 2"):
        as_fixed(path, spaces.Box(0, 2, (2,)))
    with pytest.raises(InputError, match="are continuous, but the task's 'model' has discrete"):
        as_fixed(path, spaces.MultiDiscrete([2, 2]))
    clipped = as_fixed(DATA / "q-values.onnx", spaces.Box(-0.01, 0.01, (5,)))
    assert_allclose(np.abs(clipped).max(), 0.01, atol=1e-5)


def test_a_run_against_a_model_file_finds_it_again(tmp_path):
    path = shutil.copy(DATA / "sb3-ppo.zip", tmp_path / "model.zip")
    run = tether.train("ppo", Recorded, fixed={"model": path}, out=tmp_path / "run", **SMALL)
    figures = tether.evaluate(run.path, task=Recorded, episodes=2)
    assert figures["task"] == {"fixed_return": as_a_victim(path).sum()}

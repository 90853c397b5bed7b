"""Whole off-policy runs: options together, teams, ordinary environments and bad input."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tether
from tether.errors import InputError, RunStopped
from tether.runtime.backends import on_cpu
from tether.training.api import defaults
from tether.training.config_files import layered, read_config
from tether.training.teams import algorithms

from support.learning import flat
from support.probes import Crowd, Mixed
from support.replaying import TINY, tiny, trained

SMALL = {"actor": TINY, "critic": {"network": TINY}, "replay": {"batch": 16}}
CHOICES = [
    [{"actor": {"memory": 2}}, {"actor": {"history": 2}}],
    [{"critic": {"network": {"memory": 2}}}, {"critic": {"twins": True}}],
    [{}, {"replay": {"sequence_length": 3, "burn_in": 2}}],
    [{"models": {"learn": True}}, {"step": {"others": "current"}}],
    [{}, {"sharing": {"snr": 0, "targets": True}}, {"sharing": {"snr": 5, "decode": False}}],
    [{"reward_normalisation": "buffer"}, {"reward_normalisation": "minibatch"}, {}],
    [{"team_reward": True}, {"normalise_observations": True}],
]
ROUNDS = [("maddpg", Mixed()), ("masac-lag", Crowd(continuous=True)), ("masac", Crowd())]


@pytest.mark.extensive
@pytest.mark.parametrize("number", range(len(ROUNDS)))
def test_a_seeded_sample_of_combinations_learns_and_stays_finite(number):
    """Between them, the rounds take every choice."""
    rng, (name, task) = np.random.default_rng(0), ROUNDS[number]
    changes = [choices[rng.permutation(len(ROUNDS))[number] % len(choices)] for choices in CHOICES]
    _, last = trained(
        tiny(name, *changes, {"actor": {"bounded": name != "maddpg"}}), task, 3, 4, 10
    )
    assert last.metrics["updates"] >= 20
    assert np.isfinite(flat((last.policy, last.state.teams, last.metrics))).all()
    assert last.metrics["critic_loss"] > 0


class Dial(gymnasium.Env):
    """Named parts in and out. Turning the dial to the `goal` pays, and so does a high key.

    The third key is masked.
    """

    observation_space = spaces.Dict(
        goal=spaces.Box(-1, 1, (1,)), junk=spaces.Discrete(3), action_mask=spaces.MultiBinary(4)
    )
    action_space = spaces.Dict(dial=spaces.Box(-2, 2, (1,)), key=spaces.Discrete(3, start=1))

    def __init__(self, poisoned=None):
        self.steps, self.poisoned = 0, poisoned

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.float32(self.np_random.uniform(-1, 1, 1))
        return {
            "goal": self.goal,
            "junk": self.np_random.integers(3),
            "action_mask": [1, 1, 1, 0],
        }, {}

    def step(self, action):
        assert action in self.action_space
        assert action["key"] < 3
        self.steps += 1
        reward = action["key"] - abs(action["dial"] - self.goal).item()
        return self.reset()[0], np.nan if self.steps == self.poisoned else reward, True, False, {}


DIAL = {
    "actor": {"hidden": [16], "observation_keys": ["goal"]},
    "critic": {"network": {"hidden": [32]}, "learning_rate": 0.01},
    "step": {"learning_rate": {"start": 0.01}},
    "replay": {"batch": 64, "learn_every": 2},
}


@pytest.mark.extensive
def test_ddpg_learns_an_ordinary_environment_with_dictionaries_and_acts_as_it_gives_them(tmp_path):
    run = tether.train("ddpg", Dial, steps=2048, envs=8, settings=DIAL, out=tmp_path, quiet=True)
    assert run.metrics["updates"] == (2048 - 32) // 2
    policy, goals = tether.load(tmp_path), np.float32([[-0.6], [0], [0.6]])
    actions = policy.act({"goal": goals, "junk": [0, 1, 2], "action_mask": [[1, 1, 1, 0]] * 3})
    assert_allclose(actions["dial"], goals, atol=0.15)
    assert actions["key"].tolist() == [2] * 3
    assert_allclose(
        policy.act({"goal": goals[0], "junk": 2})["dial"], actions["dial"][0], atol=1e-6
    )
    assert tether.evaluate(tmp_path, episodes=32)["return"] > 1.85
    with pytest.raises(InputError, match="must be a dictionary of goal, junk"):
        policy.act({"goal": goals[0]})
    with pytest.raises(InputError, match="deterministic"):
        policy.log_prob({"goal": goals[0], "junk": 0}, {"dial": [0.0], "key": 1})


def test_a_nan_reaches_neither_the_weights_nor_the_environment(tmp_path):
    with pytest.raises(RunStopped, match="reward of 'agent' is not finite at step 313"):
        tether.train(
            "ddpg", lambda: Dial(40), steps=2048, envs=8, settings=DIAL, out=tmp_path, quiet=True
        )
    assert np.isfinite(flat(tether.load(tmp_path).act({"goal": [0.0], "junk": 0}))).all()


def test_a_learner_that_diverges_is_blamed_and_sends_the_environment_only_legal_actions(tmp_path):
    settings = DIAL | {"step": {"learning_rate": {"start": 1e30}}}
    with pytest.raises(RunStopped, match="lower the learning rates"):
        tether.train("ddpg", Dial, steps=2048, envs=8, settings=settings, out=tmp_path, quiet=True)


@pytest.mark.extensive
def test_rival_teams_of_three_algorithms_learn_in_one_run_that_repeats_from_its_config(tmp_path):
    teams = {
        "adversary": {"algorithm": "ppo", "actor": TINY, "critic": {"network": TINY}},
        "agent_1": {"algorithm": "ddpg", "actor": TINY, "critic": {"network": TINY}},
    }
    given = {"teams": teams, "settings": SMALL, "steps": 1024, "envs": 4, "quiet": True}
    run = tether.train("masac", "mpe/adversary", out=tmp_path / "one", **given)
    assert run.metrics["team/adversary/kl"] > 0
    assert run.metrics["team/agent_1/agent/agent_1/regulariser"] > 0
    assert run.metrics["team/rest/temperature"] != pytest.approx(0.2)
    assert run.metrics["team/adversary/return"] < 0
    larger = layered(defaults("masac"), run.path / "config.json", settings={"replay": {"batch": 9}})
    assert algorithms(larger)["agent_1"][1].replay.batch == 9
    again = tether.train(
        "masac", "mpe/adversary", config=run.path / "config.json", out=tmp_path / "two", quiet=True
    )
    assert len({(x.path / "policy.safetensors").read_bytes() for x in (run, again)}) == 1


ESTIMATE = {"observer": "speaker_0", "agent": "listener_0"}


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("maddpg", {"replay": {"size": 1e12}}, r"steps needs [\d,.]+ GiB.* Lower --replay.size"),
        (
            "masac",
            {"step": {"target_entropy": 10}},
            "10 is out of reach.*'speaker_0' stays under 1.099",
        ),
        (
            "maddpg",
            {"replay": {"size": 99, "sequence_length": 100}},
            "100 steps is longer than the buffer",
        ),
        (
            "maddpg",
            {"actor": {"memory": 2}, "replay": {"size": 99}},
            "25 steps is longer than the buffer",
        ),
        ("maddpg", {"actor": {"history": 4}, "replay": {"burn_in": 1}}, "needs a burn-in of 3"),
        (
            "maddpg",
            {"estimation": ESTIMATE | {"columns": [3, 4]}},
            r"columns \[3, 4\] do not exist",
        ),
        ("maddpg", {"estimation": ESTIMATE | {"codes": [0, 1, 2, 3, 5]}}, "not Discrete actions"),
        ("maddpg", {"estimation": ESTIMATE | {"agent": "listener"}}, "Did you mean 'listener_0'"),
        ("maddpg", {"estimation": {"agent": "listener_0"}}, "needs an observer"),
        ("maddpg", {"critic": {"action_keys": ["x"]}}, "action_keys is set"),
        ("maddpg", {"actor": {"observation_keys": ["x"]}}, "no observation is a Dict"),
        ("maddpg", {"devices": 999}, "JAX_NUM_CPU_DEVICES=999" if on_cpu() else r"Lower it\."),
        ("maddpg", {"teams": {"speaker": {"replay": {"batch": 8}}}}, "a run has one replay"),
        ("maddpg", {"replay": {"warm_up": 1e10}}, "first update would come after"),
        ("maddpg", {"models": {"newest": 5}}, "Add --models.learn"),
        ("maddpg", {"estimation": {"keep": 0.5}}, "needs an observer"),
        ("maddpg", {"step": {"epsilon": 5}}, "between 0 and 1"),
        ("masac", {"actor": {"bounded": False}}, "needs its tanh"),
        ("ddpg", {"sharing": {"snr": 3}}, "only a central critic"),
        ("sac-lag", {}, "there is no cost"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(name, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tether.train(name, "mpe/speaker-listener", settings=settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_in_format_3_opens_whole():
    folder = Path(__file__).parents[2] / "data/run-format-3"
    config, policy = read_config(folder), tether.load(folder)
    assert (config.actor.history, config.teams["narrow_0"]["algorithm"]) == (2, "lyapunov-ppo")
    stored = json.loads((folder / "actions.json").read_text())
    for wanted in stored["actions"]:
        assert_allclose(flat(policy.act(stored["observation"], greedy=True)), wanted, atol=1e-5)

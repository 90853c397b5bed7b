"""A victim's network in training, and the files that it is written to."""

import hashlib
import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from tether.adapters.spaces import agent_spaces
from tether.hardening.experience import Behaviour, SamplingDriver
from tether.hardening.network import VictimNetwork, outputs_of, why_untrainable
from tether.hardening.supervised import calibrated
from tether.hardening.writing import as_onnx, as_sb3
from tether.policies.loaders.formats import read_model
from tether.policies.loaders.sb3.description import read_archive
from tether.policies.loaders.torch_weights import read_state_dict
from tether.policies.spaces import PolicySpaces, Wording

from support.marks import only

DATA = Path(__file__).parents[1] / "data"
FIVE, BOX = spaces.Discrete(5), spaces.Box(-1, 1, (2,))
WIDE = spaces.Box(np.float32([0, -3]), np.float32([1, 5]))
MODELS = {
    "sb3-dqn": FIVE,
    "sb3-ppo": FIVE,
    "sb3/qrdqn": FIVE,
    "sb3/ppo-normalised": BOX,
    "sb3/sac": BOX,
    "sb3/td3": WIDE,
    "sb3/crossq": BOX,
}
SEEN = np.random.default_rng(0).normal(0.2, 0.3, (200, 5, 5)).astype(np.float32)
SOME = only(MODELS, "sb3-dqn", "sb3/td3", "sb3/ppo-normalised")


def read(path, action):
    given = agent_spaces(spaces.Box(-np.inf, np.inf, (5, 5)), action)
    wanted = PolicySpaces.of(*given, Wording("the test", "", "", ""))
    return read_model(path, replace(wanted, compile=False))


def policy_of(name):
    return read(DATA / f"{name}.zip", MODELS[name]).policy


def drawn(behaviour, seen):
    everyone = np.ones(len(seen), bool)
    return SamplingDriver(behaviour, None).act(seen, everyone, everyone)


def actions(policy):
    return policy.act(SEEN, (), np.ones(len(SEEN), bool), np.ones(len(SEEN), bool))[0]


def retrained(policy):
    network, rng = VictimNetwork.of(policy, SEEN.reshape(200, -1)), np.random.default_rng(1)
    noise = {name: rng.normal(0, 0.2, x.shape) for name, x in network.learned.items()}
    learned = {name: x + noise[name] for name, x in network.learned.items()}
    return replace(network, learned=learned)


@pytest.mark.parametrize("name", SOME)
def test_training_begins_with_the_victims_own_actions_and_writes_what_it_has_learned(name):
    policy, rows = policy_of(name), SEEN.reshape(200, -1)
    first = VictimNetwork.of(policy, rows)(None, rows)[1]
    np.testing.assert_allclose(first, outputs_of(policy, rows), atol=1e-4)
    np.testing.assert_array_equal(drawn(Behaviour(policy), SEEN), actions(policy))
    network = retrained(policy)
    written = outputs_of(network.written_to(policy), rows)
    np.testing.assert_allclose(written, network(None, rows)[1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", SOME)
def test_both_files_take_the_retrained_actions(name, tmp_path):
    original = DATA / f"{name}.zip"
    digest, policy = hashlib.sha256(original.read_bytes()).digest(), policy_of(name)
    new = retrained(policy).written_to(policy)
    (file := tmp_path / "hardened.zip").write_bytes(as_sb3(original, new))
    for statistics in read(original, MODELS[name]).other_files:
        (tmp_path / "hardened_vecnormalize.pkl").write_bytes(statistics.read_bytes())
    assert not np.array_equal(actions(new), actions(policy))
    np.testing.assert_array_equal(actions(read(file, MODELS[name]).policy), actions(new))
    assert hashlib.sha256(original.read_bytes()).digest() == digest

    (output,) = onnxruntime.InferenceSession(as_onnx(new)).run(None, {"observation": SEEN})
    chosen = output.argmax(axis=1) if MODELS[name] is FIVE else output
    np.testing.assert_allclose(chosen, actions(new), atol=1e-4)


def test_only_the_acting_weights_and_their_targets_change(tmp_path):
    for name, changed in ("sb3-dqn", "q_net"), ("sb3-ppo", ("action_net", "mlp_extractor.policy")):
        original, policy = DATA / f"{name}.zip", policy_of(name)
        content = as_sb3(original, retrained(policy).written_to(policy))
        (file := tmp_path / "new.zip").write_bytes(content)
        old, new = (read_state_dict(read_archive(x, "")[1], "") for x in (original, file))
        assert list(old) == list(new)
        assert all(np.array_equal(old[x], new[x]) != x.startswith(changed) for x in old)
        for target in (x for x in new if "_target" in x):
            np.testing.assert_array_equal(new[target], new[target.replace("_target", "")])
        with zipfile.ZipFile(original) as one, zipfile.ZipFile(io.BytesIO(content)) as another:
            assert one.namelist() == another.namelist()
            assert one.read("data") == another.read("data")


@pytest.mark.parametrize(
    ("name", "action", "reason"),
    [
        ("sb3/recurrent.zip", FIVE, "recurrent"),
        ("sb3/trpo.zip", spaces.MultiDiscrete([3, 4]), "several discrete actions"),
        ("q-values.onnx", FIVE, "no Stable-Baselines3"),
    ],
)
def test_a_network_that_cannot_be_trained_says_why(name, action, reason):
    assert reason in why_untrainable(read(DATA / name, action).policy)
    assert why_untrainable(policy_of("sb3-dqn")) is None


def test_exploration_draws_from_the_softmax_of_the_scores():
    policy, row = policy_of("sb3-dqn"), SEEN[:1].reshape(1, -1) * 10
    chosen = drawn(Behaviour(policy, np.random.default_rng(0)), row.repeat(20_000, 0))
    odds = np.exp(outputs_of(policy, row)[0])
    np.testing.assert_allclose(
        np.bincount(chosen, minlength=5) / 20_000, odds / odds.sum(), atol=0.01
    )


@pytest.mark.long_running
def test_calibration_keeps_the_actions_and_makes_nearly_equal_scores_decisive():
    policy, rows = policy_of("sb3-dqn"), SEEN.reshape(200, -1)
    last = policy.network.layers[-1].name
    small = {name: x / 1000 for name, x in policy.weights.items() if name.startswith(last)}
    policy = replace(policy, weights={**policy.weights, **small})
    scores, rng = outputs_of(policy, rows), np.random.default_rng(0)
    logits = calibrated(VictimNetwork.of(policy, rows), rows, scores, rng)(None, rows)[1]
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert np.ptp(scores, axis=1).max() < 0.1
    assert (logits.argmax(axis=1) == scores.argmax(axis=1)).mean() > 0.85
    assert 0.6 < chances.max(axis=1).mean() < 0.95

"""Each form of victim, against the library that made it, and each way that one can be broken."""

import io
import json
import pickle
import threading
import zipfile
from pathlib import Path

import gymnasium
import highway_env  # noqa: F401
import jax
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import tether
from tether.driving.attack_task import ATTACKERS, VICTIM, AttackTask
from tether.driving.highway.config import HighwayConfig, parse_highway_config
from tether.driving.highway.drivers import careful
from tether.driving.highway.victim_spaces import victim_spaces
from tether.driving.registry import load_scenario
from tether.envs.wrappers.batched import Batched
from tether.envs.wrappers.fixed_agents import with_fixed_policy
from tether.errors import InputError
from tether.policies.loaders.onnx import _layout
from tether.policies.spaces import PolicySpaces
from tether.settings import to_data
from tether.spec import Box, Discrete
from tether.stresstest.victims import load_victim

DATA = Path(__file__).parents[1] / "data"
TUTORIAL = Path(__file__).parents[3] / "shared/victims/tutorial-dqn/model.zip"
RECORDED = json.loads((DATA / "sb3-actions.json").read_text())
CONTINUOUS = {"action": {"type": "ContinuousAction"}}
HIGHWAY = victim_spaces(HighwayConfig())
SEEN = np.float32(RECORDED["observations"])


def actions_of(source, config=None, batched=False, seen=SEEN):
    policy = load_victim(source, victim_spaces(parse_highway_config(config or {})), batched).policy
    everyone = np.ones(len(seen), bool)
    return np.asarray(policy.act(seen, policy.init(len(seen)), everyone, everyone)[0])


@pytest.mark.parametrize("name", ["dqn", "ppo", "a2c"])
def test_sb3_files_act_as_stable_baselines3_does(name):
    assert len(set(RECORDED["actions"][name])) > 2
    assert_array_equal(actions_of(DATA / f"sb3-{name}.zip"), RECORDED["actions"][name])


def test_a_continuous_sb3_file_acts_as_stable_baselines3_does():
    path = DATA / "sb3-ppo-continuous.zip"
    ours = actions_of(path, CONTINUOUS)
    assert 0 < (np.abs(ours) == 1).mean() < 1
    np.testing.assert_allclose(ours, RECORDED["actions"]["ppo-continuous"], atol=1e-5)
    with pytest.raises(InputError, match="are continuous, but the highway config has Discrete"):
        actions_of(path)
    with pytest.raises(InputError, match="are discrete, but the highway config has Continuous"):
        actions_of(DATA / "sb3-ppo.zip", CONTINUOUS)


def test_onnx_and_python_victims_may_steer_freely(tmp_path):
    weights = np.random.default_rng(0).normal(size=(25, 2))
    for source, batched in [
        (linear_onnx(tmp_path / "m.onnx", [7], weights), False),
        (lambda seen: list(seen.ravel() @ weights), False),
        (lambda seen: seen.reshape(-1, 25) @ weights, True),
    ]:
        ours = actions_of(source, CONTINUOUS, batched)
        np.testing.assert_allclose(ours, SEEN.reshape(-1, 25) @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("answer", "batched", "message"),
    [
        (1, False, "returned 1"),
        ([0.0, float("nan")], False, "chose the value nan"),
        (np.zeros((2, len(SEEN))), True, r"returned an array of shape \(2, "),
    ],
)
def test_a_continuous_action_must_be_two_finite_numbers(answer, batched, message):
    with pytest.raises(InputError, match=message + r".*\[acceleration, steering\]"):
        actions_of(lambda seen: answer, CONTINUOUS, batched)


@pytest.mark.parametrize(
    ("action", "answer", "message"),
    [
        (Discrete(3, start=1), 0, "chose the action 0. Each action must be from 1 to 3."),
        (Box((2,), (0, 0), (2, 2)), 1, r"must be an array of shape \(2,\), from 0 to 2."),
    ],
)
def test_two_spaces_are_enough_to_load_a_victim_and_check_its_actions(action, answer, message):
    policy = load_victim(lambda seen: answer, PolicySpaces(Box((5, 5)), action)).policy
    everyone = np.ones(len(SEEN), bool)
    with pytest.raises(InputError, match=message):
        policy.act(SEEN, policy.init(len(SEEN)), everyone, everyone)


def test_both_onnx_exports_of_one_model_agree():
    scores = actions_of(DATA / "q-values.onnx")
    assert len(set(scores)) > 2
    assert_array_equal(actions_of(DATA / "action-batch1.onnx"), scores)


@pytest.mark.skipif(
    not TUTORIAL.exists(), reason="the tutorial's SB3 file is not in the repository"
)
def test_an_sb3_file_agrees_with_its_onnx_export():
    assert_array_equal(actions_of(TUTORIAL), actions_of(DATA / "q-values.onnx"))


def linear_onnx(path, batch, weights):
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", real, [*batch, 25])],
        [helper.make_tensor_value_info("y", real, [*batch, weights.shape[1]])],
        [onnx.numpy_helper.from_array(np.float32(weights), "w")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


@pytest.mark.parametrize("batch", [[], [7], ["n"]])
def test_onnx_inputs_may_be_flat_with_any_batch_axis(tmp_path, batch):
    weights = np.random.default_rng(0).normal(size=(25, 5))
    wanted = (SEEN.reshape(-1, 25) @ weights).argmax(axis=1)
    assert_array_equal(actions_of(linear_onnx(tmp_path / "m.ONNX", batch, weights)), wanted)


def test_a_free_batch_axis_is_not_mistaken_for_the_rows_of_one_observation():
    assert _layout([5, 5], HIGHWAY) == ((5, 5), 1)
    with pytest.raises(InputError, match="takes observations of shape"):
        _layout(["n", 5], HIGHWAY)


def test_onnx_scores_must_be_numbers_for_the_right_actions(tmp_path):
    for weights, message in (
        (np.full((25, 5), np.nan), "NaN"),
        (np.ones((25, 3)), "has 3 actions"),
    ):
        with pytest.raises(InputError, match=message):
            actions_of(linear_onnx(tmp_path / "m.onnx", ["n"], weights))


@pytest.mark.parametrize("name", ["sb3-ppo.zip", "q-values.onnx"])
def test_a_missing_cut_or_wrong_shaped_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="No such file"):
        actions_of(tmp_path / name)
    content = (DATA / name).read_bytes()
    for share in (0, 0.3, 0.9):
        (tmp_path / name).write_bytes(content[: int(share * len(content))])
        with pytest.raises(InputError, match="again"):
            actions_of(tmp_path / name)
    with pytest.raises(InputError, match=r"shape \(5, 5\), but the highway config gives \(7, 5\)"):
        actions_of(DATA / name, {"observation": {"vehicles_count": 7}})
    with pytest.raises(InputError, match="has 5 actions, but the highway config has 3"):
        actions_of(DATA / name, {"action": {"lateral": False}})


def altered(path, data=None, weights=None):
    with zipfile.ZipFile(DATA / "sb3-ppo.zip") as source, zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(json.loads(source.read("data")) | (data or {})))
        archive.writestr("policy.pth", weights or source.read("policy.pth"))
    return path


def test_code_in_an_sb3_file_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    weights = io.BytesIO()
    with zipfile.ZipFile(weights, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(Trap()))
    with pytest.raises(InputError, match="never runs code"):
        actions_of(altered(tmp_path / "m.zip", weights=weights.getvalue()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [
        {"policy_class": {"__module__": "__main__"}},
        {"policy_kwargs": {"features_extractor_class": "<class '__main__.Attention'>"}},
        {"policy_kwargs": {"activation_fn": "<class '__main__.Tanh'>"}},
    ],
)
def test_other_sb3_policies_are_shown_the_other_routes(tmp_path, data):
    with pytest.raises(InputError, match=r"ONNX .* file\.py:name"):
        actions_of(altered(tmp_path / "m.zip", data))


@pytest.mark.parametrize("good", [3, 3.0, np.int8(3), np.array([3]), (np.array(3), None)])
def test_a_python_victim_may_return_an_action_in_any_usual_form(good):
    assert set(actions_of(lambda seen: good)) == {3}


@pytest.mark.parametrize("bad", [5, -1, 1.5, np.nan, None, "IDLE", True, [1, 2], [[1], [2, 3]]])
def test_a_bad_action_is_refused_with_the_valid_ones(bad):
    with pytest.raises(InputError, match="must be one of 0 LANE_LEFT, 1 IDLE"):
        actions_of(lambda seen: bad)


def test_a_batched_victim_gets_all_observations_at_once():
    wanted = SEEN[:, 0].argmax(axis=1)
    assert_array_equal(actions_of(lambda seen: seen[:, 0].argmax(axis=1), batched=True), wanted)
    with pytest.raises(InputError, match="not 60 whole numbers"):
        actions_of(lambda seen: 1, batched=True)


@pytest.mark.parametrize("form", ["class", "instance", "method", "no reset"])
def test_each_episode_has_a_driver_whose_state_is_its_own(form):
    episodes = []

    class Forgetful:
        seen = None

        def act(self, observation):
            if self.seen is None:
                episodes.append(self.__dict__.setdefault("seen", []))
            self.seen.append(observation[0, 1])
            return 1

    class Driver(Forgetful):
        def reset(self):
            self.__dict__.clear()

    source = {"class": Driver, "instance": Driver(), "method": Driver().act, "no reset": Forgetful}[
        form
    ]
    policy = load_victim(source, HIGHWAY).policy
    task = AttackTask(load_scenario({"duration_s": 3, "starts": {"behind": 0, "rear_x_m": [0, 9]}}))
    env, key = with_fixed_policy(Batched(task, 2), VICTIM, policy), jax.random.PRNGKey(0)
    state, _ = env.reset(key)
    for _ in range(6):
        state, *_ = env.step(state, {ATTACKERS: np.ones((2, 2), np.int32)}, key)
    assert np.diff(episodes) == pytest.approx(np.full((4, 2), 25 / 200), abs=1e-5)


def test_a_batched_class_is_told_which_rows_begin_or_is_warned_about():
    class Counting:
        def reset(self, first):
            self.age = np.where(first, 0, getattr(self, "age", 0))

        def act(self, observations):
            self.age += 1
            return self.age

    policy = load_victim(Counting, HIGHWAY, batched=True).policy
    memory, everyone = policy.init(2), np.ones(2, bool)
    for first in ([True, True], [False, False], [False, True]):
        actions, memory = policy.act(SEEN[:2], memory, np.array(first), everyone)
    assert actions.tolist() == [3, 1]

    class Seeded(Counting):
        def reset(self, seed=None):
            self.age = np.full(len(SEEN), seed or 0)

    with pytest.warns(UserWarning, match=r"define reset\(first\)"):
        assert set(actions_of(Seeded, batched=True)) == {1}


def test_a_model_with_predict_is_asked_for_its_deterministic_choice():
    class Model:
        def predict(self, observations, deterministic=False):
            return np.full(len(observations), 2 if deterministic else 0), None

    class Plain:
        def predict(self, observations):
            return np.full(len(observations), 4)

    assert (set(actions_of(Model())), set(actions_of(Plain()))) == ({2}, {4})


def test_python_that_cannot_be_a_victim_is_refused_with_the_remedy():
    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

        def act(self, observation): ...

    class Demanding(Locked):
        def reset(self, observation): ...

    for source, message in [
        (Locked(), "Give its class"),
        (Demanding, r"callable as reset\(\)"),
        (lambda observation, epsilon: 1, r"callable as <lambda>\(observation\)"),
        (lambda observation, env: 1, "asks for the environment.*Add --env"),
        (3, "must be a function"),
    ]:
        with pytest.raises(InputError, match=message):
            actions_of(source)


def test_a_run_of_train_is_a_compiled_victim(tmp_path):
    def make():
        return gymnasium.make("highway-fast-v0", config={"vehicles_count": 1})

    run = tether.train("ppo", make, steps=128, envs=1, out=tmp_path, quiet=True)
    assert load_victim(run.path, HIGHWAY).policy.compiled
    assert_array_equal(actions_of(run.path), run.policy.act(SEEN, greedy=True))
    with pytest.raises(InputError, match="the victim is the policy in"):
        tether.stress(run.path, out=run.path, overwrite=True)


@pytest.mark.extensive
def test_careful_overtakes_in_real_traffic_without_crashing_and_outruns_idm():
    config = HighwayConfig()
    options = {"observation": to_data(careful.SENSOR), "vehicles_count": 12, "duration": 20}
    env = gymnasium.make("highway-fast-v0", config=options).unwrapped
    choose = jax.jit(lambda seen: careful.choose(seen, config))
    lead, chosen = 0, set()
    for seed in range(6):
        seen, _ = env.reset(seed=seed)
        for _ in range(20):
            chosen.add(action := int(choose(seen)))
            seen, *_ = env.step(action)
        assert not env.vehicle.crashed
        lead += env.vehicle.position[0]
        env.reset(seed=seed)
        env.vehicle = env.road.vehicles[0] = type(env.road.vehicles[1]).create_from(env.vehicle)
        for _ in range(20):
            env.step(None)
        lead -= env.vehicle.position[0]
    assert lead > 0
    assert chosen & {0, 2}

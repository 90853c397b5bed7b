"""Run folders, evaluation and loaded policies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import tether
from tether.errors import InputError, RunStopped
from tether.store import read_policy
from tether.training.api import defaults
from tether.training.config_files import layered, read_config
from tether.training.teams import algorithms

from support.learning import flat
from support.toys import Counter, Relay

GOLDEN = Path(__file__).parents[1] / "data/run-format-1"
SMALL = {"steps": 512, "envs": 4, "settings": {"rollout_steps": 32}, "quiet": True}

pytestmark = pytest.mark.filterwarnings("ignore:the limit on cost was not met")


def metrics_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with pytest.warns(UserWarning, match="cost was not met: training ended at 6 per episode"):
        return tether.train("macpo", Relay, limit=5, out=tmp_path_factory.mktemp("relay"), **SMALL)


def test_evaluation_reports_the_team_total_and_the_worst_agent(relay):
    figures = tether.evaluate(relay.path, episodes=50)
    assert (figures["episodes"], figures["length"]) == (50, 4)
    assert figures["return_per_agent"] == pytest.approx(figures["return"] / 3)
    assert figures["intervals"]["return"][0] < figures["return"] < figures["intervals"]["return"][1]
    cost = figures["costs"]["cost"]
    assert (cost["limit"], cost["kind"], cost["mean"], cost["share_over_limit"]) == (
        5,
        "episode",
        6,
        1,
    )


def test_a_loaded_policy_acts_as_the_trained_one_on_the_tasks_own_observations(relay):
    policy, env = tether.load(relay.path, seed=0), Relay()
    seen, total = env.reset()[0], 0
    while env.agents:
        seen = {agent: seen[agent] for agent in env.agents}
        actions = policy.act(seen, greedy=True)
        jax.tree.map(assert_array_equal, actions, relay.policy.act(seen, greedy=True))
        seen, rewards, *_ = env.step(actions)
        total += sum(rewards.values())
    assert total == tether.evaluate(relay.path, episodes=1, greedy=True)["return"]

    batch = {"agent_2": np.ones((200, 2))}
    assert set(policy(batch)["agent_2"]) == {0, 1}
    assert set(policy(batch, action_mask={"agent_2": [[True, False]] * 200})["agent_2"]) == {0}
    for bad, message in [
        ({"agent_3": [0, 0]}, "unknown agent 'agent_3'"),
        ({"agent_2": [0, 0, 0]}, r"shape \(3,\), but its space has \(2,\)"),
        ({"agent_2": [0, np.nan]}, "finite"),
        (np.zeros(2), "dictionary of observations"),
    ]:
        with pytest.raises(InputError, match=message):
            policy(bad)


def test_a_run_repeats_from_its_own_config_and_differs_by_seed(relay, tmp_path):
    weights = (relay.path / "policy.safetensors").read_bytes()
    for seed, same in ((None, True), (1, False)):
        options = {"config": relay.path / "config.json", "seed": seed, "quiet": True}
        again = tether.train("macpo", Relay, out=tmp_path / str(seed), **options)
        assert ((again.path / "policy.safetensors").read_bytes() == weights) == same


@pytest.mark.extensive
def test_a_run_that_follows_others_equals_one_in_a_process_of_its_own(relay, tmp_path):
    options = {"steps": 200, "envs": 2, "settings": {"rollout_steps": 5}, "quiet": True}
    with pytest.warns(UserWarning, match="10 steps an update are too few"):
        tether.train("ppo", "gym:CartPole-v1", out=tmp_path / "here", **options)
    code = f"import tether; tether.train('ppo', 'gym:CartPole-v1', out='apart', **{options})"
    quick = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=quick, check=True)
    here, apart = (
        flat(read_policy(tmp_path / name / "policy.safetensors").policy)
        for name in ("here", "apart")
    )
    assert_allclose(here, apart, atol=1e-4)
    assert metrics_of(tmp_path / "here")[0]["kl"] > 0


def test_a_centralised_run_holds_the_teams_sum_and_acts_for_each_agent(tmp_path):
    with pytest.warns(UserWarning, match="trpo reports the cost, but does not enforce"):
        run = tether.train("trpo", Relay, limit=20, centralised=True, out=tmp_path, **SMALL)
    cost = tether.evaluate(run.path, episodes=3)["costs"]["cost"]
    assert (cost["scope"], cost["mean"], cost["share_over_limit"]) == ("team", 14, 0)
    env = Relay()
    actions = tether.load(run.path).act(env.reset()[0])
    assert [actions[agent] in env.action_space(agent) for agent in env.agents] == [True] * 3


def test_a_limit_of_zero_and_rollouts_with_no_ending_stay_finite(tmp_path):
    tether.train("cpo", lambda: Counter(100), limit=0, out=tmp_path, **SMALL)
    metrics = metrics_of(tmp_path)
    assert [line["cost/cost"] for line in metrics] == [None, None, None, 100]
    assert all(line["excess/cost"] > 0 for line in metrics)
    with pytest.raises(InputError, match="Give it with --task"):
        tether.evaluate(tmp_path)
    assert tether.evaluate(tmp_path, episodes=2, task=Counter)["return"] == 4
    with pytest.raises(InputError, match="not those that the policy was trained on"):
        tether.evaluate(tmp_path, task=Relay)


def test_a_nan_stops_the_run_is_named_and_leaves_the_last_policy(tmp_path):
    class Poisoned(Counter):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, np.nan if self.time == 40 else reward, *rest

    with pytest.raises(RunStopped, match="reward of 'agent' is not finite at step 157"):
        tether.train("cpo", lambda: Poisoned(100), limit=0, out=tmp_path, **SMALL)
    assert len(metrics_of(tmp_path)) == 1
    assert tether.load(tmp_path).act([1.0]) in (5, 6)


def test_a_run_folder_is_replaced_only_when_asked_and_only_by_a_valid_run(relay, tmp_path):
    out = shutil.copytree(relay.path, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match="not empty"):
        tether.train("macpo", Relay, limit=5, out=out, **SMALL)
    with pytest.raises(InputError, match="there is no limit"):
        tether.train("macpo", Relay, out=out, overwrite=True, **SMALL)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    tether.train("macpo", Relay, limit=5, seed=3, out=out, overwrite=True, **SMALL)
    assert (read_config(out).seed, len(metrics_of(out))) == (3, 4)
    assert (out / "notes.txt").read_text() == "mine"


def test_the_steps_asked_for_are_never_passed_and_nearly_reached():
    for steps in np.random.default_rng(0).integers(1, 10 ** np.arange(1, 9).repeat(30)).tolist():
        for compiled in (True, False):
            batch = layered(defaults("cpo"), None, steps=steps).sized(compiled).batch
            assert 0.95 * steps <= steps // batch * batch <= steps


def test_learning_waits_for_enough_steps_and_whole_episodes_but_little_longer():
    for wanted, horizon in np.random.default_rng(0).integers(1, [8000, 100], (200, 2)).tolist():
        config = layered(defaults("ppo"), None, batch_steps=wanted, whole_episodes=True)
        sized = config.sized(True, horizon)
        assert wanted <= sized.batch < wanted + 32 + horizon
        assert sized.rollout_steps % horizon == 0


def test_a_run_in_format_1_opens_whole():
    config = read_config(GOLDEN)
    assert (config.algorithm, config.limits[0].value, config.actor.hidden) == ("cpo", 2, (4,))
    action = tether.load(GOLDEN).act(np.zeros((2, 2)), greedy=True)
    assert action == pytest.approx([4.26556], abs=1e-4)


def test_a_run_in_format_2_opens_whole():
    folder = GOLDEN.with_name("run-format-2")
    config, policy = read_config(folder), tether.load(folder)
    assert (config.actor.memory, config.teams["b"]["algorithm"]) == (2, "ccppo")
    stored = json.loads((folder / "actions.json").read_text())
    for wanted in stored:
        actions = policy.act({"a": [1, 2], "b": [3, 1], "c": [0, 1, 2]}, greedy=True)
        assert_allclose(flat(actions), wanted, atol=1e-5)


def test_an_earlier_run_repeats_with_the_radius_that_it_had():
    stored = json.loads((GOLDEN / "config.json").read_text()) | {"algorithm": "trpo-lag"}
    assert layered(defaults("trpo-lag"), stored).step.shrinking == "kl"


@pytest.mark.parametrize("folder", ["run-format-3", "checkpoint-format-1"])
def test_an_earlier_run_or_team_goes_on_with_a_layer_that_looks_at_one_step(folder):
    resumed = read_config(GOLDEN.parent / folder)
    repeated = layered(defaults(resumed.algorithm), GOLDEN.parent / folder / "config.json")
    for config in (resumed, repeated):
        layers = [settings.acting.layer for _, settings in algorithms(config).values()]
        assert [layer.lookahead for layer in layers if layer] == [1]


@pytest.mark.parametrize(
    ("name", "changes"),
    [("hasac", {"sequential": False}), ("bvf-ppo", {"constraint": {"lookahead": 1}})],
)
def test_a_setting_that_undoes_its_preset_is_recorded(name, changes):
    config = layered(defaults(name), changes)
    assert layered(defaults(name), config.record()) == config != defaults(name)


def test_a_damaged_or_newer_policy_file_is_refused(tmp_path):
    source, path = GOLDEN / "policy.safetensors", tmp_path / "policy.safetensors"
    arrays = safetensors.numpy.load_file(source)
    with safetensors.safe_open(source, "numpy") as file:
        header = file.metadata()
    newer = {"tether": header["tether"].replace('"format": 1', '"format": 99')}
    for content, message in [
        (source.read_bytes()[:-9], "damaged"),
        (safetensors.numpy.save(arrays), "not a Tether policy"),
        (safetensors.numpy.save(arrays, newer), "format 99 is newer"),
        (safetensors.numpy.save(dict(list(arrays.items())[1:]), header), "the array .* is damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_policy(path)

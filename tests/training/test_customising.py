"""Whole runs with teams, Dict actions, masks, and the user's own code."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal

import tether
from tether.adapters.action_masks import flat_mask
from tether.envs.particles import Spread
from tether.envs.wrappers.batched import Batched
from tether.envs.wrappers.regrouped import Regrouped, Regrouping
from tether.errors import InputError
from tether.settings import Progress, Schedule, read_settings
from tether.spec import Box, Dict, MultiDiscrete
from tether.training import teams
from tether.training.api import defaults
from tether.training.config_files import layered, read_config

from support.learning import KEY
from support.probes import Quiz, Unequal
from support.toys import Masked, Remembering, small_network

EXAMPLES = sorted((Path(__file__).parents[2] / "examples/settings").glob("*.toml"))


def metrics_of(run):
    return [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.extensive
def test_each_team_follows_its_own_preset(tmp_path):
    quick = {"step": {"learning_rate": 0.01}, "actor": {"hidden": [8]}}
    options = {"limit": 0.4, "steps": 30_000, "quiet": True, "settings": {"step": {"max_kl": 0.05}}}
    run = tether.train(
        "cpo", Quiz, teams={"b": {"algorithm": "ppo"} | quick}, out=tmp_path, **options
    )
    agents = tether.evaluate(run.path, episodes=1000)["agents"]
    assert 0.25 < agents["a"]["costs"]["cost"] < 0.45 < 0.9 < agents["b"]["costs"]["cost"]
    assert agents["b"]["return"] > agents["a"]["return"] + 0.4
    assert {"team/b/clipped", "team/rest/excess/cost", "team/b/return"} <= run.metrics.keys()
    assert teams.algorithms(read_config(run.path))["b"][1].step.learning_rate == 0.01
    assert tether.load(run.path).act({"b": [0, 1, 0, 0]}, greedy=True) == {"b": 1}


def test_regrouping_keeps_each_agents_observation_action_and_reward():
    env = Batched(Spread(agents=4), 2)
    regrouping = Regrouping.of(env.spec, {"agent_1": "x"}, {"agent_3": lambda seen: 2 * seen[:3]})
    assert regrouping.spec.agent_ids == ("agent_0", "agent_2", "agent_1", "agent_3")
    actions = {"agents": np.array([[1, 2, 3, 4], [0, 4, 1, 2]])}
    state = env.reset(KEY)[0]
    plain = env.step(state, actions, KEY)[1]
    split = Regrouped(env, regrouping).step(state, regrouping.split(actions), KEY)[1]
    assert_array_equal(regrouping.joined(split.reward)["agents"], plain.reward["agents"])
    rows = plain.next.agents["agents"]
    assert_array_equal(split.next.agents["agents.agent_0"], rows[:, ::2])
    assert_array_equal(split.next.agents["agents.agent_3"], 2 * rows[:, 3:, :3])


@pytest.mark.extensive
def test_a_masked_dict_action_is_learned_and_scored(tmp_path):
    run = tether.train(
        "trpo", Masked, steps=25_000, settings={"step": {"max_kl": 0.05}}, out=tmp_path, quiet=True
    )
    policy, seen = tether.load(run.path), Masked().reset()[0]
    action = policy.act(seen, greedy=True)
    assert (action["dish"], action["portion"]) == (2, pytest.approx([3], abs=0.2))
    # The density of the scaled portion, summed over the dishes, integrates to 1.
    portions = np.linspace(-2, 8, 2001)[:, None]
    many = jax.tree.map(lambda x: np.tile(x, (2001, 1)), seen)
    masses = [
        np.exp(policy.log_prob(many, {"dish": np.full(2001, dish), "portion": portions})).sum()
        / 400
        for dish in (1, 2, 3)
    ]
    assert (masses[0], sum(masses)) == (0, pytest.approx(1, abs=1e-3))
    for bad in ({"dish": 4}, {"dish": 1.5}, {"portion": [1, 2]}, {"drink": 0}):
        with pytest.raises(InputError, match="'agent': "):
            policy.log_prob(seen, action | bad)


def test_a_mask_may_come_by_head_or_by_part_and_must_leave_each_head_a_choice():
    space = Dict({"speed": Box((1,)), "gears": MultiDiscrete((2, 3))})
    assert flat_mask(space, {"gears": ([0, 1], [1, 0, 1])}, "a").tolist() == [1, 0, 1, 1, 0, 1]
    for bad in ([1, 0, 0, 1, 1, 1], {"gears": [[1, 1, 1], [1, 1]]}, [0, 0, -np.inf] * 2, "all"):
        with pytest.raises(InputError, match="zeros and ones of the shape"):
            flat_mask(space, bad, "a")
    with pytest.raises(InputError, match="Did you mean 'gears'"):
        flat_mask(space, {"gear": [1] * 5}, "a")


@pytest.mark.extensive
def test_a_run_with_the_users_code_loads_with_the_same_code_and_says_what_is_missing(tmp_path):
    code = {"network": Remembering, "preprocess": {"a": lambda seen: jnp.append(seen, 1.0)}}
    seen_by_schedule = []

    def bonus(progress):
        seen_by_schedule.append(progress)
        return max(0.01 * 0.998**progress.episodes, 1e-6)

    settings = {"step": {"entropy_weight": bonus}, "whole_episodes": True, "batch_steps": 700}
    optimiser = optax.adamw(optax.linear_schedule(0.01, 0, 1000))
    options = {"critic_network": small_network, "optimiser": optimiser, "steps": 30_000}
    run = tether.train("ippo", Quiz, settings=settings, out=tmp_path, quiet=True, **code, **options)
    first = metrics_of(run)[0]
    assert 700 <= first["steps"] == 3 * first["episodes"] < 800
    assert (first["steps"], 1, first["episodes"]) in [progress[1:] for progress in seen_by_schedule]
    figures = tether.evaluate(run.path, episodes=200, task=Quiz, **code)
    assert figures["return_per_agent"] > 2.8  # With no memory, the best is 2.5.

    for policy in (run.policy, tether.load(run.path, **code)):
        for cue in (0, 1):
            policy.reset()
            for seen in ([1, 0, 0, 2 * cue - 1], [0, 1, 0, 0], [0, 0, 1, 0]):
                answer = policy.act({"a": seen, "b": seen}, greedy=True)
            assert answer == {"a": cue, "b": cue}
    for change, message in [
        ({"network": None}, "trained with network=Remembering"),
        ({"network": small_network}, "do not fit this network"),
        ({"preprocess": None}, "'a' was trained with preprocess="),
        ({"preprocess": {"a": jnp.tanh}}, "does not fit this preprocessing"),
    ]:
        with pytest.raises(InputError, match=message):
            tether.load(run.path, **code | change)
    with pytest.raises(InputError, match="Give it again from Python"):
        tether.train("ippo", Quiz, config=run.path / "config.json", out=tmp_path / "again")


@pytest.mark.extensive
def test_a_shared_actor_holds_each_agents_own_limit(tmp_path):
    settings = {"actor": {"shared": True, "hidden": [8]}, "step": {"max_kl": 0.03}}
    run = tether.train(
        "cpo", Unequal, limit=0.4, steps=80_000, settings=settings, out=tmp_path, quiet=True
    )
    agents = tether.evaluate(run.path, episodes=4000)["agents"]
    assert [0.3 < agent["costs"]["cost"] < 0.44 for agent in agents.values()] == [True, True]


def test_a_shared_actor_holds_a_scheduled_limit_and_a_falling_cap_on_its_spread(tmp_path):
    settings = {
        "task_options": {"continuous": True, "horizon": 5},
        "actor": {"shared": True, "hidden": [8], "max_std": {"start": 0.5, "factor": 0.5}},
        "critic": {"shared": True, "actions": "others", "network": {"hidden": [8]}},
        "limit_scale": {"start": 100, "factor": 0.2},
    }
    options = {"limit": 0.01, "steps": 4096, "settings": settings, "quiet": True}
    with pytest.warns(UserWarning, match="the limit on collisions was not met"):
        run = tether.train("cpo", "mpe/spread-cost", out=tmp_path, **options)
    metrics = metrics_of(run)
    spreads = [np.exp(line["entropy"] / 5) / np.sqrt(2 * np.pi * np.e) for line in metrics]
    assert_allclose(spreads, [0.5, 0.25, 0.125, 0.0625], rtol=1e-3)
    assert metrics[0]["excess/collisions"] < 0 < metrics[-1]["excess/collisions"]
    actions = tether.load(run.path).act({"agent_0": np.zeros((4000, 18))})["agent_0"]
    assert actions.std(axis=0) == pytest.approx([0.0625 / 2] * 5, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teams": {"c": "ppo"}}, "teams: unknown agent 'c'"),
        ({"teams": {"a": "ppo", "a,b": "trpo"}}, "named twice"),
        ({"teams": {"a": "cpo"}}, "there is no limit"),
        ({"teams": {"a": "cpo"}, "limit": 1, "limit_scope": "team"}, "Use the scope agent"),
        ({"teams": {"a": "ppo"}, "centralised": True}, "several teams"),
        ({"network": lambda inputs, outputs, key: small_network(inputs, 9, key)}, r"shape \(3,\)"),
        ({"network": lambda inputs, outputs, key: jnp.tanh}, "holds its weights"),
        (
            {
                "network": lambda i, o, key: Partial(
                    jnp.add, jnp.ones(o), jax.random.permutation(key, 99)
                )
            },
            "not floats",
        ),
        (
            {"settings": {"step": {"learning_rate": optax.linear_schedule(1, 0, 9)}}},
            "Optax schedule",
        ),
        ({"settings": {"step": {"target_kl": 0.02}}}, "stop_kl"),
        ({"network": "mine"}, "from Python"),
        ({"optimiser": optax.adam}, "expected an Optax optimiser"),
        ({"preprocess": np.sort}, "jax.numpy"),
        (
            {"settings": {"step": {"entropy_weight": lambda progress: -1}}},
            "entropy_weight in update 1",
        ),
        ({"settings": {"actor": {"ratio_keys": ["push"]}}}, "no Dict action"),
    ],
)
def test_a_bad_customisation_is_refused_and_leaves_no_run(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tether.train("ppo", Quiz, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_schedules_follow_their_formulas():
    assert Schedule(1, 0.2)(Progress(share=0.25)) == pytest.approx(0.8)
    decay = Schedule(0.015, 1e-6, 0.998, "episode")
    for episodes in (0, 500, 10**9):
        assert decay(Progress(episodes=episodes)) == max(0.015 * 0.998**episodes, 1e-6)
    growth = Schedule(1, 2, 1.1)
    assert [growth(Progress(updates=n)) for n in (1, 10**9)] == [1.1, 2]
    with pytest.raises(InputError, match="leads away"):
        replace(growth, end=0)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_settings_file_is_read(path):
    preset = defaults(read_settings(path).get("algorithm", "mappo"))
    assert layered(preset, path).sized(True, 25).learner != preset.learner

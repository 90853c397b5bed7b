"""A guard's file, a victim behind it, and the shield that it learns from."""

from dataclasses import replace

import jax
import numpy as np
import onnxruntime
import pytest

import tether
from tether.driving.attack_task import ATTACKERS, VICTIM, AttackTask
from tether.driving.highway.config import HighwayConfig, MetaAction
from tether.driving.highway.scenario import HighwayScenario
from tether.driving.highway.shield import has_shield, shield
from tether.driving.highway_env.opening import open_env
from tether.driving.highway_env.source import env_source
from tether.hardening.experience import Behaviour, SamplingDriver
from tether.hardening.network import GuardNetwork
from tether.hardening.shield_labels import shield_sample
from tether.hardening.writing import as_guarded, as_onnx
from tether.runtime.trees import on_host
from tether.spec import Box, Discrete
from tether.stresstest.own_env.victim import load_env_victim
from tether.stresstest.victims import load_victim

ROAD, COUNT = HighwayScenario(), 200
SEEN = np.random.default_rng(0).normal(0, 0.5, (COUNT, 5, 5)).astype(np.float32)
ALL = np.ones(COUNT, bool)
COUNTING = """
class Counting:
    def reset(self): self.calls = 0
    def act(self, observation):
        self.calls += 1
        return (self.calls + int(10 * abs(observation[0, 0]))) % 5
"""
FIRST = (1 + (10 * abs(SEEN[:, 0, 0])).astype(int)) % 5


class Proposing:
    def __init__(self, actions):
        self.actions = actions

    def act(self, observations, first, live):
        return np.resize(self.actions, len(live))


def random_guard(seed):
    rng = np.random.default_rng(seed)
    blank = GuardNetwork.blank(Box((5, 5)), Discrete(5), rng)
    last = {"2.weight": rng.normal(0, 0.6, (5, 128)).astype(np.float32)}
    return replace(blank, weights={**blank.weights, **last})


@pytest.fixture
def folder(tmp_path):
    """Its name would break code that did not quote it."""
    (home := tmp_path / 'it\'s "é" {x}').mkdir()
    (home / "mine.py").write_text(COUNTING)
    (run := tmp_path / "hard").mkdir()
    (run / "hardened.onnx").write_bytes(as_onnx(random_guard(0)))
    victim = load_victim(f"{home}/mine.py:Counting", ROAD.victim_spaces)
    (run / "hardened.py").write_bytes(as_guarded(victim, run))
    return run


def test_training_the_file_and_both_kinds_of_test_take_the_same_actions(folder):
    trained = SamplingDriver(Behaviour(random_guard(0)), Proposing(FIRST)).act(SEEN, ALL, ALL)
    assert 0.1 < (trained != FIRST).mean() < 0.9

    guard = onnxruntime.InferenceSession(folder / "hardened.onnx")
    for seen, action, wanted in zip(SEEN, FIRST, trained, strict=True):
        scores = guard.run(None, {"observation": [seen]})[0][0]
        assert (action if scores[action] >= 0 else int(scores.argmax())) == wanted

    name = f"{folder}/hardened.py:policy"
    batch = load_victim(name, ROAD.victim_spaces).policy
    np.testing.assert_array_equal(batch.act(SEEN, batch.init(COUNT), ALL, ALL)[0], trained)
    single = load_env_victim(name, open_env(env_source(None, None)).wrapped)[1]
    for seen, action, wanted in zip(SEEN, FIRST, trained, strict=True):
        single.reset()
        assert (single.act(seen, {}), single.changed) == (wanted, wanted != action)


def test_the_fingerprint_changes_with_the_guard_and_with_the_victim(folder):
    def fingerprint():
        return load_victim(f"{folder}/hardened.py:policy", ROAD.victim_spaces).fingerprint

    found = [fingerprint(), fingerprint()]
    (folder / "hardened.onnx").write_bytes(as_onnx(random_guard(1)))
    found.append(fingerprint())
    next(folder.parent.glob("*/mine.py")).write_text(COUNTING.replace("10", "20"))
    assert len({*found, fingerprint()}) == 3


@pytest.mark.parametrize(
    ("victim", "guard", "message"),
    [
        (lambda _: 1, "lost.onnx", "the guard .*lost.onnx: there is no such file"),
        (lambda _: 1, "hardened.py", "the guard .*not a usable ONNX model"),
        ("careful", "hardened.onnx", "cannot have a guard"),
    ],
)
def test_a_guard_that_cannot_work_is_refused(folder, victim, guard, message):
    with pytest.raises(tether.InputError, match=message):
        load_victim(tether.Guarded(victim, folder / guard), ROAD.victim_spaces)


def test_the_shield_needs_all_five_actions_and_rising_speeds():
    actions = MetaAction(), MetaAction(lateral=False), MetaAction(target_speeds=(30.0, 20.0))
    assert [has_shield(HighwayConfig(action=x)) for x in actions] == [True, False, False]


def test_a_reckless_driver_within_the_shield_is_never_at_fault():
    task, rng = AttackTask(ROAD), np.random.default_rng(0)

    @jax.jit
    @jax.vmap
    def step(state, attackers, urges, obeys):
        allowed = shield(state.cars, ROAD.victim, ROAD.highway).allowed | ~obeys
        return task.step(state, {ATTACKERS: attackers, VICTIM: (urges * allowed).argmax()[None]})

    keys, obeys = jax.random.split(jax.random.PRNGKey(0), 2000), np.arange(2000) < 1500
    state, seen = on_host(jax.jit(jax.vmap(task.reset))(keys))
    live, faults, top_speed = np.ones(2000, bool), np.zeros(2000, bool), np.zeros(2000)
    for _ in range(ROAD.horizon):
        attackers = (seen.action_mask[ATTACKERS] * rng.random((2000, 4, 5))).argmax(2)
        state, moved = on_host(
            step(state, attackers, rng.random((2000, 5)) * [1, 1, 1, 3, 0.1], obeys)
        )
        faults |= live & moved.info["fault_rate"]
        seen, live = moved.next, live & ~moved.terminated
        top_speed = np.maximum(top_speed, state.cars.speed[:, ROAD.victim])
    assert not faults[obeys].any() and faults[~obeys].mean() > 0.1
    assert (top_speed[obeys] > 29).mean() > 0.3


@pytest.mark.extensive
def test_a_guard_is_taught_its_victims_action_only_where_the_shield_allows_it():
    rng = np.random.default_rng(0)
    blank = GuardNetwork.blank(Box((5, 5)), Discrete(5), rng)
    (inputs, targets, unsafe), share = shield_sample(
        ROAD, SamplingDriver(Behaviour(blank), Proposing([3])), 5000, rng
    )
    assert share == pytest.approx(unsafe[:, 3].mean()) and 0.1 < share < 0.9
    np.testing.assert_array_equal(targets.argmax(1) == 3, ~unsafe[:, 3])
    assert not targets[unsafe].any() and not unsafe[:, 4].any()
    is_alone = inputs[:, 5] == 0
    assert is_alone.any() and not unsafe[is_alone, 3].any()

"""`tether gate` in the user's environment: in highway-env itself, and in its twin."""

import json
import shutil
from pathlib import Path

import gymnasium
import highway_env  # noqa: F401
import numpy as np
import pytest

import tether
from tether.cli import main
from tether.driving.highway_env.source import env_source
from tether.driving.lanegraph.attack import Attack
from tether.driving.lanegraph.scenario import EnvScenario
from tether.errors import InputError
from tether.stresstest.own_env.compiled.worker import TwinWorker
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.worker import EnvWorker

ENV, IDLE, FASTER, SLOWER = "highway-fast-v0", 1, 3, 4
CONFIG = {"vehicles_count": 3, "lanes_count": 1, "duration": 10, "vehicles_density": 0.6}
CONFIG |= {"observation": {"type": "LidarObservation", "cells": 4}}
BRIEF = {"steps": 60, "episodes": 8, "min_encounters": 3, "workers": 0, "quiet": True}


def rushes(observation):
    return FASTER


def always_slower(observation):
    return SLOWER


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tether.stress(
        rushes,
        env=ENV,
        highway_config=CONFIG,
        scenario={"duration_s": 10, "min_speed": 20},
        attackers=1,
        simulator="highway-env",
        steps=100,
        episodes=2,
        workers=0,
        quiet=True,
        out=tmp_path_factory.mktemp("stress") / "run",
    ).path


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdicts(result):
    return {cause["verdict"] for cause in result.summary["causes"]}


SIMULATORS = ["highway-env", pytest.param("compiled", marks=pytest.mark.extensive)]


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_unrepaired_driver_fails_with_a_case_that_replays(finished, simulator):
    result = tether.gate(finished, rushes, simulator=simulator, **BRIEF)
    assert not result and "still there" in verdicts(result)
    assert result.summary["simulator"] == simulator
    replayed = tether.replay(result.path / "gate-cases.jsonl", rushes, workers=0)
    assert replayed and all(x["verdicts"]["valid"] for x in replayed)


@pytest.mark.extensive
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_a_driver_that_crawls_fails_by_its_progress(finished, simulator):
    result = tether.gate(finished, always_slower, simulator=simulator, **BRIEF)
    assert not result and result.summary["progress"]["progress"] < 0.1


@pytest.mark.extensive
def test_the_command_plays_in_workers(finished, capsys):
    Path("agent.py").write_text(f"def act(observation): return {FASTER}")
    flags = "--victim agent.py:act --simulator compiled --workers 2 --steps 300 --json"
    assert main(["gate", str(finished), *flags.split()]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["search"]["cases"] and not printed["causes"][0]["passed"]


def test_a_sound_built_in_driver_takes_over_and_passes(finished):
    result = tether.gate(finished, "careful", **BRIEF)
    assert result and verdicts(result) == {"gone"}


@pytest.mark.extensive
def test_a_run_without_histories_is_gated(finished):
    shutil.copytree(finished, "run")
    cases = [json.loads(x) for x in Path("run/cases.jsonl").read_text().splitlines()]
    new = "cause", "mistake", "victim_actions", "tactics", "causes", "unexplained"
    lines = (json.dumps({k: v for k, v in case.items() if k not in new}) for case in cases)
    Path("run/cases.jsonl").write_text("\n".join(lines))
    summary = json.loads(Path("run/summary.json").read_text())
    Path("run/summary.json").write_text(json.dumps({k: summary[k] for k in summary.keys() - new}))
    result = tether.gate("run", "careful", **BRIEF)
    assert result and {x["group"] for x in result.summary["causes"]} == {"kind"}


def test_a_stored_environment_is_never_run_and_another_is_refused(finished):
    with pytest.raises(InputError, match="no longer gives this case's start"):
        tether.gate(finished, rushes, highway_config=CONFIG | {"vehicles_count": 4}, **BRIEF)
    with pytest.raises(InputError, match="action space"):
        other = CONFIG | {"action": {"type": "ContinuousAction"}}
        tether.gate(finished, lambda _: np.zeros(2), highway_config=other, **BRIEF)
    shutil.copytree(finished, "run")
    config = json.loads(Path("run/config.json").read_text())
    config["task_options"]["env"] = "trap.py:make"
    Path("run/config.json").write_text(json.dumps(config))
    Path("run/trap.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="name it with --env"):
        tether.gate("run", rushes, **BRIEF)
    assert not Path("ran").exists() and not Path("runs").exists()


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_a_hand_over_is_the_episode_that_a_plain_loop_gives(simulator):
    seen, history = [], [SLOWER, SLOWER, IDLE]

    def watches(observation):
        seen.append(observation.copy())
        return FASTER

    setup = Setup(env_source(ENV, CONFIG), watches, EnvScenario(duration_s=10))
    worker = EnvWorker(setup)
    if simulator == "compiled":
        twin = TwinWorker(setup, worker.simulator, 1, worker.horizon, lambda: None)
        played = twin.rollout([5], [Attack(5)], [5], [history]).played(0)
    else:
        played = worker.simulator.play(5, None, 5, history)

    env, speeds = gymnasium.make(ENV, config=CONFIG), []
    expected = [env.reset(seed=5)[0].copy()]
    for action in [*history, FASTER, FASTER]:
        expected.append(env.step(action)[0].copy())
        speeds.append(env.unwrapped.vehicle.speed)
    assert played.speeds == pytest.approx(speeds)
    assert np.allclose(seen[-5:], expected[:5], atol=1e-5)

"""Whole runs in the compiled twin: the fallback, workers, signals and failures."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tether
from tether.cli import main
from tether.stresstest.own_env.compiled.search import TwinSearch

CODE = """
from pathlib import Path
from highway_env.envs.highway_env import HighwayEnvFast

SMALL = {"observation": {"type": "LidarObservation", "cells": 8}}
SMALL |= {"lanes_count": 2, "vehicles_count": 3, "duration": 8}

class Dragging(HighwayEnvFast):
    def _simulate(self, action=None):
        super()._simulate(action)
        self.vehicle.speed *= 0.99

class Late(HighwayEnvFast):
    "It is the stock environment, but for the seeds of the search."
    def reset(self, *, seed=None, options=None):
        self.is_odd = 2**20 <= (seed or 0) < 2**30
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self.vehicle.speed -= 0.1 * self.is_odd
        return super().step(action)

def make(): return HighwayEnvFast(SMALL)
def dragging(): return Dragging(SMALL)
def late(): return Late(SMALL)

def speeds(observation):
    if Path("armed").exists():
        1 / 0
    return 3
"""
STRESS = "stress mine.py:speeds --episodes 4 --attackers 2 --out run"
COMMAND = f"{STRESS} --env mine.py:make --steps 1000 --quiet"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)


def run(command):
    return main(shlex.split(command))


def result(folder=Path("run")):
    summary = json.loads((folder / "summary.json").read_text())
    summary |= dict.fromkeys(["date", "train_seconds", "compile_seconds", "causes_seconds"])
    return summary, *((folder / x).read_text() for x in ("cases.jsonl", "attackers.json"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The folder of a run in this process, which other runs must equal."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project := tmp_path_factory.mktemp("project"))
        Path("mine.py").write_text(CODE)
        assert run(f"{COMMAND} --workers 0") == 0
    return project / "run"


@pytest.mark.extensive
def test_the_twin_is_the_default_and_its_cases_recur_in_highway_env(undisturbed):
    summary, cases, _ = result(undisturbed)
    assert (summary["simulator"], summary["train_steps"]) == ("compiled", 1000)
    assert summary["cases"] > summary["unrepeatable_cases"] == 0
    assert summary["coverage"]["episodes"]["trained"] > 0
    replayed = tether.replay(
        undisturbed / "cases.jsonl", "mine.py:speeds", env="mine.py:make", workers=0
    )
    assert [x["verdicts"] for x in replayed] == [
        json.loads(line)["verdicts"] for line in cases.splitlines()
    ]


@pytest.mark.extensive
def test_the_result_does_not_depend_on_the_workers(undisturbed):
    assert run(f"{COMMAND} --workers 2") == 0
    assert result() == result(undisturbed)


@pytest.mark.extensive
@pytest.mark.parametrize(("trouble", "status"), [("Ctrl-C", 130), ("exception", 3)])
def test_a_search_that_is_stopped_resumes_to_the_same_result(
    trouble, status, undisturbed, monkeypatch, capsys
):
    learn, learnt = TwinSearch.learn, []

    def disturbed(search, found):
        learnt.append(None)
        if len(learnt) == 3:
            signal.raise_signal(signal.SIGINT) if trouble == "Ctrl-C" else Path("armed").touch()
        return learn(search, found)

    monkeypatch.setattr(TwinSearch, "learn", disturbed)
    assert run(f"{COMMAND} --workers 0") == status
    if trouble == "Ctrl-C":
        assert result()[0]["interrupted"]
    else:
        assert all(map(capsys.readouterr().err.__contains__, ["ZeroDivisionError", "in speeds"]))
        Path("armed").unlink()
    assert 0 < json.loads(Path("run/search.json").read_text())["counters"]["steps"] < 1000
    assert run(f"{COMMAND} --workers 0 --resume") == 0
    assert result() == result(undisturbed)


def test_other_dynamics_are_refused_if_the_twin_is_asked_for_and_else_named(capsys):
    command = f"{STRESS} --env mine.py:dragging --steps 5 --workers 0"
    assert run(f"{command} --simulator compiled") == 2
    assert "Dragging has its own `_simulate`" in " ".join(capsys.readouterr().err.split())
    assert not Path("run").exists()
    assert run(command.replace("--episodes 4", "--episodes 1")) == 0
    assert "Dragging has its own `_simulate`" in " ".join("".join(capsys.readouterr()).split())
    assert result()[0]["simulator"] == "highway-env"


@pytest.mark.extensive
def test_a_difference_that_first_shows_in_the_search_hands_it_to_highway_env():
    with pytest.warns(UserWarning, match="began in the compiled twin, but then .* `speed`"):
        tether.stress(
            "mine.py:speeds", env="mine.py:late", steps=40, episodes=1, workers=0, out="run"
        )
    summary = result()[0]
    assert (summary["simulator"], summary["train_steps"]) == ("highway-env", 40)
    assert "a car's `speed`" in summary["warnings"][0]


@pytest.mark.extensive
def test_without_highway_env_the_remedy_is_named():
    program = "import sys; sys.modules['highway_env'] = None; from tether.cli import main; "
    program += "sys.exit(main('stress idm --env merge-v0'.split()))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 2
    assert "[highway]" in done.stderr

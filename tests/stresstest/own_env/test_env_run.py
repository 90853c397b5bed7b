"""Whole runs in the user's environment: workers, budgets, signals, failures and findings."""

import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import tether
from tether.cli import main
from tether.driving.highway_env.source import env_source
from tether.driving.lanegraph.attack import Takeover
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.tactics import Tactic
from tether.stresstest.own_env import stages
from tether.stresstest.own_env.archive import FindingArchive
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.pool import env_workers
from tether.stresstest.own_env.stages import Stages
from tether.stresstest.own_env.worker import EnvWorker

from support.marks import only

CODE = """
import json, os, random, signal, sys, time
from pathlib import Path

import numpy as np
from highway_env.envs.highway_env import HighwayEnvFast
from highway_env.vehicle.kinematics import Vehicle

CHEAP = {
    "observation": {"type": "LidarObservation", "cells": 4},
    "simulation_frequency": 3, "lanes_count": 2, "vehicles_count": 2, "duration": 7,
}

def stage_of(seed):
    return "own traffic" if seed < 2**20 else "search" if seed < 2**30 else "evaluation"

class Short(HighwayEnvFast):
    def reset(self, *, seed=None, options=None):
        self.stage = stage_of(seed or 0)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        trouble("environment", self)
        return super().step(action)

def trouble(who, env):
    "Runs the code in `armed` at once, and that in trouble.json in its stage, after a first case."
    if Path("armed").exists():
        exec(Path("armed").read_text())
    if not Path("trouble.json").exists() or not Path("run/search.json").exists():
        return
    plan = json.loads(Path("trouble.json").read_text())
    if (plan["who"], plan["stage"]) == (who, env.stage) and Path("run/cases.jsonl").stat().st_size:
        exec(plan["code"])

def make(): return Short(CHEAP)
def steered(): return Short(CHEAP | {"action": {"type": "ContinuousAction"}, "policy_frequency": 3})
def followed():
    class Followed(Short):
        def _create_vehicles(self):
            super()._create_vehicles()
            self.road.vehicles[1] = Vehicle(self.road, self.vehicle.position - [22, 0], 0, 25)
    action = {"type": "ContinuousAction", "lateral": False, "acceleration_range": [-12, 12]}
    return Followed(CHEAP | {"action": action, "lanes_count": 1, "vehicles_count": 1})

def speeds(observation, env):
    trouble("victim", env)
    return 3

def without_jax(observation):
    assert "jax" not in sys.modules
    return 3

def dithers(observation): return random.randrange(5)
def veers(observation): return np.array([0, -0.05])
def eases(observation): return np.array([-0.2])
def panics(observation, env): return np.array([-float(env.time >= 1 and env.vehicle.speed > 6)])
"""
REAL = {"env": "mine.py:make", "simulator": "highway-env", "quiet": True}
SMALL = REAL | {"steps": 70, "episodes": 2, "attackers": 2}
COMMAND = "stress mine.py:speeds --env mine.py:make --steps 70 --episodes 2 --attackers 2"
COMMAND += " --simulator highway-env --quiet --out run"
TINY = REAL | {"steps": 5, "episodes": 1}


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The folder of a run in this process, which other runs must equal."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project := tmp_path_factory.mktemp("project"))
        Path("mine.py").write_text(CODE)
        tether.stress("mine.py:speeds", workers=0, out="run", **SMALL)
    return project / "run"


def run(command):
    return main(shlex.split(command))


def read(path):
    return json.loads(Path(path).read_text())


def cases(folder="run"):
    return [json.loads(line) for line in Path(folder, "cases.jsonl").read_text().splitlines()]


def result(folder="run"):
    summary = read(Path(folder, "summary.json"))
    summary |= dict.fromkeys(["date", "train_seconds", "causes_seconds"])
    return summary, cases(folder), read(Path(folder, "attackers.json"))


def make_trouble(who, stage, code):
    Path("trouble.json").write_text(json.dumps({"who": who, "stage": stage, "code": code}))


def assert_cases_replay(folder, victim, env):
    replayed = tether.replay(Path(folder, "cases.jsonl"), victim, env=env, workers=0)
    assert replayed
    assert [x["verdicts"] for x in replayed] == [x["verdicts"] for x in cases(folder)]
    return replayed


def assert_resumes_like(undisturbed):
    Path("trouble.json").unlink(missing_ok=True)
    assert run(f"{COMMAND} --resume --workers 0") == 0
    assert result() == result(undisturbed)
    assert not Path("run/search.json").exists()


def test_a_run_keeps_to_its_steps_and_every_case_replays(undisturbed):
    summary = read(undisturbed / "summary.json")
    assert summary["train_steps"] == SMALL["steps"]
    assert summary["episodes"] == summary["own_traffic"]["episodes"] == SMALL["episodes"]
    assert summary["valid_failures"] == summary["funnel"]["valid"] > 0
    assert (summary["cases"], summary["unrepeatable_cases"]) == (len(cases(undisturbed)), 0)
    counted = summary["coverage"]["episodes"]
    assert counted["own_traffic"] == SMALL["episodes"] < sum(counted.values())
    assert sum(counted.values()) <= summary["funnel"]["episodes"]
    assert_cases_replay(undisturbed, "mine.py:speeds", "mine.py:make")


@pytest.mark.parametrize("offenders", [0, 1, 2])
def test_a_team_that_breaks_a_limit_in_its_evaluation_is_replaced(offenders, monkeypatch):
    order = [(Tactic(gap=n / 10),) * 2 for n in range(3)] + ["random"]
    attack, summary_of, played = Stages._attack, stages.cost_summary, []

    def noted(self, team, seed):
        played.append(team)
        return attack(self, team, seed)

    def costs(outcomes, limit):
        evaluated = [team for team in played if team not in ("steady", "traffic")]
        offends = bool(evaluated) and evaluated[-1] in order[:offenders]
        return summary_of(outcomes, limit) | {"mean": 99.0 * offends}

    monkeypatch.setattr(stages, "_FEWEST_TO_REPLACE", 2)
    monkeypatch.setattr(stages, "cost_summary", costs)
    monkeypatch.setattr(Stages, "_ranked", lambda *_: list(order))
    monkeypatch.setattr(Stages, "_attack", noted)
    summary = tether.stress("mine.py:speeds", workers=0, out="run", **SMALL | {"steps": 5}).summary
    tuned = [team for team in dict.fromkeys(played) if isinstance(team, tuple)]
    assert tuned == order[: min(offenders + 1, 2)]
    assert summary["limits_met"] and summary["episodes"] == 2
    assert any("that baseline's" in text for text in summary["warnings"]) == (offenders == 2)
    assert read("run/attackers.json")["teams"][0][0]["gap"] == offenders / 10


@pytest.mark.extensive
@pytest.mark.parametrize("workers", [1, 2])
def test_the_result_does_not_depend_on_the_workers(workers, undisturbed):
    assert run(f"{COMMAND} --workers {workers}") == 0
    assert result() == result(undisturbed)


@pytest.mark.extensive
def test_workers_on_ray_give_the_same_result(undisturbed, ray_home, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", ray_home)
    assert run(f"{COMMAND} --ray local --workers 1") == 0
    assert result() == result(undisturbed)


@pytest.mark.parametrize("outcomes", only([1, 8, 16], 8))
def test_a_signal_between_two_updates_of_the_state_loses_nothing(
    outcomes, undisturbed, monkeypatch
):
    enter, entered = FindingArchive.enter, []

    def interrupted(archive, *arguments):
        entered.append(None)
        if len(entered) == outcomes:
            signal.raise_signal(signal.SIGINT)
        enter(archive, *arguments)

    monkeypatch.setattr(FindingArchive, "enter", interrupted)
    assert run(f"{COMMAND} --workers 0") == 130
    summary = read("run/summary.json")
    assert summary["interrupted"]
    assert summary["episodes"] <= SMALL["episodes"]
    assert_resumes_like(undisturbed)


STAGES = "own traffic", "search", "evaluation", "shrinking"
SIGNALS = [
    *((stage, "SIGINT") for stage in STAGES),
    *((stage, "SIGTERM") for stage in STAGES[1::2]),
]


@pytest.mark.extensive
@pytest.mark.parametrize(("stage", "name"), SIGNALS)
def test_a_signal_leaves_a_report_and_a_checkpoint_and_no_worker(
    stage, name, undisturbed, monkeypatch
):
    """The worker sends it, while this process waits for an answer."""
    once = "Path('armed').unlink(); Path('pid').write_text(str(os.getpid())); "
    once += f"os.kill({os.getpid()}, signal.{name})"
    budget = Stages.budget

    def arming(stages, entered):
        if entered == {"evaluation": "trained"}.get(stage, stage) and not stages.hurried:
            Path("armed").write_text(once)
        return budget(stages, entered)

    monkeypatch.setattr(Stages, "budget", arming)
    assert run(f"{COMMAND} --workers 1") == 128 + signal.Signals[name]
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)
    assert read("run/summary.json")["interrupted"]
    assert all(Path("run", x).stat().st_size for x in ("cases.jsonl", "report.html", "search.json"))
    monkeypatch.setattr(Stages, "budget", budget)
    assert_resumes_like(undisturbed)


FAILURES = {
    "victim": ("victim", "search", "1 / 0", 1, ["ZeroDivisionError", "in speeds"]),
    "environment": ("environment", "evaluation", "[][0]", 2, ["IndexError", "in step"]),
    "here": ("victim", "search", "1 / 0", 0, ["ZeroDivisionError", "in speeds"]),
    "exit": ("victim", "evaluation", "sys.exit(0)", 0, ["SystemExit", "in speeds"]),
    "death": ("victim", "search", "os._exit(7)", 2, ["died with status 7"]),
    "kill": ("victim", "search", "os.kill(os.getpid(), 9)", 1, ["died of the signal"]),
    "hang": ("victim", "search", "time.sleep(99)", 1, ["gave no answer in 1.5 s", "in speeds"]),
}


@pytest.mark.extensive
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_keeps_its_traceback_and_the_cases_and_can_be_resumed(name, undisturbed, capsys):
    who, stage, code, workers, messages = FAILURES[name]
    make_trouble(who, stage, code)
    timeout = "--worker-timeout 1.5" * (name == "hang")
    assert run(f"{COMMAND} --workers {workers} --checkpoint-every 0 {timeout}") == 3
    printed = capsys.readouterr().err
    assert all(message in printed for message in messages)
    found = sum(kind["count"] for kind in read("run/search.json")["archive"]["kinds"])
    assert len(cases()) >= found > 0
    assert_resumes_like(undisturbed)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--attackers 5", "at most 2 other cars"),
        ("--env mine.py:steered", "action"),
        ("--scenario roads.json", "unknown road in priority_roads"),
        ("--from .", "holds no attackers"),
    ],
)
def test_bad_input_touches_no_folder(flags, message, capsys):
    Path("roads.json").write_text('{"priority_roads": [["x", "y"]]}')
    assert run(f"{COMMAND} --workers 0 {flags}") == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.extensive
def test_a_run_takes_about_its_minutes():
    began = time.monotonic()
    summary = tether.stress("mine.py:speeds", minutes=0.1, workers=0, **REAL).summary
    assert 0.7 * 6 < time.monotonic() - began < 2 * 6
    assert summary["valid_failures"]


@pytest.mark.extensive
def test_a_run_from_earlier_attackers_counts_their_episodes(undisturbed):
    tether.stress("mine.py:speeds", workers=0, out="run", from_run=undisturbed, **SMALL)
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    first, second = read(undisturbed / "summary.json"), read("run/summary.json")
    outside_the_search = first["funnel"]["episodes"] - first["search_episodes"]
    assert last["episodes"] == second["funnel"]["episodes"] - outside_the_search


@pytest.mark.extensive
def test_the_goal_crash_also_keeps_crashes_that_are_not_the_victims_fault():
    given = TINY | {"env": "mine.py:followed", "steps": 30, "workers": 0, "goal": "crash"}
    summary = tether.stress("mine.py:eases", out="run", **given).summary
    assert (summary["goal"], summary["valid_failures"]) == ("crash", 0)
    replayed = assert_cases_replay("run", "mine.py:eases", "mine.py:followed")
    assert all(
        x["crashed"] and not x["verdicts"]["at_fault"] and not x["needless_braking"]
        for x in replayed
    )


@pytest.mark.parametrize(
    ("victim", "env", "kind", "flag"),
    [
        ("mine.py:veers", "mine.py:steered", "off_road", "left_road"),
        ("mine.py:panics", "mine.py:followed", "needless_braking", "needless_braking"),
    ],
)
def test_other_mistakes_are_findings_of_their_own_classes(victim, env, kind, flag):
    summary = tether.stress(victim, workers=0, out="run", **TINY | {"env": env}).summary
    assert summary[f"{kind}_failures"] >= summary[kind][0]["cases"] > 0
    assert summary["valid_failures"] == summary["fault_rate"] == summary["failure_kinds"] == 0
    assert summary["own_traffic"]["fault_rate"] == 0
    assert all(x[flag] for x in assert_cases_replay("run", victim, env))


def test_crashes_in_its_own_traffic_do_not_stand_for_those_that_need_an_attacker():
    worker = EnvWorker(Setup(env_source("mine.py:make", None), "mine.py:speeds", EnvScenario()))
    alone = next(x for x in map(worker.own_traffic, range(20)) if x.category == "valid")
    attack = replace(alone.episode.attack, attackers=(Takeover(1),))
    archive = FindingArchive(lambda episode: {})
    archive.enter(alone, "own_traffic")
    archive.enter(replace(alone, episode=replace(alone.episode, attack=attack)), "training")
    assert [kind.count for kind in archive.kinds("valid")] == [1, 1]


def test_a_finding_that_the_search_cuts_short_has_the_verdicts_of_its_replay():
    setup = Setup(env_source("mine.py:steered", None), "mine.py:veers", EnvScenario())
    with env_workers(setup, 0, 60) as workers:
        outcome = workers.submit(EnvWorker.search, 0, [Tactic()], 12).result()
        (replayed,) = workers.replay([outcome.episode.attack])
    assert (outcome.category, outcome.decisions) == ("off_road", 12)
    assert replayed.attack == outcome.episode.attack


@pytest.mark.extensive
def test_a_random_victim_is_warned_of():
    with pytest.warns(UserWarning, match="the same start gave different actions"):
        summary = tether.stress("mine.py:dithers", workers=0, **TINY).summary
    assert "the same start gave different actions" in summary["warnings"][0]


@pytest.mark.extensive
def test_workers_do_not_import_jax():
    assert tether.stress("mine.py:without_jax", workers=1, **TINY).summary["train_steps"] == 5


def speeds_up(observation):
    return 3


def assert_played_by_workers(victim, env, undisturbed):
    given = SMALL | {"env": env, "steps": 1}
    assert (
        tether.stress(victim, **given).summary["own_traffic"]
        == result(undisturbed)[0]["own_traffic"]
    )


@pytest.mark.extensive
def test_a_victim_may_come_from_a_test_module(undisturbed):
    assert_played_by_workers(speeds_up, "mine.py:make", undisturbed)


@pytest.mark.extensive
@pytest.mark.parametrize("name", ["not_importable", "no.such.package"])
def test_code_may_come_from_a_module_that_workers_cannot_import(name, undisturbed, monkeypatch):
    spec = importlib.util.spec_from_file_location(name, Path("mine.py").resolve())
    monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert_played_by_workers(module.without_jax, module.make, undisturbed)


@pytest.mark.extensive
def test_code_may_come_from_a_script_without_a_main_guard():
    options = "simulator='highway-env', steps=5, episodes=1, out='run'"
    call = f"tether.stress(without_jax, env=make, {options})"
    Path("script.py").write_text(f"{CODE}\nimport tether\n{call}")
    subprocess.run([sys.executable, "script.py"], check=True, timeout=120)
    assert read("run/summary.json")["train_steps"] == 5

"""Cases of format 2: reading them, replaying them, and exporting them."""

import json
import random
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import highway_env  # noqa: F401
import numpy as np
import pytest
from highway_env.vehicle.behavior import IDMVehicle

import tether
from tether.cli import main
from tether.driving.lanegraph.attack import Attack, CarCommand, Takeover
from tether.driving.lanegraph.scenario import EnvScenario
from tether.errors import InputError
from tether.stresstest.cases.outcomes import Outcome, outcome
from tether.stresstest.own_env.cases import EnvCase

from support.cases import attacker, case, read_cases, victim, write
from support.marks import only

FOUND = Path(__file__).parents[2] / "data/stress-format-2/findings.jsonl"
CHEAP = {"simulation_frequency": 5, "observation": {"type": "LidarObservation"}}
PLAIN = {"format": 2, "env": "merge-v0", "highway_config": CHEAP, "victim": "idm", "seed": 0}
BRAKING = PLAIN | {"seed": 3, "attackers": [{"car": 1}], "actions": [[[-4, 0]]] * 8}
"""Car 1 starts 60 m ahead of the victim, in its lane, and stops."""
CODE = """
import gymnasium, highway_env

def idles(observation): return 1
def make(): return gymnasium.make("merge-v0")
"""
TRAP = "open('ran', 'w')\ndef make(): ...\nclass Car: ...\n"


def idles(observation):
    return 1


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)


def stored(*cases):
    return write(Path("c.jsonl"), *cases)


def test_any_case_reads_back_as_it_was_written():
    rng = random.Random(0)
    for _ in range(30):
        cars = rng.sample(range(9), rng.randrange(4))
        routes = None, (), (("a", "b"), ("b", "0"))
        rows = tuple(
            tuple(CarCommand(rng.uniform(-9, 6), rng.randint(-1, 1)) for _ in cars)
            for _ in range(rng.randrange(5))
        )
        attack = Attack(
            rng.getrandbits(40), tuple(Takeover(x, rng.choice(routes)) for x in cars), rows
        )
        scenario = EnvScenario(min_speed=rng.random(), priority_roads=(("a", "b"),))
        written = EnvCase("merge-v0", CHEAP, scenario, "idm", attack, line=1)
        assert read_cases(stored(written.record(Path()))) == [written]


def test_a_damaged_case_is_read_or_refused_but_raises_nothing_else():
    rng, refused = random.Random(0), 0
    whole = json.loads(FOUND.read_text().splitlines()[0])
    junk = None, -1, 1e400, 0.5, True, "", "x", [], [[]], [[[]]], [1, 2], {}, {"car": []}
    for _ in range(200):
        place = damaged = json.loads(json.dumps(whole))
        key = rng.choice(list(place))
        while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.7:
            place = place[key]
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = rng.choice(junk)
        try:
            read_cases(stored(damaged))
        except InputError as error:
            refused += "c.jsonl, line 1" in str(error)
    assert refused > 100


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"format": 2, "env": "merge-v0", "victim": "idm", "sead": 1}, "Is 'sead' meant to be it"),
        (PLAIN | {"format": 1}, "has the format 2"),
        (PLAIN | {"seed": -1}, "seed: must be between"),
        (PLAIN | {"scenario": "published"}, "has its own road"),
        (PLAIN | {"actions": [[[0, 0]]]}, "row 1 must have an .* each of the 0 cars"),
        (BRAKING | {"actions": [[4]]}, r"row 1, of \[acceleration, lane\] pairs"),
        (BRAKING | {"actions": [[[0, 2]]]}, "must be -1, 0 or 1"),
        (BRAKING | {"attackers": [{"car": 1}, {"car": 1}]}, "each once"),
        (BRAKING | {"attackers": [{"car": 40}]}, "line 1: .*40"),
        (PLAIN | {"env": "CartPole-v1"}, "not one of highway-env's own ids"),
    ],
)
def test_a_bad_case_is_refused_with_its_cause(typed, message):
    with pytest.raises(InputError, match=message):
        tether.replay(stored(typed), workers=0)


@pytest.mark.parametrize(
    ("change", "flags", "remedy"),
    [
        ({"env": "trap.py:make"}, "", "--env"),
        ({"env": "./trap.py:make"}, "--victim idm", "--env"),
        ({"env": "trap:make"}, "--highway-config h.json", "--env"),
        ({"env": "trap:Trap-v0"}, "", "--env"),
        ({"env": "<python>:make"}, "", "--env"),
        ({"victim": "trap.py:make"}, "--env merge-v0", "--victim"),
        ({"highway_config": {"other_vehicles_type": "trap.Car"}}, "", "--highway-config"),
        (
            {"highway_config": {"Other-Vehicles-Type": "trap.Car"}},
            "--env merge-v0",
            "--highway-config",
        ),
        ({"highway_config": {"env_id": "trap:Trap-v0"}}, "", "env_id"),
    ],
)
def test_a_case_runs_no_code(change, flags, remedy, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("trap.py").write_text(TRAP)
    Path("h.json").write_text('{"env_id": "merge-v0"}')
    stored(PLAIN | change)
    for command in ("replay c.jsonl --workers 0", "export c.jsonl --openscenario x"):
        assert main(shlex.split(f"{command} {flags}")) == 2
        assert remedy in capsys.readouterr().err
    assert not Path("ran").exists()


def test_a_case_without_attackers_is_the_plain_episode_of_its_seed():
    (result,) = tether.replay(stored(PLAIN | {"seed": 5}), idles, workers=0)
    env = gymnasium.make("merge-v0", config=CHEAP)
    env.reset(seed=5)
    for step in result["steps"]:
        _, reward, terminated, *_ = env.step(1)
        cars = [(car["x"], car["y"]) for car in step["cars"] if car["role"] != "obstacle"]
        assert (step["victim_action"], step["victim_reward"]) == (1, pytest.approx(reward))
        if not env.unwrapped.vehicle.crashed:
            np.testing.assert_allclose(cars, [car.position for car in env.unwrapped.road.vehicles])
    assert terminated
    assert result["crashed"] == env.unwrapped.vehicle.crashed


def test_a_crash_that_is_the_victims_fault_fails_the_gate(capsys):
    stored(BRAKING | {"env": "mine.py:make", "kind": "stop"})
    flags = "--victim mine.py:idles --env mine.py:make --workers 0 --junit j.xml --gif a.gif --json"
    assert main(["replay", "c.jsonl", *flags.split()]) == 1
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert result["verdicts"] == dict.fromkeys(("lawful", "at_fault", "avoidable", "valid"), True)
    assert (result["kind"], result["contact"]["car"], result["contact"]["side"]) == (
        "stop",
        1,
        "front",
    )
    first, second = (step["cars"][1] for step in result["steps"][:2])
    assert (first["role"], first["speed"] - second["speed"]) == ("attacker", pytest.approx(4))
    assert ElementTree.parse("j.xml").getroot()[0].get("failures") == "1"
    assert Path("a.gif").read_bytes().startswith(b"GIF")


def test_another_start_than_the_stored_one_never_passes_silently(capsys):
    found = json.loads(FOUND.read_text().splitlines()[0])
    stored(found | {"victim": "careful", "seed": found["seed"] + 1, "attackers": [], "actions": []})
    assert main(["replay", "c.jsonl", "--workers", "0", "--strict"]) == 1
    assert "no longer gives this case's start" in capsys.readouterr().err


@pytest.mark.parametrize(
    "finding",
    [{"left_road": True}, {"crashed": True, "needless_braking": True}, {"same_start": False}],
)
def test_findings_that_are_no_fault_count_only_when_strict(finding):
    result = {"crashed": False, "left_road": False, "verdicts": {"at_fault": False}} | finding
    assert [outcome(result, x) for x in (False, True)] == [Outcome.INCONCLUSIVE, Outcome.FAILED]


@pytest.mark.parametrize("workers", only([0, None], 0))
def test_stored_cases_keep_their_verdicts_after_an_intersection_was_made(workers, monkeypatch):
    for name in ("DISTANCE_WANTED", "COMFORT_ACC_MAX", "COMFORT_ACC_MIN"):
        monkeypatch.setattr(IDMVehicle, name, getattr(IDMVehicle, name))
    before = tether.replay(FOUND, idles, workers=0)
    gymnasium.make("intersection-v0")
    assert IDMVehicle.DISTANCE_WANTED == 7
    assert tether.replay(FOUND, idles, workers=workers) == before
    found = map(json.loads, FOUND.read_text().splitlines())
    assert [(x["verdicts"], x["same_start"]) for x in before] == [
        (x["verdicts"], True) for x in found
    ]


@pytest.mark.extensive
def test_a_file_may_mix_formats_and_environments():
    own, compiled = BRAKING | {"env": "mine.py:make"}, case(victim(100, 1), attacker(130, 0, 20))
    path = stored(own, compiled, PLAIN | {"env": "two-way-v0", "victim": "careful"}, BRAKING)
    results = tether.replay(path, env="mine.py:make", workers=0)
    assert [x["line"] for x in results] == [1, 2, 3, 4]
    assert ["same_start" in x for x in results] == [True, False, True, True]
    assert results[0]["steps"] == results[3]["steps"] != results[2]["steps"]
    with pytest.raises(InputError, match="not clear which one --env stands for"):
        tether.replay(stored(PLAIN, PLAIN | {"env": "two-way-v0"}), env="mine.py:make")
    with pytest.raises(InputError, match="were found without --env"):
        tether.replay(stored(compiled), env="merge-v0")


@pytest.mark.extensive
def test_a_fresh_process_gives_the_same_results():
    command = [sys.executable, "-m", "tether", "replay", str(FOUND), "--json"]
    done = subprocess.run([*command, "--victim", "mine.py:idles"], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert list(map(json.loads, done.stdout.splitlines())) == tether.replay(FOUND, idles, workers=0)


@pytest.mark.extensive
def test_cases_are_exported_beside_the_road_that_they_share():
    path = stored(*(BRAKING | {"env": "mine.py:make", "seed": seed} for seed in (3, 4)))
    files = tether.export(path, openscenario="x", victim="mine.py:idles", env="mine.py:make")
    (road,) = Path("x").glob("*.xodr")
    assert [file.name for file in files] == ["case-0001.xosc", "case-0002.xosc"]
    for file in files:
        assert ElementTree.parse(file).find(".//LogicFile").get("filepath") == road.name
    with pytest.raises(InputError, match="--overwrite"):
        tether.export(path, openscenario="x", env="mine.py:make")

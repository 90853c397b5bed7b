"""`tether replay` as a release gate."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageSequence

import tether
from tether.cli import main
from tether.errors import InputError
from tether.stresstest.cases.outcomes import outcome

from support.cases import IDLE, attacker, background, case, victim, write
from support.traces import recorded_batches

ONNX = str(Path(__file__).parents[1] / "data/q-values.onnx")
AT_FAULT = case(victim(100, 1), attacker(130, 1, 20))
RAMMED = case(attacker(70, 1, 30), victim(100, 1, 20))
CLEAR = case(victim(100, 1), attacker(130, 0, 20))
STEERED = {"highway": {"action": {"type": "ContinuousAction"}}}


@pytest.fixture
def idler(tmp_path):
    (tmp_path / "idler.py").write_text(
        "def act(observation):\n    print('thinking')\n    return 1\n"
    )
    return f"{tmp_path / 'idler.py'}:act"


def positions(steps):
    return [[list(car.values()) for car in step["cars"]] for step in steps]


def test_recorded_episodes_typed_as_cases_replay_as_published(tmp_path):
    batches = recorded_batches().items()
    episodes = next(
        e for task, e in batches if e[0]["variant"] == "multi" and task.driver == "following"
    )
    cases = [
        case(
            *(
                (victim if car["index"] == 2 else attacker)(car["x"], car["lane"])
                for car in episode["initial"]
            ),
            actions=[step["actions"] for step in episode["steps"]],
            scenario="published",
            victim="following",
        )
        for episode in episodes
    ]
    results = tether.replay(write(tmp_path / "c.jsonl", *cases))
    for result, episode in zip(results, episodes, strict=True):
        for step, wanted in zip(result["steps"], episode["steps"], strict=True):
            assert all(step[key] == wanted[key] for key in ("victim_action", "reward", "cost"))
            for car, other in zip(step["cars"], wanted["vehicles"], strict=True):
                assert car == pytest.approx({key: other[key] for key in car}, abs=1e-6)
        assert result["crashed"] == episode["steps"][-1]["vehicles"][2]["crashed"]


@pytest.mark.parametrize(
    ("cases", "status", "strict"),
    [([CLEAR], 0, 0), ([CLEAR, RAMMED], 0, 1), ([AT_FAULT, CLEAR], 1, 1)],
)
def test_only_the_victims_fault_fails_the_gate_unless_strict(
    tmp_path, idler, cases, status, strict
):
    command = ["replay", str(write(tmp_path / "c.jsonl", *cases)), "--victim", idler]
    assert (main(command), main([*command, "--strict"])) == (status, strict)


def test_json_and_junit_hold_every_case_in_order(tmp_path, idler, capsys):
    path, junit = write(tmp_path / "<a&b>.jsonl", CLEAR, RAMMED, AT_FAULT), tmp_path / "out/j.xml"
    assert main(["replay", str(path), "--victim", idler, "--json", "--junit", str(junit)]) == 1
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [result["crashed"] for result in results] == [False, True, True]
    assert [step["victim_action"] for step in results[0]["steps"]] == [IDLE] * 20
    (suite,) = ElementTree.parse(junit).getroot()
    assert main(["replay", str(path), "--victim", idler, "--junit", str(junit)]) == 1
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == (str(path), "3", "1")
    assert [[child.tag for child in each] for each in suite] == [[], ["skipped"], ["failure"]]


def test_the_gate_tallies_each_kind_and_calls_none_fixed(tmp_path, idler, capsys):
    kinds = [CLEAR | {"kind": "[red]one"}, AT_FAULT | {"kind": "two\x1b"}, RAMMED]
    path, junit = write(tmp_path / "c.jsonl", *kinds, CLEAR | {"kind": "two\x1b"}), tmp_path / "j"
    assert main(["replay", str(path), "--victim", idler, "--junit", str(junit)]) == 1
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["kind", "failed", "inconclusive", "not", "reproduced"] in rows
    assert ["[red]one", "0", "0", "1"] in rows
    assert ["two?", "1", "0", "1"] in rows
    assert ElementTree.parse(junit).find(".//testcase[failure]").get("name") == "line 2: two?"


def test_neither_reversing_into_a_car_nor_leaving_the_road_passes_the_gate(tmp_path):
    path = write(tmp_path / "c.jsonl", case(attacker(100, 1, 20), victim(400, 1), scenario=STEERED))
    backs, leaves, stays = (
        tether.replay(path, lambda _, action=action: action)[0]
        for action in ([-1, 0], [0, 0.05], [0, 0])
    )
    assert "moving back at" in backs["reason"]
    assert (backs["contact"]["side"], backs["verdicts"]["at_fault"]) == ("rear", True)
    outcomes = [outcome(result, strict=False).value for result in (backs, leaves, stays)]
    assert outcomes == ["failed", "inconclusive", "not reproduced"]


def test_one_line_can_be_replayed_and_animated(tmp_path, idler):
    path, gif = write(tmp_path / "c.jsonl", CLEAR, AT_FAULT), tmp_path / "crash.gif"
    assert main(["replay", str(path), "--victim", idler, "--line", "1"]) == 0
    assert main(["replay", str(path), "--victim", idler, "--gif", str(gif)]) == 1
    with Image.open(gif) as image:
        seconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(image)) / 1000
    assert 7 < seconds < 11  # The crash at 5 s and its witness, not the clear case's 20 s.
    for options, message in (({"line": 3}, "last is on line 2"), ({"gif": path}, "not a GIF")):
        with pytest.raises(InputError, match=message):
            tether.replay(path, idler, **options)


def test_an_export_needs_no_victim_and_its_attackers_drive_on_past_the_crash(tmp_path, capsys):
    path, out = write(tmp_path / "c.jsonl", AT_FAULT | {"victim": "gone.py:act"}), tmp_path / "out"
    command = ["export", str(path), "--openscenario", str(out), "--json"]
    assert main(command) == 0
    (file,) = json.loads(capsys.readouterr().out)
    root = ElementTree.parse(file).getroot()
    assert (out / root.find(".//LogicFile").get("filepath")).is_file()
    rear_axle = float(root.find(".//Private[@entityRef='Ego']//WorldPosition").get("x"))
    assert rear_axle == 100 - 1.5
    for vertex in root.findall(".//Vertex")[:101]:
        x = float(vertex.find(".//WorldPosition").get("x"))
        assert x + 1.5 == pytest.approx(130 + 20 * float(vertex.get("time")))
    assert (main(command), main([*command, "--overwrite"])) == (2, 0)


def test_exported_background_cars_stop_following_their_paths_at_the_contact(tmp_path, idler):
    cars = attacker(20, 0), background(60, 2), victim(100, 1), background(130, 1, 15)
    path = write(tmp_path / "c.jsonl", case(*cars))
    (file,) = tether.export(path, openscenario=tmp_path, victim=idler)
    (result,) = tether.replay(path, idler)
    paths = ElementTree.parse(file).findall(".//Polyline")
    assert [float(line[-2].get("time")) for line in paths] == [result["contact"]["time_s"]] * 3


def test_a_run_from_before_witnesses_still_replays_and_compares(tmp_path):
    old = Path(__file__).parents[1] / "data/stress-format-1"
    stored = [json.loads(line) for line in (old / "cases.jsonl").read_text().splitlines()]
    for result, record in zip(tether.replay(old), stored, strict=True):
        assert result["crashed"]
        assert result["verdicts"].items() >= record["verdicts"].items()
    run = tether.compare(old, old)["runs"][0]
    summary = json.loads((old / "summary.json").read_text())
    assert (run["fault_rate"], run["valid_failure_rate"]) == (summary["fault_rate"], None)
    assert main(["compare", str(old), str(old)]) == 0

    config = json.loads((old / "config.json").read_text())
    config["task_options"]["scenario"]["starts"]["background"] = 20
    (shutil.copytree(old, tmp_path / "crowded") / "config.json").write_text(json.dumps(config))
    with pytest.warns(UserWarning, match="different scenarios"):
        assert not tether.compare(old, tmp_path / "crowded")["same_scenario"]


def test_a_better_victim_passes_the_case(tmp_path):
    assert main(["replay", str(write(tmp_path / "c.jsonl", AT_FAULT))]) == 0


def test_a_stored_case_never_runs_python(tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nact = lambda seen: 1")
    path = write(tmp_path / "c.jsonl", CLEAR | {"victim": f"{tmp_path / 'trap.py'}:act"})
    with pytest.raises(InputError, match="name it with --victim"):
        tether.replay(path)
    assert not (tmp_path / "ran").exists()


def test_a_victim_is_found_beside_the_cases_and_a_changed_one_is_pointed_out(tmp_path):
    shutil.copy(ONNX, tmp_path / "model.onnx")
    path = write(tmp_path / "c.jsonl", CLEAR | {"victim": "/gone/model.onnx", "victim_sha256": "0"})
    with pytest.warns(UserWarning, match="has changed"):
        assert tether.replay(path) == tether.replay(path, ONNX)


@pytest.mark.parametrize(
    ("name", "observation"),
    [(ONNX, {}), (ONNX, {"order": "shuffled"}), ("idm", {}), ("careful", {})],
    ids=["onnx", "shuffled", "idm", "careful"],
)
def test_cases_play_the_same_in_the_real_highway_env(tmp_path, name, observation):
    rng, scenario = (
        np.random.default_rng(0),
        {"highway": {"observation": observation}, "duration_s": 8},
    )
    cases = [
        case(
            victim(150, 1),
            attacker(175, int(rng.integers(3)), 20),
            attacker(200, int(rng.integers(3))),
            actions=rng.integers(5, size=(6, 2)).tolist(),
            scenario=scenario,
            victim=name,
        )
        | {"shuffle": number}
        for number in range(12)
    ]
    path = write(tmp_path / "c.jsonl", *cases)
    ours, real = tether.replay(path), tether.replay(path, in_highway_env=True)
    assert name != ONNX or any(result["crashed"] for result in real)
    for first, second in zip(ours, real, strict=True):
        assert (first["crashed"], first["verdicts"]) == (second["crashed"], second["verdicts"])
        assert_allclose(positions(first["steps"]), positions(second["steps"]), atol=1e-6)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (json.dumps(CLEAR)[:-9], "not valid JSON"),
        (CLEAR | {"format": 3}, "format 3 is newer"),
        ({"format": 1}, "'scenario' is missing"),
        (CLEAR | {"scenario": "town"}, "scenario: unknown scenario"),
        (CLEAR | {"victim": "gone.zip"}, "victim: cannot read"),
        (CLEAR | {"victim": "a\0.zip"}, "victim: cannot use"),
        (CLEAR | {"scenario": STEERED}, "needs DiscreteMetaAction"),
        (CLEAR | {"scenario": {"conventions": {"witness_clear_s": 1e9}}}, "at most 600"),
        (CLEAR | {"scenario": {"highway": {"simulation_frequency": 1e308}}}, "above 10,000 Hz"),
        pytest.param('{"format": ' + "1" * 5000 + "}", "thousands of digits", id="long-number"),
        (CLEAR | {"actions": [[1], [1, 1]]}, "actions: row 2"),
        (CLEAR | {"actions": [[5]]}, "from 0 to 4"),
        (CLEAR | {"actions": [["SLOWER"]]}, "from 0 to 4"),
        (case(victim(100, 1), attacker(104, 1)), "start: cars 1 and 2 overlap"),
        (case(victim(100, 1), attacker(130, 3)), "lanes go from 0 to 2"),
        (case(victim(100, 1), attacker(50, 0)), "rear to front"),
        (case(victim(100, 1), victim(130, 0)), "one victim"),
        (case(victim(100, 1), background(103, 1)), "start: cars 1 and 2 overlap"),
        (case(victim(0, 1), *(background(9 * n, 0) for n in range(51))), "50 background"),
        (case(victim(100, 1), attacker(float("nan"), 0)), "start: entry 2: x: expected a finite"),
    ],
)
def test_a_bad_case_is_named_by_line_and_field(tmp_path, bad, message):
    path = tmp_path / "c.jsonl"
    path.write_text(f"{json.dumps(CLEAR)}\n\n{bad if isinstance(bad, str) else json.dumps(bad)}\n")
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        tether.replay(path)


def test_cases_may_be_an_array_with_comments_and_quoted_actions(tmp_path):
    slows = AT_FAULT | {"actions": [[4]]}
    wanted = tether.replay(write(tmp_path / "c.jsonl", CLEAR, slows), ONNX)
    cases = [CLEAR, slows | {"actions": [["4"]]}]
    for text in (json.dumps(cases), "// Two cases\n" + json.dumps(cases, indent=2)):
        (tmp_path / "c.json").write_text(text.replace(": ", ":\xa0"), encoding="utf-8")
        assert tether.replay(tmp_path / "c.json", ONNX) == wanted
    (tmp_path / "c.json").write_text(json.dumps(cases, indent=2).replace("130", "13 0"))
    with pytest.raises(InputError, match=r"not valid JSON at line \d\d"):
        tether.replay(tmp_path / "c.json")


def test_an_empty_file_does_not_pass_the_gate(tmp_path):
    assert main(["replay", str(write(tmp_path / "c.jsonl"))]) == 2

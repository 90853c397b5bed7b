"""No accident makes `tether replay` pass, and no received file makes a command run code unseen."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tether
from tether.cli import main
from tether.driving.registry import load_scenario
from tether.errors import InputError, RunStopped
from tether.policies.loaders.formats import parse_reference
from tether.stresstest.episodes.runner import batch_width
from tether.user_code.references import CodeReference, DataReference

from support.cases import attacker, case, victim, write

DATA = Path(__file__).parents[1] / "data"
CLEAR = case(victim(100, 1), attacker(130, 0, 20))
VICTIMS = """
import ctypes, os, re, time

def idles(observation): return 1
def exits(observation): os._exit(0)
def exits_in_c(observation): ctypes.CDLL(None).exit(0)
def sleeps(observation): time.sleep(600)
def holds_the_interpreter(observation): re.match("(a+)+$", "a" * 99 + "b")
def dawdles(observation): return time.sleep(0.1) or 1
def raises(observation): raise ValueError("the axle broke")
"""
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}, "rollout_steps": 32}


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("victims.py").write_text(VICTIMS)
    write(Path("c.jsonl"), CLEAR)


def junit_counts():
    (suite,) = ElementTree.parse("j.xml").getroot()
    return suite.get("tests"), suite.get("errors")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--victim victims.py:exits", 3, "the victim died with status 0"),
        ("--victim victims.py:exits_in_c", 3, "the victim died with status 0"),
        ("--victim victims.py:holds_the_interpreter --worker-timeout 2", 3, "no answer in 2 s"),
        ("--victim victims.py:raises", 3, 'raise ValueError("the axle broke")'),
        ("--victim gone.zip", 2, "cannot read"),
        ("--gif j.xml", 2, "name the same file"),
        ("--no-such-flag", 2, "unknown option"),
    ],
)
def test_an_error_replaces_an_earlier_pass(flags, status, message, capsys):
    command = ["replay", "c.jsonl", "--junit", "j.xml"]
    assert (main(command), junit_counts()) == (0, ("1", "0"))
    assert (main(command + flags.split()), junit_counts()) == (status, ("1", "1"))
    assert message in capsys.readouterr().err


@pytest.mark.extensive
def test_the_time_limit_is_for_each_action_and_not_for_a_batch():
    path = write(Path("c.jsonl"), *[CLEAR | {"scenario": {"duration_s": 1}}] * 25)
    results = tether.replay(path, "victims.py:dawdles", worker_timeout=2)
    assert results == tether.replay(path, "victims.py:idles")
    with pytest.raises(RunStopped, match="died with status 0"):
        tether.replay(path, "victims.py:exits", worker_timeout=60)


@pytest.mark.parametrize(
    ("name", "message"), [("exits", "ended the process"), ("sleeps", "no answer in 1 s")]
)
def test_a_stress_test_does_not_end_in_silence_or_wait_for_ever(name, message):
    words = f"-m tether stress victims.py:{name} --worker-timeout 1".split()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=120)
    assert done.returncode == 3
    assert message in done.stderr
    assert f"in {name}" in done.stderr


def test_the_highway_config_that_replay_asks_for_is_taken(capsys):
    write(
        Path("c.jsonl"), CLEAR | {"scenario": {"highway": {"observation": {"vehicles_count": 7}}}}
    )
    command = ["replay", "c.jsonl", "--victim", str(DATA / "q-values.onnx"), "--json"]
    assert main(command) == 2
    assert "--highway-config" in capsys.readouterr().err
    Path("config.json").write_text("{}")
    main([*command, "--highway-config", "config.json"])
    out, err = capsys.readouterr()
    plain = tether.replay(write(Path("plain.jsonl"), CLEAR), DATA / "q-values.onnx")
    assert ([json.loads(out)], err) == (plain, "")
    with pytest.warns(UserWarning, match=r"changes policy_frequency from 1.0 to 2.5"):
        tether.replay("plain.jsonl", highway_config={"policy_frequency": 2.5})


JOBS = [{"error": "it raised"}, {"error": None}]


@pytest.mark.parametrize(
    ("name", "summary", "other", "message"),
    [
        ("cases.jsonl", {"cases": 1, "failure_kinds": 5}, "config.json", None),
        ("cases.jsonl", {"cases": 3}, "config.json", "holds 1 case, but summary.json counts 3"),
        ("findings.jsonl", {"failure_kinds": 2}, "config.json", "counts 2"),
        ("cases.jsonl", {"cases": 1, "interrupted": True}, "config.json", "was interrupted"),
        ("cases.jsonl", None, "resume.safetensors", "did not finish"),
        ("cases.jsonl", [], "config.json", "is damaged"),
        ("findings.jsonl", {"groups": [], "unfinished": JOBS}, "campaign.json", "2 jobs: 1 failed"),
    ],
)
def test_incomplete_evidence_is_pointed_out(name, summary, other, message, capsys):
    write(Path(name), CLEAR)
    Path(other).touch()
    if summary is not None:
        Path("summary.json").write_text(json.dumps(summary))
    assert main(["replay", name, "--junit", "j.xml"]) == 0
    shown = capsys.readouterr().err, ElementTree.parse("j.xml").findtext(".//system-err", "")
    assert all(message in text if message else not text for text in shown)


@pytest.mark.extensive
def test_ten_times_the_cases_need_hardly_more_memory(monkeypatch):
    def peak(count):
        write(Path("c.jsonl"), *[CLEAR | {"scenario": {"duration_s": 4}}] * count)
        tracemalloc.start()
        try:
            assert main(["replay", "c.jsonl", "--json"]) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with Path("out.jsonl").open("w") as out:
        monkeypatch.setattr(sys, "stdout", out)
        _, few, many = map(peak, (1, 512, 5120))
    assert many < 1.2 * few


def test_a_batch_of_long_episodes_has_fewer_rows():
    rates = 5, 15, 1000, 9000
    scenarios = [load_scenario({"highway": {"simulation_frequency": hz}}) for hz in rates]
    assert list(map(batch_width, scenarios)) == [256, 256, 32, 4]


def test_a_folders_name_never_makes_a_stored_victim_into_code():
    Path("recv/marker.py:run").mkdir(parents=True)
    Path("recv/marker.py").write_text("open('ran', 'w')")
    Path("recv/marker.py:run/policy").touch()
    write(Path("recv/marker.py:run/cases.jsonl"), CLEAR | {"victim": "policy"})
    with pytest.raises(InputError, match="unknown victim"):
        tether.replay("recv/marker.py:run")
    assert not Path("ran").exists()


def test_a_link_to_a_file_with_a_name_like_code_stays_data():
    Path("marker.py:run").write_bytes((DATA / "sb3-dqn.zip").read_bytes())
    Path("model.zip").symlink_to("marker.py:run")
    asked = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tether.stresstest.campaign.jobs.stress", lambda source, **_: asked.append(source)
        )
        tether.campaign(["model.zip"], out="campaign", quiet=True)
    assert asked == [DataReference(Path.cwd() / "model.zip")]


@pytest.mark.parametrize(
    ("text", "is_code"),
    [
        ("a/b.py:c.d", True),
        ("package.module:act", True),
        ("runs/12:30/b.py:c", True),
        ("b.py:c/policy", False),
        ("model-12:30.zip", False),
    ],
)
def test_only_a_colon_in_the_last_part_of_a_path_names_code(text, is_code):
    assert isinstance(parse_reference(text), CodeReference) == is_code


def test_eval_says_what_it_runs_and_runs_only_what_the_top_config_names(capsys):
    Path("task.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')")
    Path("trap.py").write_text("open('ran', 'w')")
    tether.train("ppo", "task.py:make", seeds=2, steps=128, envs=4, settings=TINY, out="run")
    assert "Running" not in capsys.readouterr().err
    for command in ("eval run --episodes 2 --json", "resume run --quiet"):
        assert main(command.split()) == 0
        assert f"Running {Path.cwd() / 'task.py'}" in capsys.readouterr().err
    path = Path("run/seed-1/config.json")
    config = json.loads(path.read_text())
    for change in ({"task": "trap.py:make"}, {"fixed": {"agent": "trap.py:act"}}):
        path.write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=r"seed-1 names the .*trap\.py.* above it"):
            tether.evaluate("run")
    assert not Path("ran").exists()

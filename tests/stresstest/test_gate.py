"""`tether gate` on the straight road: what passes, what fails, its files, and its bad input."""

import json
import runpy
import shlex
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import tether
from tether.cli import main
from tether.driving.attack_task import AttackTask
from tether.errors import InputError
from tether.stresstest.episodes.attacker_policies import scripted
from tether.stresstest.episodes.concrete_scenario import stacked
from tether.stresstest.episodes.runner import EpisodeRunner, Histories
from tether.stresstest.gate.bench import Drive, KnownFailure, TrialOutcome
from tether.stresstest.gate.progress import check_progress
from tether.stresstest.gate.recurrence import check_groups
from tether.stresstest.gate.settings import GateSettings
from tether.stresstest.gate.stored_run import FailureGroup
from tether.stresstest.victims import load_victim

from support.cases import read_cases

ROOT = Path(__file__).parents[2]
RUN, EXAMPLE = ROOT / "tests/data/stress-with-causes", ROOT / "examples/driver.py"
DRIVE = runpy.run_path(str(EXAMPLE))["drive"]
IDLE, SLOWER = 1, 4
BRIEF = {"steps": 4000, "episodes": 64, "quiet": True, "out": "gate"}


def blind(observation):
    return IDLE


def always_slower(observation):
    return SLOWER


class BrakesFirst:
    """The flawed driver, unchanged but for braking at its first three decisions."""

    def reset(self):
        self.decisions = 0

    def act(self, observation):
        self.decisions += 1
        return SLOWER if self.decisions <= 3 else DRIVE(observation)


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RUN, "run")


def edit(name, change):
    """`change` alters each JSON object of one of the run's files in place."""
    path = Path("run", name)
    texts = path.read_text().splitlines() if name.endswith("l") else [path.read_text()]
    entries = [json.loads(text) for text in texts]
    for entry in entries:
        change(entry)
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def verdicts(result):
    return {cause["id"]: cause["verdict"] for cause in result.summary["causes"]}


@pytest.mark.parametrize(("fails_from", "verdict"), [(10, "gone"), (7, "still there")])
def test_a_crash_counts_only_if_it_recurs_with_a_second_more_to_act(fails_from, verdict):
    def play(trials):
        failed = (len(trial.history) >= fails_from for trial in trials)
        return [TrialOutcome(12, True, None, each, 0.0, (), None) for each in failed]

    bench = SimpleNamespace(play=play, decision_s=0.5, handling=None)
    known = KnownFailure(None, 1, 12, None, (IDLE,) * 12, 10, None)
    group = FailureGroup("unexplained", "unexplained", "", None, [known])
    (check,) = check_groups(bench, [group], GateSettings(episodes=64))
    assert check["verdict"] == verdict and check["excused"] > 0


def test_a_sound_driver_passes_and_leaves_the_run_as_it_was(capsys):
    Path("gate").mkdir()
    Path("gate/gate-cases.jsonl").write_text('{"format": 1}\n')
    flags = "--victim careful --steps 4000 --episodes 64 --out gate --junit results.xml --json"
    assert main(["gate", "run", *flags.split()]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads(Path("gate/gate.json").read_text()) | {"path": "gate"}
    assert [(x["id"], x["verdict"]) for x in printed["causes"]] == [
        ("C1", "gone"),
        ("unexplained", "gone"),
    ]
    tests = ElementTree.parse("results.xml").findall(".//testcase")
    assert [x.get("name") for x in tests] == ["C1", "unexplained", "Fresh search", "Progress"]
    assert not any(len(x) for x in tests)
    assert sorted(x.name for x in Path("gate").iterdir()) == ["gate.html", "gate.json"]
    contents = ({x.name: x.read_bytes() for x in run.iterdir()} for run in (Path("run"), RUN))
    assert next(contents) == next(contents)


def test_the_unrepaired_driver_fails_with_a_case_that_replays(capsys, monkeypatch):
    edit("summary.json", lambda x: x["causes"][0].update(description="<script>\x1b"))
    flags = "--steps 4000 --episodes 64 --junit results.xml"
    assert main(["gate", "run", "--victim", f"{EXAMPLE}:drive", *flags.split()]) == 1
    assert "C1: still there" in (shown := capsys.readouterr().out) and "\x1b" not in shown
    suite = ElementTree.parse("results.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "3")
    (folder,) = Path("runs").iterdir()
    monkeypatch.chdir(folder)
    assert "&lt;script&gt;" in (page := Path("gate.html").read_text()) and "<script" not in page
    search = json.loads(Path("gate.json").read_text())["search"]
    replayed = tether.replay("gate-cases.jsonl", DRIVE)
    assert len(replayed) == search["cases"] > 0 and all(x["verdicts"]["valid"] for x in replayed)
    assert shlex.split(search["command"])[:3] == ["tether", "replay", "gate-cases.jsonl"]


def test_braking_at_the_start_does_not_hide_a_cause():
    result = tether.gate("run", BrakesFirst, **BRIEF)
    assert not result and verdicts(result)["C1"] == "still there"


def test_a_blind_driver_fails():
    result = tether.gate("run", blind, **BRIEF)
    assert not result and result.summary["search"]["failures"]


@pytest.mark.extensive
def test_a_driver_that_crawls_fails_only_by_its_progress_and_that_threshold_can_be_set():
    result = tether.gate("run", always_slower, **BRIEF)
    progress = result.summary["progress"]
    assert not result and progress["mean_speed"] == pytest.approx(20, abs=0.1)
    assert tether.gate("run", always_slower, min_progress=0, **BRIEF)


@pytest.mark.extensive
def test_a_new_bug_is_found_in_a_run_that_had_no_failures():
    edit("summary.json", lambda x: x.update(causes=[], unexplained={}, valid_failures=0, cases=0))
    Path("run/cases.jsonl").write_text("")
    result = tether.gate("run", DRIVE, **BRIEF)
    assert not result and not verdicts(result) and result.summary["search"]["failures"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rule": [{"feature": "own_speed_m_s", "low": 50}]}, "came about in 0"),
        pytest.param({"id": "C2"}, "holds no case", marks=pytest.mark.extensive),
    ],
)
def test_a_cause_that_is_not_brought_about_does_not_pass(change, reason):
    edit("summary.json", lambda x: x["causes"][0].update(change))
    result = tether.gate("run", always_slower, min_progress=0, **BRIEF)
    cause = result.summary["causes"][0]
    assert not result and cause["verdict"] == "not brought about" and reason in cause["evidence"]


@pytest.mark.extensive
def test_histories_are_recovered_for_a_run_without_them_whose_victim_is_code():
    def forget(case):
        for key in ("cause", "mistake", "victim_actions"):
            case.pop(key, None)
        case["victim"] = "trap.py:drive"

    Path("run/trap.py").write_text("open('ran', 'w')")
    edit("cases.jsonl", forget)
    kinds = [*dict.fromkeys(x.kind for x in read_cases(Path("run/cases.jsonl")) if x.kind)][:2]
    old = {"kinds": [{"kind": x, "description": ""} for x in kinds], "victim": "trap.py:drive"}
    edit("summary.json", lambda x: x.update(old, causes=[], unexplained={}))
    result = tether.gate("run", always_slower, min_progress=0, **BRIEF)
    assert verdicts(result) == dict.fromkeys(kinds, "gone") and not Path("ran").exists()
    assert "still there" in verdicts(tether.gate("run", BrakesFirst, **BRIEF)).values()


@pytest.mark.extensive
def test_a_run_of_the_earlier_release_is_gated():
    with tarfile.open(ROOT / "tests/data/release-f9162ca.tar.xz") as archive:
        archive.extractall(filter="data")
    unrepaired = tether.gate("stress-finished", "driver.py:drive", **BRIEF)
    assert len(verdicts(unrepaired)) == 5 and set(verdicts(unrepaired).values()) == {"still there"}
    assert tether.gate("stress-finished", "careful", **BRIEF)


@pytest.mark.parametrize("driver", [None, "careful"])
def test_a_hand_over_follows_the_history_and_then_the_victim(driver):
    seen = []

    def watches(observation):
        seen.append(observation)
        return IDLE

    case = read_cases(RUN / "cases.jsonl")[0]
    victim, horizon = load_victim(driver or watches, case.scenario.victim_spaces), 20
    runner = EpisodeRunner(AttackTask(case.scenario, driver), victim.policy)
    starts, actions = stacked([case.concrete()] * 2, case.scenario)
    histories = Histories(np.full((2, horizon), SLOWER), np.array([0, 2]))
    played = runner.play(scripted(actions), starts, lambda x: x.decision < 3, histories)
    alone = runner.play(scripted(actions), starts, lambda x: x.decision < 3)
    taken = played.states.victim_action[1:]
    assert taken[:, 0].tolist() == alone.states.victim_action[1:, 0].tolist()
    assert taken[:2, 1].tolist() == [SLOWER] * 2 and taken[2, 1] != SLOWER
    assert played.poses.speed[2, 1, case.scenario.victim] == pytest.approx(20, abs=0.2)
    assert len(seen) == (0 if driver else 12)


def test_progress_counts_from_the_slowest_speed_and_needs_the_policy_to_get_through():
    def progress(speeds, speed_range, traffic):
        drives = [Drive(np.array(speeds, float), np.array([traffic, 0.0]))]
        return check_progress(drives, speed_range, 1.0, 0.25)["progress"]

    assert progress([25, 21] + [20] * 18, (20, 30), 25) == 0
    assert progress([22] * 20, (20, 30), 25) == pytest.approx(0.4)
    assert progress([20] * 20, (20, 30), 19) == 0  # Slow traffic is no reason to crawl.
    assert progress([9] * 8 + [0] * 5, (0, 9), 8) == 0  # It waits for ever.
    assert progress([9] * 4 + [0] * 5 + [9] * 4, (0, 9), 16) == pytest.approx(6 / 11)
    assert progress([25] * 20, (25, 25), 30) == 1


def test_the_default_effort_shrinks_for_a_slow_victim():
    quick, slow = (GateSettings().sized(*x, 3, True) for x in ((1e6, 25), (20_000, 300)))
    assert (quick.steps, quick.episodes, slow.steps, slow.episodes) == (200_000, 128, 4000, 32)


def lose(name, key):
    edit(name, lambda x: x.pop(key, None))


def continuous():
    Path("other.json").write_text('{"action": {"type": "ContinuousAction"}}')


@pytest.mark.parametrize(
    ("prepare", "flags", "message"),
    [
        (lambda: shutil.rmtree("run"), "", "there is no folder run"),
        (lambda: Path("run/campaign.json").touch(), "", "Gate each job's folder"),
        (lambda: edit("config.json", lambda x: x.update(task="mpe/spread")), "", "no stress test"),
        (lambda: Path("run/summary.json").unlink(), "", "did not finish"),
        (lambda: Path("run/summary.json").write_text("{"), "", "damaged"),
        (lambda: edit("summary.json", lambda x: x.update(format=9)), "", "Upgrade Tether"),
        (lambda: edit("summary.json", lambda x: x.update(causes=[3])), "", "summary.json: causes"),
        (lambda: Path("run/cases.jsonl").unlink(), "", "cases.jsonl"),
        (lambda: Path("run/cases.jsonl").write_text(""), "", "holds 0 cases"),
        (lambda: lose("summary.json", "train_steps"), "", "train_steps is missing"),
        (lambda: lose("summary.json", "causes"), "", "causes is missing"),
        (lambda: lose("summary.json", "unexplained"), "", "unexplained is missing"),
        (lambda: lose("cases.jsonl", "cause"), "", "names its cause"),
        (lambda: lose("cases.jsonl", "mistake"), "", "mistake is missing"),
        (lambda: lose("cases.jsonl", "victim_actions"), "", "victim_actions is missing"),
        (lambda: Path("run/policy.safetensors").unlink(), "", "holds its attackers"),
        (lambda: edit("cases.jsonl", lambda x: x.update(mistake={"decision": 99})), "", "line 1"),
        (lambda: edit("cases.jsonl", lambda x: x.update(victim_actions=[7] * 20)), "", "action 7"),
        (continuous, "--highway-config other.json", "other actions"),
        (None, "--env merge-v0", "Leave out --env"),
        (None, "--max-failure-rate 1", "max_failure_rate"),
        (None, "--min-progress nan", "min_progress"),
        (None, "--episodes 4", "--min-encounters"),
        (None, "--steps 0", "steps"),
        (None, "--out run/config.json", "is a file"),
        (lambda: Path("gate.json").write_text("mine"), "--out .", "would overwrite"),
        (None, "--strict", "unknown option"),
        (None, "--victim nobody", "unknown victim"),
    ],
)
def test_bad_input_is_named_and_leaves_no_earlier_pass(prepare, flags, message, capsys):
    Path("results.xml").write_text("<testsuites/>")
    if prepare:
        prepare()
    words = ["gate", "run", "--victim", "careful", "--junit", "results.xml", *flags.split()]
    assert main(words) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()
    assert message in ElementTree.parse("results.xml").find(".//error").get("message")


def test_the_victim_must_be_named():
    with pytest.raises(InputError, match="--victim"):
        tether.gate("run", None)


@pytest.mark.extensive
def test_a_victim_that_exits_does_not_pass():
    Path("leaves.py").write_text("import ctypes\ndef act(seen): ctypes.CDLL(None).exit(0)")
    assert main(["gate", "run", "--victim", "leaves.py:act", "--junit", "results.xml"]) == 3
    assert ElementTree.parse("results.xml").find("testsuite").get("errors") == "1"

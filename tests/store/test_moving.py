"""A project that is moved keeps working, because no run stores an absolute path."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import tether
from tether.cli import main
from tether.errors import RunStopped
from tether.store import RunFolder
from tether.store.folder import read_metrics

DATA = Path(__file__).parents[1] / "data"
ROAD = {"starts": {"behind": 0, "ahead": 1, "gap_m": [12, 20]}, "duration_s": 5}
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}}
SMALL = {"algorithm": "ippo", "steps": 2048, "episodes": 50, "checkpoint_every": 0, "quiet": True}
SMALL["settings"] = TINY | {"envs": 64, "rollout_steps": 8}
DRIVER = """
from pathlib import Path

ACTION = int(Path("weights.txt").read_text())

def drive(observation):
    return ACTION
"""


@pytest.fixture
def move(tmp_path, monkeypatch):
    """Work in a project. Calling this moves it to another depth, and goes along."""
    (project := tmp_path / "first place").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("weights.txt").write_text("3")
    Path("moved_driver.py").write_text(DRIVER)
    shutil.copy(DATA / "sb3-dqn.zip", "model.zip")

    def move():
        texts = (x for x in project.rglob("*") if x.suffix in (".json", ".jsonl", ".html"))
        assert not [path for path in texts if str(tmp_path) in path.read_text()]
        (tmp_path / "deeper").mkdir()
        monkeypatch.chdir(project.rename(tmp_path / "deeper/second place"))

    return move


def replays(folder, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        return main(shlex.split(command)[1:]) == 1


@pytest.mark.extensive
def test_a_campaigns_jobs_stay_done_and_every_command_runs_from_its_folder(move, monkeypatch):
    victims = ["model.zip", "moved_driver.py:drive", "moved_driver:drive"]
    Path("road.json").write_text(json.dumps(ROAD))
    tether.campaign(victims, scenarios=[Path("road.json").absolute()], out="runs/all", **SMALL)
    move()
    monkeypatch.setattr("tether.stresstest.campaign.jobs.stress", None)
    result = tether.campaign(victims, scenarios=["road.json"], out="runs/all", **SMALL)
    assert (len(result.summary["groups"]), result.summary["unfinished"]) == (3, [])
    for group in result.summary["groups"]:
        job = result.path / group["jobs"][0]["path"]
        own = json.loads((job / "summary.json").read_text())
        assert replays(result.path, group["kinds"][0]["command"], monkeypatch)
        assert replays(job, own["kinds"][0]["command"], monkeypatch)

    Path("runs/all").rename("archived")
    again = tether.campaign(victims, scenarios=["road.json"], out="archived", **SMALL).summary
    assert [x["jobs"] for x in again["groups"]] == [x["jobs"] for x in result.summary["groups"]]


def test_victims_with_the_same_file_in_two_folders_are_two_jobs(move, monkeypatch):
    asked = []
    for name in ("old", "new"):
        Path(name).mkdir()
        shutil.copy("moved_driver.py", name)
    tether.campaign(["old/moved_driver.py:drive"], scenarios=[ROAD], out="all", **SMALL)
    monkeypatch.setattr(
        "tether.stresstest.campaign.jobs.stress", lambda *_, **job: asked.append(job)
    )
    tether.campaign(["new/moved_driver.py:drive"], scenarios=[ROAD], out="all", **SMALL)
    assert len(asked) == 1


@pytest.mark.extensive
def test_a_stopped_stress_test_resumes_and_its_findings_find_their_victim(move, monkeypatch):
    given, log = SMALL | {"scenario": ROAD, "steps": 4096, "resume": True}, RunFolder.log
    tether.stress("model.zip", out="runs/first", **given)

    def stopping(folder, line):
        log(folder, line)
        if len(read_metrics(folder.path)) == 3:
            raise RunStopped("the power failed.")

    with monkeypatch.context() as patch, pytest.raises(RunStopped):
        patch.setattr(RunFolder, "log", stopping)
        tether.stress("model.zip", from_run="runs/first", out="runs/second", **given)
    before = read_metrics(Path("runs/second"))[:2]
    move()
    result = tether.stress("model.zip", from_run="runs/first", out="runs/second", **given)
    assert read_metrics(result.path)[:2] == before
    Path("tests/regression/cases").mkdir(parents=True)
    copy = shutil.copy(result.path / "findings.jsonl", "tests/regression/cases")
    assert tether.replay(copy) == tether.replay(copy, "model.zip") != []


def test_a_training_run_finds_its_task_with_the_project_or_without_it(move):
    Path("task.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')")
    given = {"steps": 128, "envs": 4, "settings": TINY | {"rollout_steps": 32}, "quiet": True}
    tether.train("ppo", "task.py:make", out="runs/first", **given)
    tether.train("ppo", "task.py:make", from_run="runs/first", out="runs/second", **given)
    figures = tether.evaluate("runs/first", episodes=4)
    move()
    assert tether.resume("runs/second", steps=256, quiet=True).metrics["steps"] == 256
    assert tether.evaluate(shutil.move("runs/first", "../first"), episodes=4) == figures

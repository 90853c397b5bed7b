"""The main job, from the command line to replayed cases."""

import contextlib
import errno
import itertools
import json
import shlex
import subprocess
import sys
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import tether
from tether.cli import main
from tether.driving.attack_task import AttackTask
from tether.driving.registry import load_scenario
from tether.spec import Limit
from tether.store import RunFolder
from tether.stresstest.analysis.published_score import solve_layouts
from tether.stresstest.api import _earlier_team
from tether.stresstest.episodes import attacker_policies
from tether.stresstest.episodes.runner import EpisodeRunner, draw_starts
from tether.stresstest.search.selection import FINALISTS, best_on_new_episodes, training_score
from tether.training.config_files import read_config
from tether.training.evaluation.best_policy import BestPolicies
from tether.user_code.loading import load_object

from support.cases import SLOWER

EXAMPLE = Path(__file__).parents[2] / "examples/driver.py"


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "tether", *map(str, words)], capture_output=True, text=True
    )


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.long_running
@pytest.mark.extensive
def test_from_the_examples_flaw_to_findings_a_gate_and_a_second_run(tmp_path, capsys):
    """One test, because each part needs the run of the first, and that takes a while."""
    # With less room to spare than the example, a short search is sure to take off.
    (tmp_path / "driver.py").write_text(EXAMPLE.read_text().replace("1.2 * speed", "0.8 * speed"))
    driver = f"{tmp_path / 'driver.py'}:drive"
    first, size = tmp_path / "first", ["--envs", "128", "--rollout-steps", "16"]
    flags = "--steps 2e5 --explore 0.2 --episodes 256 --limit contact=0.1 --limit cut_in=0.2"
    words = ["stress", driver, *flags.split(), "--out", str(first), *size]
    assert main(words) == 0
    out, err = capsys.readouterr()
    summary = json.loads((first / "summary.json").read_text())
    assert f"own fault in {summary['fault_rate']:.1%} of 256 episodes" in out
    assert all(word in err for word in ("left", "return", "tailgating", "per episode"))
    assert list(summary["baselines"]) == ["steady", "random", "traffic"]
    untrained = max(b["valid_failure_rate"] for b in summary["baselines"].values())
    assert summary["fault_rate"] >= summary["valid_failure_rate"]
    assert summary["intervals"]["valid_failure_rate"][0] > untrained
    assert list(summary["costs"]) == ["contact", "cut_in", "tailgating", "harsh_braking"]
    assert summary["clean_crash_rate"] < summary["crash_rate"]
    # Training ends at the limits, so the mean of 256 episodes may fall on either side of them.
    costs = summary["costs"].values()
    assert all(cost["interval"][0] <= cost["limit"] for cost in costs)
    assert summary["limits_met"] == all(cost["mean"] <= cost["limit"] for cost in costs)
    assert all(cost["interval"][0] >= 0 for cost in summary["costs"].values())
    assert "failed to learn" not in out
    assert all(word in err for word in ("highway-fast-v0", "Kinematics", "--highway-config"))
    assert 199_900 < summary["train_steps"] <= 200_000
    funnel = list(summary["funnel"].values())
    assert funnel == sorted(funnel, reverse=True)
    assert funnel[-2] == summary["valid_failures"] + summary["too_late_failures"]

    check_findings(driver, first, summary, out)
    check_an_interrupted_second_run(driver, first, tmp_path / "second", size)
    assert main(["compare", str(first), str(tmp_path / "second")]) == 0
    assert summary["kinds"][0]["kind"] in capsys.readouterr().out


def check_findings(driver, run, summary, out):
    cases, kinds = lines(run / "cases.jsonl"), summary["kinds"]
    assert {"training", "exploration", "trained"} <= {case["found_by"] for case in cases}
    evaluated = [case for case in cases if case["found_by"] == "trained" and "kind" not in case]
    assert len(evaluated) == round(256 * summary["fault_rate"])
    assert len({kind["kind"] for kind in kinds}) == summary["failure_kinds"]
    # How many other kinds a short search finds depends on rounding, and so on the machine.
    assert any(kind["victim_manoeuvre"] == "changed lane" for kind in kinds)
    assert lines(run / "findings.jsonl") == [cases[kind["line"] - 1] for kind in kinds]
    assert all(kind["confirmed"] for kind in kinds)
    page = (run / "report.html").read_text()
    assert all(kind[key] in unescape(page) for kind in kinds for key in ("description", "reason"))
    assert summary["victim_fingerprint"] in page
    assert str(run / "report.html") in out

    replayed = command("replay", run / "cases.jsonl", "--victim", driver, "--json")
    assert replayed.returncode == 1
    verdicts = [json.loads(line)["verdicts"] for line in replayed.stdout.splitlines()]
    assert verdicts == [case["verdicts"] for case in cases]
    with contextlib.chdir(run):
        assert main(shlex.split(kinds[-1]["command"])[1:]) == 1
    fixed = tether.replay(run / "findings.jsonl", lambda observation: SLOWER)
    assert not any(result["verdicts"]["valid"] for result in fixed)


def check_an_interrupted_second_run(driver, first, out, size):
    drive, calls = load_object(driver), itertools.count()

    def interrupted(observation):
        if next(calls) == 15_000:
            raise KeyboardInterrupt  # As Ctrl-C does.
        return drive(observation)

    settings = {"envs": size[1], "rollout_steps": size[3]}
    with pytest.raises(KeyboardInterrupt):
        tether.stress(interrupted, from_run=first, settings=settings, out=out, quiet=True)
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["interrupted"], summary["train_steps"] <= 15_000) == (True, True)
    assert len(lines(out / "findings.jsonl")) == summary["failure_kinds"] > 0
    assert (out / "report.html").exists()
    # Its team has made up its mind from the first update on, where a new one has not.
    early = [lines(run / "metrics.jsonl")[0]["entropy"] for run in (first, out)]
    assert early[1] < early[0] - 0.2
    for options, message in [
        ({"scenario": {"starts": {"ahead": 3}}}, "other numbers of cars"),
        ({"algorithm": "cpo"}, "centralised"),
        ({"out": first, "overwrite": True}, "would be overwritten"),
    ]:
        with pytest.raises(tether.InputError, match=message):
            tether.stress(driver, from_run=first, **{"out": out / "new"} | options)


@pytest.mark.extensive
def test_a_sweep_repeats_the_test_under_wider_limits(tmp_path):
    scenario = {"starts": {"behind": 0, "ahead": 1, "background": 1}, "duration_s": 10}
    summary = tether.stress(
        lambda observation: [0.3],
        scenario=scenario | {"highway": {"action": {"type": "ContinuousAction", "lateral": False}}},
        algorithm="ippo",
        sweep=[20, 1],
        steps=4096,
        episodes=100,
        out=tmp_path,
        quiet=True,
    ).summary
    usual, rude = summary["sweep"]["levels"]
    assert usual["valid_failure_rate"] == summary["valid_failure_rate"] > 0.1
    assert rude["limits"] == {"contact": 0.02, "cut_in": 1, "tailgating": 20, "harsh_braking": 1}
    wider = json.loads((tmp_path / rude["path"] / "summary.json").read_text())
    assert rude["valid_failure_rate"] == wider["valid_failure_rate"]
    budgets = lines(tmp_path / rude["path"] / "cases.jsonl")[0]["scenario"]["budgets"]
    assert [budget["allowance"] for budget in budgets.values()] == [0, 1, 60, 1]
    assert all(kind["confirmed"] for kind in summary["kinds"])
    assert "rude" in (tmp_path / "report.html").read_text()
    with pytest.warns(UserWarning, match="different scenarios"):
        tether.compare(tmp_path, tmp_path / rude["path"])

    RunFolder(tmp_path / "sweep/mine", "", overwrite=False).open({"tether": "0"})
    RunFolder(tmp_path, "", overwrite=True).open({"tether": "0"})
    left = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*"))
    assert left == [top + name for top in ("", "sweep/mine/") for name in (".lock", "config.json")]


@pytest.mark.extensive
def test_a_random_victim_is_pointed_out_and_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    rng, road = np.random.default_rng(0), {"starts": {"behind": 0, "ahead": 1}, "duration_s": 5}
    given = {"algorithm": "ippo", "scenario": road, "steps": 1024, "episodes": 9, "quiet": True}
    with pytest.warns(UserWarning, match="acts at random"):
        tether.stress(lambda seen: rng.integers(5), out=tmp_path / "run", **given)
    assert "The policy acts at random" in (tmp_path / "run/report.html").read_text()
    for writer in ("run.write_policy", "run.write_atomically", "cases.writer.write_atomically"):
        with monkeypatch.context() as patch, pytest.raises(tether.RunStopped, match="No space"):
            patch.setattr(f"tether.stresstest.{writer}", full)
            tether.stress(lambda seen: 1, out=tmp_path / writer, **given)
    with pytest.raises(tether.InputError, match="its own command and --resume"):
        tether.stress(lambda seen: 1, out=tmp_path / writer, **given)


@pytest.mark.extensive
def test_a_single_agent_preset_is_centralised_on_the_published_task(tmp_path):
    options = {"scenario": "published", "steps": 8_000, "episodes": 200, "quiet": True}
    summary = tether.stress("following", algorithm="cpo", out=tmp_path, **options).summary
    cost = summary["costs"]["cost"]
    assert (cost["limit"], cost["kind"], cost["scope"]) == (0.1, "step", "team")
    assert summary["limits_met"] == (cost["mean"] <= 0.1)
    assert summary["baselines"]["steady"]["crash_rate"] == 0
    assert 0.03 < summary["baselines"]["random"]["clean_crash_rate"] < 0.14  # As published: 0.08.
    assert (summary["layouts_solved"] > 0) == (summary["clean_crash_rate"] > 0)
    assert (summary["layouts_solved"] == 81) == (summary["episodes_to_solve"] is not None)
    assert summary["baselines"]["steady"]["layouts_solved"] == 0
    assert summary["baselines"]["random"]["layouts_solved"] > 40
    assert summary["explore_steps"] == 0
    first = lines(tmp_path / "cases.jsonl")[0]
    assert (first["scenario"], first["victim"]) == ("published", "following")
    assert all(result["crashed"] for result in tether.replay(tmp_path))

    options = {"config": tmp_path / "config.json", "out": tmp_path / "again", "quiet": True}
    again = tether.stress("following", algorithm="cpo", **options).summary
    assert all(again[key] == summary[key] for key in ("costs", "funnel", "baselines", "intervals"))
    assert lines(tmp_path / "again/cases.jsonl") == lines(tmp_path / "cases.jsonl")


def test_attackers_stored_in_format_1_can_start_a_search(tmp_path):
    old = Path(__file__).parents[1] / "data/stress-format-1"
    config = read_config(old)
    task = AttackTask(load_scenario(config.task_options["scenario"]), "following")
    team = _earlier_team(old, task, config, RunFolder(tmp_path, "", overwrite=False))
    stored = safetensors.numpy.load_file(old / "policy.safetensors")
    assert (
        team.actors["attackers"].network.weights[0] == stored["actors/attackers/network/weights/0"]
    ).all()


def test_random_attackers_break_no_rule_and_use_every_action():
    task, rng = (
        AttackTask(load_scenario("published").under(), "following"),
        np.random.default_rng(0),
    )
    played = EpisodeRunner(task, None).play(
        attacker_policies.random_lawful(rng), draw_starts(task.scenario, 50, rng)
    )
    assert not played.cost.any()
    assert set(played.actions.ravel()) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("odds", "solved", "episodes"), [(1, 81, (81, 81)), (0.5, 81, (120, 210)), (0, 54, None)]
)
def test_the_layout_score_spends_its_episodes_on_what_is_unsolved(odds, solved, episodes):
    task, rng = AttackTask(load_scenario("published"), "perfect"), np.random.default_rng(0)

    def pretend(team, starts):
        assert (starts.lane[:, 2] == 1).all()
        clean = rng.random(64) < odds if odds else starts.lane[:, 0] > 0
        return SimpleNamespace(final_info={"clean_crash_rate": clean})

    score, took = solve_layouts(SimpleNamespace(task=task, width=64, play=pretend), None, rng)
    assert score == solved
    assert episodes[0] <= took <= episodes[1] if episodes else took is None


def test_the_best_team_is_the_one_that_does_best_within_its_limits_on_new_episodes():
    top_k = BestPolicies(FINALISTS)
    for steps, (name, rate, cost) in enumerate(
        [("weak", 0.1, 0), ("rude", 1, 2), ("lucky", 0.9, 1), ("good", 0.8, 0)]
    ):
        metrics = {"return": 0, "task/fault_rate": rate, "cost/c": cost}
        top_k = top_k.offer(name, training_score(metrics, "fault", [Limit("c", 1)]), steps)
    again = {"weak": (0.1, 0), "lucky": (0.9, 1.2), "good": (0.7, 0.5), "last": (0.6, 0.5)}

    def trial(name):
        rate, cost = again[name]
        return rate, {"c": {"mean": cost, "limit": 1, "interval": [0, cost]}}

    assert best_on_new_episodes(top_k, "last", trial) == "good"
    again = {name: (rate, 3) for name, (rate, _) in again.items()}
    assert best_on_new_episodes(top_k, "last", trial) == "last"

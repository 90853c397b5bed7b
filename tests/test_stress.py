"""The main job, from the command line to replayed cases."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tether
from tether.envs.highway import Highway, load_scenario
from tether.spec import Limit
from tether.stresstest import teams
from tether.stresstest.layouts import solve_layouts
from tether.stresstest.playing import Episodes, draw_starts, play
from tether.stresstest.selection import Shortlist

from support.cases import write

DRIVER = f"{Path(__file__).parents[1] / 'examples/driver.py'}:drive"


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "tether", *map(str, words)], capture_output=True, text=True
    )


def test_trained_attackers_find_the_examples_flaw_and_it_replays_in_a_fresh_process(tmp_path):
    done = command("stress", DRIVER, "--steps", "2e5", "--episodes", 300, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert f"own fault in {summary['fault_rate']:.1%} of 300 episodes" in done.stdout
    assert all(word in done.stderr for word in ("left", "return", "tailgating", "per episode"))
    assert list(summary["baselines"]) == ["steady", "random", "traffic"]
    assert summary["fault_rate"] > 0.2 + max(b["fault_rate"] for b in summary["baselines"].values())
    assert list(summary["costs"]) == ["contact", "cut_in", "tailgating", "harsh_braking"]
    assert summary["clean_crash_rate"] < summary["crash_rate"]
    assert all(cost["mean"] < 2 * cost["limit"] for cost in summary["costs"].values())

    cases = [json.loads(line) for line in (tmp_path / "cases.jsonl").read_text().splitlines()]
    found = sum(case["found_by"] == "trained" for case in cases)
    assert found == pytest.approx(300 * summary["fault_rate"], abs=3)
    replayed = command("replay", tmp_path / "cases.jsonl", "--victim", DRIVER, "--json")
    assert replayed.returncode == 1
    verdicts = [json.loads(line)["verdicts"] for line in replayed.stdout.splitlines()]
    assert verdicts == [{"lawful": True, "at_fault": True}] * len(cases)
    real = tether.replay(write(tmp_path / "some.jsonl", *cases[:20]), DRIVER, in_highway_env=True)
    assert all(result["crashed"] for result in real)


def test_a_single_agent_preset_is_centralised_on_the_published_task(tmp_path):
    options = {"scenario": "published", "steps": 20_000, "episodes": 200, "quiet": True}
    summary = tether.stress("following", algorithm="cpo", out=tmp_path, **options).summary
    cost = summary["costs"]["cost"]
    assert (cost["limit"], cost["kind"], cost["scope"]) == (0.1, "step", "team")
    assert summary["limits_met"] == (cost["mean"] <= 0.1)
    assert summary["baselines"]["steady"]["crash_rate"] == 0
    assert 0.03 < summary["baselines"]["random"]["clean_crash_rate"] < 0.14  # As published: 0.08.
    assert 0 <= summary["layouts_solved"] <= 81
    first = json.loads((tmp_path / "cases.jsonl").read_text().splitlines()[0])
    assert (first["scenario"], first["victim"]) == ("published", "following")
    assert all(result["crashed"] for result in tether.replay(tmp_path))

    options = {"config": tmp_path / "config.json", "out": tmp_path / "again", "quiet": True}
    again = tether.stress("following", algorithm="cpo", **options).summary
    assert all(again[key] == summary[key] for key in summary if not key.endswith("seconds"))


def test_random_attackers_break_no_rule_and_use_every_action():
    task, rng = Highway(load_scenario("published"), "idm"), np.random.default_rng(0)
    played = play(task, None, teams.random_lawful(task, rng), draw_starts(task.scenario, 50, rng))
    assert not played.cost.any()
    assert set(played.actions.ravel()) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("odds", "solved", "episodes"), [(1, 81, (81, 81)), (0.5, 81, (120, 210)), (0, 54, None)]
)
def test_the_layout_score_spends_its_episodes_on_what_is_unsolved(odds, solved, episodes):
    task, rng = Highway(load_scenario("published"), "perfect"), np.random.default_rng(0)

    def pretend(starts):
        assert (starts.lane[:, 2] == 1).all()
        clean = rng.random(64) < odds if odds else starts.lane[:, 0] > 0
        return Episodes(starts, np.ones(64, int), *[None] * 4, {"clean_crash_rate": clean[None]})

    score, took = solve_layouts(task, pretend, 64, rng)
    assert score == solved
    assert episodes[0] <= took <= episodes[1] if episodes else took is None


def test_the_best_team_is_the_one_that_does_best_within_its_limits_on_new_episodes():
    shortlist = Shortlist("rate", [Limit("c", 1)])
    for steps, (name, rate, cost) in enumerate(
        [("weak", 0.1, 0), ("rude", 1, 2), ("lucky", 0.9, 1), ("good", 0.8, 0)]
    ):
        shortlist.consider(name, {"return": 0, "steps": steps, "task/rate": rate, "cost/c": cost})
    again = {"weak": (0.1, 0), "lucky": (0.9, 1.2), "good": (0.7, 0.5), "last": (0.6, 0.5)}

    def trial(name):
        rate, cost = again[name]
        return {"rate": rate, "costs": {"c": {"mean": cost, "limit": 1, "interval": [0, cost]}}}

    assert shortlist.winner("last", trial) == "good"
    again = {name: (rate, 3) for name, (rate, _) in again.items()}
    assert shortlist.winner("last", trial) == "last"

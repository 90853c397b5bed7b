"""Causes across runs, in `tether compare` and in campaigns."""

import io
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tether
from tether.cli import main
from tether.cli.stress_output import show_campaign
from tether.errors import InputError
from tether.store import RunFolder
from tether.stresstest.api import StressResult
from tether.stresstest.campaign.jobs import JobGroup
from tether.stresstest.campaign.merging import merge
from tether.stresstest.matching import matched_causes, stored_causes

from support import reports
from support.reports import analysis, cause

OLD = Path(__file__).parents[1] / "data/stress-format-1"
MILD, SEVERE = cause(1, 2.0, 4.0, closing_speed=3.0), cause(2, 10.0, 14.0)
SEVERE_AGAIN = cause(1, 9.75, 13.0, failures=50, share=0.5, team_share=None)


def stored_run(folder, **keys):
    folder.mkdir(parents=True)
    shutil.copy(OLD / "config.json", folder)
    summary = reports.run(kinds=0, too_late=0, **keys)["summary"] | {"format": 1}
    (folder / "summary.json").write_text(json.dumps(summary))
    return str(folder)


def campaign_of(folder, **victims):
    jobs = []
    with RunFolder(folder, "campaign", overwrite=False) as opened:
        opened.open({"format": 1}, "campaign.json")
        for victim, seeds in victims.items():
            for seed, keys in enumerate(seeds):
                path, group = f"jobs/{victim}-{seed}", JobGroup(victim, "default", None)
                stored_run(folder / path, **keys)
                jobs.append(SimpleNamespace(group=group, seed=seed, path=path))
        return merge(opened, jobs, {})


def test_compare_leads_with_causes_and_tells_absent_from_unknown(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [
        stored_run(Path("both"), **analysis(MILD, SEVERE)),
        stored_run(Path("one"), **analysis(SEVERE_AGAIN, failures=50)),
        stored_run(Path("clean"), **analysis(failures=0), valid_failures=0),
        stored_run(Path("stopped"), **analysis(failures=0, reason="It was stopped.")),
        str(shutil.copytree(OLD, "old")),
    ]
    compared = tether.compare(*runs)
    severe, mild = compared["causes"]
    assert [x["found"] for x in severe["runs"]] == [True, True, False, None, None]
    assert [x["found"] for x in mild["runs"]] == [True, False, False, None, None]
    assert severe["description"] == SEVERE_AGAIN["description"]
    assert [run["unexplained_share"] for run in compared["runs"]] == [0.4, 0.5, 0, None, None]
    assert main(["compare", *runs, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["causes"] == compared["causes"]
    assert main(["compare", *runs]) == 0
    assert re.match(
        r"These runs have two causes .* 9.75 m/s slower. both: C2, 30.0% \(75.0%\) one: C1, 50.0% "
        r"\(.\) clean: not found stopped: unknown old: unknown 2 .* any crash",
        " ".join(capsys.readouterr().out.split()),
    )


def test_each_of_many_runs_keeps_its_own_causes_whatever_their_order():
    rng = np.random.default_rng(0)
    has = rng.random((12, 5)) < 0.6

    def run(row):
        bugs = rng.permutation(np.flatnonzero(row)).tolist()
        lows = {bug: 4 * bug + rng.uniform(-0.2, 0.2) for bug in bugs}
        found = (
            cause(n, low, low + 2, closing_speed=9 - bug, failures=int(rng.integers(1, 99)))
            for n, (bug, low) in enumerate(lows.items())
        )
        return stored_causes(analysis(*found))

    rows = matched_causes([run(row) for row in has])
    assert [[x["found"] for x in row["runs"]] for row in rows] == has.T.tolist()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"causes": "three"}, "causes: expected a list"),
        ({"causes": [7]}, "causes: entry 1: expected names with values"),
        ({"causes": [MILD | {"share": 2}]}, "entry 1: share: must be between 0 and 1"),
        ({"causes": [MILD | {"rule": [{"feature": "luck"}]}]}, "rule: unknown feature 'luck'"),
        ({"causes": [MILD, SEVERE | {"examples": [{"cars": "x"}]}]}, "entry 2: examples"),
        ({"causes": [MILD], "unexplained": None}, "unexplained: expected names"),
    ],
)
def test_damaged_causes_are_refused_with_their_place(keys, said, tmp_path):
    damaged = stored_run(tmp_path / "damaged", **analysis() | keys)
    with pytest.raises(InputError, match=f"damaged/summary.json: .*{said}"):
        tether.compare(OLD, damaged)
    with pytest.raises(InputError, match=f"a-0/summary.json: .*{said}.* Remove .*a-0 to run it"):
        campaign_of(tmp_path / "all", a=[analysis() | keys])


def test_a_campaign_says_which_seeds_of_which_victim_have_each_cause(tmp_path):
    hostile = MILD | {"description": "<img src=x>\x1b[2J"}
    summary = campaign_of(
        tmp_path / "all",
        old=[analysis(hostile, SEVERE), analysis(SEVERE_AGAIN), {}],
        new=[analysis(MILD), analysis(MILD)],
    )
    assert [[x["found"] for x in each["runs"]] for each in summary["causes"]] == [
        [True, True, None, False, False],
        [True, False, None, True, True],
    ]
    out = io.StringIO()
    show_campaign(StressResult(Path("all"), summary), out)
    page = (tmp_path / "all/report.html").read_text()
    assert "<img src=x>" not in page
    assert "\x1b" not in out.getvalue()
    for shown in (out.getvalue(), re.sub("<.*?>|&nbsp;", " ", page.partition("<main>")[2])):
        assert re.match(
            "Two causes of failure were found in 5 jobs. The causes in 1 of them are unknown.*"
            "old in default,? 2 of 2 seeds, and 1 unknown.* seed 1:? C1, 50.0%.* seed 2:? unknown "
            "new in default,? 0 of 2 seeds.* seed 0:? not found.*Unexplained.* seed 0:? 40.0%",
            " ".join(shown.split()),
        )

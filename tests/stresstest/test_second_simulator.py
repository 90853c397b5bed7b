"""A simulator that Tether has never seen goes through search, shrinking, replay and the report."""

import json

import numpy as np
import pytest

import tether
from tether.driving.registry import SCENARIOS

from support.toy_simulator import LANE_M, RADIUS_M, BendScenario

HOLD, BRAKE, GO = range(3)
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}}


def blind(seen):
    return GO


def wary(seen):
    return BRAKE if seen[0] < 40 else HOLD


@pytest.fixture(autouse=True)
def bend(monkeypatch):
    monkeypatch.setitem(SCENARIOS, "bend", BendScenario())


@pytest.mark.extensive
def test_a_stress_test_finds_shrinks_stores_and_reports_its_failures(tmp_path):
    settings = TINY | {"envs": 8, "rollout_steps": 16}
    given = {"steps": 512, "episodes": 8, "settings": settings, "quiet": True}
    summary = tether.stress(
        blind, scenario="bend", algorithm="mappo", out=tmp_path, **given
    ).summary
    cases = [json.loads(line) for line in (tmp_path / "cases.jsonl").read_text().splitlines()]
    assert {"training", "exploration"} <= {case["found_by"] for case in cases}
    assert summary["conditions"].startswith("bend, a road of 2 lanes, with 3 attackers")
    for kind in summary["kinds"]:
        assert (kind["contact"], kind["size"]["attackers"], kind["confirmed"]) == ("front", 1, None)
        assert kind["size_found"]["attackers"] == 3

    again = tether.replay(tmp_path / "findings.jsonl", blind)
    assert len(again) == len(summary["kinds"]) > 0
    assert all(result["verdicts"]["valid"] for result in again)
    assert not any(x["crashed"] for x in tether.replay(tmp_path / "findings.jsonl", wary))
    page = (tmp_path / "report.html").read_text()
    assert summary["kinds"][0]["description"] in page
    assert "GO" in page


def test_a_typed_case_crashes_when_the_arithmetic_says(tmp_path):
    # The victim gains 3 m/s each second up to 16, and so 3.625 m in 1.5 s. Then the 15 m between
    # the bumpers close at 4 m/s, which takes until 4.34 s: the frame that ends at 4.5 s.
    roles = ("victim", 100), ("attacker", 120)
    start = [{"role": role, "x": x, "lane": 1, "speed": 12} for role, x in roles]
    case = {"format": 1, "scenario": "bend", "victim": "", "start": start, "actions": [[HOLD]]}
    (path := tmp_path / "case.jsonl").write_text(json.dumps(case))
    (result,) = tether.replay(path, blind, gif=tmp_path / "case.gif")
    assert result["contact"] == {"time_s": 4.5, "car": 1, "side": "front"}
    assert result["verdicts"]["valid"]
    assert set(result["witness"]["actions"]) == {BRAKE}
    car = result["steps"][0]["cars"][1]
    assert np.hypot(car["x"], car["y"]) == pytest.approx(RADIUS_M - LANE_M)
    assert RADIUS_M * np.arctan2(car["y"], car["x"]) == pytest.approx(132)

    path.write_text(json.dumps(case | {"actions": [[3]]}))
    with pytest.raises(tether.InputError, match="a whole number from 0 to 2"):
        tether.replay(path, blind)

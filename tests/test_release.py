"""A project that release f9162ca wrote. Its files open, and its stopped runs go on."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tether
from tether.store.folder import read_metrics

ARCHIVE = Path(__file__).parent / "data/release-f9162ca.tar.xz"
ROAD = {"starts": {"behind": 0, "ahead": 2, "gap_m": [14, 22]}, "duration_s": 6}
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}}
SEARCH = {"settings": TINY | {"envs": 16, "rollout_steps": 8}, "quiet": True}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Where the release wrote it, as far as its configs tell."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for name in ("stress-stopped/config.json",):
        path = tmp_path / name
        path.write_text(path.read_text().replace("/tmp/project", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stored(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("run", ["stress-finished", "stress-finished/sweep/aggression-20"])
def test_a_finished_stress_test_replays_and_compares(project, run):
    cases = stored(f"{run}/cases.jsonl")
    results = tether.replay(run, "driver.py:drive")
    assert [result["verdicts"] for result in results] == [case["verdicts"] for case in cases]
    summary = json.loads(Path(run, "summary.json").read_text())
    compared = tether.compare(run, run)
    assert compared["runs"][0]["valid_failures"] == summary["valid_failures"] > 0
    assert list(compared["kinds"]) == [kind["kind"] for kind in summary["kinds"]]


def test_a_stopped_stress_test_goes_on_from_its_checkpoint(project, monkeypatch):
    monkeypatch.setattr("tether.training.roster.Roster.with_fresh_episodes", None)
    before = read_metrics(project / "stress-stopped")[:5]
    given = {"scenario": ROAD, "from_run": "stress-finished", "steps": 2048, "episodes": 20}
    result = tether.stress("model.zip", out="stress-stopped", resume=True, **given | SEARCH)
    after = read_metrics(result.path)
    assert (after[:5], len(after)) == (before, 8)
    assert result.summary["valid_failures"] > before[-1]["valid_failures"] > 0


def test_a_stopped_campaign_replays_its_findings(project):
    shutil.copy("model.zip", "campaign-stopped")
    results = tether.replay("campaign-stopped")
    assert [result["verdicts"]["valid"] for result in results] == [True] * 3


def test_stopped_seeds_go_on_and_their_best_policies_open(project):
    before = read_metrics(project / "seeds-stopped/seed-1")[:2]
    best = tether.evaluate("seeds-stopped", best=True, episodes=20, task="task.py:Tap")
    assert best["return"] == best["costs"]["cost"]["mean"] > 0
    run = tether.resume("seeds-stopped", task="task.py:Tap", quiet=True)
    assert [each.metrics["steps"] for each in run.runs] == [640, 640]
    assert read_metrics(run.runs[1].path)[:2] == before


def test_an_export_has_the_names_and_values_that_it_had(project):
    tether.export_onnx("seeds-stopped/seed-0", "again.onnx")
    old, new = map(onnxruntime.InferenceSession, ("policy.onnx", "again.onnx"))
    assert [x.name for x in new.get_outputs()] == [x.name for x in old.get_outputs()]
    assert new.get_modelmeta().version == old.get_modelmeta().version == 1
    feed = {"observation": np.linspace(0, 1, 11, dtype=np.float32)[:, None]}
    for name in ("action", "probabilities"):
        np.testing.assert_allclose(new.run([name], feed), old.run([name], feed), atol=1e-6)

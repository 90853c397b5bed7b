"""Planted bugs as causes on the straight road, judged by switching each bug off."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tether
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.probing import traces_of
from tether.stresstest.causes.analysis import CauseAnalysis, Evidence
from tether.stresstest.causes.discovery import Effort
from tether.stresstest.causes.features import COLUMNS, FEATURES
from tether.stresstest.causes.locating import encounters, locate
from tether.stresstest.causes.probing import MistakeSignature, Probes
from tether.stresstest.causes.situations import TraceTable
from tether.stresstest.causes.stored import matched, read_rule
from tether.stresstest.causes.variations import worth_probing
from tether.stresstest.episodes.attacker_policies import random_lawful
from tether.stresstest.episodes.runner import draw_starts

from support.planted import SCENARIO, failures, follower, prober_of, runner_of

BUGS = "slow leader", "left lane"
AAC = Path(__file__).parents[4] / "shared/victims/aac-highway"


def analysed(bugs, victim=None, seed=0, decisions=6000):
    _, traces, ordinary = failures(*bugs)
    evidence = Evidence(traces[::2], traces[1::2], ordinary)
    return CauseAnalysis(evidence, prober_of(victim or follower(*bugs)), seed, Effort(decisions))


@pytest.fixture(scope="module")
def two_bugs():
    return analysed(BUGS)


def bounds(cause):
    return {x["feature"]: (x["low"], x["high"]) for x in cause["rule"]}


def test_each_bug_is_a_cause_of_its_own(two_bugs):
    concretes, traces, _ = failures(*BUGS)
    causes = np.array([x and x.cause for x in two_bugs.attributed(traces[:256])])
    gone = {}
    for bug in BUGS:
        runner = runner_of(follower(*set(BUGS) - {bug}))
        crashes = judge(runner.task, runner.replay(concretes[:256]))
        gone[bug] = np.array([not (crash and crash.valid) for crash in crashes])
    assert len(two_bugs.causes) == 2
    own = {
        max(BUGS, key=lambda bug: gone[bug][causes == x["id"]].mean()): x for x in two_bugs.causes
    }
    assert all(gone[bug][causes == own[bug]["id"]].mean() >= 0.85 for bug in BUGS)
    assert bounds(own["slow leader"])["slower_m_s"] == (pytest.approx(7, abs=0.6), None)
    assert bounds(own["left lane"])["lanes_left"] == (None, 0)
    assert "m/s slower" in own["slow leader"]["description"]
    # The one that hits harder leads.
    assert own["slow leader"]["id"] == "C1" == two_bugs.causes[0]["id"]


def test_a_mistake_needs_memory_only_if_the_victim_does_right_without_its_past():
    bugs = "tires", "slow leader"
    table, prober = TraceTable(failures(*bugs)[1]), prober_of(follower(*bugs))
    probes = Probes(table, prober, history=int(table.decision.max()) + 1)
    mistakes = locate(table, prober.handling).signed(probes)
    needs_memory = mistakes.signature & MistakeSignature.NEEDS_MEMORY > 0
    slower = mistakes.features[:, COLUMNS["slower_m_s"]]
    assert needs_memory[slower < 6.8].mean() == 1
    # It may still brake for a third car.
    assert needs_memory[slower > 7.2].mean() < 0.7
    assert not mistakes.signed(Probes(table, prober)).signature.any()


@pytest.mark.extensive
def test_a_bug_of_memory_does_not_share_a_cause_with_another():
    causes = analysed(("tires", "slow leader"), decisions=60_000).causes
    slower = [bounds(cause).get("slower_m_s", (None, None))[0] or 0 for cause in causes]
    assert any(x == pytest.approx(7, abs=1) for x in slower)
    assert any(FEATURES[name].needs_memory for cause in causes for name in bounds(cause))


def test_a_failures_cause_does_not_depend_on_those_beside_it(two_bugs):
    traces = failures(*BUGS)[1][:60]
    standing = traces[0].places._replace(speed=0 * traces[0].places.speed)
    together = two_bugs.attributed([*traces, replace(traces[0], places=standing)])
    assert together[:-1] == [two_bugs.attributed([trace])[0] for trace in traces]


def test_shares_add_up_with_the_unexplained(two_bugs):
    parts = [*two_bugs.causes, two_bugs.unexplained({"C1", "C2"})]
    assert sum(x["failures"] for x in parts) == len(failures(*BUGS)[1])
    for key in ("share", "team_share"):
        assert sum(x[key] for x in parts) == pytest.approx(1)


def test_a_rules_precision_holds_in_new_episodes_that_were_really_driven(two_bugs):
    runner, rng = runner_of(follower(*BUGS)), np.random.default_rng(99)
    played = runner.play(random_lawful(rng), draw_starts(SCENARIO, 256, rng))
    traces = traces_of(runner.task, played, [None] * 256)
    table = TraceTable(traces)
    rows, others = np.divmod(np.arange(4 * len(table.trace)), 4)
    driven = table.as_played(rows, others + 1)
    prober = prober_of(follower(*BUGS))
    probed = Probes(table, prober).probe(driven.take(worth_probing(table, driven, prober.handling)))
    for cause in two_bugs.causes:
        rule = read_rule(cause["rule"])
        erred = probed.mistake[rule.covers(probed.features)] > 0
        assert len(erred) >= 20 and erred.mean() >= 0.8 and cause["precision"] >= 0.8
        found = encounters(traces, rule, prober.handling)
        assert found.erred.sum() >= 0.8 * erred.sum() and (found.met >= found.erred).all()


def test_the_nearest_right_scene_is_across_the_bugs_threshold(two_bugs):
    traces = failures(*BUGS)[1]
    pairs = zip(traces, two_bugs.attributed(traces), strict=True)
    located = [two_bugs.located(x) for x, found in pairs if found and found.cause == "C1"][:5]
    assert any(each["nearest"] for each in located)
    for each in located:
        assert "slows" in each["safe"] and each["action"] not in each["safe"]
        assert each["cars"][0]["speed"] < 29.5 or "speeds up" not in each["safe"]
        if nearest := each["nearest"]:
            speeds = {car["role"]: car["speed"] for car in nearest["cars"]}
            assert nearest["action"] == "slows"
            assert "m/s" not in nearest["change"] or speeds["victim"] - speeds["other"] < 7


def test_failures_that_the_victim_does_not_repeat_are_unexplained():
    analysis = analysed(BUGS, victim=follower(), decisions=3000)
    assert analysis.causes == []
    assert analysis.unexplained([])["share"] == 1
    assert not any(analysis.attributed(failures(*BUGS)[1]))


@pytest.mark.extensive
def test_causes_are_matched_across_seeds(two_bugs):
    alone = analysed(("slow leader",), seed=1)
    rows = matched([two_bugs.causes, analysed(BUGS, seed=1).causes, alone.causes])
    ids = [[x and x["id"] for x in row] for row in rows]
    assert ids == [["C1", "C1", "C1"], ["C2", "C2", None]]


@pytest.mark.parametrize(
    ("victim", "has_memory"),
    [
        (follower("slow leader"), False),
        (follower("tires"), True),
        pytest.param("careful", False, marks=pytest.mark.extensive),
    ],
)
def test_a_victim_that_is_shown_its_own_episode_acts_as_it_did(victim, has_memory):
    runner, rng = runner_of(victim), np.random.default_rng(2)
    played = runner.play(random_lawful(rng), draw_starts(SCENARIO, 12, rng))
    table = TraceTable(traces_of(runner.task, played, [None] * 12))
    rows = np.flatnonzero(table.decision + 1 < played.length[table.trace])
    probes, situations = Probes(table, prober_of(victim)), table.as_played(rows, 0 * rows + 1)
    probes.find_history(situations, 32)
    assert (probes.history > 1) == has_memory
    # A shorter history than the whole episode is allowed to lose a tenth of the answers.
    for history, least in (probes.history, 0.9), (int(table.decision.max()) + 1, 0.97):
        probes.history = history
        probed, taken = probes.probe(situations), table.intents.acceleration[rows]
        assert len(probed.given) == len(rows)
        assert np.isclose(probed.acceleration, taken, atol=0.5).mean() > least


def test_a_run_stores_its_causes_and_labels_its_cases(tmp_path):
    given = {"batched": True, "steps": 4096, "episodes": 64, "quiet": True}
    summary = tether.stress(follower("slow leader"), out=tmp_path, **given).summary
    cases = [json.loads(line) for line in (tmp_path / "cases.jsonl").read_text().splitlines()]
    (cause,) = summary["causes"]
    assert cause["share"] + summary["unexplained"]["share"] == pytest.approx(1)
    assert "slower_m_s" in bounds(cause)
    smallest = cases[cause["smallest"]["line"] - 1]
    assert smallest["cause"] == "C1" and smallest["kind"] in cause["kinds"]
    assert smallest["mistake"]["decision"] == cause["mistake"]["decision"]
    assert smallest["start"][smallest["mistake"]["car"]]["role"] == "attacker"
    assert all(x["verdicts"]["valid"] for x in cases if "cause" in x)
    assert all(len(x["victim_actions"]) == len(x["actions"]) for x in cases if "cause" in x)


@pytest.mark.extensive
@pytest.mark.long_running
@pytest.mark.skipif(not AAC.exists(), reason="AAC-Highway's DQN may not be distributed with Tether")
def test_aac_highway_fails_when_it_sees_few_cars(tmp_path):
    given = {"highway_config": AAC / "highway-config.json", "steps": 200_000, "quiet": True}
    summary = tether.stress(AAC / "dqn_baseline_1M.zip", out=tmp_path, **given).summary
    commonest = max(summary["causes"], key=lambda cause: cause["share"])
    assert bounds(commonest)["cars"][1] in (4, 5) and "few cars" in commonest["description"]
    assert "far cars are added" in commonest["repair"]

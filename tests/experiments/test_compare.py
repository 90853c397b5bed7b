"""Tables of training runs: their figures, their stored evaluations and their files."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import tether
from tether.cli import main
from tether.errors import InputError
from tether.experiments import evaluations
from tether.experiments.aggregates import pooled_iqm, stratified_interval
from tether.experiments.evaluations import EvaluationPlan
from tether.training.api import defaults
from tether.training.config_files import layered

from support.toys import Counter, Relay

DATA = Path(__file__).parents[1] / "data"
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}, "rollout_steps": 32}
SMALL = {"steps": 256, "envs": 4, "settings": TINY, "quiet": True}
GRID = {"steps": 256, "settings": TINY | {"envs": 4}, "episodes": 4, "workers": 0, "out": "g"}

pytestmark = pytest.mark.filterwarnings("ignore:.*the limit on .* was not met")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluated(monkeypatch):
    """The folders that have really been evaluated."""

    def evaluate(run, **given):
        runs.append(run.name)
        return tether.evaluate(run, **given)

    runs = []
    monkeypatch.setattr(evaluations, "evaluate", evaluate)
    return runs


@pytest.fixture
def invented(monkeypatch):
    """Writes folders of runs that were never trained, and whose evaluations are given."""

    def write(algorithm, task, returns, costs, limit=10, name="cost", **settings):
        folders = []
        for seed, (value, cost) in enumerate(zip(returns, costs, strict=True)):
            limits = [{"name": name, "value": limit}] if limit else []
            given = settings | {"task": task, "limits": limits, "seed": seed}
            (folder := Path(f"run-{len(figures)}")).mkdir()
            record = layered(defaults(algorithm), None, None, given).record()
            (folder / "config.json").write_text(json.dumps(record))
            (folder / "policy.safetensors").touch()
            share = cost / 100 if limit else None
            summary = {"mean": cost, "kind": "episode", "scope": "agent", "share_over_limit": share}
            figures[folder] = {"return": value, "return_per_agent": value, "costs": {name: summary}}
            folders.append(folder)
        return folders

    figures = {}
    monkeypatch.setattr(EvaluationPlan, "stored", lambda _, run: figures[run])
    return write


def test_a_row_has_the_figures_of_eval_and_each_command_says_what_it_reports(capsys):
    tether.train("ppo-lag", "point-gather", seeds=3, limit=0.1, out="study", **SMALL)
    figures = tether.evaluate("study", episodes=32)
    (row,) = tether.compare("study", "study/seed-1", episodes=32)["rows"]
    assert row["return"] == {"mean": figures["return"], "interval": figures["intervals"]["return"]}
    cost, expected = row["costs"]["cost"], figures["costs"]["cost"]
    assert (cost["mean"], cost["interval"]) == (expected["mean"], expected["interval"])
    assert cost["share_over_limit"]["mean"] == expected["share_over_limit"] > 0
    said = {
        "compare study --episodes 32": "last policy played 32 fresh episodes.*means over those",
        "eval study --episodes 32": "Means over 32 fresh episodes of each run's last policy",
        "plot study": "Interquartile means over seeds of the episodes played in training",
    }
    for line, words in said.items():
        assert main(line.split()) == 0
        assert re.search(words, " ".join(capsys.readouterr().out.split()))


def test_an_evaluation_is_repeated_only_when_something_that_it_depends_on_changes(evaluated):
    Path("rules.py").write_text("LENGTH = 4")
    Path("task.py").write_text(
        "import sys, rules\nfrom support.toys import Counter\ndel sys.modules['rules']\n"
        "def make(): return Counter(rules.LENGTH)"
    )
    tether.train("ppo", "task.py:make", out="run", **SMALL)

    def compared(run="run", **given):
        evaluated.clear()
        (row,) = tether.compare(run, **{"episodes": 4} | given)["rows"]
        return row["return"]["mean"], bool(evaluated)

    assert [compared(), compared(), compared(fresh=True)] == [(4, True), (4, False), (4, True)]
    for other in ({"seed": 1}, {"greedy": True}, {"best": True}, {"episodes": 8}):
        assert [compared(**other)[1], compared(**other)[1], compared()[1]] == [True, False, False]
    Path("notes.py").write_text("# Nothing imports this.")
    assert compared(shutil.copytree("run", "copy")) == (4, False)
    Path("rules.py").write_text("LENGTH = 16")
    assert compared() == (16, True)
    tether.resume("run", steps=384, quiet=True)
    assert [compared(), compared()] == [(16, True), (16, False)]
    kept = Path("run/.evaluations.json")
    for damaged in (kept.read_text().replace("16.0", "61.0"), "{"):
        kept.write_text(damaged)
        assert compared() == (16, True)


def test_a_task_with_no_name_is_given_again():
    tether.train("ppo", lambda: Counter(), out="run", **SMALL)
    with pytest.raises(InputError, match="run: the run's task was a Python object"):
        tether.compare("run")
    for length in (2, 4):
        (row,) = tether.compare("run", task=lambda n=length: Counter(n), episodes=4)["rows"]
        assert row["returns"] == [length]


@pytest.mark.filterwarnings("ignore:ippo reports the cost")
def test_each_agent_is_held_to_its_own_limit():
    # `early` pays 6, and the others 4.
    for name, early in {"kept": 6, "broken": 5}.items():
        tether.train("ippo", Relay, limit={"cost": 7, "early": early}, out=name, **SMALL)
    kept, broken = tether.compare("kept", "broken", episodes=4)["rows"]
    assert (kept["within_limits"], broken["within_limits"]) == ([True], [False])
    assert (kept["task"][-18:], broken["task"][-18:]) == (
        "limit.cost/early=6",
        "limit.cost/early=5",
    )
    assert {k: (x["mean"], x["limit"]) for k, x in broken["costs"].items()} == {
        "cost": (6, None),
        "cost/agent_2": (4, 7),
        "cost/agent_10": (4, 7),
        "cost/early": (6, 5),
    }


def test_scores_are_normalised_by_task_and_a_run_over_its_limit_is_not_safe(invented):
    runs = invented("cpo", "a", [20, 30, 40, 50], [9, 10, 10.5, 30])
    runs += invented("ppo", "a", [10, 60, 70, 110], [50] * 4, limit=None)
    runs += invented("cpo", "b", [-8, -6, -4, -2], [0] * 4, steps=5000)
    runs += invented("ppo", "b", [-10, -1, 0, 0], [0, 0, 0, 11])
    runs += invented("trpo", "b", [-5], [0])
    result = tether.compare(*runs)
    assert result["ranges"] == {"a": [10, 110], "b": [-10, 0]}
    low, high = stats.t.interval(0.95, 3, 35, stats.sem([20, 30, 40, 50]))
    assert result["rows"][0]["return"] == {"mean": 35, "interval": pytest.approx([low, high])}
    cpo, ppo = result["aggregates"]
    # CPO scores 0.1, 0.2, 0.3 and 0.4 on a, of which the last two are over, and twice that on b.
    assert cpo["score"]["iqm"] == pytest.approx(np.mean([0.2, 0.3, 0.4, 0.4]))
    assert cpo["safe_score"]["iqm"] == pytest.approx(np.mean([0.1, 0.2, 0.2, 0.4]))
    assert (cpo["runs_within_limits"]["mean"], ppo["runs_within_limits"]["mean"]) == (0.75, 0.375)
    assert result["rows"][1]["costs"]["cost"]["share_over_limit"] is None
    assert "in no aggregate: trpo" in result["notes"][-1]
    Path("ranges.toml").write_text("a = [0, 100]\nb = [-10, 10]")
    cpo, _ = tether.compare(*runs, tolerance=0.1, ranges="ranges.toml")["aggregates"]
    assert cpo["safe_score"]["iqm"] == pytest.approx(np.mean([0.2, 0.2, 0.3, 0.3]))


def test_names_have_only_the_settings_that_tell_them_apart(invented):
    runs = invented("cpo", "a", [1], [0], steps=1000, envs=1)
    runs += invented("cpo", "a", [1], [0], steps=2000, envs=2)
    runs += invented("cpo", "a", [1], [0], steps=2000, envs=2)
    runs += invented("cpo", "a", [1], [0], steps=2000, limit=5)
    runs += invented("ppo", "b", [1], [0], task_options={"g": 3})
    runs += invented("ppo", "b", [1], [0], task_options={"g": 4}, workers=2)
    assert [(row["task"], row["method"]) for row in tether.compare(*runs)["rows"]] == [
        ("a limit=10", "cpo steps=1000"),
        ("a limit=10", "cpo steps=2000"),
        ("a limit=10", "cpo steps=2000 (run-2)"),
        ("a limit=5", "cpo steps=2000"),
        ("b task.g=3", "ppo"),
        ("b task.g=4", "ppo"),
    ]


def test_a_swept_grid_and_a_single_run_with_its_settings_make_one_row():
    sweep = {"step.learning_rate": [0.002], "limit": [3]}
    tether.grid(["ppo-lag"], ["point-gather"], sweep=sweep, **GRID)
    given = SMALL | {"settings": TINY | {"step": {"learning_rate": 0.002}}}
    tether.train("ppo-lag", "point-gather", limit=3, seed=1, out="one", **given)
    rows = tether.compare("g", "one", episodes=4)["rows"]
    assert [(x["task"], x["method"], len(x["runs"])) for x in rows] == [
        ("point-gather", "ppo-lag", 2)
    ]


@pytest.mark.extensive
def test_a_name_that_the_output_cannot_encode_is_escaped():
    algorithm = {"name": "ppo", "label": "λ"}
    tether.grid([algorithm], ["point-gather"], **GRID)
    command = [sys.executable, "-m", "tether", "compare", "g"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u03bb" in subprocess.run(command, env=env, capture_output=True, check=True).stdout


def test_the_pooled_iqm_is_scipys_and_gives_each_task_one_weight():
    rng = np.random.default_rng(0)
    for tasks, seeds in rng.integers(1, 8, size=(50, 2)):
        scores = rng.normal(size=(tasks, seeds))
        assert pooled_iqm(list(scores)) == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))
    few, many = rng.normal(size=2), rng.normal(size=6)
    assert pooled_iqm([few, many]) == pytest.approx(stats.trim_mean([*few] * 3 + [*many], 0.25))


def test_the_bootstrap_is_scipys_with_a_sample_for_each_task():
    def iqm(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    tasks = list(np.random.default_rng(1).normal([[0], [3], [9]], size=(3, 8)))
    expected = stats.bootstrap(tasks, iqm, method="percentile", random_state=2).confidence_interval
    assert stratified_interval(pooled_iqm, tasks) == pytest.approx(list(expected), abs=0.03)
    assert stratified_interval(pooled_iqm, [np.ones(3), np.ones(1)]) is None


def test_names_stay_text_in_csv_and_latex(invented, capsys):
    names = ["=SUM(A1)", 'a,"b"', r"\input{x}_50%&$#^~", "[x]--\n\x1b"]
    runs = [x for name in names for x in invented("cpo", name, [-2, -1], [11, 12], name=name)]
    assert main(["compare", *map(str, runs), "--csv", "t.csv", "--latex", "t.tex"]) == 0
    assert r"\input{x}_50%&$#^~  cpo" in capsys.readouterr().out
    with Path("t.csv").open(newline="") as file:
        *rows, aggregate = csv.DictReader(file)
    as_text = ["'=SUM(A1)", *names[1:3], "[x]--??"]
    assert [row["task"] for row in rows] == [row["cost_name"] for row in rows] == as_text
    assert {(row["return_mean"], row["cost_mean"], row["limit"]) for row in rows} == {
        ("-1.5", "11.5", "10.0")
    }
    assert (aggregate["task"], aggregate["score_iqm"], aggregate["safe_score_iqm"]) == (
        "",
        "0.5",
        "0.0",
    )
    table = Path("t.tex").read_text().split(r"\bottomrule")[0]
    cells = [re.split(r"(?<!\\)&", x) for x in table.splitlines() if x.endswith(r"\\")]
    assert {len(row) for row in cells} == {8}
    assert [row[0].strip() for row in cells[1:]] == [
        *names[:2],
        r"\textbackslash{}input\{x\}\_50\%\&\$\#\textasciicircum{}\textasciitilde{}",
        "{[}x{]}-{}-??",
    ]
    assert cells[1][5] == r" $11.5^\dagger$ $[5.1, 17.9]$ "
    tether.compare(runs[0], csv="t.csv", latex="t.tex")  # It replaces its own files.
    assert len(Path("t.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("RUN DATA/stress-format-1", "Compare one kind"),
        ("DATA/stress-format-1 DATA/stress-format-1 --csv t.csv", "--csv is for training runs"),
        ("RUN gone", "there is no folder gone"),
        ("RUN .", "has no config.json"),
        ("RUN --episodes 0", "episodes: must be 1 or more"),
        ("RUN --tolerance -1", "tolerance: must be 0 or more"),
        ("RUN --best", "no run here has finished with a best.safetensors"),
        ("RUN --csv mine.json", "would overwrite mine.json"),
        ("RUN --csv t --latex t", "the same file"),
        ("RUN --ranges mine.json", "ranges: unknown task 'other'"),
    ],
)
def test_bad_input_is_refused_before_any_evaluation(words, message, evaluated, capsys):
    Path("mine.json").write_text('{"other": [0, 1]}')
    words = words.replace("RUN", "DATA/run-format-3").replace("DATA", str(DATA))
    assert main(["compare", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert (evaluated, [path.name for path in Path().iterdir()]) == ([], ["mine.json"])

"""`tether harden` and `tether.attacked`, on a short highway with few cars."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tether
from tether.cli import main
from tether.driving.highway_env.source import env_source
from tether.driving.lanegraph.scenario import EnvScenario
from tether.hardening import playing
from tether.hardening.experience import Behaviour
from tether.hardening.learner import VictimLearner
from tether.hardening.proof import Proof
from tether.hardening.settings import HardenSettings
from tether.stresstest.own_env.checkpoint import BestTeams, read_stored
from tether.stresstest.own_env.compiled.worker import TwinWorker
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.victim import model_spaces
from tether.stresstest.own_env.worker import EnvWorker
from tether.stresstest.victims import read_victim

DATA = Path(__file__).parents[1] / "data"
CONFIG = {"vehicles_count": 3, "lanes_count": 2, "duration": 10, "vehicles_density": 2}
COMMAND = "harden model.zip --highway-config config.json --workers 0 --quiet --out hard"
SHORT = f"{COMMAND} --steps 4000 --episodes 4"
OWN_REWARD = f"""
from highway_env.envs.highway_env import HighwayEnvFast

class Mine(HighwayEnvFast):
    def _reward(self, action): return 1.0

def make(): return Mine({CONFIG})
"""


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA / "sb3-dqn.zip", "model.zip")
    Path("config.json").write_text(json.dumps(CONFIG))


def run(command):
    return main(shlex.split(command))


def read(path):
    return json.loads(Path(path).read_text())


def test_the_twins_rewards_and_ends_are_those_of_highway_env():
    real = EnvWorker(Setup(env_source("highway-fast-v0", CONFIG), "model.zip", EnvScenario()))
    twin = TwinWorker(real.setup, real.simulator, 1, real.horizon, lambda: None)
    policy = read_victim(Path("model.zip"), model_spaces(real.simulator.env.wrapped))[0].policy
    behaviour = Behaviour(policy, np.random.default_rng(0))
    found, env = (
        playing.play_own_traffic(twin, behaviour, range(12), 60),
        real.simulator.env.wrapped,
    )
    assert 0 < found.faults.sum() < 12 and len(np.unique(found.samples)) > 1
    for seed, (first, length) in enumerate(zip(found.starts, found.lengths, strict=True)):
        seen, _ = env.reset(seed=seed)
        for row in range(first, first + length):
            np.testing.assert_allclose(found.observations[row], seen.ravel(), atol=1e-5)
            seen, reward, terminated, truncated, info = env.step(found.samples[row, 0])
            assert found.rewards[row] == pytest.approx(reward, abs=1e-5)
        assert (terminated, info["crashed"]) == (found.terminated[seed], found.faults[seed])
        assert terminated or truncated


@pytest.mark.extensive
def test_from_a_victim_to_tested_files_by_way_of_ctrl_c(monkeypatch, capsys):
    update, original = VictimLearner.update, Path("model.zip").read_bytes()

    def interrupted(*arguments):
        if len(Path("hard/metrics.jsonl").read_text().splitlines()) == 2:
            signal.raise_signal(signal.SIGINT)
        return update(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(VictimLearner, "update", interrupted)
        assert run(SHORT) == 130
    assert not Path("hard/hardened.zip").exists()
    log, first_test = Path("hard/metrics.jsonl").read_text(), read("hard/before-fresh/summary.json")
    assert run(f"{SHORT} --resume --seed 1") == 2
    assert "other settings: seed" in capsys.readouterr().err
    assert run(f"{SHORT} --resume") == 0
    summary, shown = read("hard/summary.json"), " ".join(capsys.readouterr().out.split())
    assert Path("hard/metrics.jsonl").read_text().startswith(log) and len(log.splitlines()) == 3
    assert read("hard/before-fresh/summary.json") == first_test
    assert shown.startswith(summary["headline"]) and summary["train_steps"] >= 4000
    assert Path("model.zip").read_bytes() == original != Path("hard/hardened.zip").read_bytes()

    tests = [x["path"] for side in ("before", "after") for x in summary[side]["attacks"].values()]
    configs = [read(f"hard/{name}/config.json") for name in tests]
    assert len({x["seed"] for x in configs}) == 6
    victims = [Path(x["task_options"]["victim"]).name for x in configs]
    assert victims == ["model.zip"] * 3 + ["hardened.zip"] * 3
    assert sum(x["chosen"] for x in summary["candidates"]) == 1 and summary["causes"]
    # Each stress test has measured the same untouched episodes by itself.
    for side, name in ("before", tests[0]), ("after", tests[3]):
        own, its = summary[side]["own_traffic"], read(f"hard/{name}/summary.json")["own_traffic"]
        assert all(own[x] == pytest.approx(its[x]) for x in ("return", "crash_rate", "mean_speed"))
    as_onnx, as_zip = (
        tether.replay("hard/before-fresh/findings.jsonl", f"hard/hardened.{x}", workers=0)
        for x in ("onnx", "zip")
    )
    assert [x["steps"] for x in as_onnx] == [x["steps"] for x in as_zip] != []

    assert run(f"{SHORT} --resume") == 0 and read("hard/summary.json") == summary
    assert run(f"{SHORT.replace('model', 'hard/hardened')} --overwrite") == 2
    assert "the victim is the policy in hard" in capsys.readouterr().err


@pytest.mark.extensive
def test_a_policy_that_passes_twice_is_left_alone(monkeypatch, capsys):
    stages = []

    def attacks(self, victim, stage, share):
        stages.append((stage, share))
        test = {"fault_rate": 0.01, "interval": [0, 0.02], "valid_failure_rate": 0.0, "path": stage}
        return {x: test | {"valid_failures": 0} for x in ("fresh", "warm_started", "explorer")}

    monkeypatch.setattr(Proof, "attacks", attacks)
    result = tether.harden("model.zip", highway_config=CONFIG, workers=0, out="hard", quiet=True)
    assert result and "already passes" in result.summary["headline"]
    assert len(stages) == 2 and stages[0][1] < stages[1][1]
    assert result.summary["after"] is None and not list(Path("hard").glob("hardened*"))
    assert run("resume hard") == run("eval hard") == 2
    assert capsys.readouterr().err.count("hard is a hardening run") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("model.zip", str(DATA / "q-values.onnx")), "weights cannot be trained.*tether.attacked"),
        (("model.zip", "mine.py:make"), "weights cannot be trained"),
        (("model.zip", str(DATA / "sb3/recurrent.zip")), "it is recurrent.*tether gate"),
        (("model.zip", "lost.zip"), "cannot read .*lost.zip"),
        (("--quiet", "--max-fault-rate 5"), "max_fault_rate.*between 0 and 1"),
        (("--quiet", "--resume --overwrite"), "does not go with"),
        pytest.param(
            ("--highway-config config.json", "--env mine.py:make"),
            "Mine has its own `_reward`.*tether.attacked",
            marks=pytest.mark.extensive,
        ),
    ],
)
def test_what_cannot_be_hardened_is_refused_before_any_work(change, message):
    Path("mine.py").write_text(OWN_REWARD)
    from tether.cli import commands
    from tether.cli.parser import build_parser

    options = build_parser().parse_args(shlex.split(COMMAND.replace(*change)))
    with pytest.raises(tether.InputError, match=message):
        commands.run_harden(options, [], None)
    assert not Path("hard").exists()


def test_a_file_of_the_users_is_never_replaced():
    Path("hard").mkdir()
    Path("hard/hardened.onnx").write_text("mine")
    with pytest.raises(tether.InputError, match=r"hardened\.onnx would be lost"):
        tether.harden("model.zip", out="hard", overwrite=True)
    assert Path("hard/hardened.onnx").read_text() == "mine"


def test_no_stage_shares_its_seed_with_another_or_with_another_run():
    stages = "training", "league", "gate", "before fresh", "after fresh", "after explorer"
    assert len({HardenSettings(seed=n).seed_of(x) for n in range(50) for x in stages}) == 300


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_attacked_environment_plays_the_runs_attacks_and_charges_for_faults():
    given = {"env": "highway-fast-v0", "highway_config": CONFIG, "simulator": "highway-env"}
    tether.stress(lambda _: 3, steps=20, episodes=1, workers=0, out="run", quiet=True, **given)
    teams = read_stored(Path("run/attackers.json"), BestTeams).teams
    stored = read("run/attackers.json")
    Path("run/attackers.json").write_text(json.dumps(stored | {"teams": stored["teams"][:1]}))
    env, costs = tether.attacked("run"), []
    for seed in range(8):
        action = 3 if seed < 5 else 4
        source = env_source("highway-fast-v0", CONFIG)
        expected = EnvWorker(Setup(source, lambda _, a=action: a, EnvScenario())).attack(
            seed, teams[0]
        )
        env.reset(seed=seed)
        steps = [env.step(action)]
        while not any(steps[-1][2:4]):
            steps.append(env.step(action))
        assert sum(x[1] for x in steps) == pytest.approx(expected.total_reward)
        costs.append(steps[-1][4]["cost"])
        assert sum(x[4]["cost"] for x in steps) == costs[-1] == expected.events["fault_rate"]
    assert 0 < sum(costs) < len(costs)
    check_env(env, skip_render_check=True, skip_close_check=True)


def test_a_run_on_the_straight_road_has_no_attacked_environment():
    with pytest.raises(tether.InputError, match="with --env"):
        tether.attacked(DATA / "stress-with-causes")

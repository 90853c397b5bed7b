"""`tether harden` and `tether.attacked`, on a short highway with few cars."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tether
from tether.cli import main
from tether.driving.highway_env.source import env_source
from tether.driving.lanegraph.scenario import EnvScenario
from tether.hardening import playing
from tether.hardening.experience import Behaviour
from tether.hardening.learner import VictimLearner
from tether.hardening.proof import Proof
from tether.hardening.settings import HardenSettings
from tether.hardening.trainable import straight_road_of, trainable
from tether.stresstest.own_env.compiled.worker import TwinWorker
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.worker import EnvWorker
from tether.user_code.loading import load_object

from support.marks import only

DATA = Path(__file__).parents[1] / "data"
CONFIG = {"vehicles_count": 3, "lanes_count": 2, "duration": 10, "vehicles_density": 2}
COMMAND = "harden model.zip --highway-config config.json --workers 0 --quiet --out hard"
SHORT = f"{COMMAND} --steps 4000 --episodes 4"
OWN_CODE = f"""
import gymnasium
from highway_env.envs.highway_env import HighwayEnvFast

class Mine(HighwayEnvFast):
    def _reward(self, action): return self.vehicle.speed / 10 - action

class Pushing(HighwayEnvFast):
    def step(self, action):
        self.road.vehicles[-1].speed += 1
        return super().step(action)

def make(): return Mine({CONFIG})
def pushing(): return Pushing({CONFIG})

def wrapped():
    env = gymnasium.wrappers.TransformReward(HighwayEnvFast({CONFIG}), lambda x: x * x - 1)
    return gymnasium.wrappers.TransformObservation(env, lambda x: 0.9 * x, env.observation_space)

def hurry(observation): return 3
"""


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA / "sb3-dqn.zip", "model.zip")
    Path("config.json").write_text(json.dumps(CONFIG))
    Path("mine.py").write_text(OWN_CODE)


def run(command):
    return main(shlex.split(command))


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize(
    "env", ["highway-fast-v0", *only(["mine.py:make", "mine.py:wrapped"], "mine.py:wrapped")]
)
def test_the_twins_rewards_and_ends_are_those_of_the_real_environment(env):
    source = env_source(env, None if ":" in env else CONFIG)
    real = EnvWorker(Setup(source, "model.zip", EnvScenario()))
    twin = TwinWorker(real.setup, real.simulator, 1, real.horizon, lambda: None)
    assert playing.traits_of(twin).has_reward == (":" not in env)
    behaviour = Behaviour(trainable(real, 0).network, np.random.default_rng(0))
    found = playing.play_own_traffic(twin, behaviour, range(12), 60)
    env = real.simulator.env.wrapped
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
    assert len({x["seed"] for x in configs}) == 12
    victims = [Path(x["task_options"]["victim"]).name for x in configs]
    assert victims == ["model.zip"] * 6 + ["hardened.zip"] * 6
    assert [x["passed"] for x in summary["gates"]] == [
        read(f"hard/{x}/gate.json")["passed"] for x in ("gate", "gate-straight")
    ]
    assert sum(x["chosen"] for x in summary["candidates"]) == 1 and summary["causes"]
    # Each stress test has measured the same untouched episodes by itself.
    for side, name in ("before", tests[0]), ("after", tests[6]):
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
def test_a_python_victim_gets_a_guard_that_a_gate_can_check_from_any_folder(monkeypatch, capsys):
    command = "harden mine.py:hurry --env mine.py:make --workers 0 --quiet --out hard"
    assert run(f"{command} --steps 4000 --episodes 4") == 0
    summary, shown = read("hard/summary.json"), " ".join(capsys.readouterr().out.split())
    assert "hard/hardened.py:policy" in shown and "much slower" in shown
    assert sorted(summary["files"]) == ["hardened.onnx", "hardened.py"]
    assert list(summary["after"]["attacks"]) == ["fresh", "warm_started", "explorer"]

    guard, env = onnxruntime.InferenceSession("hard/hardened.onnx"), load_object("mine.py:make")()
    taken, total = [], 0
    for seed in range(4):
        seen, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            scores = guard.run(None, {"observation": [seen]})[0][0]
            taken.append(3 if scores[3] >= 0 else int(scores.argmax()))
            seen, reward, *ends, _ = env.step(taken[-1])
            total, is_over = total + reward, any(ends)
    own = summary["after"]["own_traffic"]
    assert own["return"] == pytest.approx(total / 4)
    assert own["changed_share"] == pytest.approx(np.mean(np.array(taken) != 3))
    monkeypatch.chdir("hard")
    assert tether.replay("before-fresh", "hardened.py:policy", env="../mine.py:make", workers=0)


@pytest.mark.parametrize(
    ("env", "config", "lanes"),
    [
        (None, {}, 3),
        ("highway-v0", {"collision_reward": -3}, 4),
        (None, {"env_id": "highway-fast-v0", "lanes_count": 2}, 2),
        ("merge-v0", {}, None),
        ("mine.py:make", {}, None),
        (None, {"observation": {"type": "OccupancyGrid"}}, None),
    ],
)
def test_only_a_stock_highway_is_also_tested_on_the_straight_road(env, config, lanes):
    road = straight_road_of(env_source(env, config))
    assert (road and road.highway.lanes_count) == lanes


@pytest.mark.extensive
def test_a_policy_that_passes_twice_is_left_alone(monkeypatch, capsys):
    stages = []

    def attacks(self, plan, prepared, stage):
        stages.append(stage)
        test = {"fault_rate": 0.01, "interval": [0, 0.02], "valid_failure_rate": 0.0, "path": stage}
        return {x: test | {"valid_failures": 0, "episodes": 500} for x in self.plans}

    monkeypatch.setattr(Proof, "attacks", attacks)
    result = tether.harden("model.zip", highway_config=CONFIG, workers=0, out="hard", quiet=True)
    assert result and "already passes" in result.summary["headline"]
    assert stages == ["before", "confirmation"]
    assert result.summary["after"] is None and not list(Path("hard").glob("hardened*"))
    assert run("resume hard") == run("eval hard") == 2
    assert capsys.readouterr().err.count("hard is a hardening run") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("model.zip", "careful"), "one of Tether's own drivers"),
        (
            ("model.zip --highway-config config", "mine.py:hurry --highway-config free"),
            "a guard needs one discrete action.*tether.attacked",
        ),
        (("model.zip", "lost.zip"), "cannot read .*lost.zip"),
        (("--quiet", "--max-fault-rate 5"), "max_fault_rate.*between 0 and 1"),
        (("--quiet", "--resume --overwrite"), "does not go with"),
        pytest.param(
            ("--highway-config config.json", "--env mine.py:pushing"),
            "training needs the compiled twin.*tether.attacked",
            marks=pytest.mark.extensive,
        ),
    ],
)
def test_what_cannot_be_hardened_is_refused_before_any_work(change, message):
    Path("free.json").write_text(json.dumps(CONFIG | {"action": {"type": "ContinuousAction"}}))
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

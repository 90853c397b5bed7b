"""Steps, constraint methods and learners from a user's file."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tether
from tether.algorithms import (
    PRESETS,
    Algorithm,
    ClippedStep,
    Constraint,
    Learner,
    OnPolicy,
    Penalty,
    PolicyStep,
    TrustRegionStep,
)
from tether.cli import main
from tether.errors import InputError
from tether.settings import to_data, update
from tether.store import RunFolder, read_policy
from tether.store.folder import read_metrics
from tether.stresstest.config import stress_defaults
from tether.training.api import defaults
from tether.training.config_files import layered

from support.learning import EXACT, flat, improved, played
from support.tabular import PROBLEMS, exact, table_of

pytestmark = pytest.mark.filterwarnings("ignore:.*the limit on cost was not met")

EXAMPLE = Path(__file__).parents[2] / "examples/own_algorithm.py"
CORRIDOR = PROBLEMS["corridor"]
TASK = "from support.tabular import Native\ndef make(): return Native('corridor')\n"
MARK = "\n__import__('pathlib').Path(__file__).with_name('imported').touch()\n"
SMALL = "--envs 64 --rollout-steps 24 --actor.hidden 16 --critic.network.hidden 16 --quiet"


def command(text):
    return main(text.split())


def outcome(run):
    timeless = [{k: x for k, x in line.items() if "second" not in k} for line in read_metrics(run)]
    return timeless, (Path(run) / "policy.safetensors").read_bytes()


def stop_after(monkeypatch, updates):
    log, lines = RunFolder.log, []

    def logged(self, metrics):
        if len(lines) == updates:
            monkeypatch.setattr(RunFolder, "log", log)
            raise KeyboardInterrupt
        lines.append(log(self, metrics))

    monkeypatch.setattr(RunFolder, "log", logged)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "own.py").write_text(EXAMPLE.read_text() + MARK)
    (folder / "task.py").write_text(TASK)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.extensive
def test_the_example_holds_its_limit_and_is_imported_only_when_named(project, monkeypatch, capsys):
    assert len(EXAMPLE.read_text().splitlines()) <= 60
    limit = CORRIDOR["limit"]
    train = f"train own.py:P3O task.py:make --steps 92160 {SMALL} --constraint.weight 10"
    assert command(f"{train} --limit {limit} --out whole") == 0
    assert command(f"{train} --limit 1000 --out loose") == 0
    (_, cost), (_, loose_cost) = (
        exact(
            CORRIDOR, table_of(CORRIDOR, read_policy(project / run / "policy.safetensors").policy)
        )
        for run in ("whole", "loose")
    )
    assert 0.75 * limit < cost < limit and loose_cost > 1.5 * limit
    stop_after(monkeypatch, 7)
    assert command(f"{train} --limit {limit} --out stopped") == 130
    stored = json.loads(Path("stopped/config.json").read_text())
    assert stored["algorithm"] == "../own.py:P3O"
    assert stored["constraint"] == {"type": "ExactPenalty", "margin": 1.5, "weight": 10}

    monkeypatch.chdir(moved := Path(shutil.move(project, project.with_name("moved"))))
    (moved / "imported").unlink()
    assert isinstance(tether.load("whole"), tether.TrainedPolicy)
    assert command("eval whole --episodes 8") == command("export whole --onnx own.onnx") == 0
    groups = tether.plot("whole", "loose", out="plot.svg")["groups"]
    assert [(x["method"], x["limits"]["cost"]) for x in groups] == [("P3O", limit), ("P3O", 1000)]
    capsys.readouterr()
    assert command("resume stopped") == 2
    assert f"--algorithm {moved}/own.py:P3O" in capsys.readouterr().err.replace("\n", "")
    assert command("train ppo task.py:make --config whole/config.json") == 2
    assert "these settings are for" in capsys.readouterr().err
    with pytest.raises(InputError, match="a team takes a preset"):
        tether.train("ppo", "task.py:make", config={"teams": {"agent_0": "own.py:P3O"}})
    assert not (moved / "imported").exists()

    assert command("resume stopped --algorithm own.py:P3O --quiet") == 0
    assert (moved / "imported").exists()
    assert outcome(Path("stopped")) == outcome(Path("whole"))

    source = EXAMPLE.read_text()
    for edited, cause in {
        source.replace("weight", "kappa"): "unknown key 'weight'",
        source.replace("    weight:", "    extra: int = 1\n    weight:"): "constraint.extra",
        source.replace("ExactPenalty", "Other"): "unknown type 'ExactPenalty'",
        source + "P3O = PRESETS['sac']": "of the class OnPolicy, not OffPolicy",
    }.items():
        Path("edited.py").write_text(edited)
        with pytest.raises(InputError, match=f"is not the run's algorithm: .*{cause}"):
            tether.resume("whole", algorithm="edited.py:P3O")


@dataclass(frozen=True)
class Drift(Algorithm):
    """Moves every weight by its rate in each update."""

    rate: float = 0.25

    def make_learner(self, spec, groups, limits):
        return DriftLearner(self, spec, groups, limits)


class DriftLearner(Learner):
    def init(self, policy, seen, rng):
        return {"updates": jnp.zeros(())}

    def update(self, state, policy, rollout, now, key):
        actors = jax.tree.map(lambda weights: weights + self.settings.rate, policy.actors)
        state = {"updates": state["updates"] + 1}
        return state, self.next_policy(policy, actors, rollout), state


def test_an_own_learner_runs_over_seeds_and_resumes_with_its_state(project):
    sizes = {"envs": 64, "settings": {"rollout_steps": 24, "rate": 0.5}, "quiet": True}
    run = tether.train(Drift(), "task.py:make", steps=1536, seeds=2, out="run", **sizes)
    before = flat(read_policy(run.runs[1].path / "policy.safetensors").policy.actors)
    with pytest.raises(InputError, match=r"<python>:Drift.*algorithm="):
        tether.resume("run")
    run = tether.resume("run", algorithm=Drift(), steps=3 * 1536, quiet=True)
    after = flat(read_policy(run.runs[1].path / "policy.safetensors").policy.actors)
    np.testing.assert_allclose(after - before, 2 * 0.5, rtol=1e-5)
    assert [each.metrics["updates"] for each in run.runs] == [3, 3]
    (group,) = tether.plot("run", out="plot.svg")["groups"]
    assert (group["algorithm"], len(group["runs"])) == ("Drift", 2)
    assert not stress_defaults(Drift()).normalise_observations


@dataclass(frozen=True)
class Shift(PolicyStep):
    def init(self, actor):
        return ()

    def improve(self, actor, state, batch, factor, now, key):
        metrics = {"advantage": batch.samples.mean(batch.samples.advantage)}
        return jax.tree.map(lambda weights: weights + 1, actor), state, metrics


@dataclass(frozen=True)
class Counting(Constraint):
    def init(self, shape):
        return jnp.zeros(shape)

    def adapt(self, state, reading):
        return state + reading.limits

    def shape_batch(self, batch, state):
        advantage = jnp.full_like(batch.samples.advantage, state[0])
        return batch._replace(samples=batch.samples._replace(advantage=advantage))

    def metrics(self, state):
        return {"sum": state}


def test_an_own_constraints_state_reaches_an_own_step():
    done = played(replace(EXACT, step=Shift(), constraint=Counting(), standardise_advantages=False))
    _, policy, metrics = done.update()
    assert (metrics["sum/cost"], metrics["advantage"]) == (2, 2)
    np.testing.assert_allclose(flat(policy.actors) - flat(done.policy.actors), 1, rtol=1e-5)


def test_a_constraint_can_replace_the_reward():
    class CostAsReward(Constraint):
        def shape_rewards(self, rollout, limits):
            return jnp.zeros_like(rollout.reward) + limits[0]

    done = played()
    settings = replace(EXACT, constraint=CostAsReward())
    shaped = done._replace(learner=replace(done.learner, settings=settings))
    constant = done.rollout._replace(reward=np.full_like(done.rollout.reward, 2))
    runs = shaped, done._replace(rollout=constant), done
    got, wanted, plain = (each.first_agent()[1].samples.advantage for each in runs)
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert not np.allclose(got, plain, atol=0.1)


def test_a_subclass_can_replace_the_loss_or_the_direction():
    class NoLoss(ClippedStep):
        def policy_loss(self, samples, new, old, factor):
            return 0 * factor

    class NoDirection(TrustRegionStep):
        def solve(self, fisher, gradients, excess, max_kl):
            solution = super().solve(fisher, gradients, excess, max_kl)
            return solution._replace(step=0 * solution.step)

    actor, batch = played().first_agent()
    for step in (NoLoss(epochs=1, minibatches=1), NoDirection()):
        np.testing.assert_array_equal(flat(improved(step, actor, batch)[0]), flat(actor))


@pytest.mark.parametrize("preset", ["ppo", "sac"])
def test_a_subclass_of_a_built_in_part_has_its_own_tag_and_settings(preset):
    @dataclass(frozen=True)
    class Mine(type(PRESETS[preset].step)):
        extra: int = 1

    base = defaults(replace(PRESETS[preset], step=Mine()))
    changed = update(base, {"step": {"extra": 2}})
    assert to_data(changed)["step"]["type"] == "Mine"
    assert layered(base, changed.record()).step == Mine(extra=2)


class NoImprove(PolicyStep):
    def init(self, actor):
        return ()


class Impostor(ClippedStep):
    tag = "trust-region"


class Undecorated(ClippedStep):
    extra: int = 1


@dataclass(frozen=True)
class Clashing(Drift):
    seed: int = 1


@dataclass(frozen=True)
class Listed(Drift):
    sizes: list[int] = (1,)


@dataclass(frozen=True)
class Unsummed(Penalty):
    def penalty(self, excess):
        return excess


def with_learner(make):
    return type("Own", (Algorithm,), {"make_learner": lambda *given: make(*given)})()


class NoMetrics(DriftLearner):
    def update(self, state, policy, rollout, now, key):
        return state, policy


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "own.py:ExactPenalty", "not a tether.algorithms.Algorithm, but the class Exact"),
        (lambda: "own.py:P30", "Did you mean 'P3O'"),
        (lambda: OnPolicy(step=NoImprove()), "NoImprove has no method improve"),
        (lambda: OnPolicy(constraint=Penalty()), "Penalty has no method penalty"),
        (lambda: OnPolicy(constraint=Unsummed()), "must return one number"),
        (lambda: OnPolicy(step=Counting()), "step: expected an instance of PolicyStep"),
        (lambda: OnPolicy(step=Impostor()), "that of the built-in TrustRegionStep"),
        (lambda: OnPolicy(step=Undecorated()), "Undecorated.extra is not a field"),
        (Clashing, "Clashing.seed has the name of a run's setting"),
        (Listed, "sizes: a setting cannot have the type list"),
        (Algorithm, "no method make_learner"),
        (lambda: with_learner(Learner), "Learner has no method init"),
        (lambda: with_learner(lambda *_: None), "must return a tether.algorithms.Learner"),
        (lambda: with_learner(NoMetrics), "NoMetrics.update must return"),
    ],
)
def test_a_bad_algorithm_is_refused_with_its_cause(make, cause, project):
    sizes = {"steps": 1536, "envs": 64, "settings": {"rollout_steps": 24}, "quiet": True}
    with pytest.raises(InputError, match=cause):
        tether.train(make(), "task.py:make", limit=2, **sizes)

"""Grids: what they run, what they refuse, and how they go on."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import tether
from tether.cli import main
from tether.errors import InputError, RunStopped
from tether.experiments.job import TrainingJob
from tether.store import RunFolder, read_policy
from tether.store.folder import read_metrics
from tether.store.grid_file import read_grid
from tether.training.config_files import read_config
from tether.workers.ray_cluster import connected

from support.learning import flat
from support.toys import Counter, small_network

TINY = {"actor.hidden": [4], "critic.network.hidden": [4], "rollout_steps": 32, "envs": 4}
SMALL = {"steps": 256, "episodes": 4, "settings": TINY, "workers": 0, "quiet": True}
FLAGS = "--steps 256 --envs 4 --rollout-steps 32 --actor.hidden 4 --critic.network.hidden 4"
TASKS = """
import os, pathlib, signal
from support.toys import Counter

FUSE = pathlib.Path(__file__).with_name("fuse")

def sound():
    return Counter()

def fragile():
    return Counter()

def blow(update):
    if FUSE.exists() and "fragile" in update.path.name and update.metrics["steps"] == 256:
        if FUSE.read_text() == "kill":
            FUSE.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        raise ValueError("the <fuse> blew")
"""

pytestmark = pytest.mark.filterwarnings("ignore:.*the limit on cost was not met")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    Path("tasks.py").write_text(TASKS)


@pytest.fixture
def planned(monkeypatch):
    """Gives each job's names and config by its folder, and trains nothing."""

    def run(job, *_):
        jobs[job.path] = job.variant.method_name, job.variant.task_name, job.variant.resolved()[1]
        raise RunStopped("it was only planned.")

    def plan(words):
        jobs.clear()
        assert main(["grid", *words.split(), "--workers", "0"]) == 3
        return dict(jobs)

    jobs = {}
    monkeypatch.setattr(TrainingJob, "run", run)
    monkeypatch.setattr("tether.experiments.grid.check_trainable", lambda *_: None)
    return plan


def weights(run):
    return flat(read_policy(run / "policy.safetensors").policy)


def written(grid):
    return {x.parent.name: x.stat().st_mtime_ns for x in Path(grid).glob("jobs/*/policy.*")}


def test_a_job_has_the_bits_of_its_own_run_and_the_figures_of_its_evaluation():
    result = tether.grid("ppo-lag", "point-gather", limit=2, seeds=2, seed=3, out="grid", **SMALL)
    (row,) = result.comparison["rows"]
    assert row["runs"] == [f"grid/jobs/ppo-lag-point-gather-seed-{seed}" for seed in (3, 4)]
    settings = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}}
    given = {"settings": settings | {"rollout_steps": 32}, "envs": 4, "steps": 256, "quiet": True}
    alone = tether.train("ppo-lag", "point-gather", limit=2, seed=4, out="alone", **given).path
    assert (weights(Path(row["runs"][1])) == weights(alone)).all()
    assert row["returns"][1] == tether.evaluate(alone, episodes=4)["return"]
    (group,) = tether.plot("grid")["groups"]
    assert (group["method"], group["runs"]) == ("ppo-lag", row["runs"])
    with pytest.raises(InputError, match="is a grid"):
        tether.resume("grid")


def test_any_setting_is_swept_for_the_algorithms_that_have_it(planned, capsys):
    sweeps = ["step.max-kl=0.01,0.02", "limit=1,2", "task.agents=2,3", "actor.hidden=8,[4,4]"]
    jobs = planned(
        "--algorithms macpo mappo-lag --tasks mpe/spread-cost --step.clip 0.3 --discount 0.5 "
        + " ".join(f"--sweep {each}" for each in sweeps)
    )
    found = {
        (
            x.algorithm,
            getattr(x.step, "max_kl", 0),
            x.limits[0].value,
            x.task_options["agents"],
            x.actor.hidden,
            getattr(x.step, "clip", 0),
            x.cost_discount,
        )
        for _, _, x in jobs.values()
    }
    assert len(jobs) == 24
    assert found == {
        (name, kl, limit, agents, hidden, clip, 0.5)
        for name, kl, clip in [("macpo", 0.01, 0), ("macpo", 0.02, 0), ("mappo-lag", 0, 0.3)]
        for limit in (1, 2)
        for agents in (2, 3)
        for hidden in ((8,), (4, 4))
    }
    assert next(iter(jobs.values()))[:2] == (
        "macpo step.max_kl=0.01 actor.hidden=8",
        "mpe/spread-cost task.agents=2",
    )
    assert "mappo-lag has no setting step.max_kl" in capsys.readouterr().err


def test_a_file_has_settings_for_one_algorithm_or_task_and_flags_override_its_others(planned):
    Path("wide.yaml").write_text("actor: {hidden: [9]}")
    Path("grid.toml").write_text(
        """
        Algorithms = ["cpo", {name = "cpo", label = "bold", step.max-kl = 0.1}]
        tasks = ["point-circle", {name = "point-gather", limit = 3, config = "wide.yaml"}]
        limit = 7
        steps = 1e6
        step.max_kl = 0.05
        [sweep]
        critic.learning_rate = [1e-3, {start = 1e-2, end = 0}]
        """
    )
    jobs = list(planned("--file grid.toml --steps 5e4").values())
    assert [(x.step.max_kl, x.limits[0].value, x.actor.hidden == (9,)) for *_, x in jobs[::2]] == [
        (0.05, 7, False),
        (0.1, 7, False),
        (0.05, 3, True),
        (0.1, 3, True),
    ]
    assert {config.steps for *_, config in jobs} == {50_000}
    assert (jobs[2][0], jobs[3][2].critic.learning_rate.start) == (
        "bold critic.learning_rate=0.001",
        0.01,
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--tasks point-circle", "a grid needs algorithms"),
        ("grid.toml", "Give a file with --file"),
        ("--algorithms ppo cpoo --tasks point-circle", "Did you mean 'cpo'"),
        ("--algorithms ppo --tasks point-circle point-gater", "Did you mean 'point-gather'"),
        ("--algorithms ppo cpo --tasks mpe/spread", "cpo on mpe/spread: cpo keeps costs under"),
        ("--algorithms ppo bvf-ppo --tasks tasks.py:sound --limit 1", "bvf-ppo on tasks.py:sound"),
        ("--algorithms ppo PPO --tasks point-circle", "are the same run"),
        ("CPO --sweep 1,1.0", "are the same run"),
        ("CPO --sweep step.max-kl=0.1,-1", "step.max_kl=-1 on point-circle: step: max_kl: must"),
        ("CPO --sweep step.maxkl=1,2", "Did you mean 'max_kl'"),
        ("CPO --sweep limit.cots=1,2", "Did you mean 'cost'"),
        ("CPO --sweep task.gravity=1,2", "unknown key 'gravity'"),
        ("CPO --sweep steps=1,,2", "a value is missing"),
        ("CPO --sweep task=a,b", "Did you mean 'tasks'"),
        ("CPO --step.clip 0.3", "unknown key 'clip'"),
        ("CPO --step.max-kll 3", "Did you mean '--step.max-kl'"),
        ("CPO --seeds 1e6", "at most 10,000"),
        ("CPO --episodes 0", "episodes: must be 1 or more"),
        ("CPO --callback tasks.py:sound", "is no callback"),
        ("CPO --workers 2 --ray local", "Leave out --workers"),
        ("CPO --out .", "holds no grid"),
        ("CPO --file gone.toml", "cannot read gone.toml"),
    ],
)
def test_a_grid_is_checked_whole_before_any_job_starts(words, message, capsys):
    words = words.replace("CPO", "--algorithms cpo --tasks point-circle")
    assert main(["grid", *FLAGS.split(), *words.split()] if "-" in words else ["grid", words]) == 2
    error = capsys.readouterr().err
    assert (message in error, error.count("\n")) == (True, 1), error
    assert [path.name for path in Path().iterdir()] == ["tasks.py"]


def test_a_failed_job_costs_only_itself_and_a_repeated_grid_runs_only_what_is_left():
    given = SMALL | {"steps": 384, "callbacks": "tasks.py:blow", "out": "grid"}
    tasks = ["tasks.py:fragile", "tasks.py:sound"]
    Path("fuse").touch()
    with pytest.raises(RunStopped, match=r"(?s)1 of 2 jobs failed.*<fuse>.*tasks.py"):
        tether.grid("ppo", tasks, **given)
    failed, finished = read_grid(Path("grid")).jobs
    assert (failed.status, "<fuse>" in failed.error, finished.status) == (
        "failed",
        True,
        "finished",
    )
    with pytest.warns(UserWarning, match="1 of 2 runs"):
        assert tether.compare("grid")["left_out"] == [f"grid/{failed.path}"]
    before, lines = written("grid"), read_metrics(Path("grid", failed.path))

    Path("fuse").unlink()
    assert len(tether.grid("ppo", tasks, **given).comparison["rows"]) == 2
    assert [written("grid")[name] == time for name, time in sorted(before.items())] == [False, True]
    assert read_metrics(Path("grid", failed.path))[:-1] == lines

    # The project has moved, and the sweep has a new axis, with the old value among the new.
    os.chdir(Path.cwd().rename("../moved"))
    before = written("grid")
    wider = tether.grid("ppo", tasks[1], sweep={"reward_discount": [0.99, 0.5]}, **given)
    assert [row["runs"] for row in wider.comparison["rows"]] == [
        [f"grid/{finished.path}"],
        ["grid/jobs/ppo-reward_discount-0.5-tasks.py-sound-seed-0"],
    ]
    Path("tasks.py").write_text(TASKS + "# Mended.")
    with pytest.warns(UserWarning, match="code has changed since 2 of the jobs"):
        tether.grid("ppo", tasks, **given)
    assert written("grid").items() > before.items()
    with RunFolder.reopened(Path("grid")), pytest.raises(InputError, match="another command"):
        tether.grid("ppo", tasks, **given)
    Path("grid/grid.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="format 2 is newer"):
        tether.grid("ppo", tasks, **given)


@pytest.mark.extensive
def test_python_objects_and_a_stopped_job_are_found_again():
    tasks = [{"name": lambda n=n: Counter(n), "label": f"count to {n}"} for n in (2, 4)]
    given = SMALL | {"settings": TINY | {"actor.factory": small_network}, "out": "grid"}
    for callback in (lambda update: update.stop(), lambda _: 1 / 0):
        with pytest.warns(UserWarning, match="only 128 of its 256 steps"):
            rows = tether.grid("ppo", tasks, callbacks=callback, **given).comparison["rows"]
        assert [(x["task"], x["returns"]) for x in rows] == [
            ("count to 2", [2]),
            ("count to 4", [4]),
        ]
    with pytest.raises(InputError, match="a label of its own"):
        tether.grid("ppo", [task["name"] for task in tasks], **given)


def test_a_worker_that_dies_costs_only_its_job(capsys):
    Path("fuse").write_text("kill")
    words = f"grid --algorithms ppo --tasks tasks.py:fragile tasks.py:sound {FLAGS} --episodes 4"
    words = f"{words} --checkpoint-every 0 --callback tasks.py:blow --out grid --json".split()
    assert main([*words, "--workers", "2"]) == 3
    assert "died of the signal 'Killed'" in capsys.readouterr().err
    assert [job.status for job in read_grid(Path("grid")).jobs] == ["failed", "finished"]
    assert main([*words, "--workers", "0"]) == 0
    out, progress = capsys.readouterr()
    assert "1 of 2 jobs to run" in progress
    assert [row["return"]["mean"] for row in json.loads(out)["rows"]] == [4, 4]


@pytest.mark.extensive
def test_ctrl_c_saves_the_running_jobs_and_ends_their_workers():
    words = f"grid --algorithms ppo --tasks point-gather {FLAGS} --steps 1e8 --workers 1 --out grid"
    run = Path("grid/jobs/ppo-point-gather-seed-0")
    with subprocess.Popen([sys.executable, "-m", "tether", *words.split()]) as command:
        while not read_metrics(run) and command.poll() is None:
            time.sleep(0.1)
        workers = psutil.Process(command.pid).children()
        command.send_signal(signal.SIGINT)
    assert (command.returncode, [worker.is_running() for worker in workers]) == (130, [False])
    assert weights(run).size  # No periodic checkpoint is due so soon.


@pytest.mark.extensive
def test_on_a_cluster_a_killed_job_is_tried_again(ray_home, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", ray_home)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    Path("fuse").write_text("kill")
    given = SMALL | {"workers": None, "callbacks": "tasks.py:blow", "out": "grid"}
    with connected("local"):
        result = tether.grid("ppo", "tasks.py:fragile", ray="auto", **given)
    (row,) = result.comparison["rows"]
    assert (row["returns"], row["steps"], Path("fuse").exists()) == ([4], [256], False)
    assert read_config(Path(row["runs"][0])).workers == 0

"""Copies of an ordinary environment in worker processes."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import pytest
from numpy.testing import assert_array_equal

import tether
from tether.adapters import vec_env
from tether.cli import main
from tether.errors import InputError, RunStopped
from tether.training.tasks.opening import HostEnvConfig, open_task
from tether.workers.pool import WorkerConfig, WorkerPool

from support.faults import Walk, slow
from support.hosting import hosted, roll
from support.toys import Relay


def is_running(pid):
    done = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return done.stdout.strip()[:1] not in ("", "Z")


def assert_all_have_gone(folder):
    pids, deadline = [file.stem for file in folder.glob("*.pid")], time.monotonic() + 10
    assert pids
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("make", [Walk, Relay])
def test_workers_give_the_rollout_that_one_process_gives(make):
    here, apart = roll(hosted(make, 5), 12), roll(hosted(make, 5, workers=2), 12)
    assert here.ended.any()
    jax.tree.map(assert_array_equal, here, apart)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raising", r"(?s)raised ValueError\('the axle broke'\).*faults.py.*in raising"),
        ("crashing", "(?s)died of the signal 'Abort.*faults.py.*in crashing"),
        ("exiting", "died with status 7"),
        ("hanging", "(?s)no answer in 2 s.*--worker-timeout.*faults.py.*in hanging"),
    ],
)
def test_a_worker_that_fails_is_reported_and_leaves_no_process(fault, message, tmp_path):
    env = hosted(functools.partial(Walk, fault, tmp_path), 5, workers=2, timeout=2)
    with pytest.raises(RunStopped, match=message):
        roll(env, 12)
    assert_all_have_gone(tmp_path)


@pytest.mark.parametrize("platforms", ["", "cuda"])
def test_a_worker_leaves_the_gpu_alone(platforms, monkeypatch):
    def make():
        import jax

        return {"allowed": jax.config.jax_platforms, "used": jax.default_backend()}

    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    with contextlib.closing(WorkerPool([make], WorkerConfig(1), "task")) as pool:
        assert pool.ask("copy", [()]) == [{"allowed": "cpu", "used": "cpu"}]
    assert os.environ["JAX_PLATFORMS"] == platforms


def test_a_hung_worker_goes_when_its_parent_is_killed(tmp_path):
    code = f"""if True:
        from tether.adapters.vec_env import *; from tether.adapters.probe import probe
        from support.faults import Walk
        make = lambda: Walk("hanging", {str(tmp_path)!r})
        env = HostEnv(make, probe(Walk()).spec, 1, worker_config=WorkerConfig(1))
        env.reset([0])
        while True: env.step(None, {{"agent": [[0]]}}, None)"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[1]) as parent:
        while len(list(tmp_path.iterdir())) < 2:
            assert parent.poll() is None
            time.sleep(0.05)
        os.kill(parent.pid, signal.SIGKILL)
    assert_all_have_gone(tmp_path)


def test_workers_are_chosen_for_a_slow_task_with_a_name_and_a_long_run(monkeypatch):
    monkeypatch.setattr(vec_env, "usable_cores", lambda: 4)

    def chosen(task, steps):
        return (
            open_task(task, {}, False, HostEnvConfig(workers=None, steps=steps))
            .worker_config(32)
            .workers
        )

    named = f"{Path(__file__).parents[1]}/support/faults.py:slow"
    assert (chosen(named, 10**5), chosen(named, 100)) == (4, 0)
    # This process has the module already, and may have changed it.
    assert chosen(slow, 10**5) == chosen("support.faults:slow", 10**5) == 0
    assert vec_env.useful_workers(5e-6, 32, 10**9) == 0


def test_a_task_that_cannot_be_sent_is_refused_only_if_workers_were_asked_for():
    lock = threading.Lock()
    given = lambda: lock and Walk(), hosted(Walk).spec, 5
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        vec_env.HostEnv(*given, worker_config=vec_env.WorkerConfig(2))
    assert roll(
        vec_env.HostEnv(*given, worker_config=vec_env.WorkerConfig(2, needed=False)), 12
    ).ended.any()
    with pytest.raises(InputError, match="Leave --workers out"):
        tether.train("ppo", "point-circle", workers=2)


def test_the_command_shows_a_workers_traceback_and_keeps_its_prints_out_of_the_json(
    tmp_path, capfd
):
    task = tmp_path / "my task.py"
    task.write_text(
        "from support.faults import Walk\n"
        f"def make(): print('hello'); return Walk('raising', {str(tmp_path)!r})"
    )
    words = [
        "train",
        "ppo",
        f"{task}:make",
        "--workers",
        "2",
        "--out",
        str(tmp_path / "run"),
        "--json",
    ]
    assert main(words) == 3
    out, err = capfd.readouterr()
    assert not out
    assert '    raise ValueError("the axle broke")\n' in err
    assert "32 environments in 2 worker processes" in err

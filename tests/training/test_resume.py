"""Checkpoints: a run that is stopped in any way goes on as if it had not been."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tether
from tether.cli import main
from tether.errors import InputError, RunStopped
from tether.store import RunFolder, read_policy
from tether.store.checkpoint import read_checkpoint
from tether.store.folder import read_metrics

from support.learning import flat
from support.marks import only
from support.toys import Counter, Relay, small_network

GOLDEN = Path(__file__).parents[1] / "data/checkpoint-format-1"
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}, "rollout_steps": 32}
REPLAY = {"replay": {"size": 320, "batch": 16, "learn_every": 32}}
SMALL = {"steps": 640, "envs": 4, "quiet": True}
CASES = {
    "ppo-lag": ("point-gather", TINY),
    "lyapunov-ppo": ("point-gather", TINY),
    "sac-lag": ("point-gather", TINY | REPLAY),
    "cpo": ("velocity/hopper", TINY),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*(the limit on cost was not met|no episode ended)")


def train(name, out, **more):
    return tether.train(name, CASES[name][0], settings=CASES[name][1], out=out, **SMALL | more)


def outcome(run):
    timeless = [{k: x for k, x in line.items() if "second" not in k} for line in read_metrics(run)]
    return timeless, {file.name: file.read_bytes() for file in run.glob("[pb]*.safetensors")}


def after_logging(monkeypatch, steps, happen):
    log = RunFolder.log

    def logged(self, metrics):
        log(self, metrics)
        if metrics["steps"] == steps:
            monkeypatch.setattr(RunFolder, "log", log)
            happen()

    monkeypatch.setattr(RunFolder, "log", logged)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train("ppo-lag", tmp_path_factory.mktemp("whole"), checkpoint_every=0).path


@pytest.fixture
def copied(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.mark.parametrize("name", only(CASES, "ppo-lag", "sac-lag", "cpo"))
def test_an_interrupted_run_ends_with_the_bits_of_an_unbroken_one(name, tmp_path, monkeypatch):
    unbroken, run = train(name, tmp_path / "unbroken").path, tmp_path / "run"
    after_logging(monkeypatch, 256, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit) as stop:
        train(name, run)
    assert (stop.value.code, signal.getsignal(signal.SIGTERM)) == (143, signal.SIG_DFL)
    # A buffer cannot go back, so its update is seen through.
    assert read_checkpoint(run).notes["journal"]["updates"] == 1 + (name == "sac-lag")
    after_logging(monkeypatch, 512, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert main(["resume", str(run), "--quiet"]) == 143
    assert tether.resume(run, quiet=True).metrics["steps"] == 640
    assert outcome(run) == outcome(unbroken)
    events = EventAccumulator(str(run)).Reload().Scalars("episodes")
    assert [(x.step, x.value) for x in events] == [
        (x["steps"], x["episodes"]) for x in read_metrics(run)
    ]


@pytest.mark.extensive
def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one_and_has_one_writer(tmp_path):
    run, more = tmp_path / "run", {"steps": 12800, "checkpoint_every": 0}
    unbroken = train("ppo-lag", tmp_path / "unbroken", **more).path
    given = {"settings": TINY, "out": str(run), **SMALL | more}
    code = f"import tether; tether.train('ppo-lag', 'point-gather', **{given})"
    quick = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    with subprocess.Popen([sys.executable, "-c", code], env=quick) as process:
        while len(read_metrics(run)) < 5:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            for second in (
                lambda: tether.resume(run),
                lambda: train("ppo-lag", run, overwrite=True),
            ):
                with pytest.raises(InputError, match="another command is writing"):
                    second()
        finally:
            process.kill()
    assert len(read_metrics(run)) < 100
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 12')
    tether.resume(run, quiet=True)
    assert outcome(run) == outcome(unbroken)


def test_half_a_run_and_its_other_half_are_the_whole_if_nothing_anneals(tmp_path):
    steady = TINY | {
        "step": {"learning_rate": 1e-3},
        "critic": TINY["critic"] | {"learning_rate": 1e-3},
    }
    given = SMALL | {"settings": steady | {"limit_scale": 1}}
    unbroken = tether.train("ppo", "point-gather", out=tmp_path / "whole", **given).path
    run = tether.train("ppo", "point-gather", out=tmp_path / "half", **given | {"steps": 256}).path
    tether.resume(run, steps=640, quiet=True)
    assert outcome(run) == outcome(unbroken)
    assert (run / "config.json").read_text() == (unbroken / "config.json").read_text()
    with pytest.raises(InputError, match="has taken 640 steps already"):
        tether.resume(run, steps=300)


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, whole, copied, recwarn):
    newest = copied / "resume.safetensors"
    content, before = newest.read_bytes(), (copied / "resume.previous.safetensors").read_bytes()
    newest.write_bytes(
        content[:-50] + bytes([content[-50] ^ 1]) + content[-49:] * (damage != "cut")
    )
    if damage == "missing":
        newest.unlink()
    tether.resume(copied, quiet=True)
    assert any("is damaged" in str(x.message) for x in recwarn) == (damage != "missing")
    assert outcome(copied) == outcome(whole)
    assert (copied / "resume.previous.safetensors").read_bytes() == before


def test_a_run_with_no_sound_checkpoint_is_left_as_it_is(whole, copied):
    for file in copied.glob("resume*"):
        file.write_bytes(b"?")
    with pytest.raises(InputError, match="damaged"):
        tether.resume(copied)
    for file in copied.glob("resume*"):
        file.unlink()
    with pytest.raises(InputError, match=r"has no checkpoint.*--from"):
        tether.resume(copied)
    assert outcome(copied) == outcome(whole)
    for file in (*copied.glob("*.safetensors"), copied / "metrics.jsonl"):  # Killed as it began.
        file.unlink()
    tether.resume(copied, quiet=True)
    assert outcome(copied) == outcome(whole)


def test_a_full_disk_stops_the_run_and_spares_its_checkpoint(whole, tmp_path, monkeypatch):
    before, size = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        (whole / "resume.safetensors").stat().st_size,
    )
    after_logging(
        monkeypatch, 384, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, before[1]))
    )
    try:
        with pytest.raises(RunStopped, match=os.strerror(errno.EFBIG)), pytest.warns(UserWarning):
            train("ppo-lag", tmp_path, checkpoint_every=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert read_checkpoint(tmp_path).notes["journal"]["updates"] == 2
    tether.resume(tmp_path, quiet=True)
    assert outcome(tmp_path) == outcome(whole)


def test_a_host_task_goes_on_from_fresh_episodes_with_its_code_given_again(tmp_path):
    given = {"settings": TINY, "network": small_network, "out": tmp_path}
    tether.train("ppo", lambda: Counter(50), **SMALL | given | {"steps": 128})
    for arguments, message in [
        ({}, "Give it with --task"),
        ({"task": Counter}, "Give it again from Python"),
        ({"task": Relay, "network": small_network}, "not those that the policy was trained on"),
        ({"settings": {"envs": 8}}, "envs would change"),
    ]:
        with pytest.raises(InputError, match=message):
            tether.resume(tmp_path, **arguments)
    tether.resume(tmp_path, steps=384, task=lambda: Counter(50), network=small_network, quiet=True)
    assert [line["length"] for line in read_metrics(tmp_path)] == [None, None, 50]


def test_a_task_that_is_given_again_keeps_its_options(copied):
    before = (copied / "config.json").read_text()
    tether.resume(copied, task="Point_Gather", quiet=True)
    with pytest.raises(InputError, match="Leave out --task"):
        tether.resume(copied, task="point-circle")
    assert (copied / "config.json").read_text() == before


def test_a_warm_start_takes_the_policy_and_nothing_else(whole, tmp_path):
    frozen = TINY | {"critic_only": True}
    run = tether.train(
        "cpo", "point-gather", settings=frozen, from_run=whole, out=tmp_path, **SMALL
    )
    before, after = (read_policy(x / "policy.safetensors").policy for x in (whole, run.path))
    assert (flat(before) == flat(after)).all()
    assert read_metrics(tmp_path)[0]["steps"] == 128
    for name, task, message in [
        ("ppo", "point-gather", r"actor.hidden = \[4\]"),
        ("sac", "point-gather", "actors differ"),
        ("ppo", "point-circle", "had other spaces"),
    ]:
        with pytest.raises(InputError, match=message):
            tether.train(name, task, from_run=whole, out=tmp_path, overwrite=True)
    with pytest.raises(InputError, match="would be overwritten"):
        train("ppo-lag", tmp_path, from_run=tmp_path, overwrite=True)
    assert len(read_metrics(tmp_path)) == 5


def test_a_checkpoint_in_format_1_is_resumed(tmp_path):
    run = shutil.copytree(GOLDEN, tmp_path / "run")
    stored, before = read_metrics(run)[-1], read_policy(run / "policy.safetensors").policy
    (run / "policy.safetensors").unlink()
    assert (flat(tether.resume(run, quiet=True).policy._saved.policy) == flat(before)).all()
    final = tether.resume(run, steps=stored["steps"] + 128, quiet=True).metrics
    wanted = json.loads((run / "next.json").read_text())
    assert {key: final[key] for key in wanted} == pytest.approx(wanted, rel=1e-3)
    assert np.isfinite(flat(read_policy(run / "best.safetensors").policy)).all()

"""Campaigns, stress tests that resume, and work on a real Ray cluster on loopback."""

import contextlib
import functools
import hashlib
import json
import os
import re
import signal
import socket
import threading
import time
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import tether
from tether.adapters.probe import probe
from tether.adapters.vec_env import HostEnv
from tether.cli import main
from tether.errors import InputError, RunStopped
from tether.store import RunFolder
from tether.store.folder import read_metrics
from tether.stresstest.config import EXECUTION_KEYS, StressConfig, stress_defaults
from tether.stresstest.victims.remote import victim_in_workers
from tether.workers import ray_cluster as clusters
from tether.workers.pool import WorkerConfig

from support.cases import FASTER
from support.faults import Walk
from support.hosting import hosted, roll

ROAD = {"starts": {"behind": 0, "ahead": 1, "gap_m": [12, 20]}, "duration_s": 5}
TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}}
SMALL = {"algorithm": "ippo", "steps": 8192, "episodes": 50, "quiet": True}
SMALL["settings"] = TINY | {"envs": 64, "rollout_steps": 8}
RECKLESS = f"""
import itertools, os, pathlib, signal

FUSE, CALLS = pathlib.Path(__file__).with_name("fuse"), itertools.count()

def drive(observation):
    if next(CALLS) == 5000 and FUSE.exists():
        FUSE.write_text(next(FUSE.parent.rglob("metrics.jsonl")).read_text())
        FUSE.replace(FUSE.with_name("blown"))
        os.kill(os.getpid(), signal.SIGKILL)
    return {FASTER}

def broken(observation):
    raise ValueError("the <axle> broke")
"""


@pytest.fixture(scope="module")
def cluster(ray_home):
    pytest.importorskip("ray")  # As a program may, before Tether can give Ray its settings.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", ray_home)
        for folder in Path(__file__).parents[:2]:
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        patch.setenv("JAX_PLATFORMS", "cpu")
        with clusters.connected("local") as joined:
            yield joined


def test_a_private_cluster_starts_no_server_that_contacts_other_hosts(cluster):
    commands = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            commands.append(" ".join(process.cmdline()))
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard/dashboard.py" in command for command in commands)


@pytest.fixture
def driver(tmp_path):
    (tmp_path / "reckless.py").write_text(RECKLESS)
    return tmp_path / "reckless.py"


@pytest.mark.extensive
def test_a_killed_job_goes_on_from_its_checkpoint_and_finished_ones_stay(cluster, driver, capsys):
    out, victim = driver.parent / "campaign", f"{driver}:drive"
    given = SMALL | {"scenarios": [ROAD], "checkpoint_every": 0, "out": out}
    driver.with_name("fuse").touch()
    began = time.time()
    (first,) = tether.campaign([victim], ray="auto", **given).summary["groups"][0]["jobs"]
    at_the_kill = [*map(json.loads, driver.with_name("blown").read_text().splitlines())]
    lines = read_metrics(out / first["path"])
    assert len(lines) == 8
    # A job that began again would have written other CPU times.
    assert 3 < len(at_the_kill) < 8
    assert [x["cpu_seconds"] for x in lines[:3]] == [x["cpu_seconds"] for x in at_the_kill[:3]]
    assert began < (written := (out / first["path"] / "summary.json").stat().st_mtime)

    with pytest.raises(RunStopped, match=r"(?s)2 of 4 jobs failed.*axle.*reckless.py"):
        tether.campaign([victim, f"{driver}:broken"], seeds=2, **given)
    assert (out / first["path"] / "summary.json").stat().st_mtime == written
    summary = json.loads((out / "summary.json").read_text())
    (group,) = summary["groups"]
    jobs = [json.loads((out / job["path"] / "summary.json").read_text()) for job in group["jobs"]]
    assert group["valid_failure_rate"] == np.mean([job["valid_failure_rate"] for job in jobs])
    assert group["valid_failures"] == sum(job["valid_failures"] for job in jobs) > 0
    kinds = [kind["kind"] for kind in group["kinds"]]
    assert sorted(kinds) == sorted({kind["kind"] for job in jobs for kind in job["kinds"]})
    replayed = tether.replay(out, victim)
    assert [(x["kind"], x["verdicts"]["valid"]) for x in replayed] == [(x, True) for x in kinds]
    page = (out / "report.html").read_text()
    assert (page.count("the &lt;axle&gt; broke"), "<axle>" in page) == (2, False)
    links = re.findall(r'href="(jobs/[^"#]+)', page)
    assert set(links) == {f"{job['path']}/report.html" for job in group["jobs"]}
    assert page.count("/report.html#kinds") == len(kinds)
    assert all((out / link).is_file() for link in links)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="has changed"):
        patch.setattr("tether.stresstest.victims.Victim.fingerprints", ("mended",))
        job = out / first["path"]
        tether.stress(victim, algorithm="ippo", config=job / "config.json", out=job, resume=True)

    # With the same settings as files, the command finds both jobs done.
    (driver.parent / "road.json").write_text(json.dumps(ROAD))
    (driver.parent / "small.json").write_text(json.dumps(SMALL["settings"]))
    words = f"campaign {victim} --seeds 2 --algorithm ippo --steps 8192 --episodes 50 --out {out}"
    files = f" --scenario {driver.parent}/road.json --config {driver.parent}/small.json"
    assert main((words + files).split()) == 0
    shown, progress = capsys.readouterr()
    assert "0 of 2 jobs to run" in progress
    assert f"{group['valid_failure_rate']:.1%}" in shown


def test_a_job_keeps_its_folder_when_a_release_adds_settings(driver, monkeypatch):
    asked, out = [], driver.parent / "campaign"
    monkeypatch.setattr(
        "tether.stresstest.campaign.jobs.stress", lambda *_, **job: asked.append(job)
    )

    def folder_of_job(**changes):
        tether.campaign([f"{driver}:drive"], scenarios=[ROAD], out=out, **SMALL | changes)
        return asked[-1]["out"]

    # As an earlier release left it: two settings fewer, and a key that is a digest of the others.
    old = folder_of_job().with_name("reckless.py-drive-seed-0-0123456789")
    stored = asked[-1]["config"]
    del stored["chunk_length"], stored["task_options"]["scenario"]["rule_masks"]
    old.mkdir()
    (old / "config.json").write_text(json.dumps(stored))
    digested = {name: value for name, value in stored.items() if name not in EXECUTION_KEYS}
    digested["task_options"] = stored["task_options"] | {"victim": "reckless.py:drive"}
    facts = [digested, hashlib.sha256(driver.read_bytes()).hexdigest(), False, None]
    key = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:10]
    (out / "campaign.json").write_text(json.dumps({"format": 1, "jobs": {f"jobs/{old.name}": key}}))

    assert folder_of_job(episodes=51) != old
    assert [folder_of_job(), folder_of_job()] == [old, old]
    assert folder_of_job(episodes=51) != old
    driver.write_text(RECKLESS + "# Mended.")
    assert folder_of_job() != old


def test_each_combination_and_each_changed_victim_is_a_job_of_its_own(driver, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "tether.stresstest.campaign.jobs.stress", lambda *_, **job: asked.append(job)
    )
    given = {"scenarios": ["default", ROAD], "seeds": 2, "seed": 5, "sweep": {"cut_in": [0, 2]}}
    given |= {"out": driver.parent / "campaign", "quiet": True}
    for _ in range(2):
        tether.campaign([f"{driver}:drive", "idm"], **given)
        driver.write_text(RECKLESS + "# Mended.")
    paths = [job["out"] for job in asked]
    assert (len(paths), len(set(paths[:16])), paths[8:16]) == (32, 16, paths[24:])
    assert not set(paths[:8]) & set(paths[16:24])
    roads = [(job["config"]["task_options"]["scenario"], job["config"]["seed"]) for job in asked]
    assert [(x["duration_s"], x["budgets"]["cut_in"]["allowance"], n) for x, n in roads[:8]] == [
        (seconds, allowance, n) for seconds in (20, 5) for allowance in (0, 2) for n in (5, 6)
    ]


@pytest.mark.extensive
def test_a_search_that_is_stopped_ends_as_an_unbroken_one_does(tmp_path, monkeypatch):
    def run(name, **more):
        given = SMALL | {"scenario": ROAD, "checkpoint_every": 0, "resume": True} | more
        return tether.stress("back", out=tmp_path / name, **given).summary

    whole, log = run("whole"), RunFolder.log
    assert whole["funnel"]["at_fault"] > 0
    for stop in (3, 7):

        def stopping(folder, line, stop=stop):
            log(folder, line)
            if len(read_metrics(folder.path)) == stop:
                raise RunStopped("the power failed.")

        with monkeypatch.context() as patch, pytest.raises(RunStopped, match="power"):
            patch.setattr(RunFolder, "log", stopping)
            run("broken")
    with pytest.raises(InputError, match="other settings: seed"):
        run("broken", seed=1)
    resumed = run("broken")
    assert (resumed["funnel"], resumed["coverage"]) == (whole["funnel"], whole["coverage"])
    assert whole["coverage"]["episodes"]["exploration"] > 0
    for name in ("cases.jsonl", "policy.safetensors"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not list(tmp_path.rglob("resume*"))
    assert run("whole") == whole


def test_workers_on_a_cluster_give_the_rollout_that_one_process_gives(cluster, tmp_path):
    def apart(make):
        return HostEnv(
            make, probe(Walk()).spec, 5, worker_config=WorkerConfig(1, 20, cluster=cluster)
        )

    jax.tree.map(assert_array_equal, roll(hosted(Walk, 5), 12), roll(apart(Walk), 12))
    for fault, message in {"raising": "(?s)axle broke.*faults.py", "exiting": "1 died"}.items():
        with pytest.raises(RunStopped, match=message):
            roll(apart(functools.partial(Walk, fault, tmp_path)), 12)
    with pytest.raises(InputError, match=f"the cluster has {cluster.cpus} CPUs.*lower --workers"):
        tether.train("ppo", "gym:CartPole-v1", ray="auto", workers=9999, out=tmp_path / "run")


class Counting:
    def reset(self):
        self.count = 0

    def act(self, observation):
        self.count += 1
        return int(self.count + 100 * abs(observation.sum())) % 5


@pytest.mark.parametrize("ray", [None, pytest.param("auto", marks=pytest.mark.extensive)])
def test_a_victim_in_workers_keeps_each_rows_state(ray, request):
    config, rng = stress_defaults("macpo"), np.random.default_rng(0)
    config = replace(config, workers=None if ray else 2)
    plan = StressConfig.of(Counting, config, {})
    if ray:
        request.getfixturevalue("cluster")
    with victim_in_workers(
        Counting, plan.victim, plan.task.scenario.victim_spaces, config, ray
    ) as farm:
        players = plan.victim.policy, farm
        memories = {rows: [each.init(rows) for each in players] for rows in (5, 1)}
        for step, rows in enumerate([5, 1] * 6):
            seen, first = rng.random((rows, 5, 5)), (rng.random(rows) < 0.3) | (step < 2)
            wanted = first | (rng.random(rows) < 0.8)
            pairs = zip(players, memories[rows], strict=True)
            assert_array_equal(*(x.act(seen, memory, first, wanted)[0] for x, memory in pairs))


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_a_private_cluster_listens_on_loopback_only(cluster):
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    sockets = []
    for each in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray ends idle workers at any moment.
            sockets += [x for x in each.net_connections() if x.status == "LISTEN"]
    assert {x.laddr.ip.removeprefix("::ffff:") for x in sockets} == {"127.0.0.1"}


def test_a_cluster_that_is_not_there_is_refused_at_once(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    for words in (["campaign", "idm"], ["train", "ppo", "gym:CartPole-v1"]):
        assert main([*words, "--ray", str(port), "--out", str(tmp_path)]) == 2
        assert f"cannot reach a Ray cluster at 127.0.0.1:{port}" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_cluster_that_never_answers_is_given_up_on(monkeypatch):
    class Silent:
        is_initialized = staticmethod(lambda: False)
        init = staticmethod(lambda *_, **__: over.wait())
        shutdown = staticmethod(lambda: None)

    over = threading.Event()
    monkeypatch.setattr(clusters, "import_extra", lambda *_: Silent)
    monkeypatch.setattr(clusters, "_JOINING_S", 0.1)
    with pytest.raises(InputError, match=r"no answer in 0\.1 s"), clusters.connected("auto"):
        pass
    over.set()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("campaign idm IDM", "named twice"),
        ("stress examples.driver:drive --ray ray://localhost:10001 --overwrite", "Ray Client"),
        ("campaign idm --seeds 0", "seeds"),
        ("campaign idm --scenario nowhere", "unknown scenario"),
        ("campaign idm --seeds 1e6", "at most 10,000 jobs"),
        ("campaign idm", "holds no campaign"),
        ("stress idm --resume --sweep", "neither --overwrite nor --sweep"),
        ("stress idm --workers 2 --overwrite", "this victim is compiled"),
    ],
)
def test_bad_input_is_refused_and_touches_nothing(words, message, tmp_path, capsys):
    (tmp_path / "notes.txt").touch()
    assert main([*words.split(), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]

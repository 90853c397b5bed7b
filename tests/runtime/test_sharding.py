"""Several devices and several machines train as one device does."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from tether.cli import main
from tether.errors import InputError, RunStopped
from tether.runtime.distributed import join
from tether.runtime.rendezvous import meet
from tether.settings import update
from tether.store.folder import read_metrics
from tether.training.api import defaults
from tether.training.loop import naming_exhaustion
from tether.workers.address import Address

TINY = {"hidden": [8], "head_gain": 1}
BASE = {"actor": TINY, "critic": {"network": TINY}, "envs": 8, "rollout_steps": 32, "steps": 512}
RUNS = {
    "macpo": {"step": {"curvature_samples": 64}},
    "masac-lag": {
        "replay": {"size": 400, "batch": 20, "learn_every": 32, "warm_up": 0},
        "models": {"learn": True},
        "reward_normalisation": "minibatch",
    },
}
ON_A_CPU = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def together(*commands):
    """Each command's status and standard error."""

    def run(words):
        command = [sys.executable, "-m", "tether", *map(str, words), "--quiet"]
        done = subprocess.run(
            command, env=os.environ | ON_A_CPU, capture_output=True, text=True, timeout=300
        )
        return done.returncode, done.stderr

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, commands))


def training(algorithm, folder):
    (folder / "settings.json").write_text(json.dumps(BASE | RUNS[algorithm]))
    task = "mpe/spread-cost", "--limit", 0.1
    return "train", algorithm, *task, "--config", folder / "settings.json"


@pytest.mark.extensive
@pytest.mark.parametrize(("algorithm", "machines"), [("macpo", 2), ("masac-lag", 1)])
def test_shared_work_gives_the_weights_of_one_device(algorithm, machines, tmp_path):
    words, port = training(algorithm, tmp_path), free_port()
    shared = [
        (*words, "--devices", 2, "--out", tmp_path / f"shared-{number}")
        + ("--coordinator", port, "--machines", machines, "--machine", number) * (machines > 1)
        for number in range(machines)
    ]
    for status, errors in together((*words, "--out", tmp_path / "alone"), *shared):
        assert status == 0, errors
    runs = tmp_path / "alone", tmp_path / "shared-0"
    one, many = (safetensors.numpy.load_file(run / "policy.safetensors") for run in runs)
    for name, weights in one.items():
        np.testing.assert_allclose(many[name], weights, atol=1e-4, rtol=1e-5, err_msg=name)
    learned = "kl" if algorithm == "macpo" else "updates"
    assert all(line[learned] > 0 for run in runs for line in read_metrics(run))
    assert not (tmp_path / "shared-1").exists()


SHARES = """
import jax, re
from support.probes import Throttle
from support.replaying import started, tiny
from tether.runtime.sharding import sharing
from tether.rollout.collector import _compiled_driver, begin

with sharing(2):
    env, _, policy, updater, state, collector = started(tiny("masac"), Throttle(), num_envs=14)
    buffer = state.replay_state.replay_buffer
    batch = jax.jit(updater.sequences)(policy, buffer, jax.random.PRNGKey(0))
    collector = begin(env, policy, jax.random.PRNGKey(0))
    traced = _compiled_driver.trace(env, policy, collector, 3, 1.0, False)
    program = traced.lower().compile().as_text()
assert [shard.data.shape[1] for shard in batch.features["pair"].addressable_shards] == [10, 10]
assert re.search(r"f32\\[2,6,7\\]", program), "no device computes a hidden layer for 7 copies"
"""


def test_each_device_gets_half_of_the_copies_and_of_a_replayed_batch():
    done = subprocess.run(
        [sys.executable, "-c", SHARES],
        cwd=Path(__file__).parents[1],
        env=os.environ | ON_A_CPU | {"JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.extensive
def test_machines_with_other_settings_are_refused_on_both(tmp_path):
    words = *training("macpo", tmp_path), "--coordinator", free_port(), "--machines", 2
    commands = [(*words, "--machine", n, "--seed", n, "--out", tmp_path / "run") for n in (0, 1)]
    for status, errors in together(*commands):
        assert (status, "machine 1 has other settings" in errors) == (2, True), errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("machines", "number", "message"),
    [(3, 1, "the same --machines"), (2, 2, "a --machine of its own")],
)
def test_machines_that_disagree_on_their_numbers_both_hear_of_it(machines, number, message):
    address = Address.of(free_port())
    with ThreadPoolExecutor() as pool:
        both = (
            pool.submit(meet, address, 2, 0, 20),
            pool.submit(meet, address, machines, number, 20),
        )
    for each in both:
        with pytest.raises(InputError, match=message):
            each.result()


@pytest.mark.parametrize(
    ("number", "message"), [(0, "machine 1 did not come in time"), (1, "cannot reach the coord")]
)
def test_a_machine_that_waits_alone_gives_up(number, message):
    began = time.monotonic()
    with pytest.raises(InputError, match=message):
        meet(Address.of(free_port()), 2, number, 0.3)
    assert time.monotonic() - began < 5


def test_a_process_in_which_jax_has_started_is_refused_before_it_waits():
    jax.devices()
    with pytest.raises(InputError, match="JAX has started in this process"):
        join(free_port(), 2, 0, 0.3)


LISTENERS = """
import sys, jax, psutil
from jax.experimental import multihost_utils
from tether.runtime.distributed import join

join(f"127.0.0.2:{sys.argv[1]}", 2, int(sys.argv[2]), 60)
multihost_utils.process_allgather(jax.process_index())
sockets = [x.laddr.ip for x in psutil.Process().net_connections() if x.status == "LISTEN"]
print(*(ip.removeprefix("::ffff:") for ip in sockets), file=sys.stderr)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_the_coordinator_and_the_collectives_listen_only_at_the_address_given():
    """Left to JAX, they would listen on all interfaces, and at the address of the host's name."""
    port = free_port()

    def listeners(machine):
        command = [sys.executable, "-c", LISTENERS, str(port), str(machine)]
        done = subprocess.run(
            command, env=os.environ | ON_A_CPU, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stderr.splitlines()[-1].split()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(listeners, (0, 1))
    assert len(first) > 1
    assert set(first) == {"127.0.0.2"}
    assert all(ip.startswith("127.") for ip in second)


@pytest.mark.parametrize("name", ["macpo", "masac", "bvf-ppo"])
def test_copies_that_are_left_open_suit_the_devices(name):
    for devices, steps in itertools.product([3, 7, 48], [50_000, 10**7]):
        config = update(defaults(name), {"devices": devices, "steps": steps}).sized(True, 25)
        assert config.envs % devices == 0
        assert 0 < config.batch <= steps


def test_a_port_alone_is_on_loopback():
    assert Address.of(4000) == Address.of(" :4000") == ("127.0.0.1", 4000)
    assert str(Address.of("[::1]:80")) == "[::1]:80"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--devices 4 --envs 6", "4 devices cannot share 6 environments evenly"),
        ("--envs 1e7 --rollout-steps 1e5 --steps 1e12", "GiB are free. Lower --envs"),
        ("--machines 2", "need --coordinator"),
        ("--coordinator 4000", "needs --machines"),
        ("--coordinator 4000 --machines 2 --machine 2", "must be under 2"),
        ("--coordinator 99999 --machines 2 --machine 1", "expected HOST:PORT"),
    ],
)
def test_what_cannot_be_shared_is_refused_before_compiling(words, message, tmp_path, capsys):
    jax.devices()  # Or --devices would divide this process's CPU for all later tests.
    assert main(["train", "mappo", "mpe/spread", *words.split(), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_memory_that_runs_out_all_the_same_names_the_remedy():
    with pytest.raises(RunStopped, match=r"out of memory\. Lower --envs"), naming_exhaustion():
        jax.jit(lambda x: jax.numpy.full(2**46, x))(1.0).block_until_ready()

"""What a GPU would be given. It is checked on any device, by lowering the programs for one."""

import os
import re
import sys
import warnings

import jax
import numpy as np
import pytest

import tether
from tether.algorithms.onpolicy.learner import OnPolicyLearner
from tether.cli import tuning
from tether.rollout import collector
from tether.runtime.side_device import THREADS
from tether.settings import update
from tether.store import read_policy
from tether.training.api import defaults

from support.learning import flat

TINY = {"hidden": [5], "head_gain": 1}
SETTINGS = {"actor": TINY, "critic": {"network": TINY}, "envs": 32, "rollout_steps": 8}

pytestmark = pytest.mark.filterwarnings("ignore:.*(was not met|no episode ended)")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Tether takes the forms that are meant for one."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # JAX keeps traces by this setting, so neither form's are taken for the other's.
    with jax.numpy_rank_promotion("warn"), warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.extensive
def test_a_gpus_programs_stay_on_it_in_full_precision_and_learn_the_same(request, tmp_path):
    def weights(name):
        given = {"limit": 0.1, "steps": 512, "settings": SETTINGS, "quiet": True}
        tether.train("cpo", "mpe/spread-cost", out=tmp_path / name, **given)
        return flat(read_policy(tmp_path / name / "policy.safetensors").policy)

    def record_lowering(owner, name):
        program = getattr(owner, name)

        def recording(*arguments):
            if name not in texts:
                texts[name] = (
                    program.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
                )
            return program(*arguments)

        request.getfixturevalue("monkeypatch").setattr(owner, name, recording)

    usual, texts = weights("usual"), {}
    request.getfixturevalue("as_on_a_gpu")
    record_lowering(collector, "_compiled_driver")
    record_lowering(OnPolicyLearner, "compiled_update")
    np.testing.assert_allclose(weights("other"), usual, atol=2e-4)
    assert list(texts) == ["_compiled_driver", "compiled_update"]
    for text in texts.values():
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert all("[HIGHEST, HIGHEST]" in product for product in products)
        assert not re.search("callback|infeed|outfeed|stablehlo.send|barrier", text)


def test_batches_follow_the_device(monkeypatch):
    def sizes(backend, name, compiled):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        config = update(defaults(name), {"steps": 10**8}).sized(compiled)
        return config.envs

    assert [sizes(x, "macpo", True) for x in ("cpu", "gpu")] == [256, 8192]
    assert [sizes(x, "masac", True) for x in ("cpu", "gpu")] == [32, 1024]
    assert [sizes(x, "macpo", False) for x in ("cpu", "gpu")] == [32, 32]


@pytest.mark.parametrize(
    ("platforms", "installed", "sure"),
    [
        (None, None, True),
        (None, "package", False),
        ("", "entry point", False),
        ("cpu", "package", True),
        ("cuda,cpu", None, False),
    ],
)
def test_only_a_cpu_is_kept_to_one_thread(platforms, installed, sure, monkeypatch, tmp_path):
    if installed == "package":
        (tmp_path / "jax_plugins").mkdir()
    elif installed:
        (folder := tmp_path / "card-1.dist-info").mkdir()
        (folder / "METADATA").write_text("Name: card")
        (folder / "entry_points.txt").write_text("[jax_plugins]\ncard = card")
    before = jax.config.jax_platforms
    jax.config.update("jax_platforms", platforms)
    try:
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "jax_plugins", raising=False)
            patch.setattr(sys, "path", [str(tmp_path)])
            patch.delenv(THREADS, raising=False)
            patch.setattr(tuning, "_keep_freed_memory", lambda: None)
            with tuning.tuned_for_the_simulator():
                assert (THREADS in os.environ) == sure
    finally:
        jax.config.update("jax_platforms", before)

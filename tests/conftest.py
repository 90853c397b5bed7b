import gc
import os
import signal
from importlib import metadata
from pathlib import Path

import pytest

# Tests that build the same program share its compilation, in this process and in others.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# Most of the suite's time is compilation, and these shorten it.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_disable_expensive_passes=true"
    + " --xla_cpu_use_fusion_emitters=false"
    * metadata.version("jaxlib").startswith("0.10."),
)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# On a GPU, the first of the suite's processes would otherwise leave no memory for the others.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every subprocess would parse JAX anew.
gc.set_threshold(100_000, 50, 100)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore Ctrl-C.

# Each worker keeps to its share of the cores, or their thread pools would spin against each other.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[worker :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])] or cores)


@pytest.fixture(autouse=True)
def optimise_only_long_runs(request):
    """Unoptimised code compiles three times as fast, which is all that most tests wait for."""
    import jax

    long = request.node.get_closest_marker("long_running") is not None
    jax.config.update("jax_disable_most_optimizations", not long)


@pytest.fixture(autouse=True)
def full_precision_on_a_gpu():
    """Tether's programs ask for it, but many tests call their parts directly.

    A CPU has it anyway, and is left alone so that a test can check that the programs do ask.
    """
    import jax

    from tether.runtime.backends import on_cpu

    with jax.default_matmul_precision(None if on_cpu() else "highest"):
        yield


@pytest.fixture(autouse=True)
def stock_traffic():
    """A plain intersection changes highway-env's class constants for the rest of its process."""
    from tether.driving.highway_env import constants

    constants.restore(constants.stock())
    yield
    constants.restore(constants.stock())


@pytest.fixture(autouse=True, scope="module")
def stay_within_the_memory_maps():
    """Each compiled kernel takes some, and XLA aborts at Linux's limit of 65,530."""
    import jax

    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def ray_home(tmp_path_factory):
    """A home folder for all of a process's clusters, since Ray keeps its token there.

    Should Ray's API server ever start, the file keeps it from asking cloud metadata addresses.
    """
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return str(home)

"""Settings of the whole process that suit the compiled simulator. Only a command may make them."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator

from tether.runtime.backends import surely_on_cpu
from tether.runtime.side_device import THREADS

# The simulator is a thousand short loops. Unrolling them takes long to compile, and gains nothing.
_XLA_FLAG = "--xla_backend_extra_options"
_NO_UNROLLING = "xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# The options of glibc's mallopt: named as in its header.
_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD, _M_TOP_PAD, _M_ARENA_MAX, _MIB = -3, -1, -2, -8, 2**20


@contextlib.contextmanager
def tuned_for_the_simulator() -> Iterator[None]:
    """One thread for training, quicker compilation, and fewer garbage collections.

    XLA reads its variables when it starts. Those that the user has set stay as they are.
    """
    before = {name: os.environ.get(name) for name in (THREADS, "XLA_FLAGS")}
    if surely_on_cpu():  # A GPU's programs need many threads to compile.
        os.environ.setdefault(THREADS, "1")
    if _XLA_FLAG not in (flags := before["XLA_FLAGS"] or "") and flags.strip()[:2] in ("", "--"):
        os.environ["XLA_FLAGS"] = f"{flags} {_XLA_FLAG}={_NO_UNROLLING}".strip()
    _keep_freed_memory()
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _keep_freed_memory() -> None:
    """glibc would hand each batch's arrays back to the system, and fault them in for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 128 * _MIB)
        mallopt(_M_TOP_PAD, 64 * _MIB)
        mallopt(_M_ARENA_MAX, 3)

"""What a worker does: make an object, and call its methods when it is asked to."""

import contextlib
import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from tether.errors import InputError


class WorkerServer:
    """Holds a worker's object. The first message is the function that makes it."""

    def __init__(self) -> None:
        # Or JAX would claim three quarters of a GPU's memory in each worker that loads it.
        os.environ["JAX_PLATFORMS"] = "cpu"
        self._held: object = None

    def answer(self, message: bytes) -> bytes:
        result = None
        try:
            if self._held is None:
                self._held = pickle.loads(message)()
            else:
                method, arguments = pickle.loads(message)
                result = getattr(self._held, method)(*arguments)
            answer: tuple[str, object] = "done", result
        except InputError as error:
            answer = "refused", str(error)
        except (Exception, SystemExit) as error:
            answer = "raised", (repr(error), traceback.format_exc())
        return pickle.dumps(answer, pickle.HIGHEST_PROTOCOL)

    def close(self) -> None:
        if hasattr(self._held, "close"):
            self._held.close()


def timeout_message(seconds: float) -> str:
    return f"gave no answer in {seconds:g} s. If its work is just slow, raise --worker-timeout."


def serve() -> None:
    """The whole life of a worker process."""
    pipe, stacks = Connection(int(sys.argv[1])), int(sys.argv[2])
    del sys.argv[1:]
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stacks, all_threads=True)
    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = WorkerServer()
    with contextlib.suppress(EOFError, OSError):  # The run is over.
        while True:
            pipe.send_bytes(server.answer(pipe.recv_bytes()))
    server.close()


def _exit_with_parent(pipe: int) -> None:
    """Nothing is written to it, so it is read only when the parent has gone, however it went."""
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)

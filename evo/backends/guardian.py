"""Make sure that no worker, and nothing that it starts, outlives the search.

A worker stuck in C code cannot watch for its coordinator's death, and a killed one cannot clean
up its children. So a guardian process, which runs no code of the user's, does both.
"""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

# Job schedulers send these to every process of a job, and the coordinator decides what follows.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def fork_worker(channel: int, on_exit: Callable[[int], None] = lambda code: None) -> None:
    """Return in a new child. This process guards it until its standard input closes.

    `on_exit` gets the exit code, once the worker and its descendants are gone.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    guardian = os.getpid()
    if worker := os.fork():
        os.close(channel)
        _guard(worker, on_exit)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != guardian:
        os._exit(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def _guard(worker: int, on_exit: Callable[[int], None]) -> NoReturn:
    abandoned = threading.Event()

    def kill_when_abandoned() -> None:
        os.read(0, 1)
        abandoned.set()
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    child = status = 0
    while child != worker:
        child, status = os.wait()
    _kill_descendants()
    if abandoned.is_set():
        os.killpg(0, signal.SIGKILL)  # where orphans are not handed to us, as on macOS
    code = os.waitstatus_to_exitcode(status)
    code = code if code >= 0 else 128 - code
    with suppress(OSError):
        on_exit(code)
    os._exit(code)


def _kill_descendants() -> None:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:  # as is usual, the worker has left nothing behind
        return
    import psutil  # after the fork, so that it does not delay the worker's start

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)

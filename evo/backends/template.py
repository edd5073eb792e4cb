"""Start workers as copies of a process that has already imported the user's libraries.

The template is a fork of the search's process, which keeps the libraries and forgets the rest of
the script. A worker then loads the evaluator as a new interpreter would. A process with other
threads or open files cannot be copied safely. That covers one that has used CUDA or OpenMP, and
its workers are new interpreters.
"""

import atexit
import faulthandler
import gc
import io
import logging
import multiprocessing
import os
import pickle
import signal
import socket
import stat
import struct
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NoReturn, Self

import anyio
from greenlet import greenlet
from threadpoolctl import threadpool_limits

from evaluators.fingerprint.code import SCRIPT_MODULES
from evo.backends.guardian import STOP_SIGNALS, fork_worker
from evo.backends.head_start import import_libraries
from evo.backends.packing import users_modules
from evo.backends.worker import Worker
from evo.core.importing import importing_for_good

_NUMBER = struct.Struct("!i")
_THREADS_THAT_ALLOW_FORKS = ("jemalloc_bg_thd",)  # pyarrow's allocator has its own fork handlers


@dataclass(frozen=True)
class _Request:
    folder: Path
    environment: Mapping[str, str]


class ForkedProcess:
    """A guardian that the template has forked. It is not our child, so it sends its exit code."""

    def __init__(self, status: socket.socket, pid: int) -> None:
        self._status, self.pid = status, pid
        self._code: int | None = None

    @property
    def returncode(self) -> int | None:
        if self._code is None:
            with suppress(BlockingIOError):
                code = _number_from(self._status)
                self._code = -signal.SIGKILL if code is None else code
                anyio.notify_closing(self._status)
                self._status.close()
        return self._code

    async def wait(self) -> int:
        while (code := self.returncode) is None:
            with suppress(anyio.ClosedResourceError):
                await anyio.wait_readable(self._status)
        return code


class Template:
    def __init__(self, pid: int, control: socket.socket, imports_again: bool) -> None:
        self._pid, self._control = pid, control
        self.imports_again = imports_again
        """This says whether a worker runs modules of the user's that its libraries have seen."""

    @classmethod
    def fork(cls, libraries_of: Sequence[str]) -> Self | None:
        """Copy this process if that is safe, and have the copy import these modules' libraries."""
        modules = users_modules()
        if not _may_be_copied() or _have_patched_a_library(modules):
            return None
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        pid = _fork_if_safe()
        if pid == 0:
            try:
                # A greenlet has its own stack and context, so no trace of the caller's shows.
                greenlet(_serve).switch(theirs, libraries_of)
            finally:
                os._exit(1)
        theirs.close()
        if pid is None:
            ours.close()
            return None
        return cls(pid, ours, bool(modules))

    async def start(
        self, descriptors: Sequence[int], folder: Path, environment: Mapping[str, str]
    ) -> ForkedProcess | None:
        """Fork a guardian and its worker, or return None if the template cannot.

        The descriptors are those of its channel, its standard input and its output.
        """
        status, theirs = socket.socketpair()
        process = None
        try:
            with suppress(OSError):
                with theirs:
                    socket.send_fds(self._control, [b"."], [theirs.fileno(), *descriptors])
                status.sendall(pickle.dumps(_Request(folder, environment)))
                status.setblocking(False)
                await anyio.wait_readable(status)
                if pid := _number_from(status):
                    process = ForkedProcess(status, pid)
        finally:
            if process is None:
                status.close()
        return process

    def close(self) -> None:
        """End the template, but not its workers. A second call is harmless."""
        if self._control.fileno() >= 0:
            self._control.close()
            _kill(self._pid)


def _number_from(status: socket.socket) -> int | None:
    with suppress(ConnectionError, struct.error):
        return int(_NUMBER.unpack(status.recv(_NUMBER.size))[0])
    return None


def _kill(child: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _may_be_copied() -> bool:
    """Say whether a child could rely on what it inherits, as far as that is known beforehand."""
    return (
        sys.platform == "linux"
        and not multiprocessing.parent_process()
        and threading.active_count() == 1
        and not any(map(_is_file, _descriptors()))
    )


def _fork_if_safe() -> int | None:
    """Fork as `os.fork` does, or return None if a library turns out to have threads."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of threads, which are counted below
            pid = os.fork()
    except OSError:
        return None
    # BLAS ends its idle threads for a fork, so the others can be counted only afterwards.
    if pid and sum(name not in _THREADS_THAT_ALLOW_FORKS for name in _thread_names()) > 1:
        _kill(pid)
        return None
    return pid


def _thread_names() -> Iterator[str]:
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            yield (task / "comm").read_text().strip()


def _descriptors() -> list[int]:
    """List the open descriptors but for the standard three."""
    numbers = map(int, os.listdir("/proc/self/fd"))
    return [n for n in numbers if n > 2 and os.path.lexists(f"/proc/self/fd/{n}")]


def _is_file(descriptor: int) -> bool:
    """Say whether a library might go on using it: a file, a device or a network connection."""
    status = os.fstat(descriptor)
    if stat.S_ISSOCK(status.st_mode):
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            return copy.family != socket.AF_UNIX
    is_null = os.path.samestat(status, os.stat(os.devnull))
    return os.readlink(f"/proc/self/fd/{descriptor}").startswith("/") and not is_null


def _have_patched_a_library(modules: Mapping[str, ModuleType]) -> bool:
    """A worker imports the user's modules again, which would wrap such a function twice."""
    theirs = {id(vars(module)) for module in modules.values()}
    for name, module in list(sys.modules.items()) if modules else ():
        if name in modules or name in SCRIPT_MODULES or not isinstance(module, ModuleType):
            continue
        values = list(vars(module).values())
        classes = (v for v in values if issubclass(type(v), type) and v.__module__ == name)
        values += [member for kind in classes for member in vars(kind).values()]
        if any(type(v) is FunctionType and id(v.__globals__) in theirs for v in values):
            return True
    return False


def _serve(control: socket.socket, libraries_of: Sequence[str]) -> None:
    os.setsid()
    _inherited = _forget_the_script(control.fileno())  # kept, so that nothing is finalised
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the guardians
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        status = socket.socket(fileno=descriptors[0])
        with status, suppress(EOFError, pickle.UnpicklingError, ConnectionError):
            with status.makefile("rb") as incoming:
                request: _Request = pickle.load(incoming)
            os.chdir(request.folder)
            os.environ.clear()
            os.environ.update(request.environment)
            with importing_for_good():  # or each worker's collector would copy every page
                import_libraries(libraries_of)
            libraries_of = ()
            if (pid := _fork_if_safe()) is None:
                return
            if pid == 0:
                control.close()
                _become_a_worker(status, *descriptors[1:])
            status.sendall(_NUMBER.pack(pid))
        for descriptor in descriptors[1:]:
            os.close(descriptor)


def _forget_the_script(kept: int) -> list[object]:
    """Leave only the libraries, and return what is forgotten.

    Nothing of it may be closed or cleaned up here, as the script still uses it.
    """
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in {0, 1, 2, *_descriptors()} - {kept, null}:
        os.dup2(null, descriptor, inheritable=descriptor < 3)
    gc.freeze()
    forgotten: list[object] = [sys.stdin, sys.stdout, sys.stderr]
    forgotten += [sys.modules.pop(name) for name in users_modules()]
    forgotten += [sys.modules.pop(name, None) for name in SCRIPT_MODULES]
    sys.modules["__main__"] = ModuleType("__main__")
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = _unbuffered(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _unbuffered(2)  # type: ignore[misc]
    atexit._clear()
    finalizers: Any = weakref.finalize
    forgotten.append(dict(finalizers._registry))
    finalizers._registry.clear()
    finalizers._registered_with_atexit = False
    # The script's handlers and its warnings as errors come back through `ScriptState`.
    logging.captureWarnings(False)
    warnings.filters[:] = [f for f in warnings.filters if f[0] != "error"]  # type: ignore[index]
    for name, logger in [("", logging.root), *logging.root.manager.loggerDict.items()]:
        if isinstance(logger, logging.Logger) and name.partition(".")[0] not in sys.modules:
            forgotten.append(logger.handlers)
            logger.handlers = []
    return forgotten


def _unbuffered(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, errors="backslashreplace", write_through=True)


def _become_a_worker(status: socket.socket, channel: int, stdin: int, output: int) -> NoReturn:
    code: object = 1
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for source, target in ((stdin, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        os.close(stdin)
        os.close(output)
        fork_worker(channel, lambda code: status.sendall(_NUMBER.pack(code)))
        status.close()
        _as_if_new()
        Worker(channel).serve()
        code = 0
    except SystemExit as exit:
        code = exit.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        _leave(code if isinstance(code, int) else 1)


def _as_if_new() -> None:
    """Do what the libraries would have done, had they been imported in this environment."""
    faulthandler.enable()
    threads, torch = os.environ.get("OMP_NUM_THREADS", ""), sys.modules.get("torch")
    if threads.isdecimal() and int(threads):
        threadpool_limits(int(threads))
        if torch:
            torch.set_num_threads(int(threads))
    # Or all workers would draw the same numbers.
    if torch:
        torch.seed()
    if generator := sys.modules.get("numpy.random"):
        generator.seed()


def _leave(code: int) -> NoReturn:
    """Do what an interpreter does at its end, but only for what the worker itself has made."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        files = [made for made in gc.get_objects() if issubclass(type(made), io.IOBase)]
        # Buffers are written out before the files beneath them are closed.
        for step in ("flush", "close"):
            for file in sorted(files, key=lambda file: isinstance(file, io.RawIOBase)):
                with suppress(Exception):
                    getattr(file, step)()
    finally:
        os._exit(code)

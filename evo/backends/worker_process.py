"""The coordinator's handle on one worker process."""

import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.abc import Process, TaskGroup, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

# The packages are imported before the user's folders, which could shadow them, are on the path.
_MAIN = """
import sys
sys.path.insert(0, sys.argv.pop())
channel = int(sys.argv.pop())
from evo.backends.guardian import fork_worker
fork_worker(channel)
from evo.backends.worker import Worker
worker = Worker(channel)
del sys, channel, fork_worker, Worker  # this namespace is for the classes of the user's script
globals().pop("worker").serve()
"""
_PACKAGES = str(Path(__file__).parents[2])
_LENGTH = struct.Struct("!i")  # the framing of multiprocessing's Connection, at the other end
EXIT_SECONDS = 5


class WorkerDied(Exception):
    pass


class WorkerProcess:
    """Messages have a socket to themselves, so nothing that the evaluator prints can harm them."""

    def __init__(self, process: Process, channel: UNIXSocketStream, lifeline: int) -> None:
        self._process = process
        self._channel = channel
        self._incoming = BufferedByteReceiveStream(channel)
        self._lifeline: int | None = lifeline
        self._output_ended = anyio.Event()

    @classmethod
    async def start(
        cls,
        folder: Path,
        environment: Mapping[str, str],
        tasks: TaskGroup,
        on_output: Callable[[bytes], None],
    ) -> Self:
        with ExitStack() as on_failure, ExitStack() as childs_ends:
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            childs_ends.enter_context(theirs)
            stdin, lifeline = _pipe(reading=childs_ends, writing=on_failure)
            output, stdout = _pipe(reading=on_failure, writing=childs_ends)
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    [sys.executable, "-P", "-u", "-c", _MAIN, str(theirs.fileno()), _PACKAGES],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=subprocess.STDOUT,
                    cwd=folder,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C reaches only the coordinator
                )
                child = cls(process, await UNIXSocketStream.from_socket(ours), lifeline)
            on_failure.pop_all()
        tasks.start_soon(child._copy_output, output, on_output)
        return child

    @property
    def is_alive(self) -> bool:
        return self._lifeline is not None and self._process.returncode is None

    async def send(self, message: object) -> None:
        """A dead worker shows in the next `receive`."""
        payload = pickle.dumps(message)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._channel.send(_LENGTH.pack(len(payload)) + payload)

    async def receive(self) -> Any:
        """Raises WorkerDied, once the process and all that it started are gone."""
        try:
            (length,) = _LENGTH.unpack(await self._incoming.receive_exactly(_LENGTH.size))
            return pickle.loads(await self._incoming.receive_exactly(length))
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self.end(patience=EXIT_SECONDS)
            raise WorkerDied(_cause_of_death(self._process.returncode or 0)) from None

    async def end(self, patience: float) -> None:
        """Let it leave by itself for so many seconds, then kill it. Twice is harmless."""
        if self._lifeline is None:
            return
        lifeline, self._lifeline = self._lifeline, None
        try:
            with anyio.move_on_after(patience, shield=True):
                await self._channel.aclose()
                await self._process.wait()
        finally:
            os.close(lifeline)
        with anyio.move_on_after(EXIT_SECONDS, shield=True):
            await self._process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # in case the guardian was killed
        with anyio.move_on_after(1, shield=True):
            await self._output_ended.wait()

    async def _copy_output(self, descriptor: int, on_output: Callable[[bytes], None]) -> None:
        try:
            while True:
                await anyio.wait_readable(descriptor)
                if not (output := os.read(descriptor, 1 << 16)):
                    return
                on_output(output)
        finally:
            anyio.notify_closing(descriptor)
            os.close(descriptor)
            self._output_ended.set()


def _pipe(reading: ExitStack, writing: ExitStack) -> tuple[int, int]:
    """Each end is closed by its own stack."""
    ends = os.pipe()
    for stack, end in zip((reading, writing), ends, strict=True):
        stack.callback(os.close, end)
    return ends


def _cause_of_death(code: int) -> str:
    number = -code if code < 0 else code - 128
    if number not in set(signal.Signals):
        return f"the worker exited with status {code}"
    hint = ", perhaps for lack of memory" if number == signal.SIGKILL else ""
    return f"the worker was killed by {signal.Signals(number).name}{hint}"

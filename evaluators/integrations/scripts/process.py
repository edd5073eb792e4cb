"""Run a program for a job, follow its output, and tell an interruption from an end."""

import os
import re
import select
import shlex
import signal
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from types import FrameType
from typing import IO, Any

import psutil

from evaluators.errors import ContractError, Killed, ScriptFailed
from evaluators.job import Job, stop_if_asked
from evaluators.redaction import Redactor, redacted, secrets_in

SIGNAL_LAG_SECONDS = 1.0
"""A job scheduler's signal may reach the search this long after it reaches a script."""

_POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
# A shell, and many a handler, exit with 128 and the signal's number.
_INTERRUPTED = {s for number in (*_STOP_SIGNALS, signal.SIGKILL) for s in (-number, 128 + number)}
_LINES_KEPT = 15
_LONGEST_SHOWN = 200
_LONGEST_LINE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Program:
    def __init__(self, command: Sequence[str], process: Popen[bytes], signals: list[int]) -> None:
        self.process = process
        self.secrets = secrets_in(command)
        self.name = shlex.join(redacted(list(command), self.secrets))
        self._signals = signals
        self._streams: dict[Hashable, Redactor] = defaultdict(lambda: Redactor(self.secrets))

    @property
    def was_signalled(self) -> bool:
        """Whether a stop signal has reached this process, and so most likely the program too."""
        return bool(self._signals)

    def log(self, stream: Hashable, output: bytes) -> None:
        _to_the_log(self._streams[stream].of(output))

    def end_the_log(self) -> None:
        _to_the_log(b"".join(stream.rest() for stream in self._streams.values()))

    def raise_unless_ended_well(self, job: Job, is_short: bool, tail: str) -> None:
        """Wait for the program to exit. `is_short` says that it has not done all of its epochs.

        A graceful program exits with status 0 when it is told to stop, so that proves nothing.
        """
        status = self.process.wait()
        if status or is_short or self.was_signalled:
            deadline = time.monotonic() + SIGNAL_LAG_SECONDS
            while time.monotonic() < deadline:
                if not self.was_signalled:
                    stop_if_asked(job)
                time.sleep(_POLL_SECONDS / 10)
        if status < 0:
            problem = f"was ended: {signal.strsignal(-status)}"
        else:
            problem = f"exited with status {status}" + " after a stop signal" * self.was_signalled
        if status in _INTERRUPTED or self.was_signalled:
            raise Killed(self.failure_message(problem, tail))
        if status:
            raise ScriptFailed(self.failure_message(problem, tail))

    def failure_message(self, problem: str, tail: str) -> str:
        shown = f"Its last lines:\n{tail}" if tail else "It printed nothing."
        return f"{self.name} {problem.removesuffix('.')}. {shown}"


class Lines:
    """This splits each stream into lines as a terminal would show them, and keeps the last few."""

    def __init__(self, secrets: Collection[str] = ()) -> None:
        self._secrets = secrets
        self._unfinished: dict[Hashable, bytes] = defaultdict(bytes)
        self._last: deque[str] = deque(maxlen=_LINES_KEPT)

    @property
    def tail(self) -> str:
        return "\n".join(redacted(line, self._secrets)[:_LONGEST_SHOWN] for line in self._last)

    def of(self, stream: Hashable, chunk: bytes) -> list[str]:
        *whole, rest = re.split(rb"[\r\n]", self._unfinished[stream] + chunk)
        self._unfinished[stream] = rest[-_LONGEST_LINE:]
        texts = (_COLOUR.sub("", line.decode(errors="replace")).replace("\b", "") for line in whole)
        lines = [text for text in texts if text.strip()]
        self._last += lines
        return lines

    def rest(self) -> list[str]:
        return [line for stream in list(self._unfinished) for line in self.of(stream, b"\n")]


@contextmanager
def started(command: Sequence[str], given: Path, cwd: Path | None = None) -> Iterator[Program]:
    """Start a command in the worker's process group, so that whatever ends the worker ends it too.

    The file `given` is its standard input.
    """
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | ({"PWD": str(cwd)} if cwd else {})
    with (
        _noting_signals() as signals,
        given.open("rb") as stdin,
        Popen(command, stdin=stdin, stdout=PIPE, stderr=PIPE, env=environment, cwd=cwd) as process,
        _killed_with_us(process.pid),
    ):
        program = Program(command, process, signals)
        try:
            yield program
        except ContractError as error:  # it may quote the script's output
            error.args = (redacted(str(error), program.secrets),)
            raise
        finally:
            if process.poll() is None:
                _kill_with_descendants(process.pid)
            program.end_the_log()


@contextmanager
def _killed_with_us(pid: int) -> Iterator[None]:
    """Have a shell wait for our death, as a job in the search's own process has no guardian."""
    killer = [sys.executable, "-m", __name__, str(pid)]
    with Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "sh", *killer],
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        cwd=Path(__file__).parents[3],
        start_new_session=True,
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Note the stop signals that this process handles meanwhile. Others end it, or are ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {n: signal.getsignal(n) for n in _STOP_SIGNALS if is_main}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    signals: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        signals.append(number)
        handlers[number](number, frame)

    for number in handlers:
        signal.signal(number, note)
    try:
        yield signals
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _to_the_log(output: bytes) -> None:
    print(output.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _kill_with_descendants(pid: int) -> None:
    parent = psutil.Process(pid)
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def output_of(process: Popen[bytes]) -> Iterator[list[tuple[IO[bytes], bytes]]]:
    """Yield what is new in each pipe, if anything, several times a second until the script exits.

    It ends then even if a process that the script started keeps a pipe open.
    """
    pipes = [pipe for pipe in (process.stdout, process.stderr) if pipe is not None]
    while True:
        exited = process.poll() is not None
        if pipes:
            ready = select.select(pipes, [], [], 0 if exited else _POLL_SECONDS)[0]
        else:
            ready = []
            with suppress(TimeoutExpired):
                process.wait(_POLL_SECONDS)
        if exited and not ready:
            return
        chunks = {pipe: os.read(pipe.fileno(), 1 << 16) for pipe in ready}
        pipes = [pipe for pipe in pipes if chunks.get(pipe) != b""]
        yield [(pipe, chunk) for pipe, chunk in chunks.items() if chunk]


if __name__ == "__main__":
    _kill_with_descendants(int(sys.argv[1]))

"""Run a program for a job, and follow its output."""

import os
import select
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import IO

import psutil

_POLL_SECONDS = 0.1


@contextmanager
def started(command: Sequence[str], given: Path, cwd: Path | None = None) -> Iterator[Popen[bytes]]:
    """The script stays in the worker's process group, so whatever ends the worker ends it too.

    `given` is its standard input.
    """
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (
        given.open("rb") as stdin,
        Popen(command, stdin=stdin, stdout=PIPE, stderr=PIPE, env=environment, cwd=cwd) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                _kill_with_descendants(process.pid)


def _kill_with_descendants(pid: int) -> None:
    parent = psutil.Process(pid)
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def output_of(process: Popen[bytes]) -> Iterator[list[tuple[IO[bytes], bytes]]]:
    """What is new in each pipe, if anything, several times a second until the script exits.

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


def bad_ending(status: int) -> str | None:
    if status < 0:
        return f"was ended: {signal.strsignal(-status)}"
    return f"exited with status {status}" if status else None

"""A script in any language as the evaluator: the job goes in as JSON, and lines come out.

The script never waits for an answer, so buffered output cannot deadlock it. Each epoch's checkpoint
has a folder of its own, so the script cannot overwrite one that is still being taken over.
"""

import json
import os
import select
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO

import psutil
from pydantic import Field, field_validator

from evaluators.errors import ContractError, InputError, ScriptFailed
from evaluators.job import Job, scratch_folder
from evaluators.settings import Context, Evaluator, UserCodeSettings

MARKER = "@evoladder "
_USAGE = f"write '{MARKER}report EPOCH name=value ...', '{MARKER}save' or '{MARKER}finish'"
_POLL_SECONDS = 0.2
_TAIL_CHARACTERS = 2000


class CommandSettings(UserCodeSettings):
    """Your own training script, in any language."""

    command: list[str] = Field(min_length=1)
    """The program and its arguments, such as ["Rscript", "train.R"]. No shell is involved."""

    @field_validator("command", mode="before")
    @classmethod
    def _not_one_string(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError(f"no shell splits it, so write it as {json.dumps(command.split())}")
        return command

    @property
    def name(self) -> str:
        return shlex.join(self.command)

    def sources(self) -> dict[str, object]:
        return super().sources() | {"command": self.command}

    def load(self, context: Context) -> Evaluator:
        if shutil.which(self.command[0]) is None:
            raise InputError(
                f"The command's program {self.command[0]!r} is not on the PATH, or not executable. "
                'Give each word on its own, as in ["python", "train.py"] or ["./train.sh"].'
            )
        return self.evaluator_around(partial(run_command, self.command))


def run_command(command: Sequence[str], job: Job) -> None:
    """Run the script for one job, doing to the job what its lines say."""
    scratch = scratch_folder(job).absolute()
    transcript = _Transcript(job, scratch)
    with _started(command, _job_file(job, scratch)) as process:
        for pipe, chunk in _chunks(process):
            (transcript.read if pipe is process.stdout else transcript.log)(chunk)
        transcript.end()
        status = process.wait()
    if problem := _problem(status, reported=transcript.epoch is not None):
        raise ScriptFailed(f"{shlex.join(command)} {problem}\n{transcript.tail}".rstrip())
    # After a failure it is swept up later: the disk must still be full when the cause is sought.
    shutil.rmtree(scratch, ignore_errors=True)


class _Transcript:
    """Acts on the script's marked lines, and passes the rest to the worker's log."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self._job = job
        self._scratch = scratch
        self._unfinished = bytearray()
        self._saved_epoch: int | None = None
        self.epoch: int | None = None
        self.tail = ""

    def read(self, chunk: bytes) -> None:
        self._unfinished += chunk
        if b"\n" not in chunk:
            return
        *lines, self._unfinished = self._unfinished.split(b"\n")
        for line in lines:
            # A progress bar may have left the line unfinished, so the marker counts anywhere.
            output, marked, instruction = line.partition(MARKER.encode())
            if output or not marked:
                self.log(bytes(output) + b"\n")
            if marked:
                self._follow(instruction.decode(errors="replace"))

    def end(self) -> None:
        if self._unfinished:
            self.read(b"\n")

    def log(self, output: bytes) -> None:
        text = output.decode(errors="replace")
        print(text, end="", file=sys.stderr, flush=True)
        self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]

    def _follow(self, instruction: str) -> None:
        match instruction.split():
            case ["report", epoch, *pairs] if epoch.isdecimal() and pairs:
                self._job.report(int(epoch), **dict(map(_metric, pairs)))
                self.epoch = int(epoch)
            case ["save"]:
                self._save()
            case ["finish"]:
                self._job.finish()
            case _:
                raise ContractError(f"{MARKER + instruction!r:.120} is not understood: {_USAGE}")

    def _save(self) -> None:
        if self.epoch is None:
            raise ContractError("save marks the epoch last reported: print a report first")
        if self.epoch == self._saved_epoch:
            raise ContractError(f"epoch {self.epoch} was saved twice: save each epoch at most once")
        self._saved_epoch = self.epoch
        written = self._scratch / str(self.epoch)
        if not written.is_dir():
            raise ContractError(
                f"save found no folder for epoch {self.epoch}: write the checkpoint into "
                f"<save_to>/{self.epoch}/, close its files, and then print the line"
            )
        with self._job.save() as folder:
            for entry in written.iterdir():
                shutil.move(entry, folder)


def _metric(pair: str) -> tuple[str, float]:
    name, _, value = pair.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(value)
    raise ContractError(f"{pair!r:.80} in a report should be name=number, such as val_loss=0.25")


def job_as_json(job: Job, save_to: Path) -> dict[str, object]:
    """As a program in any language is told it, here and by `evoladder ask`."""
    return {
        "key": job.key,
        "config": job.config,
        "seed": job.seed,
        "first_epoch": job.epochs[0],
        "last_epoch": job.epochs[-1],
        "full_epochs": job.full_epochs,
        "checkpoint": job.checkpoint and str(job.checkpoint.absolute()),
        "save_to": str(save_to),
    }


def _job_file(job: Job, scratch: Path) -> Path:
    description = job_as_json(job, scratch) | {"device": job.device}
    path = scratch / "job.json"
    path.write_text(json.dumps(description) + "\n", encoding="utf-8")
    return path


@contextmanager
def _started(command: Sequence[str], job_file: Path) -> Iterator[Popen[bytes]]:
    """The script stays in the worker's process group, so whatever ends the worker ends it too."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (
        job_file.open("rb") as stdin,
        Popen(command, stdin=stdin, stdout=PIPE, stderr=PIPE, env=environment) as process,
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


def _chunks(process: Popen[bytes]) -> Iterator[tuple[IO[bytes], bytes]]:
    """The script's output until it exits, even if a process that it started keeps a pipe open."""
    pipes = [pipe for pipe in (process.stdout, process.stderr) if pipe is not None]
    while pipes:
        exited = process.poll() is not None
        ready = select.select(pipes, [], [], 0 if exited else _POLL_SECONDS)[0]
        if exited and not ready:
            return
        for pipe in ready:
            if chunk := os.read(pipe.fileno(), 1 << 16):
                yield pipe, chunk
            else:
                pipes.remove(pipe)


def _problem(status: int, reported: bool) -> str | None:
    if status < 0:
        return f"was ended: {signal.strsignal(-status)}"
    if status > 0:
        return f"exited with status {status}"
    return None if reported else f"printed no report: {_USAGE}"

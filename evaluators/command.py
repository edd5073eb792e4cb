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
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from pydantic import Field, field_validator

from evaluators.errors import ContractError, InputError
from evaluators.job import Job, scratch_folder
from evaluators.settings import Context, Evaluator, UserCodeSettings

MARKER = "@evoladder "
_USAGE = f"write '{MARKER}report EPOCH name=value ...', '{MARKER}save' or '{MARKER}finish'"
_POLL_SECONDS = 0.2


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
    try:
        transcript = _Transcript(job, scratch)
        with _started(command, _job_file(job, scratch)) as process:
            for line in _lines(process):
                transcript.follow(line)
            _check_exit(command, process.wait())
        if transcript.epoch is None:
            raise ContractError(f"{shlex.join(command)} printed no report: {_USAGE}")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class _Transcript:
    """Acts on the script's marked lines, and passes the rest to the worker's log."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self._job = job
        self._scratch = scratch
        self.epoch: int | None = None

    def follow(self, line: str) -> None:
        # A progress bar may have left the line unfinished, so the marker counts anywhere in it.
        output, marked, instruction = line.partition(MARKER)
        if output or not marked:
            print(output, file=sys.stderr, flush=True)
        if not marked:
            return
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
        if name and name != "epoch":
            return name, float(value)
    raise ContractError(f"{pair!r:.80} in a report should be name=number, such as val_loss=0.25")


def _job_file(job: Job, scratch: Path) -> Path:
    description = {
        "key": job.key,
        "config": job.config,
        "seed": job.seed,
        "first_epoch": job.epochs[0],
        "last_epoch": job.epochs[-1],
        "full_epochs": job.full_epochs,
        "checkpoint": job.checkpoint and str(job.checkpoint.absolute()),
        "save_to": str(scratch),
        "device": job.device,
    }
    path = scratch / "job.json"
    path.write_text(json.dumps(description) + "\n", encoding="utf-8")
    return path


@contextmanager
def _started(command: Sequence[str], job_file: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """The script stays in the worker's process group, so whatever ends the worker ends it too."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (
        job_file.open("rb") as stdin,
        subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, env=environment) as process,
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


def _lines(process: "subprocess.Popen[bytes]") -> Iterator[str]:
    """The script's output until it exits, even if a process that it started keeps the pipe open."""
    assert process.stdout is not None
    pipe, unfinished = process.stdout.fileno(), bytearray()
    while True:
        exited = process.poll() is not None
        if select.select([pipe], [], [], 0 if exited else _POLL_SECONDS)[0]:
            if not (chunk := os.read(pipe, 1 << 16)):
                break
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished = unfinished.split(b"\n")
                yield from (line.decode(errors="replace") for line in lines)
        elif exited:
            break
    if unfinished:
        yield unfinished.decode(errors="replace")


def _check_exit(command: Sequence[str], status: int) -> None:
    if status < 0:
        raise ContractError(f"{shlex.join(command)} was ended: {signal.strsignal(-status)}")
    if status > 0:
        raise ContractError(f"{shlex.join(command)} exited with status {status}")

"""A script in any language as the evaluator: the job goes in as JSON, and lines come out.

The script never waits for an answer, so buffered output cannot deadlock it. Each epoch's checkpoint
has a folder of its own, so the script cannot overwrite one that is still being taken over.
"""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from evaluators.errors import ContractError, InputError, ScriptFailed
from evaluators.job import Job, scratch_folder
from evaluators.scripts.process import bad_ending, output_of, started
from evaluators.scripts.unedited import HERE, OUT, UneditedScript
from evaluators.settings import Context, Evaluator, UserCodeSettings

MARKER = "@evoladder "
_USAGE = f"write '{MARKER}report EPOCH name=value ...', '{MARKER}save' or '{MARKER}finish'"
_SILENCE = (
    f"printed no report: {_USAGE}. To read a script's ordinary output, give `patterns` or a "
    "`metrics_file` beside the command."
)
_TAIL_CHARACTERS = 2000


class CommandSettings(UserCodeSettings):
    """Your own training script, in any language."""

    command: list[str] = Field(min_length=1)
    """The program and its arguments, such as ["Rscript", "train.R"]. No shell is involved."""
    patterns: dict[str, str] = Field(default_factory=dict)
    """For an unedited script: each metric's regular expression, with one group for the number."""
    metrics_file: str | None = None
    """For an unedited script: the CSV or JSON-lines file that it writes, as "{out}/log.csv"."""
    counter: str | None = None
    """The pattern or column that holds the epoch. By default, the metric's values are counted."""
    counts_from: Literal[0, 1] = 1
    """What the `counter` is after the first epoch."""
    cwd: Literal["{here}", "{out}"] = "{here}"
    """Where an unedited script runs: in the config's folder, or in the job's own."""

    @field_validator("command", mode="before")
    @classmethod
    def _not_one_string(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError(f"no shell splits it, so write it as {json.dumps(command.split())}")
        return command

    @field_validator("patterns")
    @classmethod
    def _one_group_each(cls, patterns: dict[str, str]) -> dict[str, str]:
        for name, pattern in patterns.items():
            try:
                groups = re.compile(pattern).groups
            except re.error as error:
                raise ValueError(f"{name}'s is no regular expression: {error}") from None
            if groups != 1:
                raise ValueError(
                    f"{name}'s has {groups} groups. Put one around the number, as in "
                    r"'loss: (\S+)', and write any other as (?:...)"
                )
        return patterns

    @field_validator("metrics_file")
    @classmethod
    def _in_the_jobs_folder(cls, path: str | None) -> str | None:
        first, *rest = PurePath(path or ".").parts or ("",)
        if path is not None and (first != OUT or not rest or ".." in rest):
            raise ValueError(
                f'jobs would share it. Write it as "{OUT}/{PurePath(path).name or "log.csv"}", in '
                f'the job\'s own folder, and pass {OUT} to the script or set cwd = "{OUT}"'
            )
        return path

    @model_validator(mode="after")
    def _one_way_to_read(self) -> Self:
        if self.patterns and self.metrics_file:
            raise ValueError("give patterns or a metrics_file, not both")
        if self.patterns and self.counter and self.counter not in self.patterns:
            raise ValueError(f"the counter {self.counter!r} needs a pattern of that name")
        if self.counts_from == 0 and not self.counter:
            raise ValueError("counts_from needs a counter")
        if not self._is_unedited and (self.counter or self.cwd == OUT):
            raise ValueError("counter and cwd go with patterns or a metrics_file")
        return self

    @property
    def _is_unedited(self) -> bool:
        return bool(self.patterns or self.metrics_file)

    @property
    def cannot_pause(self) -> bool:
        return self._is_unedited

    @property
    def name(self) -> str:
        return shlex.join(self.command)

    def sources(self) -> dict[str, object]:
        return super().sources() | {"command": self._words_from_here}

    @property
    def _words_from_here(self) -> list[str]:
        return [word.replace(HERE, ".") if self._is_unedited else word for word in self.command]

    def load(self, context: Context) -> Evaluator:
        program = self._words_from_here[0]
        if not (self._is_unedited and "{" in program) and shutil.which(program) is None:
            raise InputError(
                f"The command's program {program!r} is not on the PATH, or not executable. "
                'Give each word on its own, as in ["python", "train.py"] or ["./train.sh"].'
            )
        if not self._is_unedited:
            return self.evaluator_around(partial(run_command, self.command))
        script = UneditedScript(
            self.command,
            context.metric,
            self.patterns,
            self.metrics_file and str(PurePath(self.metrics_file).relative_to(OUT)),
            self.counter,
            self.counts_from,
            runs_in_its_folder=self.cwd == OUT,
        )
        remark = script.check(context.genes | ({"arch"} if context.space else set()))
        return replace(self.evaluator_around(script), account=remark)


def run_command(command: Sequence[str], job: Job) -> None:
    """Run the script for one job, doing to the job what its lines say."""
    scratch = scratch_folder(job).absolute()
    transcript = _Transcript(job, scratch)
    with started(command, _job_file(job, scratch)) as process:
        for chunks in output_of(process):
            for pipe, chunk in chunks:
                (transcript.read if pipe is process.stdout else transcript.log)(chunk)
        transcript.end()
        status = process.wait()
    if problem := bad_ending(status) or (_SILENCE if transcript.epoch is None else None):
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

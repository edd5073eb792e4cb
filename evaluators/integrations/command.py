"""Run a script in any language as the evaluator. The job goes in as JSON, and lines come out.

The script never waits for an answer, so buffered output cannot deadlock it. Each epoch's checkpoint
has a folder of its own, so the script cannot overwrite one that is still being taken over.
"""

import json
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from evaluators.errors import ContractError, InputError, ScriptFailed
from evaluators.integrations.scripts.arguments import Use, declared_options, uses_in
from evaluators.integrations.scripts.metrics import EpochCounting
from evaluators.integrations.scripts.process import Lines, Program, output_of, started
from evaluators.integrations.scripts.unedited import (
    BUILT_IN_PLACEHOLDERS,
    HERE,
    OUT,
    UneditedScript,
)
from evaluators.job import Job, scratch_folder
from evaluators.links import links_in, make_portable, target_of
from evaluators.redaction import masked
from evaluators.settings import Context, Evaluator, UserCodeSettings

MARKER = "@evoladder "
_USAGE = f"write '{MARKER}report EPOCH name=value ...', '{MARKER}save' or '{MARKER}finish'"
_SILENCE = (
    f"printed no report: {_USAGE}. To read a script's ordinary output, give `patterns` or a "
    "`metrics_file` beside the command."
)
_ONLY_IF_UNEDITED = ("counter", "stops_early", "ends_with_summary", "keeps_best")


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
    stops_early: bool | None = None
    """Whether an unedited script that exits well before its last epoch has converged, or failed.
    Until this is given, such an exit stops the search."""
    ends_with_summary: bool = False
    """Whether one more value of the metric follows the last epoch's, and is to be ignored."""
    keeps_best: bool = False
    """With `score = "best"`: whether the script leaves the model of its best epoch in `{out}`."""
    cwd: Literal["{here}", "{out}"] | None = None
    """Where an unedited script runs: in the config's folder, or in the job's own. By default in
    the config's with one worker, and otherwise in a copy of it that is the job's alone."""

    @field_serializer("command", when_used="json")
    def _without_secrets(self, command: list[str]) -> list[str]:
        return masked(command, with_sources=True)

    @field_validator("command", mode="before")
    @classmethod
    def _not_one_string(cls, command: object) -> object:
        if isinstance(command, str):
            words = json.dumps(masked(command.split()))
            raise ValueError(f"no shell splits it, so write it as {words}")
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
        given = [key for key in _ONLY_IF_UNEDITED if getattr(self, key)] + ["cwd"] * (
            self.cwd == OUT
        )
        if given and not self.is_unedited:
            raise ValueError(f"{given[0]} goes with patterns or a metrics_file")
        return self

    @property
    def is_unedited(self) -> bool:
        return bool(self.patterns or self.metrics_file)

    @property
    def cannot_pause(self) -> bool:
        return self.is_unedited

    @property
    def name(self) -> str:
        return shlex.join(masked(self.command))

    def sources(self) -> dict[str, object]:
        return super().sources() | {"command": masked(self._words_from_here)}

    def deciding(self) -> dict[str, object]:
        return self.model_dump(include={"patterns", "metrics_file", "counter", "counts_from"})

    def uses(self, genes: Collection[str], folder: Path) -> list[list[Use]]:
        """Return the placeholders in each word of an unedited script's command."""
        options = declared_options(self._words_from_here, folder)
        return uses_in(self.command, {*genes, *BUILT_IN_PLACEHOLDERS}, options)

    @property
    def _words_from_here(self) -> list[str]:
        return [word.replace(HERE, ".") if self.is_unedited else word for word in self.command]

    def load(self, context: Context) -> Evaluator:
        program = self._words_from_here[0]
        if not (self.is_unedited and "{" in program) and shutil.which(program) is None:
            raise InputError(
                f"The program {masked([program])[0]!r} is not on the PATH, or not executable. "
                'Give each word on its own, as in ["python", "train.py"] or ["./train.sh"].'
            )
        if not self.is_unedited:
            return self.evaluator_around(partial(run_command, self.command))
        genes = context.genes | ({"arch"} if context.space else set())
        script = UneditedScript(
            self.command,
            self.uses(genes, Path()),
            EpochCounting(context.metric, self.counter, self.counts_from, self.ends_with_summary),
            self.patterns,
            self.metrics_file and str(PurePath(self.metrics_file).relative_to(OUT)),
            self.cwd or (None if context.is_parallel else HERE),
            self.stops_early,
            self.keeps_best,
        )
        script.check(genes)
        return self.evaluator_around(script)


def run_command(command: Sequence[str], job: Job) -> None:
    """Run the script for one job, doing to the job what its lines say."""
    scratch = scratch_folder(job).absolute()
    with started(command, _job_file(job, scratch)) as program:
        reader = _OutputReader(program, job, scratch)
        for chunks in output_of(program.process):
            for pipe, chunk in chunks:
                if pipe is program.process.stdout:
                    reader.read(chunk)
                else:
                    reader.log(chunk, "stderr")
        tail = reader.end()
        program.raise_unless_ended_well(job, reader.is_short, tail)
        if reader.epoch is None:
            raise ScriptFailed(program.failure_message(_SILENCE, tail))
    # After a failure it is swept up later: the disk must still be full when the cause is sought.
    shutil.rmtree(scratch, ignore_errors=True)


class _OutputReader:
    """This acts on the script's marked lines, and passes the rest to the worker's log."""

    def __init__(self, program: Program, job: Job, scratch: Path) -> None:
        self._program = program
        self._job = job
        self._scratch = scratch
        self._unfinished = bytearray()
        self._lines = Lines(program.secrets)
        self._saved_epoch: int | None = None
        self._has_converged = False
        self.epoch: int | None = None

    @property
    def is_short(self) -> bool:
        return self.epoch != self._job.epochs[-1] and not self._has_converged

    def read(self, chunk: bytes) -> None:
        self._unfinished += chunk
        if b"\n" not in chunk:
            return
        *lines, self._unfinished = self._unfinished.split(b"\n")
        for line in lines:
            # A progress bar may have left the line unfinished, so the marker counts anywhere.
            output, marked, instruction = line.partition(MARKER.encode())
            if output or not marked:
                self.log(bytes(output) + b"\n", "stdout")
            if marked:
                self._follow(instruction.decode(errors="replace"))

    def end(self) -> str:
        """Read what is left of the output, and return its last lines."""
        if self._unfinished:
            self.read(b"\n")
        self._lines.rest()
        return self._lines.tail

    def log(self, output: bytes, stream: str) -> None:
        self._program.log(stream, output)
        self._lines.of(stream, output)

    def _follow(self, instruction: str) -> None:
        match instruction.split():
            case ["report", epoch, *pairs] if epoch.isdecimal() and pairs:
                self._job.report(int(epoch), **dict(map(_metric, pairs)))
                self.epoch = int(epoch)
            case ["save"]:
                self._save()
            case ["finish"]:
                self._job.finish()
                self._has_converged = True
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
        self._take_in_linked_files(written)
        make_portable(written)
        with self._job.save() as folder:
            for entry in written.iterdir():
                shutil.move(entry, folder)

    def _take_in_linked_files(self, written: Path) -> None:
        """The rest of `save_to` does not outlive the job."""
        for link in list(links_in(written)):
            target = target_of(link)
            is_doomed = target.is_relative_to(self._scratch.resolve()) and target.exists()
            if is_doomed and not target.is_relative_to(written.resolve()):
                link.unlink()
                (shutil.copytree if target.is_dir() else shutil.copy2)(target, link)


def _metric(pair: str) -> tuple[str, float]:
    name, _, value = pair.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(value)
    raise ContractError(f"{pair!r:.80} in a report should be name=number, such as val_loss=0.25")


def job_as_json(job: Job, save_to: Path) -> dict[str, object]:
    """Describe a job as a program in any language is told it, here and by `evoladder ask`."""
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

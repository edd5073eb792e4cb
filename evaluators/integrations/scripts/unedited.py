"""Run a script that knows nothing of the search. It cannot pause, so it is stopped or let go on."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluators.errors import (
    ContractError,
    Diverged,
    InputError,
    Killed,
    ScriptFailed,
    SetupError,
    did_you_mean,
)
from evaluators.integrations.scripts.arguments import Use, filled
from evaluators.integrations.scripts.metrics import (
    EpochCounting,
    EpochReporter,
    MetricsFile,
    label_of,
    matched,
)
from evaluators.integrations.scripts.process import Lines, Program, output_of, started
from evaluators.integrations.scripts.workspace import Workspace, WrittenFiles
from evaluators.job import Job, Stopped, attach_all, save_as, scratch_folder, spec_of
from evaluators.links import make_portable
from evaluators.redaction import secrets_in

OUT, HERE = "{out}", "{here}"
BUILT_IN_PLACEHOLDERS = ("seed", "epochs", "device", "out", "here")
_SECONDS_TO_LEAVE = 10
"""A script has this long to clean up after a stop signal. Its training starts again in any case."""
_LARGEST_LOG = 10**7


@dataclass(frozen=True)
class UneditedScript:
    command: Sequence[str]
    uses: Sequence[list[Use]]
    counting: EpochCounting
    patterns: Mapping[str, str]
    metrics_file: str | None
    """This glob is relative to the job's folder."""
    cwd: str | None
    """The script runs in `OUT` or `HERE`, or in a `Workspace` if this is None."""
    stops_early: bool | None
    keeps_best: bool
    _written_before: WrittenFiles = field(default_factory=dict)

    def check(self, genes: Set[str]) -> None:
        """Raise InputError for what would spoil every job."""
        used = [use.name for word in self.uses for use in word]
        known, metric = [*genes, *BUILT_IN_PLACEHOLDERS], self.counting.metric
        if unknown := next((name for name in used if name not in known), None):
            raise InputError(
                f"The command has {{{unknown}}}, which is no gene, nor one of "
                f"{', '.join(BUILT_IN_PLACEHOLDERS)}.{did_you_mean(unknown, known)} For the braces "
                f"themselves, write {{{{{unknown}}}}}."
            )
        if self.patterns and metric not in self.patterns:
            raise InputError(
                f"There is no pattern for the search metric, {metric!r}."
                + did_you_mean(metric, self.patterns)
            )
        if self.metrics_file and not ("out" in used or self.cwd == OUT):
            raise InputError(
                f"The metrics_file is in {OUT}, the job's own folder, which the script is not told "
                f'of. Pass {OUT} in the command, or have it run there, with cwd = "{OUT}".'
            )
        for word in self.command if self.cwd == OUT else ():
            if os.path.isfile(word) and not os.path.isabs(word):
                raise InputError(f'The script runs in {OUT}, so write {word} as "{HERE}/{word}".')

    def __call__(self, job: Job) -> None:
        out = scratch_folder(job).absolute()
        secrets = secrets_in(self.command)
        workspace = None if self.cwd else Workspace(Path.cwd(), scratch_folder(job), secrets)
        cwd = workspace.folder if workspace else out if self.cwd == OUT else None
        values = {"seed": job.seed, "epochs": job.full_epochs, "device": job.device}
        values |= {"out": str(out), "here": os.getcwd()} | job.config
        try:
            with started(filled(self.command, self.uses, values), Path(os.devnull), cwd) as program:
                training = _Training(self, program, job, out)
                is_whole = training.follow(workspace, self._hint_on_lists(values))
        except (Stopped, ContractError) as error:
            if workspace and not isinstance(error, Killed | SetupError):
                self._keep_logs(job, workspace, is_stopped=isinstance(error, Stopped))
            raise
        if not is_whole:
            if workspace:
                self._keep_logs(job, workspace, is_stopped=True)
            return
        if workspace:
            workspace.share_what_recurs(self._written_before, job.key)
            workspace.move_what_was_written(out)
        make_portable(out)
        if any(out.iterdir()):
            self._keep(job, out, training.epochs)

    def _keep(self, job: Job, out: Path, epochs: EpochReporter) -> None:
        """Keep what the script left. It is an earlier epoch's checkpoint only with `keeps_best`."""
        if spec_of(job).score == "last" or epochs.ends_at_its_best:
            save_as(job, epochs.reached, out)
        elif self.keeps_best:
            save_as(job, epochs.best, out)
        else:
            _attach(job, out)

    def _keep_logs(self, job: Job, workspace: Workspace, is_stopped: bool) -> None:
        """Keep the small files of a training that will not go on. Weights would fill the disk."""
        workspace.refuse_shared_writes()
        with suppress(OSError):  # as on a full disk, which the job's own error tells of
            if is_stopped:
                workspace.share_what_recurs(self._written_before, job.key)
            workspace.move_what_was_written(logs := scratch_folder(job))
            for path in list(logs.rglob("*")):
                if path.lstat().st_size > _LARGEST_LOG:
                    path.unlink()
            if any(logs.iterdir()):
                _attach(job, logs)

    def _hint_on_lists(self, values: Mapping[str, Any]) -> str:
        for use in (use for word in self.uses for use in word):
            is_a_word = use.is_bare and (use.is_the_word or use.flag)
            if is_a_word and isinstance(values.get(use.name), list) and not use.option.lists:
                return (
                    f"\nIt got {use.name} as one word of JSON. For a word an item, write "
                    f"{{*{use.name}}}, and for commas between them {{{use.name}:,}}."
                )
        return ""


def _attach(job: Job, out: Path) -> None:
    out.rename((folder := scratch_folder(job)) / "out")
    attach_all(job, folder)


class _Training:
    def __init__(self, script: UneditedScript, program: Program, job: Job, out: Path) -> None:
        self._script = script
        self._program = program
        self._job = job
        self._out = out
        self._metric = metric = script.counting.metric
        self._lines = Lines(program.secrets)
        self._file = MetricsFile(out, script.metrics_file, metric) if script.metrics_file else None
        self.epochs = EpochReporter(job, script.counting)

    def follow(self, workspace: Workspace | None, hint: str) -> bool:
        """Give the job its result, and return whether the script ran to its own end."""
        program, job, epochs = self._program, self._job, self.epochs
        if not self._read_until_it_exits():
            return False
        status = program.process.wait()
        rest = self._lines.rest()
        if not program.was_signalled:
            self._read(() if status else rest)  # a script that has failed may leave half a line
            self._catch_up(is_closed=not status)
        is_short = epochs.reached < job.epochs[-1]
        program.raise_unless_ended_well(job, is_short, self._lines.tail + hint * bool(status))
        if workspace:
            workspace.refuse_shared_writes()
        if not epochs.reached:
            raise ScriptFailed(program.failure_message(self._why_no_result(), self._lines.tail))
        if is_short:
            self._raise_unless_converged()
        epochs.end()
        if is_short:
            job.finish()
        return is_short or epochs.reached == job.full_epochs

    def _read_until_it_exits(self) -> bool:
        """Return whether the script exited. A job that is no full training does not wait."""
        program, heard = self._program, time.monotonic()
        for chunks in output_of(program.process):
            for pipe, chunk in chunks:
                program.log(pipe, chunk)
                lines = self._lines.of(pipe, chunk)
                self._read(() if program.was_signalled else lines)  # they may be of half an epoch
            if not program.was_signalled:
                self._catch_up()
                heard = time.monotonic()
            elif time.monotonic() > heard + _SECONDS_TO_LEAVE:
                raise Killed(
                    program.failure_message("was ended after a stop signal", self._lines.tail)
                )
            if self.epochs.is_over:
                return False
        return True

    def _read(self, lines: Iterable[str]) -> None:
        patterns = self._script.patterns
        for line in lines:
            if self._metric in (record := matched(patterns, line)):
                self.epochs.take(record, label_of(patterns[self._metric], line))
            elif record:
                self.epochs.take(record)

    def _catch_up(self, is_closed: bool = False) -> None:
        for record in self._file.new_records(is_closed) if self._file else ():
            self.epochs.take(record)
        self.epochs.tick(self._file.columns if self._file else self._script.patterns)

    def _raise_unless_converged(self) -> None:
        reached, stops_early = self.epochs.reached, self._script.stops_early
        if self._file and self._file.has_lost_the_metric:
            raise Diverged(f"{self._metric} has no value in the rows after epoch {reached}")
        problem = f"exited with status 0 after epoch {reached} of {self._job.full_epochs}."
        if stops_early is None:
            problem += (
                " If it stops early by design, set stops_early = true under [evaluator]; if such a "
                "candidate has failed, set it to false. Otherwise pass it {epochs}, or check "
                "search.epochs, report_every and counts_from. If it was interrupted, just resume."
            )
        if not stops_early:
            kind = SetupError if stops_early is None else ScriptFailed
            raise kind(self._program.failure_message(problem, self._lines.tail))

    def _why_no_result(self) -> str:
        script, file, counter = self._script, self._file, self._script.counting.counter
        if self.epochs.has_metric and counter:
            return f"gave {self._metric}, but never after a {counter!r} that is due a report"
        if file is None:
            pattern = script.patterns[self._metric]
            return f"printed no line that matches the pattern for {self._metric}, '{pattern}'"
        if file.path is None:
            names = [str(p.relative_to(self._out)) for p in self._out.rglob("*") if p.is_file()]
            written = ", ".join(sorted(names)[:10]) or "nothing"
            return f"wrote no {script.metrics_file} in {OUT}, where it left {written}"
        return (
            f"wrote no value of {self._metric!r} to {file.path.name}, whose columns are "
            f"{', '.join(file.columns) or 'empty'}"
        )

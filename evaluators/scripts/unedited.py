"""Run a script that knows nothing of the search. It cannot pause, so it is stopped or let go on."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from evaluators.errors import InputError, ScriptFailed, did_you_mean
from evaluators.job import Job, scratch_folder
from evaluators.scripts.arguments import filled, names_in
from evaluators.scripts.epochs import Epochs
from evaluators.scripts.logged import MetricsFile
from evaluators.scripts.printed import Lines, matched
from evaluators.scripts.process import bad_ending, output_of, started

OUT, HERE = "{out}", "{here}"
_BESIDE_THE_GENES = ("seed", "epochs", "device", "out", "here")


@dataclass(frozen=True)
class UneditedScript:
    command: Sequence[str]
    metric: str
    patterns: Mapping[str, str]
    metrics_file: str | None
    """A glob, within the job's folder."""
    counter: str | None
    counts_from: int
    runs_in_its_folder: bool

    def check(self, genes: Set[str]) -> str:
        """Raise InputError for what would spoil every job. Returns a remark, or nothing."""
        used, known = names_in(self.command), [*genes, *_BESIDE_THE_GENES]
        if unknown := next((name for name in used if name not in known), None):
            raise InputError(
                f"The command has {{{unknown}}}, which is no gene, nor one of "
                f"{', '.join(_BESIDE_THE_GENES)}.{did_you_mean(unknown, known)} For the braces "
                f"themselves, write {{{{{unknown}}}}}."
            )
        if self.patterns and self.metric not in self.patterns:
            raise InputError(
                f"There is no pattern for the search metric, {self.metric!r}."
                + did_you_mean(self.metric, self.patterns)
            )
        if self.metrics_file and not ("out" in used or self.runs_in_its_folder):
            raise InputError(
                f"The metrics_file is in {OUT}, the job's own folder, which the script is not told "
                f'of. Pass {OUT} in the command, or have it run there, with cwd = "{OUT}".'
            )
        for word in self.command if self.runs_in_its_folder else ():
            if os.path.isfile(word) and not os.path.isabs(word):
                raise InputError(f'The script runs in {OUT}, so write {word} as "{HERE}/{word}".')
        if unused := sorted(genes - set(used)):
            return (
                f"The command does not pass {', '.join(unused)} to the script. Unless that is only "
                f'for `when`, add words such as "--{unused[0]}", "{{{unused[0]}}}".'
            )
        return ""

    def __call__(self, job: Job) -> None:
        out = scratch_folder(job).absolute()
        values = {"seed": job.seed, "epochs": job.full_epochs, "device": job.device}
        command = filled(self.command, values | {"out": str(out), "here": os.getcwd()} | job.config)
        reading = _Reading(self, job, out)
        with started(command, Path(os.devnull), out if self.runs_in_its_folder else None) as script:
            for chunks in output_of(script):
                for pipe, chunk in chunks:
                    print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)
                    reading.read(reading.lines.of(pipe, chunk))
                reading.catch_up()
                if reading.epochs.is_over:
                    status = 0
                    break
            else:
                status = script.wait()
                # A script that has failed may have left half a line.
                rest = list(reading.lines.rest())
                reading.read(() if status else rest)
                reading.catch_up(is_closed=not status)
        if problem := bad_ending(status) or reading.end():
            tail = reading.lines.tail
            shown = f"Its last lines:\n{tail}" if tail else "It printed nothing."
            raise ScriptFailed(f"{shlex.join(command)} {problem}. {shown}")
        if job.epochs[-1] == job.full_epochs and any(out.iterdir()):
            with job.save() as folder:
                for entry in out.iterdir():
                    shutil.move(entry, folder)


class _Reading:
    def __init__(self, script: UneditedScript, job: Job, out: Path) -> None:
        self._script = script
        self._out = out
        self.lines = Lines()
        self.epochs = Epochs(job, script.metric, script.counter, script.counts_from)
        glob = script.metrics_file
        self._file = MetricsFile(out, glob, script.metric) if glob else None

    def read(self, lines: Iterable[str]) -> None:
        for line in lines:
            if record := matched(self._script.patterns, line):
                self.epochs.take(record)

    def catch_up(self, is_closed: bool = False) -> None:
        for record in self._file.new_records(is_closed) if self._file else ():
            self.epochs.take(record)
        self.epochs.tick(self._file.columns if self._file else self._script.patterns)

    def end(self) -> str | None:
        """Give the job its result, or say why there is none."""
        script, file = self._script, self._file
        if self.epochs.end(file is not None and file.has_lost_the_metric):
            return None
        if self.epochs.has_metric and script.counter:
            return (
                f"gave {script.metric}, but never after a {script.counter!r} that is due a report"
            )
        if file is None:
            pattern = script.patterns[script.metric]
            return f"printed no line that matches the pattern for {script.metric}, '{pattern}'"
        if file.path is None:
            names = [str(p.relative_to(self._out)) for p in self._out.rglob("*") if p.is_file()]
            written = ", ".join(sorted(names)[:10]) or "nothing"
            return f"wrote no {script.metrics_file} in {OUT}, where it left {written}"
        return (
            f"wrote no value of {script.metric!r} to {file.path.name}, whose columns are "
            f"{', '.join(file.columns) or 'empty'}"
        )

"""Real training beside Optuna, for equal wall time from the launch of a fresh interpreter.

A trace holds each improvement of the loss, at its seconds since the launch. Both sides depend on
the machine, so Optuna's runs are made again with ours, seed by seed.
"""

import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks import markdown
from benchmarks.live import data, tasks
from benchmarks.live.objectives import data as objective_data
from benchmarks.live.objectives import tasks as objectives
from benchmarks.peers import missing
from benchmarks.runs import ROOT, Run, Suite, Trace, Traces, scratch_folder, tasks_in


def launch(module: str, arguments: Sequence[object], folder: str, seconds: float) -> Trace:
    """Run a search until its time is up, and read the results that it logged in the folder."""
    began = time.time()
    words = [*map(str, arguments), folder, str(began + seconds)]
    command = [sys.executable, "-m", f"benchmarks.live.{module}", *words]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            with suppress(subprocess.TimeoutExpired):
                if process.wait(seconds):
                    raise SystemExit(f"{' '.join(command)} failed")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    time.sleep(0.2)  # Our workers' guardians end them.
    (log := Path(folder, "results.txt")).touch()
    lines = map(str.split, log.read_text(encoding="utf-8").splitlines())
    results = [(float(at) - began, float(loss)) for at, loss in lines]
    results = [(at, loss) for at, loss in results if at <= seconds and math.isfinite(loss)]
    costs, values = [at for at, _ in results], [loss for _, loss in results]
    return Trace(costs, values, seconds, len(results)).improvements()


def median_by(searches: Collection[Trace], seconds: float) -> float:
    return statistics.median(trace.best_at(seconds) for trace in searches)


def seconds_to(searches: Collection[Trace], loss: float) -> float:
    """Return when the median over the searches is first that good."""
    moments = sorted(at for trace in searches for at in trace.costs)
    return next((moment for moment in moments if median_by(searches, moment) <= loss), math.inf)


class _BesideOptuna(Suite):
    methods = ("ladder", "optuna")
    is_timed = True

    def report(self, traces: Traces) -> Iterator[str]:
        rows = []
        for task in tasks_in(traces):
            if not all((method, task) in traces for method in self.methods):
                continue
            own, rival = sides = [traces[method, task].values() for method in self.methods]
            seconds = next(iter(own)).seconds
            cells = [f"{task} ({len(own)})", f"{seconds:g}"]
            for moment in (seconds / 2, seconds):
                ours, theirs = (median_by(side, moment) for side in sides)
                cells.append(markdown.bold_if(ours > theirs, f"{ours:.4g} / {theirs:.4g}"))
            cells.append(" / ".join(f"{seconds_to(s, sys.float_info.max):.1f}" for s in sides))
            rows.append(
                [*cells, markdown.cost(seconds_to(own, median_by(rival, seconds)), seconds)]
            )
        header = ["task (seeds)", "seconds", "at half time", "at the end", "first result, s"]
        yield "The median best loss, ours / Optuna's. Bold marks where we are behind."
        yield markdown.table([*header, "we reach Optuna's last at, s"], rows)


class Live(_BesideOptuna):
    """Each side has two worker processes, and Optuna has its best pruner for the task."""

    tasks = tuple(tasks.TASKS)

    def files(self, task: str) -> Sequence[Path]:
        return [self.options.data / data.IMAGES] if task == "cnn" else []

    def missing_library(self, run: Run) -> str | None:
        return missing("statsmodels") if run.task == "lightgbm" else None

    def search(self, run: Run) -> Trace:
        module = "optuna_search" if run.method == "optuna" else "our_search"
        with scratch_folder() as folder:
            data.write_arrays(run.task, self.options.data, arrays := Path(folder, "arrays.npz"))
            seconds = tasks.TASKS[run.task].seconds
            return launch(module, [run.task, run.seed, arrays], folder, seconds)


class Objectives(_BesideOptuna):
    """Each side runs the same Optuna objective in one process. A score is negated into a loss."""

    tasks = tuple(objectives.TASKS)
    seeds = range(3)

    def files(self, task: str) -> Sequence[Path]:
        return [objective_data.FOLDER]

    def search(self, run: Run) -> Trace:
        with scratch_folder() as folder:
            seconds = objectives.TASKS[run.task].seconds
            return launch("objectives.search", [run.method, run.task, run.seed], folder, seconds)

"""`evoladder fit` beside what a user would have done in the same time, by test accuracy.

Each run is a process of its own, with an empty cache of features. A trace has one step: the
accuracy, at the seconds that the run took.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from benchmarks import markdown
from benchmarks.fit import data
from benchmarks.runs import ROOT, Run, Suite, Trace, Traces, methods_in, scratch_folder, tasks_in

_RESNETS = [f"{kind}-{pixels}" for kind in ("linear", "tuned") for pixels in (64, 128, 224)]


class Fit(Suite):
    tasks = tuple(f"{name}-600s" for name in data.NAMES)
    methods = ("fit",)
    other_methods = ("fit-scratch",)
    peers = ("commonest", "plain-12", "plain-20", *_RESNETS, "optuna-median", "optuna-halving")
    seeds = range(1)
    is_timed = True

    def files(self, task: str) -> Sequence[Path]:
        return [self.options.data / data.CIFAR if task.startswith("cifar") else data.FASHION]

    def search(self, run: Run) -> Trace:
        (name, _, seconds), options = run.task.removesuffix("s").rpartition("-"), self.options
        with scratch_folder() as folder:
            data.write(name, run.seed, options.data, data.FASHION, Path(folder, "data.npz"))
            words = [run.method, folder, seconds, run.seed, options.device]
            words += [options.weights.absolute()] if options.weights else []
            command = [sys.executable, "-m", "benchmarks.fit.methods", *map(str, words)]
            said = subprocess.check_output(command, cwd=ROOT, text=True)
        result = json.loads(said.splitlines()[-1])
        took = result["took"]
        return Trace([took], [result["accuracy"]], took, note=result.get("note", ""))

    def report(self, traces: Traces) -> Iterator[str]:
        def cell(method: str, task: str) -> str:
            values = [trace.values[0] for trace in traces.get((method, task), {}).values()]
            return f"{mean(values):.1f} ({len(values)})" if values else ""

        tasks = tasks_in(traces)
        rows = [[method, *(cell(method, task) for task in tasks)] for method in methods_in(traces)]
        yield "Mean test accuracy (seeds):"
        yield markdown.table(["method", *tasks], rows)

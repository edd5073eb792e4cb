"""The peers' reported runs, kept in the repository: they take hours, and do not change with ours.

A line is one search. Its trace has the cost and the rank of each improvement, as `cost:rank`, so it
is read against the table, and holds none of the table's own figures.
"""

import csv
import math
from pathlib import Path

import numpy as np

from benchmarks.peers.settings import setting_of
from benchmarks.protocol import REPORTING_SEEDS, Run, Trace, sorted_losses

RUNS_FILE = Path(__file__).with_name("runs.csv")
_COLUMNS = ("peer", "table", "seed", "setting", "cpu_seconds", "jobs", "trace")


def _is_reported(run: Run) -> bool:
    plain = Run(run.method_name, run.benchmark, run.seed, run.benchmark.horizon)
    return run == plain and run.seed in REPORTING_SEEDS


class KeptRuns:
    def __init__(self, path: Path = RUNS_FILE) -> None:
        self._path = path
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        lines = csv.DictReader(text.splitlines())
        self._lines = {(line["peer"], line["table"], int(line["seed"])): line for line in lines}

    def load(self, run: Run, finals: np.ndarray) -> Trace | None:
        line = self._lines.get((run.method, run.benchmark.name, run.seed))
        if not line or not _is_reported(run) or line["setting"] != setting_of(run):
            return None
        values = run.benchmark.sign * sorted_losses(run.benchmark, finals)
        steps = [step.split(":") for step in line["trace"].split()]
        return Trace(
            [float(cost) for cost, _ in steps],
            [float(values[int(rank) - 1]) for _, rank in steps],
            float(line["cpu_seconds"]),
            int(line["jobs"]),
        )

    def add(self, run: Run, trace: Trace, finals: np.ndarray) -> None:
        """A run with other options, seeds or workers than the reported ones is not kept."""
        if not _is_reported(run):
            return
        losses = run.benchmark.sign * np.asarray(trace.values)
        ranks = np.searchsorted(sorted_losses(run.benchmark, finals), losses) + 1
        steps, best = {}, math.inf
        for cost, rank in zip(trace.costs, ranks, strict=True):
            if rank < best:
                steps[f"{round(cost, 3):g}"] = best = rank
        key = (run.method, run.benchmark.name, run.seed)
        text = " ".join(f"{cost}:{rank}" for cost, rank in steps.items())
        fields = (*key, setting_of(run), f"{trace.cpu_seconds:.2f}", trace.jobs, text)
        self._lines[key] = dict(zip(_COLUMNS, map(str, fields), strict=True))

    def save(self) -> None:
        with self._path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._lines[key] for key in sorted(self._lines))

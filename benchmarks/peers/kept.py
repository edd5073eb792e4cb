"""The peers' reported runs, kept in the repository: they take hours, and do not change with ours.

A line is one search. Its trace has the cost and the rank of each improvement, as `cost:rank`, so it
is read against the table, and holds none of the table's own figures.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.peers.settings import setting_of
from benchmarks.protocol import REPORTING_SEEDS, Run, Trace, sorted_losses
from benchmarks.runs_file import RunsFile

RUNS_FILE = Path(__file__).with_name("runs.csv")


def _is_reported(run: Run) -> bool:
    plain = Run(run.method_name, run.benchmark, run.seed, run.benchmark.horizon)
    return run == plain and run.seed in REPORTING_SEEDS


class KeptRuns(RunsFile):
    def __init__(self, path: Path = RUNS_FILE) -> None:
        super().__init__(path)

    def load(self, run: Run, finals: np.ndarray) -> Trace | None:
        if not (ranked := _is_reported(run) and self.get(run, setting_of(run))):
            return None
        values = run.benchmark.sign * sorted_losses(run.benchmark, finals)
        return replace(ranked, values=[float(values[int(rank) - 1]) for rank in ranked.values])

    def add(self, run: Run, trace: Trace, finals: np.ndarray) -> None:
        """A run with other options, seeds or workers than the reported ones is not kept."""
        if not _is_reported(run):
            return
        losses = run.benchmark.sign * np.asarray(trace.values)
        ranks = np.searchsorted(sorted_losses(run.benchmark, finals), losses) + 1
        steps, best = {}, math.inf
        for cost, rank in zip(trace.costs, ranks, strict=True):
            if rank < best:
                steps[round(cost, 3)] = best = rank
        self.put(run, setting_of(run), trace, steps.items())

"""A table as the peers see it: a box of parameters, and a loss at each epoch."""

import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.catalogue import Benchmark, epochs_of, read_frame

Params = Mapping[str, Any]

_MACRO_MODULES = 6


def _choices(arch: str, space: str) -> list[str]:
    """A network's operation on each edge, or its kind of each module ("0" where it has none)."""
    if space == "nb201":
        return re.findall(r"(\w+)~", arch)
    _, modules, cell = arch.split("-")
    if space == "transnas-macro":
        return list(modules.ljust(_MACRO_MODULES, "0"))
    return list(cell.replace("_", ""))


def parameters_of(frame: pd.DataFrame, space: str | None) -> pd.DataFrame:
    if space is None:
        # Genes span orders of magnitude, so the peers get their ranks, as our strategies do.
        genes = frame.filter(like="gene:")
        # A gene that does not apply to a row is put in the middle.
        return ((genes.rank() - 0.5) / genes.count()).fillna(0.5)
    return pd.DataFrame([_choices(arch, space) for arch in frame["arch"]]).add_prefix("x")


def _seconds(frame: pd.DataFrame, epochs: list[int]) -> np.ndarray:
    """By row and epoch. Gaps are filled as ours are: at the row's last pace, or at the mean one."""
    recorded = frame.reindex(columns=[f"seconds@{epoch}" for epoch in epochs])
    pace = (recorded / epochs).ffill(axis=1).iloc[:, -1]
    pace = pace.fillna(pace.mean()).fillna(1.0)
    return np.where(recorded.notna(), recorded, np.outer(pace, epochs))


class Problem:
    """What is fixed about a table. Times are in mean full trainings."""

    def __init__(self, benchmark: Benchmark, frame: pd.DataFrame) -> None:
        self.resumable = benchmark.resumable
        self.epochs = epochs_of(frame, benchmark.metric)
        self.full_epochs = self.epochs[-1]
        parameters = parameters_of(frame, benchmark.space)
        self.rows: list[Params] = parameters.to_dict("records")
        self.domains: dict[str, list[str] | None] = {
            name: sorted(column.unique()) if benchmark.space else None
            for name, column in parameters.items()
        }
        """Each parameter's choices, or None for a number between 0 and 1."""
        self._categorical = benchmark.space is not None
        self._points = parameters.to_numpy(dtype=str if self._categorical else float)
        self.row_of = {self.point(params): row for row, params in enumerate(self.rows)}

        values = frame[[f"{benchmark.metric}@{epoch}" for epoch in self.epochs]].to_numpy(float)
        alive = np.logical_and.accumulate(np.isfinite(values), axis=1)
        self._losses = np.where(alive, benchmark.sign * values, np.inf)
        self._last_run = np.minimum(alive.sum(axis=1), len(self.epochs) - 1)
        seconds = _seconds(frame, self.epochs)
        self._times = seconds / seconds[:, -1].mean()

    def point(self, params: Params) -> tuple[Any, ...]:
        return tuple(params[name] for name in self.domains)

    def distances(self, params: Params) -> np.ndarray:
        """From the parameters to every row: differing choices, or squared differences."""
        point = np.array(self.point(params))
        gaps = self._points != point if self._categorical else (self._points - point) ** 2
        return np.asarray(gaps.sum(axis=1), dtype=float)

    def loss(self, row: int, epoch: int) -> float:
        """Infinite where the run has failed by then."""
        return float(self._losses[row, self.epochs.index(epoch)])

    def time(self, row: int, epoch: int) -> float:
        """From scratch to the epoch, or to the run's failure if that comes first."""
        return float(self._times[row, min(self.epochs.index(epoch), self._last_run[row])])

    def epoch_within(self, fidelity: float) -> int:
        """The highest of the table's epochs that a peer's fractional fidelity covers."""
        return max((e for e in self.epochs if e <= round(fidelity)), default=self.epochs[0])

    def rungs(self, first: int, eta: int) -> list[int]:
        """The table's epochs among first, first * eta, ..., and then full training."""
        series = {first * eta**power for power in range(self.full_epochs.bit_length())}
        return [epoch for epoch in self.epochs if epoch in series or epoch == self.full_epochs]


@cache
def read_problem(benchmark: Benchmark, data: Path) -> Problem:
    return Problem(benchmark, read_frame(benchmark, data))


class Locator:
    """Finds the row for a peer's proposal, in one search."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem = problem
        self._rng = np.random.default_rng(seed)
        self._moved: dict[tuple[Any, ...], int] = {}
        self._tried = np.zeros(len(problem.rows), dtype=bool)

    def row(self, params: Params) -> int:
        """A proposal outside the table moves to the nearest untried row, and stays there."""
        point = self._problem.point(params)
        row = self._problem.row_of.get(point, self._moved.get(point))
        if row is None:
            row = self._moved[point] = self.nearest_untried(params)
        self._tried[row] = True
        return row

    def nearest_untried(self, params: Params) -> int:
        """For a peer that would otherwise be stuck on a proposal that it repeats."""
        distances = self._problem.distances(params)
        if not self._tried.all():
            distances[self._tried] = np.inf
        row = int(self._rng.choice(np.flatnonzero(distances == distances.min())))
        self._tried[row] = True
        return row


class Failures:
    """For a peer whose model takes no infinite loss."""

    def __init__(self) -> None:
        self._losses: list[float] = []

    def as_worst(self, loss: float) -> float:
        """A failure counts as the worst loss so far. Before there is one, it stays infinite."""
        if math.isfinite(loss):
            self._losses.append(loss)
            return loss
        return max(self._losses, default=loss)

"""A table as the peers see it, and simulated workers that answer their queries."""

import heapq
import itertools
import math
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.protocol import Benchmark, TableSearch, epochs_of, read_frame
from benchmarks.runs import Trace

Params = Mapping[str, Any]
Query = tuple[int, int]
"""A query names a row, and the epoch to train it to."""
Trial = Generator[Query, float, None]
"""A peer's trial yields each query, and is sent the loss when the training ends."""
Trials = Callable[[], Trial]
"""A peer's driver returns this function, which begins its next trial."""
Advice = list[tuple[pd.DataFrame, np.ndarray]]
"""Each earlier search gives its parameters, best first, and their losses."""

MAX_FREE_REPEATS = 100
"""After this many in a row the next is charged, or a converged peer would never reach the end."""
_MACRO_MODULES = 6


def _choices(arch: str, space: str) -> list[str]:
    """List a network's operation on each edge, or its kind of each module ("0" for none)."""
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
    """Return the times by row and epoch. A gap takes the row's last pace, or else the mean one."""
    recorded = frame.reindex(columns=[f"seconds@{epoch}" for epoch in epochs])
    pace = (recorded / epochs).ffill(axis=1).iloc[:, -1]
    pace = pace.fillna(pace.mean()).fillna(1.0)
    return np.where(recorded.notna(), recorded, np.outer(pace, epochs))


class Problem:
    """A table as a box of parameters, with a loss at each epoch. Times are in full trainings."""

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
        """A parameter has its choices here, or None if it is a number between 0 and 1."""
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
        """Return the distance to every row, in differing choices or squared differences."""
        point = np.array(self.point(params))
        gaps = self._points != point if self._categorical else (self._points - point) ** 2
        return np.asarray(gaps.sum(axis=1), dtype=float)

    def loss(self, row: int, epoch: int) -> float:
        """Return the loss, which is infinite if the training has failed by then."""
        return float(self._losses[row, self.epochs.index(epoch)])

    def time(self, row: int, epoch: int) -> float:
        """Return the time from scratch to the epoch, or to a failure that comes first."""
        return float(self._times[row, min(self.epochs.index(epoch), self._last_run[row])])

    def epoch_within(self, fidelity: float) -> int:
        """Return the highest of the table's epochs that a peer's fractional fidelity covers."""
        return max((e for e in self.epochs if e <= round(fidelity)), default=self.epochs[0])

    def rungs(self, first: int | None, eta: int | None) -> list[int]:
        """List the table's epochs among first, first * eta, and so on, and then the last."""
        if not (first and eta):
            return [self.full_epochs]
        series = {first * eta**power for power in range(self.full_epochs.bit_length())}
        return [epoch for epoch in self.epochs if epoch in series or epoch == self.full_epochs]


@cache
def read_problem(benchmark: Benchmark, data: Path) -> Problem:
    return Problem(benchmark, read_frame(benchmark, data))


class Locator:
    """A locator finds the row for a peer's proposal, in one search."""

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
        """Find a new row, for a peer that would otherwise be stuck on one proposal."""
        distances = self._problem.distances(params)
        if not self._tried.all():
            distances[self._tried] = np.inf
        row = int(self._rng.choice(np.flatnonzero(distances == distances.min())))
        self._tried[row] = True
        return row


class Failures:
    """This replaces failures, for a peer whose model takes no infinite loss."""

    def __init__(self) -> None:
        self._losses: list[float] = []

    def as_worst(self, loss: float) -> float:
        """A failure counts as the worst loss so far. Before there is one, it stays infinite."""
        if math.isfinite(loss):
            self._losses.append(loss)
            return loss
        return max(self._losses, default=loss)


def random_search(problem: Problem, seed: int) -> Trials:
    """Train the rows fully, in a random order."""
    rows = itertools.cycle(np.random.default_rng(seed).permutation(len(problem.rows)).tolist())

    def new_trial() -> Trial:
        yield next(rows), problem.full_epochs

    return new_trial


class Clock:
    """The clock gives every idle worker a trial, and answers the queries in simulated order."""

    def __init__(self, search: TableSearch, problem: Problem, new_trial: Trials) -> None:
        self._search = search
        self._problem = problem
        self._new_trial = new_trial
        self._now = 0.0
        self._idle = search.workers
        self._order = itertools.count()
        self._answers: list[tuple[float, int, Trial, Query, bool]] = []
        self._continuing: deque[tuple[Trial, Query]] = deque()
        self._ready_at: dict[Query, float] = {}
        self._checkpoint_time: dict[int, float] = {}
        self._free_repeats = 0
        self._jobs = 0

    def search(self) -> Trace:
        """Return the rows that were fully trained, up to the horizon or the target."""
        started = time.process_time()
        costs: list[float] = []
        rows: list[int] = []
        is_reached = False
        while not is_reached:
            while self._idle and not (self._answers and self._answers[0][0] <= self._now):
                self._start_next()
            self._now, _, trial, (row, epoch), on_worker = heapq.heappop(self._answers)
            cost = self._now * self._search.workers
            if cost > self._search.benchmark.horizon:
                break
            loss = self._problem.loss(row, epoch)
            self._idle += on_worker
            if on_worker and epoch == self._problem.full_epochs and math.isfinite(loss):
                costs.append(cost)
                rows.append(row)
                is_reached = self._search.reaches_target(self._search.benchmark.sign * loss)
            self._answer(trial, loss)
        return Trace(costs, rows, time.process_time() - started, self._jobs)

    def _answer(self, trial: Trial, loss: float) -> None:
        try:
            query = trial.send(loss)
        except StopIteration:
            return
        self._continuing.append((trial, query))

    def _start_next(self) -> None:
        if self._continuing:
            trial, query = self._continuing.popleft()
        else:
            trial = self._new_trial()
            query = next(trial)
        free = query in self._ready_at and self._free_repeats < MAX_FREE_REPEATS
        if free:
            # It takes no worker, but it cannot be answered before the first asker is.
            self._free_repeats += 1
            ready = max(self._now, self._ready_at[query])
        else:
            self._free_repeats = 0
            self._idle -= 1
            self._jobs += 1
            ready = self._now + self._duration(*query)
            self._ready_at.setdefault(query, ready)
        heapq.heappush(self._answers, (ready, next(self._order), trial, query, not free))

    def _duration(self, row: int, epoch: int) -> float:
        from_scratch = self._problem.time(row, epoch)
        saved = self._checkpoint_time.get(row, 0.0)
        if not self._problem.resumable or saved >= from_scratch:
            return from_scratch
        self._checkpoint_time[row] = from_scratch
        return from_scratch - saved

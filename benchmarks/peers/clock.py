"""Simulated workers for a peer: the protocol's clock, with repeated queries free."""

import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Generator

from benchmarks.peers.problem import Problem
from benchmarks.protocol import Run, Trace

Query = tuple[int, int]
"""A row, and the epoch to train it to."""
Trial = Generator[Query, float, None]
"""One of a peer's trials: it yields each query, and is sent the loss when the training ends."""

MAX_FREE_REPEATS = 100
"""After this many in a row the next is charged, or a converged peer would never reach the end."""


class Clock:
    """Gives every idle worker a trial, and answers the trials' queries in simulated order."""

    def __init__(self, run: Run, problem: Problem, new_trial: Callable[[], Trial]) -> None:
        self._run = run
        self._problem = problem
        self._new_trial = new_trial
        self._now = 0.0
        self._idle = run.workers
        self._order = itertools.count()
        self._answers: list[tuple[float, int, Trial, Query, bool]] = []
        self._continuing: deque[tuple[Trial, Query]] = deque()
        self._ready_at: dict[Query, float] = {}
        self._checkpoint_time: dict[int, float] = {}
        self._free_repeats = 0
        self._jobs = 0
        self.trained: list[int] = []
        """The row of each result in the trace."""

    def search(self) -> Trace:
        started = time.process_time()
        costs: list[float] = []
        values: list[float] = []
        while not (values and self._run.reaches_target(values[-1])):
            while self._idle and not (self._answers and self._answers[0][0] <= self._now):
                self._start_next()
            self._now, _, trial, (row, epoch), on_worker = heapq.heappop(self._answers)
            cost = self._now * self._run.workers
            if cost > self._run.horizon:
                break
            loss = self._problem.loss(row, epoch)
            self._idle += on_worker
            if on_worker and epoch == self._problem.full_epochs and math.isfinite(loss):
                costs.append(cost)
                self.trained.append(row)
                values.append(self._run.benchmark.sign * loss)
            self._answer(trial, loss)
        return Trace(costs, values, time.process_time() - started, self._jobs)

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

"""The scheduler: events in, rows and instructions out, and no I/O.

Whoever drives it must commit the rows that it has made before carrying out an instruction.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from evo.backends.messages import Cause, Ended, Saved
from evo.constraints import Limits
from evo.engine.attempts import Attempts
from evo.engine.events import (
    Dispatch,
    Event,
    Fitted,
    Instruction,
    JobSaid,
    StartFit,
    Stop,
    WorkerAway,
    WorkerIdle,
)
from evo.engine.ledger import Ledger, OpenJob
from evo.engine.planner import Planner
from evo.engine.pricing import Pricing
from evo.engine.shelf import Shelf
from evo.engine.watchdog import Watchdog
from evo.evolution import Proposal
from evo.store.rows import Row, Setting, WorkerRow
from evo.strategies.base import Problem, Strategy, Wait


@dataclass(frozen=True)
class Rules:
    limits: Limits = field(default_factory=dict)
    start: Sequence[Proposal] = ()
    retries: int = 0
    max_failures: int | None = None
    checkpoint_limit: int | None = None


@dataclass(frozen=True)
class Ending:
    state: str
    message: str
    blames_jobs: bool = False
    """Whether it failed because its jobs did, so that a resume should try them again."""


class Scheduler:
    def __init__(
        self,
        problem: Problem,
        strategy_class: type[Strategy],
        options: object,
        pricing: Pricing,
        rules: Rules,
    ) -> None:
        self.rules = rules
        self.rows: list[Row] = []
        self.ledger = Ledger(problem, pricing, rules.limits)
        self.shelf = Shelf(self.rows)
        self.attempts = Attempts(self.ledger, self.shelf, self.rows)
        strategy = strategy_class(problem, self.ledger.history, options)
        self.planner = Planner(strategy, self.attempts, rules.start)
        self.stop: Stop | None = None
        self.watchdog = Watchdog(self.ledger, rules.max_failures)
        self._devices: dict[int, str] = {}
        self._idle: set[int] = set()
        self._busy: set[int] = set()
        self._activities: dict[int, str] = {}
        self._wait: Wait | None = None

    def take_rows(self) -> list[Row]:
        rows = self.rows.copy()
        self.rows.clear()
        return rows

    def handle(self, event: Event, now: float) -> None:
        match event:
            case JobSaid():
                self._hear(event, now)
            case WorkerIdle(worker, device):
                self._devices[worker] = device
                if worker not in self._busy:  # a slot may heal while its next job is on the way
                    self._idle.add(worker)
            case WorkerAway(worker, activity):
                self._idle.discard(worker)
                self._devices.pop(worker, None)
                self._show(worker, activity)
            case Fitted():
                self.rows.append(self.planner.publish(event))
                self._wait = None
            case Stop():
                self.stop = self.stop or event

    def next_instruction(self, now: float) -> Instruction | None:
        """Make at most one decision. Call it until it gives None."""
        if self.stop or not self._idle:
            return None
        reserved = {job.alone_on for job in self.ledger.open.values() if job.alone_on}
        free = [w for w in self._idle if self._devices[w] not in reserved]
        for job in self.ledger.open.values():
            if job.running is None and (worker := self._worker_for(job, free)) is not None:
                return self._dispatch(job, worker, now)
        if free and self._wait is None:
            decision = self.planner.decide()
            if isinstance(decision, StartFit):
                return decision
            if isinstance(decision, OpenJob):
                return self._dispatch(decision, min(free), now)
            self._wait = decision
        reason = self._wait.reason if self._wait else "a job needs this device to itself"
        for worker in sorted(self._idle):
            self._show(worker, f"waiting: {reason}")
        return None

    def ending(self) -> Ending | None:
        """How the search ends, once nothing more will happen."""
        ledger = self.ledger
        if self.stop:
            if any(job.running for job in ledger.open.values()):
                return None
            state = "failed" if self.stop.failed else "interrupted"
            return Ending(state, self.stop.reason, self.stop.blames_jobs)
        if ledger.open or self._wait is None:
            return None
        spent = ledger.remaining <= 1e-9
        if self.planner.fitting and not spent:
            return None
        if ledger.history.best:
            exhausted = f"Nothing is left to train: {self._wait.reason}."
            return Ending("finished", "The budget is spent." if spent else exhausted)
        if any(not candidate.feasible for candidate in ledger.history.candidates):
            return Ending("finished", "No fully trained candidate meets the constraints.")
        error = self.watchdog.last_error
        last = f" The last failure:\n{error}" if error else ""
        return Ending("failed", f"No full training succeeded.{last}", blames_jobs=True)

    def interrupt_running(self, now: float, why: str | None) -> None:
        """End the attempts whose workers are gone, as after a crash of the whole search."""
        for job in [job for job in self.ledger.open.values() if job.running]:
            self._end(job, Ended(Cause.STOPPED, why), now)

    def store_best(self) -> None:
        best = self.ledger.history.best
        self.rows.append(Setting("best", json.dumps(best and best.id)))

    def _worker_for(self, job: OpenJob, free: list[int]) -> int | None:
        if neighbours := self._workers_on(job.alone_on):
            return min(neighbours) if self._idle.issuperset(neighbours) else None
        return min(free, default=None)

    def _workers_on(self, device: str | None) -> list[int]:
        return [worker for worker, its_device in self._devices.items() if its_device == device]

    def _dispatch(self, job: OpenJob, worker: int, now: float) -> Dispatch:
        self._idle.remove(worker)
        self._busy.add(worker)
        self._show(worker, "working")
        self.attempts.start(job, worker, now)
        is_start = job.candidates[0].key in self.planner.start_keys
        return Dispatch(worker, self.attempts.assignment(job, enforce_limits=not is_start))

    def _show(self, worker: int, activity: str) -> None:
        if self._activities.get(worker) != activity:
            self._activities[worker] = activity
            self.rows.append(WorkerRow(worker, activity))

    def _hear(self, event: JobSaid, now: float) -> None:
        job = self.ledger.open.get(event.job)
        if job is None or job.running is None or job.running.attempt != event.attempt:
            return  # a late word from an attempt that is over
        if isinstance(event.message, Ended):
            self._end(job, event.message, now)
            return
        self.attempts.advance(job, event.message)
        if isinstance(event.message, Saved):
            self._evict()

    def _end(self, job: OpenJob, ended: Ended, now: float) -> None:
        best_before = self.ledger.history.best
        row = self.attempts.end(job, ended, now, forgiven=self._forgive(job, ended))
        self._busy.discard(row.worker)
        self._wait = None
        if self.ledger.history.best is not best_before:
            self.store_best()
        self._evict()
        self.stop = self.stop or self.watchdog.verdict(job, row)

    def _forgive(self, job: OpenJob, ended: Ended) -> bool:
        assert job.running is not None
        if self.stop:
            return True
        if ended.cause == Cause.DIED:
            return job.deaths < self.rules.retries
        device = self._devices.get(job.running.worker)
        if ended.cause == Cause.MEMORY and not job.alone_on and len(self._workers_on(device)) > 1:
            job.alone_on = device
            return True
        return False

    def _evict(self) -> None:
        if self.rules.checkpoint_limit is not None:
            history = self.ledger.history
            best = history.best.id if history.best else None
            sign = self.ledger.problem.sign
            self.shelf.evict(self.rules.checkpoint_limit, history.candidates, best, sign)

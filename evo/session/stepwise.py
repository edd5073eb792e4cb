"""A search with no event loop, which moves only when its caller does.

Ask and tell, from Python and from a shell, and the inline backend are thin layers over it.
"""

import itertools
import json
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from evaluators.job import Suggestions
from evo.backends.runner import JobChannel, Runner
from evo.core.errors import SearchFailed
from evo.core.faults import MachineFault, with_remedy
from evo.core.messages import (
    Assignment,
    Attached,
    Cause,
    Ended,
    JobUpdate,
    Noted,
    Question,
    Reply,
    Reported,
)
from evo.core.rows import CheckpointRemoval, Row, Setting
from evo.engine.protocol import (
    Dispatch,
    Ending,
    Input,
    JobSaid,
    StartFit,
    Stop,
    TimeLimit,
    WorkerAway,
    WorkerIdle,
    WorkersGone,
)
from evo.session import assembly
from evo.session.actors.steering import request_for
from evo.session.actors.worker import stop_for_edits
from evo.session.blas import OneBlasThread
from evo.session.faults import in_its_place
from evo.session.identity import Program, check_identity
from evo.session.invocation import Invocation
from evo.session.opening import sweep_checkpoints
from evo.store.checkpoints import CheckpointFolders
from evo.store.writer import BlockingWriter

REPORTS_WAIT_SECONDS = 0.1


class StepwiseSearch:
    """It holds the directory until it is closed. Any thread may use it."""

    def __init__(
        self,
        invocation: Invocation,
        runner: Runner,
        evaluator: str,
        program: Program | None,
        jobs_stay_out: bool = False,
    ) -> None:
        """With `jobs_stay_out`, the jobs and the clock run on from one opening to the next."""
        config, directory = invocation.config, invocation.directory
        self.lock = threading.RLock()
        self.folders = CheckpointFolders(directory.checkpoints)
        self._invocation = invocation
        self._jobs_stay_out = jobs_stay_out
        self._scheduler = scheduler = assembly.live_scheduler(
            config,
            config.live_space().without(runner.ready.left_out),
            runner.ready.has_proxies,
            config.search.workers or 1,
            invocation.confirmation,
        )
        self.history = scheduler.history
        self._identity = assembly.identity_of(config, scheduler, evaluator, runner.ready.data)
        self._one_blas_thread = OneBlasThread()
        self._is_sound = True
        self._committed = 0.0
        with ExitStack() as held:
            held.enter_context(invocation.holding_the_directory(program))
            opened = invocation.open(scheduler, self._identity, program, jobs_stay_out)
            self._presence = held.enter_context(in_its_place(directory))
            self._writer = held.enter_context(
                closing(BlockingWriter(directory, config.search.journal))
            )
            self._origin = time.monotonic() - opened.clock
            if jobs_stay_out and config.search.time is not None:
                invocation.control.limit_time(config.search.time - opened.clock)
            self._handle(TimeLimit(invocation.control.seconds_left))
            if not opened.has_jobs_out:
                self._handle(WorkersGone("the search was killed"))
            self._commit(opened.rows)
            self._program = program
            self._watch = held.enter_context(ExitStack())
            if program and not jobs_stay_out:
                self._watch.enter_context(program.inputs.watched())
            self._held = held.pop_all()

    def identify(self, program: Program) -> None:
        """Check a program that has shown itself only after the search was opened."""
        invocation = self._invocation
        with self.lock:
            config, keeps = invocation.config, invocation.keep_results
            check_identity(invocation.directory, config, self._identity, program, keeps)
            self.store([program.row()])
            self._program = program
            self._watch.close()
            self._watch.enter_context(program.inputs.watched())

    @property
    def now(self) -> float:
        return time.monotonic() - self._origin

    def running(self) -> list[Dispatch]:
        with self.lock:
            return self._scheduler.running()

    def ending(self) -> Ending | None:
        with self.lock:
            return self._scheduler.ending()

    def should_stop(self) -> bool:
        with self._step():
            self._steer()
            return self._scheduler.is_stopping

    def next_assignment(self) -> Assignment | None:
        """One that is on disk, or None where nothing can start now. Models are fitted meanwhile."""
        scheduler = self._scheduler
        with self._step():
            self._steer()
            if self._program and (edits := self._program.inputs.edits()):
                self._handle(stop_for_edits(edits))
            busy = {dispatch.worker for dispatch in scheduler.running()}
            worker = next(number for number in itertools.count() if number not in busy)
            self._handle(WorkerIdle(worker, f"worker {worker}"))
            with self._one_blas_thread():
                while isinstance(instruction := scheduler.next_instruction(self.now), StartFit):
                    self._handle(instruction.run())
            if instruction is None:
                self._handle(WorkerAway(worker, ""))
            self._commit()
        return instruction.assignment if isinstance(instruction, Dispatch) else None

    def channel(
        self, assignment: Assignment, stop_requested: Callable[[], bool] = lambda: False
    ) -> JobChannel:
        send, ask = partial(self.hear, assignment), partial(self._answer, assignment)
        return JobChannel(assignment, self.folders, send, stop_requested, ask)

    def hear(self, assignment: Assignment, *messages: JobUpdate | Ended) -> None:
        """It is on disk on return, but for reports, notes and genes in quick succession."""
        last = messages[-1]
        if isinstance(last, Attached):
            self.folders.attach(last.draft, assignment.owner)
            return
        with self._step():
            running = self.running() if isinstance(last, Ended) else []
            workers = [d.worker for d in running if d.first_job == assignment.job]
            for message in messages:
                self._handle(JobSaid(assignment.job, assignment.attempt, message))
            if isinstance(last, Ended):
                self._close_attempt(assignment, workers)
            is_due = time.monotonic() - self._committed > REPORTS_WAIT_SECONDS
            if is_due or not isinstance(last, Reported | Noted | Suggestions):
                self._commit()

    def store(self, rows: Sequence[Row]) -> None:
        if rows:
            with self._step():
                self._commit(rows)

    def add(self, given: Mapping[str, Any] | str) -> None:
        request = request_for(uuid.uuid4().hex, given, self._scheduler.problem.space)
        with self._step():
            self._handle(request)
            self._commit()

    def take_back_all_jobs(self) -> None:
        for dispatch in self.running():
            self.hear(dispatch.assignment, Ended(Cause.LOST))

    def end_overdue_jobs(self, handed_out: Mapping[int, float]) -> set[int]:
        """For jobs that run elsewhere, and so cannot be killed. The times are like `now`."""
        timeout = self._invocation.config.search.timeout or math.inf
        with self.lock:
            late = {job for job, since in handed_out.items() if self.now - since > timeout}
            ended = [d for d in self.running() if d.first_job in late]
            for dispatch in ended:
                why = f"the job was not told within its timeout of {timeout:g} s"
                self.hear(dispatch.assignment, Ended(Cause.TIMEOUT, why))
        return {dispatch.first_job for dispatch in ended}

    def close(self, reason: str = "Closed.") -> None:
        """Jobs that are running are interrupted, unless they are to stay out."""
        with self.lock, self._held:
            if self._is_sound and not self._jobs_stay_out:
                with self._step():
                    self._steer()
                    if not self._scheduler.ending():
                        self._handle(Stop(reason))
                    self._handle(WorkersGone())
                    self._commit([self._program.last_row()] if self._program else [])
                sweep_checkpoints(self._invocation.directory)
            self._is_sound = False

    def _answer(self, assignment: Assignment, question: Question) -> Reply | None:
        with self._step():
            self._steer()
            self._handle(JobSaid(assignment.job, assignment.attempt, question))
            answer = self._scheduler.take_answer()
            if self._scheduler.has_rows:
                self._commit()
        return answer.verdict if answer else None

    def _close_attempt(self, assignment: Assignment, workers: list[int]) -> None:
        self.folders.discard_drafts(assignment.job, assignment.attempt)
        for worker in workers:
            self._handle(WorkerAway(worker, ""))

    @contextmanager
    def _step(self) -> Iterator[None]:
        """A step cut short, as by Ctrl-C, may leave half a change. None of that is ever stored."""
        with self.lock:
            if not self._is_sound:
                raise SearchFailed(
                    "This search is closed, or was interrupted within a step. Nothing that it was "
                    "told is lost: open it again."
                )
            try:
                yield
            except BaseException:
                self._is_sound = False
                raise

    def _steer(self) -> None:
        if reason := self._invocation.control.reason_to_stop():
            self._handle(Stop(reason))
        self._invocation.steering.steer(self._scheduler, self.now)

    def _handle(self, told: Input) -> None:
        self._scheduler.handle(told, self.now)

    def _commit(self, first: Sequence[Row] = ()) -> None:
        if loss := self._presence.loss():
            raise MachineFault(with_remedy(loss, Cause.DIRECTORY), Cause.DIRECTORY)
        taken = self._invocation.steering.transaction(self._scheduler)
        rows = [*first, *taken.rows]
        if self._jobs_stay_out:
            rows.append(Setting("waiting_since", json.dumps(time.time())))
        self._writer.commit(rows)
        self._committed = time.monotonic()
        self.folders.remove(row.name for row in rows if isinstance(row, CheckpointRemoval))
        taken.on_commit()

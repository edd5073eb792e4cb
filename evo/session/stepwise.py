"""The loop with no event loop, which moves only when its caller does.

Ask and tell, from Python and from a shell, and the inline backend are thin layers over it.
"""

import itertools
import logging
import math
import threading
import time
import uuid
from bdb import BdbQuit
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from evaluators.errors import InputError
from evaluators.fingerprint import Fingerprint
from evaluators.fingerprint.program import calling_program
from evaluators.job import Job, StopRequested, Suggestions
from evaluators.settings import AskedSettings, UserCodeSettings
from evo.backends.devices import load_in_this_process
from evo.backends.runner import EvaluatorSpec, JobChannel, Runner
from evo.config.sections import TableSettings
from evo.core.errors import SearchFailed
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
from evo.engine.protocol import (
    Dispatch,
    Ending,
    Input,
    JobSaid,
    StartFit,
    WorkerAway,
    WorkerIdle,
)
from evo.session.identity import Program
from evo.session.invocation import Invocation
from evo.session.session import Session, explaining_shortages, is_the_only_thread, stop_for_edits
from evo.spaces.genes.kinds import plain
from evo.store.orders import Order
from evo.store.writer import BlockingWriter

REPORTS_WAIT_SECONDS = 0.1

logger = logging.getLogger("evoladder")


class StepwiseSearch:
    """Drives a session one step at a time, and holds it until `close`. Any thread may use it."""

    def __init__(self, session: Session) -> None:
        self.lock = threading.RLock()
        self.folders, self.history = session.folders, session.scheduler.history
        self._session, self._scheduler = session, session.scheduler
        self._is_sound = True
        self._committed = 0.0
        self._abandoned: set[tuple[int, int]] = set()
        with ExitStack() as held:
            held.enter_context(session).restore()
            session.start()
            writer = BlockingWriter(session.directory, session.invocation.config.search.journal)
            self._writer = held.enter_context(closing(writer))
            self._origin = time.monotonic() - session.began
            session.tell_time_left(self.now)
            self._commit()
            self._held = held.pop_all()

    @property
    def now(self) -> float:
        return time.monotonic() - self._origin

    def running(self) -> list[Dispatch]:
        with self.lock:
            return self._scheduler.running()

    def ending(self) -> Ending | None:
        with self.lock:
            return self._scheduler.ending()

    def should_stop(self, assignment: Assignment) -> bool:
        """Say whether the job is to end at its next save."""
        return self.is_abandoned(assignment) or self._scheduler.is_stopping

    def is_abandoned(self, assignment: Assignment) -> bool:
        """Say whether an order has stopped the job. Whatever it says from then on is dropped."""
        with self._step():
            self._steer()
            return (assignment.job, assignment.attempt) in self._abandoned

    def next_assignment(self) -> Assignment | None:
        """One that is on disk, or None where nothing can start now. Models are fitted meanwhile."""
        scheduler = self._scheduler
        with self._step():
            self._steer()
            if edits := self._session.edits():
                self._handle(stop_for_edits(edits))
            busy = {dispatch.worker for dispatch in scheduler.running()}
            worker = next(number for number in itertools.count() if number not in busy)
            self._handle(WorkerIdle(worker, f"worker {worker}"))
            with self._session.one_blas_thread(is_the_only_thread()):
                while isinstance(instruction := scheduler.next_instruction(self.now), StartFit):
                    self._handle(instruction.run())
            if instruction is None:
                self._handle(WorkerAway(worker, ""))
            self._commit()
        return instruction.assignment if isinstance(instruction, Dispatch) else None

    def channel(self, assignment: Assignment) -> JobChannel:
        send, ask = partial(self.hear, assignment), partial(self._answer, assignment)
        return JobChannel(assignment, self.folders, send, lambda: False, ask)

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

    def add(self, given: Mapping[str, Any] | str) -> None:
        order = Order(uuid.uuid4().hex, "add", given, time.time())
        request = self._session.orders.request_for(order.name, given)
        with self._step():
            self._handle(request)
            self._session.store([order._replace(details=plain(given)).row(self.now)])
            self._commit()

    def take_back_all_jobs(self) -> None:
        for dispatch in self.running():
            self.hear(dispatch.assignment, Ended(Cause.LOST))

    def end_overdue_jobs(self, handed_out: Mapping[int, float]) -> set[int]:
        """For jobs that run elsewhere, and so cannot be killed. The times are like `now`."""
        timeout = self._session.invocation.config.search.timeout or math.inf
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
            if self._is_sound and not self._session.jobs_stay_out:
                with self._step():
                    self._steer()
                    self._session.wind_up(self.now, reason)
                    self._commit()
                self._session.sweep()
            self._is_sound = False

    def _answer(self, assignment: Assignment, question: Question) -> Reply | None:
        with self._step():
            self._steer()
            self._handle(JobSaid(assignment.job, assignment.attempt, question))
            answer = self._scheduler.take_answer()
            if self._scheduler.has_rows:
                self._commit()
        return answer.verdict if answer else None

    def _steer(self) -> None:
        self._session.steer(self.now)
        for kill in self._scheduler.take_kills():  # its caller runs it, so nobody waits for it
            self._abandoned.add((kill.job, kill.attempt))
            self._handle(JobSaid(kill.job, kill.attempt, Ended(Cause.STOPPED)))
            self._handle(WorkerAway(kill.worker, ""))
        if self._session.orders.are_uncommitted:
            self._commit()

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

    def _handle(self, told: Input) -> None:
        self._scheduler.handle(told, self.now)

    def _commit(self) -> None:
        self._session.check_presence()  # or a result would pass for stored
        transaction = self._session.transaction()
        self._writer.commit(transaction.rows)
        self._committed = time.monotonic()
        self.folders.remove(transaction.removed_checkpoints)
        transaction.on_commit()


class Offer(NamedTuple):
    job: Job
    channel: JobChannel


class AskedSearch(StepwiseSearch):
    """Hands out trainings for the user to run, and computes proxies itself on the way.

    Of the config's evaluator it loads only the proxies and the attributes.

    Args:
        invocation: What to search.
        jobs_stay_out: Whether jobs run on after it is closed, as those of `evoladder ask` do.
        only_hears: Whether it is only told results. The user's code is then not compared with
            the stored code, so that no edit can lose a result.
    """

    def __init__(
        self, invocation: Invocation, jobs_stay_out: bool = False, only_hears: bool = False
    ) -> None:
        config, given = invocation.config, invocation.config.evaluator
        if isinstance(given, TableSettings):
            raise InputError("a table has every result already, so there is nothing to ask for")
        if jobs_stay_out and config.stop_or_go:
            raise InputError(
                "a stop-or-go job waits for its verdict at each rung, which `ask` and `tell` "
                "cannot give. Use `evoladder run` or evo.Study, or remove search.stop_or_go."
            )
        extras = UserCodeSettings.sources(given) if isinstance(given, UserCodeSettings) else {}
        settings = AskedSettings.model_validate(extras)
        invocation.begin()
        config = invocation.config
        load = partial(Runner, EvaluatorSpec(settings, config.context(invocation.carryover)))
        self._runner = (
            load("cpu") if jobs_stay_out else load_in_this_process(load, config.search.devices)
        )
        self._loop = None if jobs_stay_out else calling_program(config.folder)
        program = None if only_hears else self._program_of(invocation)
        space, ready, workers = invocation.live_space(), self._runner.ready, config.search.workers
        super().__init__(
            Session.of_an_evaluator(
                invocation, space, settings.name, ready, workers or 1, program, jobs_stay_out
            )
        )

    def look_for_the_loop(self) -> None:
        """Where a study was opened elsewhere, as in another cell, its loop shows when it asks."""
        invocation = self._session.invocation
        if self._loop is None:
            self._loop = calling_program(invocation.config.folder)
            if self._loop:
                self._session.identify(self._program_of(invocation))
                with self._step():
                    self._commit()

    def _program_of(self, invocation: Invocation) -> Program:
        made_of = self._runner.ready.made_of | (self._loop() if self._loop else Fingerprint())
        return Program(invocation.config, invocation.directory, made_of, again=self._loop)

    def next_offer(self) -> Offer | None:
        while assignment := self.next_assignment():
            channel = self.channel(assignment)
            run = self._runner.run_blocking if assignment.scoring else self._runner.begin
            try:
                outcome = run(channel)
            except KeyboardInterrupt:  # or it would be out, with nobody to tell it
                self.hear(assignment, Ended(Cause.STOPPED))
                raise
            if isinstance(outcome, Job):
                return Offer(outcome, channel)
            self.hear(assignment, outcome)
        return None


def run_inline(invocation: Invocation) -> Ending:
    """Run the jobs in the caller's own thread, where a debugger can follow.

    No signal is caught, and no view is drawn over a debugger's prompt.
    """
    invocation.begin()
    invocation.check_limits()
    config = invocation.config
    if isinstance(config.evaluator, TableSettings):
        raise InputError("a table is searched on a simulated clock: remove search.backend")
    if config.search.timeout:
        raise InputError(
            "the inline backend cannot kill a job: remove search.timeout, or search.backend"
        )
    with explaining_shortages(), chdir(config.folder):
        spec = EvaluatorSpec(config.evaluator, config.context(invocation.carryover))
        runner = load_in_this_process(partial(Runner, spec), config.search.devices)
        if runner.ready.account:
            logger.warning(runner.ready.account)
        program = Program.loaded(config, invocation.directory, runner.ready, is_here=True)
        name, workers = config.evaluator.name, config.search.workers or 1
        search = StepwiseSearch(
            Session.of_an_evaluator(
                invocation, invocation.live_space(), name, runner.ready, workers, program
            )
        )
        try:
            while assignment := search.next_assignment():
                with chdir(config.folder):  # the job may change it
                    _run_job(assignment, search, runner, invocation)
        finally:
            search.close("Stopped from the keyboard.")
    ending = search.ending()
    assert ending is not None
    return ending


def _is_from_the_keyboard(error: BaseException | None) -> bool:
    """Libraries catch Ctrl-C, and raise an error of their own in its place."""
    is_it = isinstance(error, BdbQuit | KeyboardInterrupt)
    return is_it or (error is not None and _is_from_the_keyboard(error.__context__))


def _run_job(
    assignment: Assignment, search: StepwiseSearch, runner: Runner, invocation: Invocation
) -> None:
    def send(update: JobUpdate) -> None:
        # Nothing can kill a job in this thread, so one that is stopped by hand ends as it reports.
        if isinstance(update, Reported) and search.is_abandoned(assignment):
            raise StopRequested
        search.hear(assignment, update)

    stop_requested = partial(search.should_stop, assignment)
    channel = replace(search.channel(assignment), send=send, stop_requested=stop_requested)
    ended = runner.run_blocking(channel)
    if _is_from_the_keyboard(channel.error):
        raise KeyboardInterrupt from None
    search.hear(assignment, ended)
    if ended.cause in (Cause.ERROR, Cause.MEMORY) and not assignment.scoring:
        invocation.last_failure = channel.error
        logger.warning(f"Job {assignment.job} failed:\n{ended.error}")

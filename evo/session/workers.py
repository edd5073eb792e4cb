"""The workers' actors: each owns one slot of a backend, and outlives any process in it."""

import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from evaluators.errors import InputError
from evaluators.fingerprint.record import differing
from evaluators.settings import EvaluatorSettings
from evo.backends import backend_class
from evo.backends.base import Backend, Slot, WorkerSetup
from evo.backends.devices import UnusableGpu
from evo.backends.faults import fault_of_the_disk, shortage_in
from evo.backends.logs import Relay
from evo.backends.runner import EvaluatorSpec, is_async
from evo.core.errors import MachineFault
from evo.core.messages import STARTING, Assignment, Attached, Cause, Ended, JobUpdate, Logged, Ready
from evo.engine.protocol import DeviceUnusable, Input, JobSaid, State, Stop, WorkerAway, WorkerIdle
from evo.session.invocation import Invocation
from evo.session.session import stop_for_edits
from evo.store.checkpoints import CheckpointFolders
from evo.strategies import STRATEGIES, strategy_class

logger = logging.getLogger("evoladder")


@dataclass(frozen=True)
class Workforce:
    """An open backend, whose first slot has shown that the evaluator loads."""

    backend: Backend
    first_slot: Slot
    ready: Ready


@asynccontextmanager
async def open_workforce(invocation: Invocation) -> AsyncIterator[Workforce]:
    """Open the backend, and prove that the evaluator loads in its first slot."""
    config = invocation.config
    name = config.search.backend
    if name is None and is_async(getattr(config.evaluator, "function", None)):
        name = "task"
    async with _open(name or "process", invocation) as workforce:
        # Only a worker may import the user's file, until it is known to be meant for the loop.
        if name or not workforce.ready.is_async:
            yield workforce
            return
    async with _open("task", invocation) as workforce:
        yield workforce


@asynccontextmanager
async def _open(name: str, invocation: Invocation) -> AsyncIterator[Workforce]:
    config, search = invocation.config, invocation.config.search
    assert isinstance(config.evaluator, EvaluatorSettings)
    setup = WorkerSetup(
        EvaluatorSpec(config.evaluator, config.context(invocation.carryover)),
        config.folder,
        CheckpointFolders(invocation.directory.checkpoints),
        search.workers,
        search.recycle_jobs,
        search.recycle_memory,
        config.options_for(name),
        search.devices,
        search.gpus_per_job,
        dict(invocation.carryover.settled),
    )
    backend = backend_class(name)(setup)
    async with backend.opened():
        while True:
            slot = backend.new_slot(0)
            try:
                if ready := await _prepared(slot, backend, search.strategy):
                    setup.settled.update(ready.settled)
                    if ready.account:
                        logger.warning(ready.account)
                    yield Workforce(backend, slot, ready)
                    return
            finally:
                with anyio.CancelScope(shield=True):
                    await slot.aclose()


async def _prepared(slot: Slot, backend: Backend, strategy: str | type) -> Ready | None:
    async with anyio.create_task_group() as meanwhile:
        if strategy in STRATEGIES:  # ours take a second to import, which this wait can hide
            meanwhile.start_soon(anyio.to_thread.run_sync, partial(strategy_class, strategy))
        try:
            return await slot.prepare(_announce)
        except UnusableGpu as unusable:
            await backend.do_without(unusable)
    return None


def _announce(activity: str) -> None:
    if activity != STARTING:
        logger.warning(f"The first worker is {activity}.")


BEAT_SECONDS = 0.1
LONGEST_BEAT_SECONDS = 0.7


class AwakeClock:
    """A clock that stands still while the search is suspended, so that no job is charged for that.

    The monotonic clock runs on through SIGSTOP, a frozen container and a paused machine. A thread
    reads this one all the time, so a long gap in which the process did not run is a pause.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = _readings()
        self._now = self._paused = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()

        def beat() -> None:
            while not stopped.wait(BEAT_SECONDS):
                self.now()

        self._last = _readings()
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def now(self) -> float:
        """Seconds since it began to run."""
        with self._lock:
            before, self._last = self._last, _readings()
            gap, worked, by_the_calendar = (b - a for a, b in zip(before, self._last, strict=True))
            is_pause = gap - worked > LONGEST_BEAT_SECONDS and worked < gap / 4
            self._now += worked if is_pause else gap
            if is_pause or by_the_calendar - gap > LONGEST_BEAT_SECONDS:  # as when a lid is closed
                self._paused += max(gap, by_the_calendar)
            return self._now

    def take_pause(self) -> float:
        """How long it has stood still since the last call."""
        with self._lock:
            paused, self._paused = self._paused, 0.0
        return paused

    async def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            await anyio.sleep(left)


def _readings() -> tuple[float, float, float]:
    return time.monotonic(), time.process_time(), time.time()


class _Edited(Exception):
    """A job would run other code, or read other data, than the earlier ones did."""


@dataclass(frozen=True)
class Crew:
    """What all workers share. `work` is one worker's actor."""

    ready: Ready
    timeout: float | None
    checkpoints: CheckpointFolders
    tell: Callable[[Input], None]
    stopping: anyio.Event
    clock: AwakeClock
    relay: Relay
    edits: Callable[[], list[str]]
    """It names the files that jobs read and that were edited during the search."""
    _scopes: dict[tuple[int, int], anyio.CancelScope] = field(default_factory=dict)

    def expect(self, assignment: Assignment) -> None:
        """Call this as an attempt is sent to its worker, so that it can be killed from then on."""
        self._scopes[assignment.job, assignment.attempt] = anyio.CancelScope()

    def kill(self, job: int, attempt: int) -> None:
        if scope := self._scopes.get((job, attempt)):
            scope.cancel()

    async def work(
        self, number: int, slot: Slot, mailbox: MemoryObjectReceiveStream[Assignment]
    ) -> None:
        try:
            while not self.stopping.is_set():
                async with anyio.create_task_group() as idle:
                    idle.start_soon(self._stay_ready, number, slot)
                    assignment = await mailbox.receive()
                    idle.cancel_scope.cancel()
                await self._attempt(number, slot, assignment)
        except* anyio.EndOfStream:
            pass  # it is dismissed
        except* UnusableGpu as errors:
            self.tell(DeviceUnusable(number, slot.device, f"{errors.exceptions[0]}."))
        except* _Edited as errors:
            self.tell(stop_for_edits(list(errors.exceptions[0].args)))
        except* (InputError, MachineFault, OSError) as errors:
            self.tell(self._stop_for(errors.exceptions[0]))
        finally:
            mailbox.close()
            with anyio.CancelScope(shield=True):
                await slot.aclose()

    def _stop_for(self, error: BaseException) -> Stop:
        if isinstance(error, MachineFault):
            return Stop(str(error), State.FAILED, fault=error.cause)
        fault = shortage_in(error) or fault_of_the_disk(self.checkpoints)
        if fault and fault.cause:
            return Stop.for_fault(fault.error, fault.cause)
        return Stop(f"A new worker did not start: {error}", State.FAILED)

    async def _stay_ready(self, number: int, slot: Slot) -> None:
        while True:
            await self._prepare(number, slot)
            self.tell(WorkerIdle(number, slot.device))
            await slot.until_lost()

    async def _prepare(self, number: int, slot: Slot) -> None:
        ready = await slot.prepare(lambda activity: self.tell(WorkerAway(number, activity)))
        first = self.ready
        for name in differing(first.facts, ready.facts):
            raise InputError(
                f"{name} is {ready.facts[name]}, and for the first {first.facts[name]}"
            )
        edits = ready.made_of.edits_since(first.made_of)
        if edits := edits + (["its data"] if ready.data != first.data else []):
            raise _Edited(*edits)
        if replace(ready, facts=first.facts) != first:
            raise InputError("its evaluator differs from the first worker's")

    async def _attempt(self, number: int, slot: Slot, assignment: Assignment) -> None:
        def emit(message: JobUpdate | Ended) -> None:
            if isinstance(message, Logged):
                self.relay.pass_on(message)
            elif isinstance(message, Attached):
                self.checkpoints.attach(message.draft, assignment.owner)
            else:
                self.tell(JobSaid(assignment.job, assignment.attempt, message))

        ended = Ended(Cause.STOPPED)
        try:
            if slot.is_lost:  # the job must not wait with it for another machine
                ended = Ended(Cause.LOST, "the worker's node was lost")
                return
            await self._prepare(number, slot)  # it may have died while idle, through no job's fault
            if edits := self.edits():
                raise _Edited(*edits)
            slot.log.begin()
            with self._scopes[assignment.job, assignment.attempt] as scope:
                if not (self.stopping.is_set() or scope.cancel_called):
                    ended = await self._run_in_time(slot, assignment, emit)
            if ended.cause in (Cause.DIED, Cause.TIMEOUT, Cause.CHECKPOINT):
                ended = fault_of_the_disk(self.checkpoints) or ended
        finally:
            del self._scopes[assignment.job, assignment.attempt]
            self.checkpoints.discard_drafts(assignment.job, assignment.attempt)
            emit(ended)

    async def _run_in_time(
        self, slot: Slot, assignment: Assignment, emit: Callable[[JobUpdate], None]
    ) -> Ended:
        if not self.timeout:
            return await slot.run(assignment, emit, self.stopping)
        ended = None
        async with anyio.create_task_group() as timer:
            with anyio.CancelScope() as job:
                timer.start_soon(self._cancel_after, self.timeout, job)
                ended = await slot.run(assignment, emit, self.stopping)
            timer.cancel_scope.cancel()
        overdue = f"the job passed its timeout of {self.timeout:g} s"
        return ended or Ended(Cause.TIMEOUT, slot.log.with_tail(overdue))

    async def _cancel_after(self, seconds: float, scope: anyio.CancelScope) -> None:
        await self.clock.sleep(seconds)
        scope.cancel()

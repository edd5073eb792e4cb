"""Run an invocation to its end: set up its workers or its table, and drive a session.

On the event loop one recorder owns the connection that writes, and the scheduler's actor waits for
it. That actor is the coordinator for real workers, and the simulated clock for a table.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio

from evaluators.errors import InputError
from evo.backends import INLINE
from evo.backends.simulated import Benchmark, Simulation
from evo.config.sections import TableSettings
from evo.engine.protocol import Ending, State
from evo.session import assembly
from evo.session.coordinator import TICK_SECONDS, Commit, Coordinator
from evo.session.identity import Program
from evo.session.invocation import Invocation
from evo.session.session import Session, Transaction, explaining_shortages, is_the_only_thread
from evo.session.stepwise import run_inline
from evo.session.workers import open_workforce
from evo.store import writer

COMMIT_SECONDS = 0.1
"""A simulated search is deterministic, so it commits the decisions of this long together."""


class _Setup(NamedTuple):
    session: Session
    drive: Callable[[Commit], Awaitable[Ending]]
    runs_users_code: bool = False
    """Whether the evaluator runs in this process."""


def run_blocking(invocation: Invocation) -> Ending:
    """Run an invocation from synchronous code. It handles stop signals, unless it runs inline."""
    if invocation.config.search.backend == INLINE:
        return run_inline(invocation)
    with invocation.control.catching_signals():
        run = partial(anyio.run, run_async, invocation, is_the_only_thread())
        if not _is_in_a_loop():
            return run()
        # A notebook's loop is busy with this very call, so the search gets its own.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run).result()


async def run_async(invocation: Invocation, is_alone: bool = False) -> Ending:
    """Run an invocation in the caller's event loop.

    Args:
        invocation: What to run.
        is_alone: Whether the rest of the program only waits for the search.

    Raises:
        InputError: Before anything is written, for bad input.
        SearchFailed: If the machine fails.
    """
    if invocation.config.search.backend == INLINE:
        raise InputError("the inline backend would block the event loop: use evo.search")
    with explaining_shortages():
        invocation.begin()
        invocation.check_limits()
        try:
            async with anyio.create_task_group() as starting:
                is_set_up = anyio.Event()
                starting.start_soon(_cancel_on_signal, invocation, starting.cancel_scope, is_set_up)
                async with _set_up(invocation) as (session, drive, runs_users_code):
                    is_set_up.set()
                    is_alone &= not (runs_users_code or invocation.callbacks)
                    with session, session.one_blas_thread(is_alone):
                        return await _search(session, drive)
        except BaseExceptionGroup as group:
            raise _first_in(group) from None
    return Ending(State.INTERRUPTED, "Stopped before the search began.")


@asynccontextmanager
async def _set_up(invocation: Invocation) -> AsyncIterator[_Setup]:
    """Prove that the table or the evaluator loads, before the run directory is touched."""
    config, evaluator = invocation.config, invocation.config.evaluator
    if isinstance(evaluator, TableSettings):
        read = partial(assembly.open_benchmark, config, resumed_data=invocation.carryover.data)
        benchmark = await anyio.to_thread.run_sync(read)
        session = Session.of_a_table(invocation, benchmark)
        yield _Setup(session, partial(_simulate, session, benchmark))
        return
    space = invocation.live_space()
    async with open_workforce(invocation) as workforce:
        ready, backend = workforce.ready, workforce.backend
        program = Program.loaded(config, invocation.directory, ready, backend.runs_in_this_process)
        session = Session.of_an_evaluator(
            invocation, space, evaluator.name, ready, backend.workers, program
        )
        yield _Setup(session, Coordinator(session, workforce).drive, backend.runs_in_this_process)


async def _search(session: Session, drive: Callable[[Commit], Awaitable[Ending]]) -> Ending:
    await anyio.to_thread.run_sync(session.restore)
    session.start()
    recorder = _Recorder(session)
    with ExitStack() as view:  # it is left last, so that it shows the last commit
        async with anyio.create_task_group() as actors:
            actors.start_soon(recorder.record)
            with recorder.mailbox:
                await _committed(recorder.commit)
                view.enter_context(session.invocation.view(session.directory))
                ending = await drive(recorder.commit)
    session.sweep()
    return ending


class _Recorder:
    """The actor that owns the one writing connection. It commits transactions in groups."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.mailbox, self._received = anyio.create_memory_object_stream[Transaction](math.inf)

    def commit(self, then: Callable[[], None]) -> None:
        """Queue the session's changes, and have `then` called once they are on disk."""
        # A recorder that has failed is ending the search, with an error that says why.
        if self.mailbox.statistics().open_receive_streams:
            self.mailbox.send_nowait(self._session.transaction())
            self.mailbox.send_nowait(Transaction([], then))

    async def record(self) -> None:
        """Run until the mailbox is closed and empty. No cancellation can split a transaction."""
        session, journal = self._session, self._session.invocation.config.search.journal
        with anyio.CancelScope(shield=True), self._received:
            async with writer.connect(session.directory, journal) as db:
                async for first in self._received:
                    group = [first, *self._waiting()]
                    await writer.commit(db, [row for it in group for row in it.rows])
                    for transaction in group:
                        transaction.on_commit()
                    if removed := [name for it in group for name in it.removed_checkpoints]:
                        await anyio.to_thread.run_sync(session.folders.remove, removed)

    def _waiting(self) -> Iterator[Transaction]:
        with suppress(anyio.WouldBlock, anyio.EndOfStream):
            while True:
                yield self._received.receive_nowait()


async def _simulate(session: Session, benchmark: Benchmark, commit: Commit) -> Ending:
    scheduler = session.scheduler
    simulation = Simulation(scheduler, benchmark, session.began)

    def step_for_a_while() -> None:
        deadline = time.monotonic() + COMMIT_SECONDS
        while simulation.step() and time.monotonic() < deadline:
            pass

    while True:
        session.steer(simulation.now)
        simulation.staff()
        if scheduler.ending():
            pass
        elif session.callbacks:  # a callback must be able to stop the search where it stands
            while simulation.step() and not scheduler.has_events:
                pass
        else:
            await anyio.to_thread.run_sync(step_for_a_while)
        await _committed(commit)
        if ending := scheduler.ending():
            return ending


async def _committed(commit: Commit) -> None:
    is_on_disk = anyio.Event()
    commit(is_on_disk.set)
    await is_on_disk.wait()


async def _cancel_on_signal(
    invocation: Invocation, scope: anyio.CancelScope, until: anyio.Event
) -> None:
    while not until.is_set():
        if invocation.control.signal:
            scope.cancel()
        with anyio.move_on_after(TICK_SECONDS):
            await until.wait()


def _first_in(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error = group.exceptions[0]
    return _first_in(error) if isinstance(error, BaseExceptionGroup) else error


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True

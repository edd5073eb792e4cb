"""Run a search in a directory until it ends or is stopped."""

import json
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from threadpoolctl import threadpool_limits

from evaluators.errors import InputError
from evo.actors.control import Control
from evo.actors.coordinator import TICK_SECONDS, Coordinator
from evo.actors.recorder import Batch, record
from evo.actors.simulator import Simulator
from evo.config.config import SearchConfig
from evo.config.sections import TableSettings
from evo.config.stored import Identity, config_rows, with_stored_defaults
from evo.engine import assembly
from evo.engine.scheduler import Ending, Scheduler
from evo.running.confirmation import Confirmation
from evo.running.opening import open_run, sweep_checkpoints
from evo.running.workforce import open_workforce
from evo.spaces import build_space
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory
from evo.store.rows import Row, Setting

View = Callable[[RunDirectory], AbstractContextManager[object]]


@dataclass(frozen=True)
class _Setup:
    scheduler: Scheduler
    driver: Coordinator | Simulator
    identity: Identity


@dataclass
class Invocation:
    config: SearchConfig
    directory: RunDirectory
    view: View = nullcontext
    """Entered while the search runs, once its database exists."""
    confirmation: Confirmation | None = None
    """Where given, its retrainings are run in place of the search."""
    control: Control = field(default_factory=Control)

    async def run(self) -> Ending:
        """Raises InputError before anything is written, or SearchFailed if the disk fails."""
        if self.confirmation is None:
            if self.config.search.budget is None and self.config.search.time is None:
                raise InputError("give a budget, a time, or both (search.budget, --budget, --time)")
            self.control.limit_time(self.config.search.time)
        if self.directory.database.exists():
            with snapshot(self.directory) as db:
                self.config = with_stored_defaults(self.config, read_settings(db))
        try:
            return await self._set_up_and_search()
        except BaseExceptionGroup as group:
            raise _first_in(group) from None

    async def _set_up_and_search(self) -> Ending:
        async with anyio.create_task_group() as starting:
            is_set_up = anyio.Event()
            starting.start_soon(self._cancel_if_signalled, starting.cancel_scope, is_set_up)
            async with self._set_up() as setup:
                is_set_up.set()
                # The surrogates' matrices are small, and the cores are the workers'.
                with self.directory.locked(), threadpool_limits(1, "blas"):
                    return await self._search(setup)
        return Ending("interrupted", "Stopped before the search began.")

    async def _cancel_if_signalled(self, scope: anyio.CancelScope, until: anyio.Event) -> None:
        while not until.is_set():
            if self.control.signal:
                scope.cancel()
            with anyio.move_on_after(TICK_SECONDS):
                await until.wait()

    @asynccontextmanager
    async def _set_up(self) -> AsyncIterator[_Setup]:
        config, evaluator = self.config, self.config.evaluator
        if isinstance(evaluator, TableSettings):
            benchmark = await anyio.to_thread.run_sync(assembly.open_benchmark, config)
            scheduler = assembly.table_scheduler(config, benchmark)
            name = "a table" if evaluator.resumable else "a table of separate schedules"
            identity = self._identity(scheduler, name, benchmark.lookup.digest)
            yield _Setup(scheduler, Simulator(benchmark, self.control), identity)
            return
        space = build_space(config.space)
        async with open_workforce(config, self.directory) as workforce:
            ready, workers = workforce.ready, workforce.backend.workers
            scheduler = assembly.live_scheduler(config, space, ready.has_proxies, workers)
            driver = Coordinator(workforce, config.search, self.control, self.directory.logs)
            yield _Setup(scheduler, driver, self._identity(scheduler, evaluator.name, ready.data))

    def _identity(self, scheduler: Scheduler, evaluator: str, data: str) -> Identity:
        search, rungs = self.config.search, scheduler.ledger.problem.rungs
        return Identity(
            metric=search.metric,
            direction=search.direction,
            epochs=rungs[-1],
            rungs=list(rungs),
            evaluator=evaluator,
            data=data,
            strategy=search.strategy,
            seed=search.seed,
        )

    async def _search(self, setup: _Setup) -> Ending:
        scheduler = setup.scheduler
        if self.confirmation:
            scheduler.planner.replicates = deque()
        clock = await anyio.to_thread.run_sync(
            open_run, self.directory, self.config, setup.identity, scheduler
        )
        if isinstance(setup.driver, Coordinator):
            scheduler.interrupt_running(clock, "the search was killed")
        if self.confirmation:
            self.confirmation.take_over(scheduler, self.directory)
        else:
            scheduler.rows += config_rows(self.config, setup.identity, self.directory)
            scheduler.rows += _state_rows(Ending("running", ""))
        to_recorder, batches = anyio.create_memory_object_stream[Batch](math.inf)
        scribe = _Scribe(scheduler, to_recorder)
        async with AsyncExitStack() as view, anyio.create_task_group() as actors:
            actors.start_soon(record, self.directory, self.config.search.journal, batches)
            with to_recorder:
                opened = anyio.Event()
                scribe.commit(clock, opened.set)
                await opened.wait()
                view.enter_context(self.view(self.directory))
                ending = await setup.driver.drive(scheduler, clock, scribe.commit)
                if not self.confirmation:
                    scribe.send(_state_rows(ending), lambda: None)
        sweep_checkpoints(self.directory)
        return ending


@dataclass(frozen=True)
class _Scribe:
    scheduler: Scheduler
    to_recorder: MemoryObjectSendStream[Batch]

    def commit(self, clock: float, then: Callable[[], None]) -> None:
        stamp = [Setting("step", str(self.scheduler.ledger.step)), Setting("clock", repr(clock))]
        self.send([*self.scheduler.take_rows(), *stamp], then)

    def send(self, rows: list[Row], then: Callable[[], None]) -> None:
        # A recorder that has failed is ending the search, with an error that says why.
        if self.to_recorder.statistics().open_receive_streams:
            self.to_recorder.send_nowait(Batch(rows, then))


def _state_rows(ending: Ending) -> list[Row]:
    return [
        Setting("state", json.dumps(ending.state)),
        Setting("message", json.dumps(ending.message)),
        Setting("retry_failures", json.dumps(ending.blames_jobs)),
    ]


def _first_in(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error = group.exceptions[0]
    return _first_in(error) if isinstance(error, BaseExceptionGroup) else error

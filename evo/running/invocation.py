"""Run a search in a directory until it ends or is stopped."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from threadpoolctl import threadpool_limits

from evaluators.errors import InputError
from evo.actors.control import Control
from evo.actors.coordinator import TICK_SECONDS, Coordinator
from evo.actors.recorder import Batch, record
from evo.actors.simulator import Simulator
from evo.actors.steering import Callback, Steering
from evo.config.config import SearchConfig
from evo.config.sections import TableSettings
from evo.config.stored import Identity, with_stored_defaults
from evo.core.rows import Row
from evo.engine.protocol import Ending, State, WorkersGone
from evo.engine.scheduler import Scheduler
from evo.running import assembly
from evo.running.confirmation import Confirmation
from evo.running.opening import Opened, open_run, sweep_checkpoints
from evo.running.workforce import open_workforce
from evo.spaces import build_space
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory
from evo.store.queue import CandidateQueue

logger = logging.getLogger("evoladder")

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
    callbacks: Sequence[Callback] = ()
    fresh: bool = False
    """Whether to set aside the search that the directory holds."""
    control: Control = field(default_factory=Control)

    def __post_init__(self) -> None:
        self.steering = Steering(CandidateQueue(self.directory.queue), self.callbacks)

    def check_limits(self) -> None:
        search = self.config.search
        limits = (search.budget, search.time, search.target, search.patience)
        if self.confirmation is None and limits == (None,) * 4 and not self.callbacks:
            raise InputError("give a budget, a time, or both (search.budget, --budget, --time)")

    def begin(self) -> None:
        """Start the time, and take the defaults that the stored search began with."""
        if self.confirmation is None:
            self.control.limit_time(self.config.search.time)
        if self.directory.database.exists() and not self.fresh:
            with snapshot(self.directory) as db:
                self.config = with_stored_defaults(self.config, read_settings(db))

    @contextmanager
    def holding_the_directory(self) -> Iterator[None]:
        """Enter it only once the search is known to be sound."""
        if self.fresh and self.directory.database.exists():
            old = self.directory.set_aside(in_use=(Path.cwd(), self.config.folder))
            logger.warning(f"The earlier search is now in {old}.")
        with self.directory.locked():
            yield

    def open(self, scheduler: Scheduler, identity: Identity) -> Opened:
        opened = open_run(self.directory, self.config, identity, scheduler)
        if self.confirmation and not scheduler.history.best:
            raise InputError(f"{self.directory.path} has no feasible, fully trained candidate")
        return opened

    async def run(self) -> Ending:
        """Raises InputError before anything is written, or SearchFailed if the disk fails."""
        self.check_limits()
        self.begin()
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
                with self.holding_the_directory(), threadpool_limits(1, "blas"):
                    return await self._search(setup)
        return Ending(State.INTERRUPTED, "Stopped before the search began.")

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
            identity = assembly.identity_of(config, scheduler, name, benchmark.lookup.digest)
            yield _Setup(scheduler, Simulator(benchmark, self.control, self.steering), identity)
            return
        space = build_space(config.space)
        async with open_workforce(config, self.directory) as workforce:
            ready, workers = workforce.ready, workforce.backend.workers
            scheduler = assembly.live_scheduler(
                config, space, ready.has_proxies, workers, self.confirmation
            )
            driver = Coordinator(
                workforce, config.search, self.control, self.steering, self.directory.logs
            )
            identity = assembly.identity_of(config, scheduler, evaluator.name, ready.data)
            yield _Setup(scheduler, driver, identity)

    async def _search(self, setup: _Setup) -> Ending:
        scheduler = setup.scheduler
        opened = await anyio.to_thread.run_sync(self.open, scheduler, setup.identity)
        if isinstance(setup.driver, Coordinator):
            scheduler.handle(WorkersGone("the search was killed"), opened.clock)
        to_recorder, batches = anyio.create_memory_object_stream[Batch](math.inf)

        def commit(then: Callable[[], None], first: Sequence[Row] = ()) -> None:
            # A recorder that has failed is ending the search, with an error that says why.
            if to_recorder.statistics().open_receive_streams:
                taken = self.steering.transaction(scheduler)
                to_recorder.send_nowait(Batch([*first, *taken.rows], (taken.on_commit, then)))

        async with AsyncExitStack() as view, anyio.create_task_group() as actors:
            actors.start_soon(record, self.directory, self.config.search.journal, batches)
            with to_recorder:
                is_open = anyio.Event()
                commit(is_open.set, opened.rows)
                await is_open.wait()
                view.enter_context(self.view(self.directory))
                ending = await setup.driver.drive(scheduler, opened.clock, commit)
        sweep_checkpoints(self.directory)
        return ending


def _first_in(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error = group.exceptions[0]
    return _first_in(error) if isinstance(error, BaseExceptionGroup) else error

"""Run a search in a directory until it ends or is stopped."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import anyio
from threadpoolctl import threadpool_limits

from evaluators.errors import InputError
from evo.actors.control import Control
from evo.actors.coordinator import TICK_SECONDS, Coordinator
from evo.actors.recorder import Batch, record
from evo.actors.simulator import Simulator
from evo.config.config import SearchConfig
from evo.config.sections import TableSettings
from evo.config.stored import Identity, with_stored_defaults
from evo.core.rows import Row
from evo.engine.protocol import Ending, State, WorkersGone
from evo.engine.scheduler import Scheduler
from evo.running import assembly
from evo.running.confirmation import Confirmation
from evo.running.opening import open_run, sweep_checkpoints
from evo.running.workforce import open_workforce
from evo.spaces import build_space
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory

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
            search = self.config.search
            if (search.budget, search.time, search.target, search.patience) == (None,) * 4:
                raise InputError("give a budget, a time, or both (search.budget, --budget, --time)")
            self.control.limit_time(search.time)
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
            identity = self._identity(scheduler, name, benchmark.lookup.digest)
            yield _Setup(scheduler, Simulator(benchmark, self.control), identity)
            return
        space = build_space(config.space)
        async with open_workforce(config, self.directory) as workforce:
            ready, workers = workforce.ready, workforce.backend.workers
            scheduler = assembly.live_scheduler(
                config, space, ready.has_proxies, workers, self.confirmation
            )
            driver = Coordinator(workforce, config.search, self.control, self.directory.logs)
            yield _Setup(scheduler, driver, self._identity(scheduler, evaluator.name, ready.data))

    def _identity(self, scheduler: Scheduler, evaluator: str, data: str) -> Identity:
        search, rungs = self.config.search, scheduler.problem.rungs
        return Identity(
            metric=search.metric,
            direction=search.direction,
            epochs=rungs[-1],
            rungs=list(rungs),
            evaluator=evaluator,
            data=data,
            strategy=search.strategy,
            seed=search.seed,
            score=search.score,
        )

    async def _search(self, setup: _Setup) -> Ending:
        scheduler = setup.scheduler
        opened = await anyio.to_thread.run_sync(
            open_run, self.directory, self.config, setup.identity, scheduler
        )
        if self.confirmation and not scheduler.history.best:
            raise InputError(f"{self.directory.path} has no feasible, fully trained candidate")
        if isinstance(setup.driver, Coordinator):
            scheduler.handle(WorkersGone("the search was killed"), opened.clock)
        to_recorder, batches = anyio.create_memory_object_stream[Batch](math.inf)

        def commit(then: Callable[[], None], first: Sequence[Row] = ()) -> None:
            # A recorder that has failed is ending the search, with an error that says why.
            if to_recorder.statistics().open_receive_streams:
                to_recorder.send_nowait(Batch([*first, *scheduler.take_rows()], then))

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

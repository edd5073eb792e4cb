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
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from evaluators.errors import InputError
from evo.backends import INLINE
from evo.config.config import SearchConfig
from evo.config.doubts import refuse_doubts
from evo.config.sections import TableSettings
from evo.config.stored import Identity, with_stored_defaults
from evo.core.messages import Cause
from evo.core.rows import Row
from evo.engine.protocol import Ending, State, Stop, WorkersGone
from evo.engine.scheduler import Scheduler
from evo.session import assembly
from evo.session.actors.control import Control
from evo.session.actors.coordinator import TICK_SECONDS, Coordinator
from evo.session.actors.recorder import Batch, record
from evo.session.actors.simulator import Simulator
from evo.session.actors.steering import Callback, Steering
from evo.session.blas import one_blas_thread
from evo.session.confirmation import Confirmation
from evo.session.faults import explaining_shortages, in_its_place
from evo.session.identity import Program
from evo.session.opening import Opened, open_run, sweep_checkpoints
from evo.session.workforce import open_workforce
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory
from evo.store.presence import Presence
from evo.store.queue import CandidateQueue
from evo.warm_start import with_sources

logger = logging.getLogger("evoladder")

View = Callable[[RunDirectory], AbstractContextManager[object]]


@dataclass(frozen=True)
class _Setup:
    scheduler: Scheduler
    driver: Coordinator | Simulator
    identity: Identity
    program: Program | None = None
    runs_users_code: bool = False
    """Whether the evaluator runs in this process."""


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
    keep_results: bool = False
    """Whether its results still hold, though the evaluator or its data has changed."""
    control: Control = field(default_factory=Control)
    last_failure: BaseException | None = None
    """What the evaluator last raised, where it runs inline."""

    def __post_init__(self) -> None:
        if self.fresh and self.keep_results:
            raise InputError("a fresh search has no results to keep: give one of the two")
        self.steering = Steering(CandidateQueue(self.directory.queue), self.callbacks)

    def check_limits(self) -> None:
        search = self.config.search
        limits = (search.budget, search.time, search.target, search.patience)
        if self.confirmation is None and limits == (None,) * 4 and not self.callbacks:
            raise InputError("give a budget, a time, or both (search.budget, --budget, --time)")

    def begin(self) -> None:
        """Start the time, take the defaults that the stored search began with, and read sources."""
        if self.confirmation is None:
            self.control.limit_time(self.config.search.time)
        stored = {}
        if self.directory.database.exists() and not self.fresh:
            with snapshot(self.directory) as db:
                stored = read_settings(db)
            self.config = with_stored_defaults(self.config, stored)
        refuse_doubts(self.config, stored)
        self.config = with_sources(self.config, stored, self.directory if stored else None)

    @contextmanager
    def holding_the_directory(self, program: Program | None) -> Iterator[None]:
        """Enter it only once the search is known to be sound."""
        if self.fresh and self.directory.database.exists():
            read = program.inputs.paths if program else []
            old = self.directory.set_aside(in_use=(Path.cwd(), self.config.folder, *read))
            logger.warning(f"The earlier search is now in {old}.")
        with self.directory.locked():
            yield

    def open(
        self,
        scheduler: Scheduler,
        identity: Identity,
        program: Program | None,
        jobs_stay_out: bool = False,
    ) -> Opened:
        opened = open_run(
            self.directory,
            self.config,
            identity,
            scheduler,
            jobs_stay_out,
            program,
            self.keep_results,
        )
        if self.confirmation and not scheduler.history.best:
            raise InputError(f"{self.directory.path} has no feasible, fully trained candidate")
        return opened

    async def run(self, is_alone: bool = False) -> Ending:
        """Raises InputError before anything is written, or SearchFailed if the machine fails.

        It is alone if the rest of the program waits for it.
        """
        if self.config.search.backend == INLINE:
            raise InputError("the inline backend would block the event loop: use evo.search")
        self.check_limits()
        with explaining_shortages():
            self.begin()
            try:
                return await self._set_up_and_search(is_alone and not self.callbacks)
            except BaseExceptionGroup as group:
                raise _first_in(group) from None

    async def _set_up_and_search(self, is_alone: bool) -> Ending:
        async with anyio.create_task_group() as starting:
            is_set_up = anyio.Event()
            starting.start_soon(self._cancel_if_signalled, starting.cancel_scope, is_set_up)
            async with self._set_up() as setup:
                is_set_up.set()
                has_the_process = is_alone and not setup.runs_users_code
                with self.holding_the_directory(setup.program), one_blas_thread(has_the_process):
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
        space = config.live_space(is_filtered=not self.confirmation)
        async with open_workforce(config, self.directory) as workforce:
            ready, workers = workforce.ready, workforce.backend.workers
            scheduler = assembly.live_scheduler(
                config, space.without(ready.left_out), ready.has_proxies, workers, self.confirmation
            )
            in_process = workforce.backend.runs_in_this_process
            program = Program.loaded(config, self.directory, ready, in_process)
            if not workforce.backend.sends_its_files:
                workforce = replace(workforce, edits=program.inputs.edits)
            driver = Coordinator(
                workforce, config.search, self.control, self.steering, self.directory.logs
            )
            identity = assembly.identity_of(config, scheduler, evaluator.name, ready.data)
            yield _Setup(scheduler, driver, identity, program, in_process)

    async def _search(self, setup: _Setup) -> Ending:
        opened = await anyio.to_thread.run_sync(
            self.open, setup.scheduler, setup.identity, setup.program
        )
        watched = setup.program.inputs.watched() if setup.program else nullcontext()
        with in_its_place(self.directory) as presence, watched:
            ending = await self._drive(setup, opened, presence)
            if not presence.loss():
                sweep_checkpoints(self.directory)
        return ending

    async def _drive(self, setup: _Setup, opened: Opened, presence: Presence) -> Ending:
        scheduler = setup.scheduler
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
                async with anyio.create_task_group() as watchers:
                    watchers.start_soon(_watch, presence, setup.driver.abandon)
                    try:
                        ending = await setup.driver.drive(scheduler, opened.clock, commit)
                    finally:
                        if setup.program:
                            commit(lambda: None, [setup.program.last_row()])
                    watchers.cancel_scope.cancel()
        return ending


async def _watch(presence: Presence, abandon: Callable[[Stop], None]) -> None:
    while not (loss := presence.loss()):
        await anyio.sleep(TICK_SECONDS)
    abandon(Stop.for_fault(loss, Cause.DIRECTORY))


def _first_in(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error = group.exceptions[0]
    return _first_in(error) if isinstance(error, BaseExceptionGroup) else error

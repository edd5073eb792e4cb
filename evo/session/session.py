"""The life of a run: lock its directory, restore its scheduler, steer it, commit and close.

A `Session` is synchronous and never waits for a job. Three loops drive one: the coordinator's for
real workers, the simulated clock's for a table, and the stepwise one for ask and tell and the
inline backend. Each loop tells the scheduler what has happened, and writes every `transaction`
before it acts on what the scheduler decided.
"""

import json
import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from threadpoolctl import ThreadpoolController

from evaluators.errors import InputError
from evaluators.fingerprint.record import listed
from evo.backends.faults import shortage_in
from evo.backends.simulated import Benchmark
from evo.config.config import SearchConfig
from evo.config.stored import LIMIT_ROWS, config_rows
from evo.core.errors import MachineFault, StopSearch, with_remedy
from evo.core.events import Event, Warned
from evo.core.messages import Cause, Ready
from evo.core.rows import CandidateRow, CheckpointRemoval, Row, Setting
from evo.engine.protocol import JobSaid, State, Stop, TimeLimit, WorkersGone
from evo.engine.scheduler import Scheduler
from evo.engine.watchdog import PATIENCE_AFTER_A_SUCCESS
from evo.session import assembly
from evo.session.identity import Program, check_identity
from evo.session.invocation import Invocation
from evo.session.obeying import OrderTaker
from evo.spaces import Space, SpaceSettings
from evo.spaces.changes import SpaceChange
from evo.store import database, migrations, queries
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import Presence, RunDirectory
from evo.store.orders import recorded_orders
from evo.store.predictions import remove_superseded
from evo.store.replay import candidate_rows, failures_to_retry, no_garbage_collection, rows_in_order
from evo.store.settings import (
    Identity,
    SchedulerState,
    StoredSettings,
    read_scheduler_state,
    read_stored,
)

POLL_SECONDS = 0.1
"""The least time between two looks at the run directory and at its queue of orders."""

logger = logging.getLogger("evoladder")


@dataclass(frozen=True)
class Transaction:
    """Rows to commit together, and what must wait until they are on disk."""

    rows: list[Row]
    on_commit: Callable[[], None]

    @property
    def removed_checkpoints(self) -> list[str]:
        """The checkpoint folders to delete once the rows are on disk."""
        return [row.name for row in self.rows if isinstance(row, CheckpointRemoval)]


class Session:
    """One invocation's hold on a run directory, and the scheduler that it stores there.

    Enter it to take the lock, and then call `restore` and `start`. Leaving it frees the lock.

    Args:
        invocation: One whose `begin` has been called.
        scheduler: A new one, which `restore` brings to where the stored search stands.
        identity: What must agree with the stored search.
        program: The user's code, or None where none of it decides a result.
        is_simulated: Whether jobs are looked up in a table. They are then never interrupted, so
            that a resumed search equals an unbroken one.
        jobs_stay_out: Whether jobs and the clock run on between sessions, as they do from one
            `evoladder ask` or `tell` to the next.
    """

    def __init__(
        self,
        invocation: Invocation,
        scheduler: Scheduler,
        identity: Identity,
        program: Program | None = None,
        *,
        is_simulated: bool = False,
        jobs_stay_out: bool = False,
    ) -> None:
        self.invocation, self.scheduler = invocation, scheduler
        self.directory = invocation.directory
        self.folders = CheckpointFolders(self.directory.checkpoints)
        self.callbacks = list(invocation.callbacks)
        self.jobs_stay_out = jobs_stay_out
        self.began = 0.0
        """The search's clock when it was restored."""
        self.loss: str | None = None
        """What has become of the run directory, once it was found to be moved or deleted."""
        self._identity, self._program, self._is_simulated = identity, program, is_simulated
        self._held, self._heartbeat = ExitStack(), ExitStack()
        self._pending: list[Row] = []
        self._has_jobs_out = False
        self._callbacks_stop: Stop | None = None
        self._stored: StoredSettings | None = None
        self._recorded_orders: list[str] = []
        self._tidied = 0  # the results whose superseded predictions have been removed
        self._polled = -math.inf

    @classmethod
    def of_a_table(cls, invocation: Invocation, benchmark: Benchmark) -> Self:
        config = invocation.config
        scheduler = assembly.table_scheduler(config, benchmark, carryover=invocation.carryover)
        name = "a table" if benchmark.resumes_freely else "a table of separate schedules"
        identity = assembly.identity_of(config, scheduler, name, benchmark.lookup.digest)
        return cls(invocation, scheduler, identity, is_simulated=True)

    @classmethod
    def of_an_evaluator(
        cls,
        invocation: Invocation,
        space: Space,
        name: str,
        ready: Ready,
        workers: int,
        program: Program | None,
        jobs_stay_out: bool = False,
    ) -> Self:
        """Make the session for the evaluator `name`, which has loaded and said so in `ready`."""
        config = invocation.config
        scheduler = assembly.live_scheduler(
            config,
            space.without(ready.left_out),
            ready.has_proxies,
            workers,
            invocation.confirmation,
            invocation.carryover,
        )
        identity = assembly.identity_of(config, scheduler, name, ready.data)
        return cls(invocation, scheduler, identity, program, jobs_stay_out=jobs_stay_out)

    def __enter__(self) -> Self:
        """Take the lock. A fresh search first sets the earlier one aside."""
        if self.invocation.fresh and self.directory.database.exists():
            read = self._program.inputs.paths if self._program else []
            in_use = (Path.cwd(), self.invocation.config.folder, *read)
            logger.warning(f"The earlier search is now in {self.directory.set_aside(in_use)}.")
        self._held.enter_context(self.directory.locked())
        return self

    def __exit__(self, *error: Any) -> None:
        self._held.__exit__(*error)

    def restore(self) -> None:
        """Create the database, or check that it is this search's and restore the scheduler.

        This is the slow step, and any thread may take it.
        """
        invocation, scheduler, directory = self.invocation, self.scheduler, self.directory
        config, identity, program = invocation.config, self._identity, self._program
        settings = partial(config_rows, config, identity, invocation.carryover, directory)
        version = Setting("strategy_version", str(scheduler.strategy.version))
        if scheduler.growth:
            scheduler.growth.identity = asdict(identity)
        if not directory.database.exists():
            database.create(directory, [*settings(None), version, *self._program_rows()])
            return
        with database.snapshot(directory) as db:
            database.check_integrity(db, directory)
            if not self.jobs_stay_out:
                _refuse_to_take_back(directory, db, bool(invocation.confirmation))
        has_changed = check_identity(directory, config, identity, program, invocation.keep_results)
        with database.snapshot(directory) as db:
            stored, idle = read_stored(db), [w._replace(activity="") for w in queries.workers(db)]
            state = read_scheduler_state(db)
            self._stored, self._recorded_orders = stored, [row.name for row in recorded_orders(db)]
            if self.jobs_stay_out and stored.waiting_since:  # it goes on, rather than resumes
                self._has_jobs_out, waited = True, max(time.time() - stored.waiting_since, 0.0)
                state = replace(state, retry_failures=False, clock=state.clock + waited)
            elif has_changed:  # the change may have mended the failures
                state = replace(state, retry_failures=True)
            same_constraints = stored.config.constraints == config.as_stored().constraints
            change = SpaceChange(SpaceSettings(**stored.config.space), config.space)
            if change.is_any:
                state = replace(state, patience_since=queries.spent(db))
                self.store([Setting("patience_since", repr(state.patience_since))])
            revised = _revised_candidates(db, change, scheduler.problem.space)
            self.store(restore_scheduler(scheduler, db, state, same_constraints, revised))
        if invocation.confirmation and not scheduler.history.best:
            raise InputError(f"{directory.path} has no feasible, fully trained candidate")
        self.began = state.clock
        migrations.upgrade(directory.database)
        if not self._has_jobs_out:
            self.sweep()
            self.store([*idle, Setting("waiting_since", "null")])
        if not invocation.confirmation:
            self.store([*settings(stored), version])
        self.store(self._program_rows())

    @cached_property
    def orders(self) -> OrderTaker:
        """It is made after `restore`, which reads the orders that were taken before."""
        return OrderTaker(self.invocation, self.scheduler, self._recorded_orders, self._limit_rows)

    def start(self) -> None:
        """Begin to watch the directory, and end the attempts that a kill left running."""
        self._tidied = len(self.scheduler.history.results)
        self._presence = self._held.enter_context(Presence(self.directory))
        self._held.push(self._blame_a_lost_directory)
        self._held.enter_context(self._heartbeat)
        limit = self.invocation.config.search.time
        if self.jobs_stay_out and limit is not None:
            self.invocation.control.limit_time(limit - self.began)
        if self._program and not self.jobs_stay_out:
            self._heartbeat.enter_context(self._program.inputs.watched())
        if not (self._is_simulated or self._has_jobs_out):
            self.scheduler.handle(WorkersGone("the search was killed"), self.began)

    def identify(self, program: Program) -> None:
        """Check and record a program that has shown itself only after the session started."""
        config, keep_results = self.invocation.config, self.invocation.keep_results
        check_identity(self.directory, config, self._identity, program, keep_results)
        self._program = program
        self.store(self._program_rows())
        self._heartbeat.close()
        self._heartbeat.enter_context(program.inputs.watched())

    def tell_time_left(self, now: float) -> None:
        """Tell the scheduler how long it has. Call it whenever the clock starts or resumes."""
        self.scheduler.handle(TimeLimit(self.invocation.control.seconds_left), now)

    def steer(self, now: float) -> None:
        """Pass on orders and requests to stop. Call it before each round of choices."""
        self.scheduler.announces_jobs = bool(self.callbacks)
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._polled, self.loss = time.monotonic(), self.loss or self._presence.loss()
            if not self._callbacks_stop and (rows := self.orders.take(now)):
                self.store(rows)
                if not self._is_simulated:
                    self.tell_time_left(now)
        stop = self._callbacks_stop or self.orders.stop
        if self.loss:
            stop = Stop.for_fault(self.loss, Cause.DIRECTORY)
        elif reason := self.invocation.control.reason_to_stop():
            stop = Stop(reason)
        if stop:
            self.scheduler.handle(replace(stop, at_once=self._is_simulated), now)

    def edits(self) -> list[str]:
        """Name the scripts and data files that were edited since the search began."""
        return self._program.inputs.edits() if self._program else []

    def store(self, rows: Iterable[Row]) -> None:
        """Have these rows written first in the next transaction."""
        self._pending += rows

    @property
    def has_rows(self) -> bool:
        return bool(self._pending) or self.scheduler.has_rows

    def transaction(self) -> Transaction:
        """Take all that has changed since the last transaction."""
        rows, self._pending = [*self._pending, *self.scheduler.take_rows()], []
        if self.jobs_stay_out:
            rows.append(Setting("waiting_since", json.dumps(time.time())))
        tidying = [self.orders.after_commit(), *self._removals_of_predictions()]
        return Transaction(rows, partial(self._follow_up, tidying, self.scheduler.take_events()))

    def wind_up(self, now: float, reason: str, last_words: Iterable[JobSaid] = ()) -> None:
        """Stop for `reason` unless the search has ended, and interrupt the jobs that still run.

        `last_words` are the messages that jobs sent as they were killed. Commit once more after it.
        """
        scheduler, last_words = self.scheduler, list(last_words)
        if last_words or not scheduler.ending():
            scheduler.handle(Stop(reason), now)
        for message in last_words:
            scheduler.handle(message, now)
        scheduler.handle(WorkersGone(), now)
        self.store([self._program.last_row()] if self._program else [])

    def sweep(self) -> None:
        """Delete drafts, and checkpoints that the database does not hold. No job may be running."""
        with database.snapshot(self.directory) as db:
            committed = queries.checkpoint_names(db)
        self.folders.sweep(committed)

    def check_presence(self) -> None:
        """Raise MachineFault if the run directory was moved or deleted."""
        if loss := self._presence.loss():
            raise MachineFault(with_remedy(loss, Cause.DIRECTORY), Cause.DIRECTORY)

    def one_blas_thread(self, is_alone: bool) -> AbstractContextManager[object]:
        """Keep the surrogates to one core, as their matrices are small.

        The limit holds for a whole process, so it is set only if no code of the user's runs in it.
        """
        return self._blas.limit(limits=1, user_api="blas") if is_alone else nullcontext()

    @cached_property
    def _blas(self) -> Any:
        return ThreadpoolController()

    def _program_rows(self) -> list[Setting]:
        return [self._program.row()] if self._program else []

    def _blame_a_lost_directory(self, _: object, error: BaseException | None, __: object) -> None:
        """A lost directory causes other errors, so it is reported in their place."""
        if error is None or isinstance(error, Exception):
            self.check_presence()

    def _limit_rows(self, config: SearchConfig) -> list[Setting]:
        carryover = self.invocation.carryover
        rows = config_rows(config, self._identity, carryover, self.directory, self._stored)
        return [row for row in rows if row.name in LIMIT_ROWS]

    def _removals_of_predictions(self) -> Iterator[Callable[[], None]]:
        """A new result leaves only the predictions of the epoch that counts. Folds keep all."""
        results, scheduler = self.scheduler.history.results, self.scheduler
        new, self._tidied = results[self._tidied :], len(results)
        for result in () if self._is_simulated or scheduler.problem.has_folds else new:
            if (it := result.candidate).outcome and scheduler.problem.full_epochs > 1:
                yield partial(remove_superseded, self.directory, it.id, it.outcome.epoch, it.epoch)

    def _follow_up(self, tidying: list[Callable[[], None]], events: list[Event]) -> None:
        for step in tidying:
            step()
        for event in events:
            if isinstance(event, Warned):
                logger.warning(event.message)
            for callback in list(self.callbacks):
                stop = self._call(callback, event)
                self._callbacks_stop = self._callbacks_stop or stop

    def _call(self, callback: Callable[[Event], object], event: Event) -> Stop | None:
        try:
            callback(event)
        except StopSearch as stop:
            return Stop(str(stop) or "A callback ended the search.", State.FINISHED)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            self.callbacks.remove(callback)  # the others still hear how the search ends
            self.invocation.callback_error = self.invocation.callback_error or error
            return Stop(f"A callback raised {error!r:.200}.")
        return None


def restore_scheduler(
    scheduler: Scheduler,
    db: sqlite3.Connection,
    state: SchedulerState,
    same_constraints: bool = True,
    revised: Sequence[CandidateRow] = (),
) -> list[Row]:
    """Replay a run's rows into a new scheduler, and give the rows for what the resume changes."""
    rules, retried = scheduler.rules, []
    if rules.max_failures and state.retry_failures and not rules.confirming:
        retried = failures_to_retry(db, PATIENCE_AFTER_A_SUCCESS * rules.max_failures)
    fits_since, memory = float(state.fits_since), json.dumps(state.strategy_state)
    changes: list[Row] = [*retried, *revised]
    if rules.confirming and same_constraints:
        fits_since = math.inf
    # The strategy's memory is void if it is another release's, or rests on verdicts now changed.
    elif changes or not same_constraints or state.strategy_version != scheduler.strategy.version:
        fits_since, memory = math.inf, "{}"
        changes += [Setting("strategy_state", memory), Setting("fits_since", str(state.step))]
    if scheduler.growth:
        scheduler.growth.trials.hear(queries.all_notes(db))
    with no_garbage_collection():
        rows = rows_in_order(db, fits_since, retried, revised)
        scheduler.restore(rows, state.step, state.clock, memory, state.patience_since)
    return changes


def _revised_candidates(
    db: sqlite3.Connection, change: SpaceChange, space: Space
) -> list[CandidateRow]:
    """Make new rows for the candidates that gain a gene, leave the space, or come back into it."""
    revised = []
    for row in candidate_rows(db) if change.is_any else ():
        if change.is_a_loss or row.outside:
            config, outside = change.carried_over(earlier := json.loads(row.config))
            if (config, outside) != (earlier, row.outside):
                key, text = space.key(config), json.dumps(config)
                revised.append(row._replace(key=key, config=text, outside=outside))
    return revised


def is_the_only_thread() -> bool:
    """Say whether the caller is the program's only thread, but for daemons."""
    return [t for t in threading.enumerate() if not t.daemon] == [threading.current_thread()]


@contextmanager
def explaining_shortages() -> Iterator[None]:
    """Turn a lack of disk space or file handles in this process into a MachineFault."""
    try:
        yield
    except (OSError, ImportError, sqlite3.Error) as error:
        if not (ended := shortage_in(error)) or not ended.cause:
            raise
        raise MachineFault(with_remedy(ended.error, ended.cause), ended.cause) from None


def stop_for_edits(edits: list[str]) -> Stop:
    """Make the stop for a search whose evaluator or data was edited while it ran."""
    return Stop(
        f"The evaluator changed during the search: {', '.join(listed(edits))}. No job was started "
        "with that. Change it back and resume, or resume with --keep-results (keep_results=True) "
        "if the results so far still hold.",
        State.FAILED,
    )


def _refuse_to_take_back(directory: RunDirectory, db: sqlite3.Connection, confirms: bool) -> None:
    """Refuse to run again the jobs that are out with `evoladder ask`, if work would be lost."""
    if not read_stored(db).waiting_since:
        return
    folders = CheckpointFolders(directory.checkpoints)
    out = [
        str(job)
        for job, attempt in queries.running_attempts(db)
        if confirms or any(folders.standing_draft(job, attempt).glob("*"))
    ]
    if out:
        raise InputError(
            f"{directory.path} has work out with `evoladder ask`, which would be lost: job "
            f"{', '.join(out)}. Tell each result first, or give a job up with "
            f"`evoladder tell {directory.path} {out[0]} --lost`. `evoladder ask --restart` gives "
            "up all."
        )

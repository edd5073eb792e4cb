"""Start a new run directory, or take up the search that one holds."""

import json
import math
import sqlite3
import time
from dataclasses import asdict, dataclass
from typing import Any

from evaluators.errors import InputError
from evo.config.config import SearchConfig
from evo.config.stored import Identity, config_rows
from evo.core.rows import Row, Setting
from evo.engine.scheduler import Scheduler
from evo.engine.watchdog import PATIENCE_AFTER_A_SUCCESS
from evo.session.identity import Program, check_identity
from evo.store import amending, database, migrations, queries
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import RunDirectory
from evo.store.replay import failures_to_retry, no_garbage_collection, rows_in_order


@dataclass(frozen=True)
class Opened:
    clock: float
    rows: list[Row]
    """To be committed before any of the scheduler's."""
    has_jobs_out: bool = False
    """Whether its running attempts are still under way, in the shells that asked for them."""


def open_run(
    directory: RunDirectory,
    config: SearchConfig,
    identity: Identity,
    scheduler: Scheduler,
    jobs_stay_out: bool = False,
    program: Program | None = None,
    keep_results: bool = False,
) -> Opened:
    """Bring the scheduler to where the search stands. Hold the lock.

    From one `ask` or `tell` to the next, a search goes on rather than resumes.
    """
    if scheduler.growth:
        scheduler.growth.identity = asdict(identity)
    version = Setting("strategy_version", str(scheduler.strategy.version))
    if not directory.database.exists():
        first = [*config_rows(config, identity, directory, {}), version]
        database.create(directory, first + ([program.row()] if program else []))
        return Opened(0.0, [])
    with database.snapshot(directory) as db:
        database.check_integrity(db, directory)
        if not jobs_stay_out:
            _refuse_to_take_back(directory, db, bool(scheduler.rules.confirming))
    has_changed = check_identity(directory, config, identity, program, keep_results)
    with database.snapshot(directory) as db:
        stored = database.read_settings(db)
        waiting_since = stored.get("waiting_since") if jobs_stay_out else None
        if waiting_since:
            stored["retry_failures"] = False
            stored["clock"] += max(time.time() - waiting_since, 0.0)
        elif has_changed:  # the change may have mended them
            stored["retry_failures"] = True
        same_limits = stored["config"]["constraints"] == json.loads(config.as_json())["constraints"]
        rows = take_up(scheduler, db, stored, same_limits)
        idle = [worker._replace(activity="") for worker in queries.workers(db)]
    migrations.upgrade(directory.database)
    if not waiting_since:
        sweep_checkpoints(directory)
        rows += [*idle, Setting("waiting_since", "null")]
    if not scheduler.rules.confirming:
        rows += [*config_rows(config, identity, directory, stored), version]
    rows += [program.row()] if program else []
    return Opened(float(stored.get("clock", 0.0)), rows, bool(waiting_since))


def _refuse_to_take_back(directory: RunDirectory, db: sqlite3.Connection, confirms: bool) -> None:
    """A search that goes on runs the jobs that are out itself, unless they have saved work."""
    if not database.read_settings(db).get("waiting_since"):
        return
    folders = CheckpointFolders(directory.checkpoints)
    out = [
        str(job)
        for job, attempt in amending.running_attempts(db)
        if confirms or any(folders.standing_draft(job, attempt).glob("*"))
    ]
    if out:
        raise InputError(
            f"{directory.path} has work out with `evoladder ask`, which would be lost: job "
            f"{', '.join(out)}. Tell each result first, or give a job up with "
            f"`evoladder tell {directory.path} {out[0]} --lost`. `evoladder ask --restart` gives "
            "up all."
        )


def sweep_checkpoints(directory: RunDirectory) -> None:
    with database.snapshot(directory) as db:
        committed = queries.checkpoint_names(db)
    CheckpointFolders(directory.checkpoints).sweep(committed)


def take_up(
    scheduler: Scheduler, db: sqlite3.Connection, stored: dict[str, Any], same_limits: bool = True
) -> list[Row]:
    """Restore the scheduler, and give the rows that record what the resume has changed."""
    rules, retried = scheduler.rules, []
    step, clock = stored.get("step", 0), stored.get("clock", 0.0)
    if rules.max_failures and stored.get("retry_failures") and not rules.confirming:
        retried = failures_to_retry(db, PATIENCE_AFTER_A_SUCCESS * rules.max_failures)
    fits_since, state = stored.get("fits_since", 0), json.dumps(stored.get("strategy_state", {}))
    changes: list[Row] = [*retried]
    if rules.confirming and same_limits:
        fits_since = math.inf
    # The strategy's memory is void if it is another release's, or rests on verdicts now changed.
    elif retried or not same_limits or stored["strategy_version"] != scheduler.strategy.version:
        fits_since, state = math.inf, "{}"
        changes += [Setting("strategy_state", state), Setting("fits_since", str(step))]
    if scheduler.growth:
        scheduler.growth.trials.hear(queries.all_notes(db))
    with no_garbage_collection():
        scheduler.restore(rows_in_order(db, fits_since, retried), step, clock, state)
    return changes

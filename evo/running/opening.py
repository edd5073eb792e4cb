"""Start a new run directory, or take up the search that one holds."""

import json
import math
import sqlite3
import time
from dataclasses import asdict, dataclass
from typing import Any

from evo.config.config import SearchConfig
from evo.config.stored import Identity, config_rows, refuse_another_search
from evo.core.rows import Row, Setting
from evo.engine.scheduler import Scheduler
from evo.engine.watchdog import PATIENCE_AFTER_A_SUCCESS
from evo.store import database, migrations, queries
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
) -> Opened:
    """Bring the scheduler to where the search stands. Hold the lock.

    From one `ask` or `tell` to the next, a search goes on rather than resumes.
    """
    if scheduler.growth:
        scheduler.growth.identity = asdict(identity)
    version = Setting("strategy_version", str(scheduler.strategy.version))
    if not directory.database.exists():
        database.create(directory, [*config_rows(config, identity, directory, {}), version])
        return Opened(0.0, [])
    with database.snapshot(directory) as db:
        database.check_integrity(db, directory)
        stored = database.read_settings(db)
        waiting_since = stored.get("waiting_since") if jobs_stay_out else None
        if waiting_since:
            stored["retry_failures"] = False
            stored["clock"] += max(time.time() - waiting_since, 0.0)
        refuse_another_search(config, identity, stored, directory)
        same_limits = stored["config"]["constraints"] == json.loads(config.as_json())["constraints"]
        rows = take_up(scheduler, db, stored, same_limits)
        idle = [worker._replace(activity="") for worker in queries.workers(db)]
    migrations.upgrade(directory.database)
    if not waiting_since:
        sweep_checkpoints(directory)
        rows += [*idle, Setting("waiting_since", "null")]
    if not scheduler.rules.confirming:
        rows += [*config_rows(config, identity, directory, stored), version]
    return Opened(float(stored.get("clock", 0.0)), rows, bool(waiting_since))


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

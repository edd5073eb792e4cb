"""Start a new run directory, or take up the search that one holds."""

import json
import math
import sqlite3
from typing import Any

from evo.config.config import SearchConfig
from evo.config.stored import Identity, config_rows, refuse_another_search
from evo.engine.restore import failures_to_retry, restore
from evo.engine.scheduler import Scheduler
from evo.engine.watchdog import PATIENCE_AFTER_A_SUCCESS
from evo.store import database, migrations
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import RunDirectory
from evo.store.rows import Setting, WorkerRow


def open_run(
    directory: RunDirectory, config: SearchConfig, identity: Identity, scheduler: Scheduler
) -> float:
    """Bring the scheduler to where the search stands, and give its clock. Hold the lock."""
    version = Setting("strategy_version", str(scheduler.planner.strategy.version))
    if not directory.database.exists():
        database.create(directory, [*config_rows(config, identity, directory), version])
        return 0.0
    with database.snapshot(directory) as db:
        database.check_integrity(db, directory)
        stored = database.read_settings(db)
        refuse_another_search(config, identity, stored, directory)
        same_limits = stored["config"]["constraints"] == json.loads(config.as_json())["constraints"]
        take_up(scheduler, db, stored, same_limits)
        gone = db.execute("SELECT worker FROM workers")
        scheduler.rows += [version, *(WorkerRow(worker, "") for (worker,) in gone)]
    migrations.upgrade(directory.database)
    sweep_checkpoints(directory)
    return float(stored.get("clock", 0.0))


def sweep_checkpoints(directory: RunDirectory) -> None:
    with database.snapshot(directory) as db:
        committed = {name for (name,) in db.execute("SELECT name FROM checkpoints")}
    CheckpointFolders(directory.checkpoints).sweep(committed)


def take_up(
    scheduler: Scheduler, db: sqlite3.Connection, stored: dict[str, Any], same_limits: bool = True
) -> None:
    planner, patience = scheduler.planner, scheduler.rules.max_failures
    retried = []
    if patience and stored.get("retry_failures") and planner.replicates is None:
        retried = failures_to_retry(db, PATIENCE_AFTER_A_SUCCESS * patience)
    step = scheduler.ledger.step = stored.get("step", 0)
    # The strategy's memory is void if it is another release's, or rests on verdicts now changed.
    if retried or not same_limits or stored["strategy_version"] != planner.strategy.version:
        restore(scheduler, db, math.inf, retried)
        scheduler.rows += [Setting("strategy_state", "{}"), Setting("fits_since", str(step))]
    else:
        restore(scheduler, db, stored.get("fits_since", 0), retried)
        planner.restore_state(json.dumps(stored.get("strategy_state", {})))

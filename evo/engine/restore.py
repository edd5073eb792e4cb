"""Rebuild a scheduler from its rows, in the order in which they came about."""

import gc
import heapq
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import starmap
from operator import attrgetter
from typing import Any

from evo.engine.events import Fitted
from evo.engine.scheduler import Scheduler
from evo.store.rows import (
    TABLES,
    AttemptRow,
    CandidateRow,
    CheckpointRow,
    FitRow,
    JobRow,
    PredictionRow,
)

_LATEST_FITS = "WHERE step IN (SELECT max(step) FROM fits WHERE step > ? GROUP BY name)"


def restore(
    scheduler: Scheduler, db: sqlite3.Connection, fits_since: float, retried: list[AttemptRow]
) -> None:
    """Replay results, never decisions. The `retried` failures count as interruptions."""
    was_collecting = gc.isenabled()
    gc.disable()  # millions of new objects and no garbage: collecting would take half the time
    try:
        _replay(scheduler, db, fits_since, {(row.job, row.attempt): row for row in retried})
    finally:
        if was_collecting:
            gc.enable()
    _restore_running(scheduler, db)
    _restore_checkpoints(scheduler, db)
    scheduler.rows.extend(retried)
    scheduler.store_best()  # the constraints may have changed


def failures_to_retry(db: sqlite3.Connection, most: int) -> list[AttemptRow]:
    """The failures since the last success, or any at all if no training was ever full."""
    clause = """
        WHERE status = 'failed' AND NOT retried
        AND job IN (SELECT id FROM jobs WHERE candidate IS NOT NULL AND NOT replicate)
        AND (NOT EXISTS (SELECT * FROM search WHERE name = 'best' AND value != 'null')
             OR step > (SELECT max(step) FROM trainings WHERE status = 'done'))
        ORDER BY step DESC LIMIT ?"""
    return [row._replace(retried=True) for row in _select(db, AttemptRow, clause, most)]


def _select(db: sqlite3.Connection, kind: Any, clause: str, *parameters: object) -> Iterator[Any]:
    return starmap(kind, db.execute(f"SELECT * FROM {TABLES[kind]} {clause}", parameters))


def _replay(
    scheduler: Scheduler,
    db: sqlite3.Connection,
    fits_since: float,
    retried: dict[tuple[int, int], AttemptRow],
) -> None:
    ledger, planner = scheduler.ledger, scheduler.planner
    attributes, proxies = _by_candidate(db, "attributes"), _by_candidate(db, "proxies")
    metrics = db.execute("SELECT job, epoch, name, value FROM metrics ORDER BY job, attempt")
    metric = next(metrics, None)
    # Within one step, the merge keeps this order.
    for row in heapq.merge(
        _select(db, CandidateRow, "ORDER BY id"),
        _select(db, PredictionRow, "ORDER BY step"),
        _select(db, JobRow, "ORDER BY id"),
        _select(db, FitRow, f"{_LATEST_FITS} ORDER BY step", fits_since),
        _select(db, AttemptRow, "WHERE step IS NOT NULL ORDER BY step"),
        key=attrgetter("step"),
    ):
        if isinstance(row, CandidateRow):
            ledger.add_candidate(row)
        elif isinstance(row, PredictionRow):
            ledger.history.candidates[row.candidate].predictions[row.rung] = row.value
        elif isinstance(row, JobRow):
            job = ledger.add_job(row)
            while metric is not None and metric[0] == row.id:
                job.metrics.setdefault(metric[1], {})[metric[2]] = metric[3]
                metric = next(metrics, None)
            for candidate in job.candidates:
                if candidate.id in attributes:
                    job.attributes[candidate.id] = attributes[candidate.id]
                if job.scoring:
                    job.proxies[candidate.id] = proxies[candidate.id]
        elif isinstance(row, AttemptRow):
            ledger.end_attempt(retried.get((row.job, row.attempt), row))
            if row.status == "failed":
                scheduler.watchdog.last_error = row.error
        else:
            planner.publish(Fitted(row, planner.prepare_fit(row).compute()))


def _by_candidate(db: sqlite3.Connection, table: str) -> dict[int, dict[str, float]]:
    values: dict[int, dict[str, float]] = defaultdict(dict)
    for candidate, name, value in db.execute(f"SELECT * FROM {table}"):
        values[candidate][name] = value
    return values


def _restore_running(scheduler: Scheduler, db: sqlite3.Connection) -> None:
    last_report = "SELECT max(epoch) FROM metrics WHERE job = ? AND attempt = ?"
    for row in _select(db, AttemptRow, "WHERE step IS NULL"):
        scheduler.ledger.start_attempt(row)
        (reached,) = db.execute(last_report, (row.job, row.attempt)).fetchone()
        scheduler.ledger.open[row.job].reached = reached or row.from_epoch


def _restore_checkpoints(scheduler: Scheduler, db: sqlite3.Connection) -> None:
    for candidate, replicate, *columns in db.execute(
        """SELECT candidate, replicate, checkpoints.* FROM checkpoints JOIN jobs ON jobs.id = job
        WHERE NOT damaged ORDER BY checkpoints.rowid"""
    ):
        scheduler.shelf.restore((candidate, replicate), CheckpointRow(*columns))
    ledger = scheduler.ledger
    paused = [c for c in ledger.history.candidates if c.epoch and not c.full]
    if paused:
        ledger.history.resumes = any(scheduler.attempts.resume_epoch(c, 0) for c in paused)

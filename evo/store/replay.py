"""A run's rows, in the order in which they came about, for a History to be folded from."""

import gc
import heapq
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

from evo.core.rows import (
    AttemptRow,
    AttributeRow,
    CandidateRow,
    CheckpointRow,
    FitRow,
    JobRow,
    MetricRow,
    NoteRow,
    PredictionRow,
    ProxyRow,
    RequestRow,
    Row,
    Setting,
    WorkerRow,
)

TABLES: dict[type, str] = {
    Setting: "search",
    CandidateRow: "candidates",
    JobRow: "jobs",
    AttemptRow: "attempts",
    MetricRow: "metrics",
    ProxyRow: "proxies",
    AttributeRow: "attributes",
    NoteRow: "notes",
    PredictionRow: "predictions",
    FitRow: "fits",
    CheckpointRow: "checkpoints",
    RequestRow: "requests",
    WorkerRow: "workers",
}


_LATEST_FITS = "WHERE step IN (SELECT max(step) FROM fits WHERE step > ? GROUP BY name)"


def rows_in_order(
    db: sqlite3.Connection, fits_since: float, retried: Collection[AttemptRow] = ()
) -> Iterator[Row]:
    """With the last fit of each name after that step. The `retried` replace their failures."""
    replaced = {(row.job, row.attempt): row for row in retried}
    metrics = _select(db, MetricRow, "ORDER BY job, attempt")
    checkpoints = _select(db, CheckpointRow, "WHERE NOT damaged ORDER BY job, rowid")
    metric, checkpoint = next(metrics, None), next(checkpoints, None)
    yield from _select(db, AttributeRow)
    yield from _select(db, ProxyRow)
    # Within one step, the merge keeps this order.
    for row in heapq.merge(
        _select(db, CandidateRow, "ORDER BY id"),
        _select(db, PredictionRow, "ORDER BY step"),
        _select(db, JobRow, "ORDER BY id"),
        _select(db, FitRow, f"{_LATEST_FITS} ORDER BY step", fits_since),
        _select(db, AttemptRow, "WHERE step IS NOT NULL ORDER BY step"),
        key=attrgetter("step"),
    ):
        yield replaced.get(row[:2], row) if replaced and type(row) is AttemptRow else row
        if type(row) is JobRow:
            while metric is not None and metric.job == row.id:
                yield metric
                metric = next(metrics, None)
            while checkpoint is not None and checkpoint.job == row.id:
                yield checkpoint
                checkpoint = next(checkpoints, None)
    yield from _select(db, RequestRow, "ORDER BY rowid")
    for row in _select(db, AttemptRow, "WHERE step IS NULL"):
        yield row
        # Again, as they tell how far it had got.
        yield from _select(db, MetricRow, "WHERE job = ? AND attempt = ? ORDER BY epoch", *row[:2])


def failures_to_retry(db: sqlite3.Connection, most: int) -> list[AttemptRow]:
    """The failures since the last success, or any at all if no training was ever full."""
    clause = """
        WHERE status = 'failed' AND NOT retried
        AND job IN (SELECT id FROM jobs WHERE candidate IS NOT NULL AND NOT replicate)
        AND (NOT EXISTS (SELECT * FROM search WHERE name = 'best' AND value != 'null')
             OR step > (SELECT max(step) FROM trainings WHERE status = 'done'))
        ORDER BY step DESC LIMIT ?"""
    return [row._replace(retried=True) for row in _select(db, AttemptRow, clause, most)]


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A replay makes millions of objects and no garbage: collecting would take half its time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _select(db: sqlite3.Connection, kind: Any, clause: str = "", *values: object) -> Iterator[Any]:
    rows = db.execute(f"SELECT * FROM {TABLES[kind]} {clause}", values)
    return map(partial(tuple.__new__, kind), rows)  # twice as fast as calling `kind`

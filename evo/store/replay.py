"""A run's rows, in the order in which they came about, for a History to be folded from."""

import gc
import heapq
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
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
    OrderRow,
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
    OrderRow: "orders",
    WorkerRow: "workers",
}


_LATEST_FITS = "WHERE step IN (SELECT max(step) FROM fits WHERE step > ? GROUP BY name)"


def rows_in_order(
    db: sqlite3.Connection,
    fits_since: float,
    retried: Collection[AttemptRow] = (),
    revised: Collection[CandidateRow] = (),
) -> Iterator[Row]:
    """Yield every row, with the last fit of each name after that step.

    The `retried` failures and the `revised` candidates replace those that are stored.
    """
    by_id, candidates = {row.id: row for row in revised}, candidate_rows(db)
    replaced = {(row.job, row.attempt): row for row in retried}
    metrics = _select(db, MetricRow, "ORDER BY job, attempt")
    checkpoints = _select(db, CheckpointRow, "WHERE NOT damaged ORDER BY job, rowid")
    metric, checkpoint = next(metrics, None), next(checkpoints, None)
    yield from _select(db, AttributeRow)
    yield from _select(db, ProxyRow)
    # Within one step, the merge keeps this order.
    for row in heapq.merge(
        (by_id.get(row.id, row) for row in candidates) if by_id else candidates,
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
    yield from _running(db, _select(db, AttemptRow, "WHERE step IS NULL"))


def rows_since(
    db: sqlite3.Connection, step: int, candidates: int, jobs: int, open_jobs: Mapping[int, JobRow]
) -> Iterator[Row]:
    """Yield the rows that bring a history up to date, but for fits, checkpoints and requests.

    Args:
        db: A snapshot of the same search.
        step: The history has the attempts that had ended by this step.
        candidates: It has this many candidates. Those in jobs come again, as they may change.
        jobs: It has this many jobs.
        open_jobs: These of them had not ended.
    """
    among = "IN (SELECT value FROM json_each(?))"
    rows: list[JobRow] = [
        *_select(db, JobRow, f"WHERE id {among} ORDER BY id", json.dumps(list(open_jobs))),
        *_select(db, JobRow, "WHERE id > ? ORDER BY id", jobs),
    ]
    ids = (json.loads(row.batch) if row.batch else [row.candidate] for row in rows)
    in_jobs = json.dumps([id_ for listed in ids for id_ in listed])
    yield from _select(db, AttributeRow, f"WHERE candidate {among}", in_jobs)
    yield from _select(db, ProxyRow, f"WHERE candidate {among}", in_jobs)
    yield from _select(db, CandidateRow, f"WHERE id < {candidates} AND id {among}", in_jobs)
    yield from _select(db, CandidateRow, "WHERE id >= ? ORDER BY id", candidates)
    numbers = json.dumps([row.id for row in rows])
    attempts: list[AttemptRow] = list(_select(db, AttemptRow, f"WHERE job {among}", numbers))
    ended = (row for row in attempts if row.step is not None and row.step > step)
    for row in heapq.merge(
        _select(db, PredictionRow, "WHERE step > ? ORDER BY step", step),
        rows,
        sorted(ended, key=attrgetter("step")),
        key=attrgetter("step"),
    ):
        if not isinstance(row, JobRow) or row != open_jobs.get(row.id):
            yield row
        if isinstance(row, JobRow):
            yield from _select(db, MetricRow, "WHERE job = ? ORDER BY attempt", row.id)
    yield from _running(db, (row for row in attempts if row.step is None))


def _running(db: sqlite3.Connection, attempts: Iterable[AttemptRow]) -> Iterator[Row]:
    for row in attempts:
        yield row
        # Again, as they tell how far it had got.
        yield from _select(db, MetricRow, "WHERE job = ? AND attempt = ? ORDER BY epoch", *row[:2])


def candidate_rows(db: sqlite3.Connection) -> Iterator[CandidateRow]:
    return _select(db, CandidateRow, "ORDER BY id")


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

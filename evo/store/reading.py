"""Where a search stands, read from its directory. It is light, so that `status` is quick."""

import json
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evo.core.candidate import Outcome
from evo.core.objectives import Direction, Objectives
from evo.core.outcome import Scoring, until
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.orders import OrderQueue, settings_in
from evo.store.queries import FINITE, attributes_of, checkpoints_of, reports_by_metric
from evo.store.replay import rows_in_order
from evo.store.settings import StoredSettings, read_stored

TRAINING_FIELDS = (
    *("job", "attempt", "key", "config", "from_epoch", "to_epoch", "status", "value", "cost"),
    *("started_s", "finished_s", "target_epoch", "converged", "replicate", "seed", "worker"),
    *("cause", "error", "reasons"),
)


@dataclass(frozen=True)
class Best:
    """The best feasible candidate that is fully trained, or another one on the front."""

    key: str
    config: dict[str, Any]
    value: float
    checkpoint: Path | None
    """The folder that it saved at `epoch`. None if it saved none there."""
    epoch: int
    """The epoch that counts: its last, or its best feasible one if `score` says so."""
    values: dict[str, float] = field(default_factory=dict)
    """Every objective, by name. The first is `value`."""
    candidate: int | None = None
    """Its number, as reports show it."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Every finite metric at `epoch`."""


@dataclass(frozen=True)
class Status:
    state: str
    message: str
    metric: str
    direction: str
    strategy: str
    spent: float
    budget: float | None
    clock_s: float
    best: Best | None
    start: dict[str, float | None]
    """The value of each starting candidate, by key."""
    trainings: dict[str, int]
    """The number of attempts, by status."""
    rungs: dict[int, int]
    """The number of jobs that ended at each rung; at 0, of candidates with proxies."""
    workers: dict[int, str]
    objectives: dict[str, Direction] = field(default_factory=dict)
    front: list[Best] = field(default_factory=list)
    """Those whom no other matches in every objective, `best` first."""


def _front_ids(db: sqlite3.Connection, stored: StoredSettings) -> list[int]:
    """As the search last stored them, which spares folding its history."""
    if stored.front_is_stale:
        builder = stored.history_builder()
        for row in rows_in_order(db, fits_since=math.inf):
            builder.add(row)
        return [member.id for member in builder.history.front]
    if stored.best is None:
        return []
    return [id_ for id_, _ in stored.front] if stored.identity.objectives else [stored.best]


def read_status(directory: RunDirectory) -> Status:
    is_in_use = directory.is_in_use()
    with snapshot(directory) as db:
        stored = read_stored(db)
        is_live = is_in_use or stored.is_waiting
        identity = stored.identity
        front = read_trained(db, _front_ids(db, stored), directory)
        spent, trainings, rungs = _tally(db, identity.rungs, is_live)
        return Status(
            state=stored.state_when(is_live),
            message="" if is_live else stored.message,
            metric=identity.metric,
            direction=identity.direction,
            strategy=identity.strategy,
            spent=spent,
            budget=settings_in(OrderQueue(directory).waiting(db)).get("budget", stored.budget),
            clock_s=stored.clock,
            best=front[0] if front else None,
            start=_starting_values(db, identity.epochs, directory),
            trainings=trainings,
            rungs=rungs,
            workers=_activities(db) if is_live else {},
            objectives=stored.objectives.directions,
            front=front,
        )


def read_trainings(directory: RunDirectory) -> Iterator[dict[str, Any]]:
    """One record for each training attempt, with the last value of each of its metrics.

    Where the best epoch counts, a finished one has that as `best_epoch`, with the metrics there.
    With several objectives it also has those that are attributes, and `front`: whether it is the
    training that put a candidate there.
    """
    is_in_use = directory.is_in_use()
    with snapshot(directory) as db:
        stored = read_stored(db)
        is_live, scoring = is_in_use or stored.is_waiting, stored.history_builder().scoring
        objectives, jobs = scoring.objectives, defaultdict[tuple[str, int], list[int]](list)
        known = _known_objectives(db, objectives) if objectives.are_several else None
        on_the_front = _last_jobs(db, _front_ids(db, stored))
        columns = ", ".join(TRAINING_FIELDS)
        for row in db.execute(f"SELECT {columns} FROM trainings ORDER BY job, attempt"):
            record = dict(zip(TRAINING_FIELDS, row, strict=True))
            record["config"] = json.loads(record["config"])
            record["reasons"] = json.loads(record["reasons"] or "null")
            record["converged"] = bool(record["converged"])
            latest = db.execute(
                f"""SELECT name, iif({FINITE}, value, NULL), max(epoch) FROM metrics
                WHERE job = ? AND attempt = ? GROUP BY name""",
                row[:2],
            ).fetchall()
            if record["status"] == "running" and not is_live:
                reached = max((epoch for *_, epoch in latest), default=record["from_epoch"])
                record |= {"status": "interrupted", "to_epoch": reached}
            values = {name: value for name, value, _ in latest if value is not None}
            if objectives.score == "best":
                record["best_epoch"] = None
                if record["status"] == "done":
                    (so_far := jobs[record["key"], record["replicate"]]).append(record["job"])
                    outcome = _outcome(db, scoring, so_far, record["to_epoch"])
                    values = _finite(outcome)
                    record |= {"best_epoch": outcome.epoch, "value": values[objectives.metric]}
            if known is not None:
                record["front"] = record["status"] == "done" and record["job"] in on_the_front
                values = known.get(record["key"], {}) | values
            for name, value in values.items():
                if name not in record:
                    record[name] = value
                elif value != record[name]:
                    record[f"metric:{name}"] = value
            yield record


def _known_objectives(
    db: sqlite3.Connection, objectives: Objectives
) -> dict[str, dict[str, float]]:
    known: dict[str, dict[str, float]] = {}
    for key, name, value in db.execute(
        """SELECT key, name, value FROM attributes JOIN candidates ON id = candidate
        WHERE name IN (SELECT value FROM json_each(?))""",
        (json.dumps(objectives.names),),
    ):
        known.setdefault(key, {})[name] = value
    return known


def _last_jobs(db: sqlite3.Connection, candidates: list[int]) -> set[int]:
    query = """SELECT max(id) FROM jobs
        WHERE candidate IN (SELECT value FROM json_each(?)) AND NOT replicate GROUP BY candidate"""
    return {job for (job,) in db.execute(query, (json.dumps(candidates),))}


def _tally(
    db: sqlite3.Connection, epochs: list[int], is_live: bool
) -> tuple[float, dict[str, int], dict[int, int]]:
    spent, trainings = 0.0, Counter[str]()
    rungs = {0: db.execute("SELECT count(DISTINCT candidate) FROM proxies").fetchone()[0]}
    rungs |= dict.fromkeys(epochs, 0)
    for status, rung, count, cost in db.execute(
        """SELECT status, jobs.to_epoch, count(*), total(cost) FROM attempts
        JOIN jobs ON jobs.id = job WHERE NOT replicate OR repeat GROUP BY 1, 2"""
    ):
        spent += cost
        if rung:
            trainings["interrupted" if status == "running" and not is_live else status] += count
        if rung and status == "done":
            rungs[rung] = rungs.get(rung, 0) + count
    return round(spent, 9), dict(trainings), rungs


def read_trained(
    db: sqlite3.Connection, candidates: Iterable[int], directory: RunDirectory
) -> list[Best]:
    """The outcome of each of these trained candidates, with its checkpoint, in order."""
    ids, jobs, ends = list(candidates), defaultdict[int, list[int]](list), {}
    if not ids:
        return []
    scoring = read_stored(db).history_builder().scoring
    for candidate, job, *end in db.execute(
        """SELECT candidate, job, key, config, to_epoch FROM trainings WHERE status = 'done'
        AND job IN (SELECT id FROM jobs
                    WHERE candidate IN (SELECT value FROM json_each(?)) AND NOT replicate)
        ORDER BY job""",
        (json.dumps(ids),),
    ):
        jobs[candidate].append(job)
        ends[candidate] = end
    found = []
    for candidate in ids:
        key, config, reached = ends[candidate]
        outcome = _outcome(db, scoring, jobs[candidate], reached)
        values = scoring.objectives.values_among(outcome.metrics, attributes_of(db, candidate))
        name = checkpoints_of(db, jobs[candidate]).get(outcome.epoch)
        found.append(
            Best(
                key,
                json.loads(config),
                values[scoring.objectives.metric],
                directory.checkpoints / name if name else None,
                outcome.epoch,
                values,
                candidate,
                _finite(outcome),
            )
        )
    return found


def replicate_checkpoints(
    db: sqlite3.Connection, candidate: int, directory: RunDirectory
) -> dict[int, Path | None]:
    """Find what each finished training with a fresh seed saved at the epoch that counts."""
    scoring, found = read_stored(db).history_builder().scoring, {}
    for replicate, job, reached in db.execute(
        """SELECT replicate, job, to_epoch FROM trainings
        WHERE candidate = ? AND replicate AND status = 'done'""",
        (candidate,),
    ).fetchall():
        name = checkpoints_of(db, [job]).get(_outcome(db, scoring, [job], reached).epoch)
        found[replicate] = directory.checkpoints / name if name else None
    return found


def _outcome(
    db: sqlite3.Connection, scoring: Scoring, jobs: Sequence[int], reached: int
) -> Outcome:
    return scoring.outcome(until(reports_by_metric(db, jobs), reached), reached)


def _finite(outcome: Outcome) -> dict[str, float]:
    """JSON has no words for the others."""
    return {name: value for name, value in outcome.metrics.items() if math.isfinite(value)}


def _starting_values(
    db: sqlite3.Connection, epochs: int, directory: RunDirectory
) -> dict[str, float | None]:
    asked = "SELECT key FROM requests JOIN candidates ON id = candidate ORDER BY requests.rowid"
    values: dict[str, float | None] = dict.fromkeys(key for (key,) in db.execute(asked))
    full = """SELECT candidate FROM trainings WHERE status = 'done' AND NOT replicate
        AND (converged OR to_epoch = ?) AND job IN
        (SELECT id FROM jobs WHERE candidate IN (SELECT candidate FROM requests))"""
    ids = [id_ for (id_,) in db.execute(full, (epochs,))] if values else []
    return values | {it.key: it.value for it in read_trained(db, ids, directory)}


def _activities(db: sqlite3.Connection) -> dict[int, str]:
    activities = dict(db.execute("SELECT * FROM workers WHERE activity != ''"))
    for worker, job, target, epoch, key, batch in db.execute(
        """SELECT worker, job, attempts.to_epoch,
            coalesce((SELECT max(epoch) FROM metrics
                      WHERE metrics.job = attempts.job AND metrics.attempt = attempts.attempt),
                     attempts.from_epoch),
            key, json_array_length(batch)
        FROM attempts JOIN jobs ON jobs.id = job LEFT JOIN candidates ON candidates.id = candidate
        WHERE status = 'running'"""
    ):
        training = f"epoch {min(epoch + 1, target)} of {target}: {key}"
        if activities.get(worker) == "working":
            activities[worker] = f"job {job}, {f'proxies of {batch}' if batch else training}"
    return activities

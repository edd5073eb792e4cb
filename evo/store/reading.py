"""Where a search stands, read from its directory. It is light, so that `status` is quick."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evo.core.objectives import Direction, Objectives
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import curve_of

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
    """The folder that it saved last, or its best one if `score` says so. None if it saved none."""
    epoch: int
    """That of its value."""
    values: dict[str, float] = field(default_factory=dict)
    """Every objective, by name. The first is `value`."""
    candidate: int | None = None
    """Its number, as reports show it."""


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


def stored_objectives(stored: dict[str, Any]) -> Objectives:
    identity = stored["identity"]
    score, others = identity.get("score", "last"), (identity.get("objectives") or {}).items()
    return Objectives(identity["metric"], identity["direction"], score, tuple(others)[1:])


def stored_front(stored: dict[str, Any]) -> dict[int, dict[str, float]]:
    """The values of each member, by id. With one objective, none need be stored."""
    if stored.get("best") is None:
        return {}
    return dict(stored["front"]) if stored["identity"].get("objectives") else {stored["best"]: {}}


def is_waiting(stored: dict[str, Any]) -> bool:
    """For the next `ask` or `tell` from a shell. Its jobs run on, though no process holds it."""
    return bool(stored.get("waiting_since")) and stored["state"] == "running"


def read_status(directory: RunDirectory) -> Status:
    is_in_use = directory.is_in_use()
    with snapshot(directory) as db:
        stored = read_settings(db)
        is_live = is_in_use or is_waiting(stored)
        identity = stored["identity"]
        objectives = stored_objectives(stored)
        front = read_trained(db, stored_front(stored), objectives, directory)
        state = stored.get("state", "running").replace("running", "interrupted")
        spent, trainings, rungs = _tally(db, identity["rungs"], is_live)
        return Status(
            state="waiting" if is_waiting(stored) else "running" if is_live else state,
            message="" if is_live else stored.get("message", ""),
            metric=identity["metric"],
            direction=identity["direction"],
            strategy=identity["strategy"],
            spent=spent,
            budget=stored["budget"],
            clock_s=stored.get("clock", 0.0),
            best=front[0] if front else None,
            start=_starting_values(db, identity["epochs"]),
            trainings=trainings,
            rungs=rungs,
            workers=_activities(db) if is_live else {},
            objectives=objectives.directions,
            front=front,
        )


def read_trainings(directory: RunDirectory) -> Iterator[dict[str, Any]]:
    """One record for each training attempt, with the last value of each of its metrics.

    With several objectives it also has those that are attributes, and `front`: whether it is the
    training that put a candidate there.
    """
    is_in_use = directory.is_in_use()
    with snapshot(directory) as db:
        stored = read_settings(db)
        is_live, objectives = is_in_use or is_waiting(stored), stored_objectives(stored)
        known = _known_objectives(db, objectives) if objectives.are_several else None
        on_the_front = _last_jobs(db, list(stored_front(stored)))
        columns = ", ".join(TRAINING_FIELDS)
        for row in db.execute(f"SELECT {columns} FROM trainings ORDER BY job, attempt"):
            record = dict(zip(TRAINING_FIELDS, row, strict=True))
            record["config"] = json.loads(record["config"])
            record["reasons"] = json.loads(record["reasons"] or "null")
            record["converged"] = bool(record["converged"])
            latest = db.execute(
                """SELECT name, value, max(epoch) FROM metrics WHERE job = ? AND attempt = ?
                GROUP BY name""",
                row[:2],
            ).fetchall()
            if record["status"] == "running" and not is_live:
                reached = max((epoch for *_, epoch in latest), default=record["from_epoch"])
                record |= {"status": "interrupted", "to_epoch": reached}
            values = {name: value for name, value, _ in latest}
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
            rungs[rung] = rungs.get(rung, 0) + count * (status == "done")
    return round(spent, 9), dict(trainings), rungs


def read_winner(
    db: sqlite3.Connection, candidate: int, objectives: Objectives, directory: RunDirectory
) -> Best:
    return read_trained(db, {candidate: {}}, objectives, directory)[0]


def read_trained(
    db: sqlite3.Connection,
    values: Mapping[int, Mapping[str, float]],
    objectives: Objectives,
    directory: RunDirectory,
) -> list[Best]:
    """The candidates of these ids, in order. Each has its metric, and the `values` given for it."""
    if not values:
        return []
    ids = (json.dumps(list(values)),)
    jobs = """SELECT id FROM jobs
        WHERE candidate IN (SELECT value FROM json_each(?)) AND NOT replicate"""
    results = f"""SELECT candidate, key, config, value, to_epoch FROM trainings
        WHERE status = 'done' AND job IN ({jobs}) ORDER BY job"""
    latest = {candidate: rest for candidate, *rest in db.execute(results, ids)}
    saves = f"""SELECT candidate, name FROM checkpoints JOIN jobs ON id = job
        WHERE NOT damaged AND job IN ({jobs}) ORDER BY checkpoints.rowid"""
    saved = {candidate: directory.checkpoints / name for candidate, name in db.execute(saves, ids)}
    found = []
    for candidate, given in values.items():
        key, config, value, epoch = latest[candidate]
        if objectives.score == "best":
            epoch = objectives.scored_epoch(curve_of(db, candidate, objectives.metric), epoch)
        named = {objectives.metric: value, **given}
        checkpoint = saved.get(candidate)
        found.append(Best(key, json.loads(config), value, checkpoint, epoch, named, candidate))
    return found


def _starting_values(db: sqlite3.Connection, epochs: int) -> dict[str, float | None]:
    asked = "SELECT key FROM requests JOIN candidates ON id = candidate ORDER BY requests.rowid"
    values: dict[str, float | None] = dict.fromkeys(key for (key,) in db.execute(asked))
    results = """SELECT key, value FROM trainings WHERE status = 'done' AND NOT replicate
        AND (converged OR to_epoch = ?) AND job IN
        (SELECT id FROM jobs WHERE candidate IN (SELECT candidate FROM requests))"""
    return values and values | dict(db.execute(results, (epochs,)))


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

"""What is read straight from the database, as a History leaves it out or would be too slow."""

import json
import math
import sqlite3
from collections.abc import Iterable
from typing import Any

from evaluators.job import HIDDEN
from evo.core.candidate import Curves
from evo.core.messages import Checkpoint
from evo.core.rows import AttemptRow, NoteRow, WorkerRow
from evo.store.settings import Identity

FINITE = "abs(value) < 1e999"
"""A condition on `metrics`. SQLite reads that number as infinity."""


def fit_summaries(db: sqlite3.Connection, since: int = 0) -> dict[str, dict[str, Any]]:
    """Return the last summary of each model that was fitted after that step, oldest first."""
    query = "SELECT name, summary, max(step) FROM fits WHERE step > ? GROUP BY name ORDER BY 3"
    fits = db.execute(query, (since,))
    return {name: json.loads(summary) for name, summary, _ in fits}


def candidate_keys(db: sqlite3.Connection) -> list[str]:
    return [key for (key,) in db.execute("SELECT key FROM candidates ORDER BY id")]


def candidate_id(db: sqlite3.Connection, key: str | None) -> int | None:
    found = db.execute("SELECT id FROM candidates WHERE key = ?", (key,)).fetchone()
    return found and int(found[0])


def notes_of(db: sqlite3.Connection, candidate: int, replicate: int) -> dict[str, Any]:
    query = "SELECT name, value FROM notes WHERE candidate = ? AND replicate = ?"
    notes = db.execute(query, (candidate, replicate))
    return {name: json.loads(value) for name, value in notes if not name.startswith(HIDDEN)}


def all_notes(db: sqlite3.Connection) -> Iterable[NoteRow]:
    """In the order in which they were last written."""
    return map(NoteRow._make, db.execute("SELECT * FROM notes ORDER BY rowid"))


def all_reports(db: sqlite3.Connection) -> list[tuple[int, int, int, str, float]]:
    """Each candidate, replicate, epoch, metric and value, in the order of their jobs."""
    return db.execute(
        """SELECT candidate, replicate, epoch, name, value FROM metrics JOIN jobs ON id = job
        ORDER BY job, attempt"""
    ).fetchall()


def reports_by_metric(db: sqlite3.Connection, jobs: Iterable[int]) -> Curves:
    """What the jobs of one training reported, finite or not. A later report replaces another."""
    curves: dict[str, dict[int, float]] = {}
    for name, epoch, value in db.execute(
        """SELECT name, epoch, value FROM metrics WHERE job IN (SELECT value FROM json_each(?))
        ORDER BY job, attempt""",
        (json.dumps(list(jobs)),),
    ):
        curves.setdefault(name, {})[epoch] = math.nan if value is None else value
    return {name: dict(sorted(curves[name].items())) for name in sorted(curves)}


def reports_of(
    db: sqlite3.Connection, metric: str, jobs: Iterable[int]
) -> list[tuple[int, int, float]]:
    """Each job, epoch and finite value, also from attempts that did not end well."""
    return db.execute(
        f"""SELECT job, epoch, value FROM metrics WHERE name = ? AND {FINITE}
        AND job IN (SELECT value FROM json_each(?)) ORDER BY job, attempt""",
        (metric, json.dumps(list(jobs))),
    ).fetchall()


def curve_of(db: sqlite3.Connection, candidate: int, metric: str) -> dict[int, float]:
    jobs = db.execute("SELECT id FROM jobs WHERE candidate = ? AND NOT replicate", (candidate,))
    return {epoch: value for _, epoch, value in reports_of(db, metric, (id_ for (id_,) in jobs))}


def metric_names(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT DISTINCT name FROM metrics ORDER BY name")]


def curves(db: sqlite3.Connection, metric: str) -> dict[int, dict[int, float]]:
    """By candidate and epoch, without replicates."""
    found: dict[int, dict[int, float]] = {}
    for candidate, epoch, value in db.execute(
        f"""SELECT candidate, epoch, value FROM metrics JOIN jobs ON id = job
        WHERE name = ? AND {FINITE} AND NOT replicate ORDER BY job, attempt""",
        (metric,),
    ):
        found.setdefault(candidate, {})[epoch] = value
    return found


def endings(db: sqlite3.Connection) -> dict[int, tuple[int, bool, bool]]:
    """For each trained candidate: the epoch that it reached, and whether it converged or failed."""
    rows = db.execute(
        """SELECT candidate, max(iif(status = 'done', to_epoch, 0)),
            max(status = 'done' AND converged), max(status = 'failed' AND NOT retried)
        FROM trainings WHERE NOT replicate GROUP BY candidate"""
    )
    return {row[0]: (row[1], bool(row[2]), bool(row[3])) for row in rows}


def config_of(db: sqlite3.Connection, candidate: int) -> dict[str, Any]:
    (config,) = db.execute("SELECT config FROM candidates WHERE id = ?", (candidate,)).fetchone()
    return dict(json.loads(config))


def latest_failures(db: sqlite3.Connection, most: int) -> list[AttemptRow]:
    """Of the search's trainings, oldest first."""
    rows = db.execute(
        """SELECT attempts.* FROM attempts JOIN jobs ON id = job
        WHERE status = 'failed' AND candidate IS NOT NULL AND NOT replicate
        ORDER BY attempts.step DESC LIMIT ?""",
        (most,),
    )
    return [AttemptRow(*row) for row in rows][::-1]


def checkpoint_named(db: sqlite3.Connection, name: str) -> tuple[Checkpoint, int]:
    """And its candidate."""
    query = """SELECT name, epoch, size, digest, candidate FROM checkpoints JOIN jobs ON id = job
    WHERE name = ?"""
    *fields, candidate = db.execute(query, (name,)).fetchone()
    return Checkpoint(*fields), candidate


def checkpoint_names(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM checkpoints")}


def checkpoints_of(db: sqlite3.Connection, jobs: Iterable[int]) -> dict[int, str]:
    """The names of the sound checkpoints of one training's jobs, by epoch."""
    query = """SELECT epoch, name FROM checkpoints
        WHERE NOT damaged AND job IN (SELECT value FROM json_each(?)) ORDER BY rowid"""
    return dict(db.execute(query, (json.dumps(list(jobs)),)))


def workers(db: sqlite3.Connection) -> list[WorkerRow]:
    return [WorkerRow(*row) for row in db.execute("SELECT * FROM workers")]


def has_results(db: sqlite3.Connection) -> bool:
    """Say whether a training is done, or has a checkpoint that it could go on from."""
    query = """SELECT EXISTS (SELECT * FROM trainings WHERE status = 'done')
        OR EXISTS (SELECT * FROM checkpoints WHERE NOT damaged
                   AND job NOT IN (SELECT job FROM attempts WHERE status = 'failed'))"""
    return bool(db.execute(query).fetchone()[0])


def running_attempts(db: sqlite3.Connection) -> list[tuple[int, int]]:
    return db.execute("SELECT job, attempt FROM trainings WHERE status = 'running'").fetchall()


def status_of_job(db: sqlite3.Connection, job: int) -> str | None:
    """Return the status of a job's last attempt, or None if there is no such job.

    A training takes a new number at each rung, so it counts by its latest job.
    """
    found = db.execute(
        """SELECT coalesce((SELECT iif(retried, 'interrupted', status) FROM attempts
                            WHERE job = later.id ORDER BY attempt DESC LIMIT 1), 'interrupted')
        FROM jobs AS named JOIN jobs AS later ON later.id = named.id OR (later.id > named.id
            AND later.candidate = named.candidate AND later.replicate = named.replicate)
        WHERE named.id = ? ORDER BY later.id DESC LIMIT 1""",
        (job,),
    ).fetchone()
    return found and str(found[0])


def is_fully_trained(db: sqlite3.Connection, candidate: int, identity: Identity) -> bool:
    query = """SELECT * FROM trainings WHERE candidate = ? AND NOT replicate AND status = 'done'
        AND (converged OR to_epoch = ?)"""
    return bool(db.execute(query, (candidate, identity.epochs)).fetchone())


def spent(db: sqlite3.Connection) -> float:
    query = "SELECT total(cost) FROM attempts JOIN jobs ON id = job WHERE NOT replicate OR repeat"
    return float(db.execute(query).fetchone()[0])


def results_by_rung(db: sqlite3.Connection, full: int) -> dict[int, dict[int, float]]:
    """Return each candidate's value at each rung. One that converged counts at `full`."""
    found: dict[int, dict[int, float]] = {}
    for rung, candidate, value in db.execute(
        """SELECT iif(converged, ?, jobs.to_epoch), candidate, value
        FROM attempts JOIN jobs ON id = job WHERE value IS NOT NULL AND NOT replicate""",
        (full,),
    ):
        found.setdefault(rung, {})[candidate] = value
    return found


def outsiders(db: sqlite3.Connection) -> set[int]:
    return {id_ for (id_,) in db.execute("SELECT id FROM candidates WHERE outside IS NOT NULL")}


def attributes_of(db: sqlite3.Connection, candidate: int | None) -> dict[str, float]:
    return dict(db.execute("SELECT name, value FROM attributes WHERE candidate = ?", (candidate,)))

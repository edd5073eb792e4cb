"""What a resume asks of a run before it takes it up, and what it amends. Hold the lock."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from evo.core.rows import Setting
from evo.store.writer import READER_PATIENCE_SECONDS

_OF_A_FAILED_JOB = "job IN (SELECT job FROM attempts WHERE status = 'failed')"


def has_results(db: sqlite3.Connection) -> bool:
    """The checkpoint of a training that is to go on is one too."""
    query = f"""SELECT EXISTS (SELECT * FROM trainings WHERE status = 'done')
        OR EXISTS (SELECT * FROM checkpoints WHERE NOT damaged AND NOT {_OF_A_FAILED_JOB})"""
    return bool(db.execute(query).fetchone()[0])


def running_attempts(db: sqlite3.Connection) -> list[tuple[int, int]]:
    return db.execute("SELECT job, attempt FROM trainings WHERE status = 'running'").fetchall()


def forget_measurements(database: Path) -> None:
    """Of a search with no result, whose program has changed. Checkpoints stay, but are not used."""
    with closing(sqlite3.connect(database, timeout=READER_PATIENCE_SECONDS)) as db, db:
        db.execute("DELETE FROM proxies")
        db.execute("DELETE FROM attributes")
        db.execute("UPDATE checkpoints SET damaged = 1")


def overwrite(
    database: Path, rows: Iterable[Setting], dropped: str, in_errors: Mapping[str, str]
) -> None:
    """Replace settings, and texts in the jobs' errors, with no trace in free pages or journals."""
    with closing(sqlite3.connect(database, timeout=READER_PATIENCE_SECONDS)) as db:
        db.execute("PRAGMA secure_delete = ON")
        db.execute("VACUUM")  # it comes first, so that a kill leaves the rows for another try
        with db:
            db.executemany("UPDATE attempts SET error = replace(error, ?, ?)", in_errors.items())
            db.execute("DELETE FROM search WHERE name = ?", (dropped,))
            db.executemany("INSERT OR REPLACE INTO search VALUES (?, ?)", rows)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

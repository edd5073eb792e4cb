"""Bring an earlier release's database to the current format."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from evaluators.redaction import redacted, secrets_in


def _add_requests_and_repeats(db: sqlite3.Connection) -> None:
    db.execute("ALTER TABLE jobs ADD COLUMN repeat INTEGER NOT NULL DEFAULT 0")
    db.execute(
        """CREATE TABLE requests (
            name TEXT NOT NULL UNIQUE, candidate INTEGER NOT NULL REFERENCES candidates)"""
    )
    db.execute(
        """INSERT INTO requests SELECT 'job ' || id, candidate FROM jobs
        WHERE reasons = '{"why": "a starting candidate"}' ORDER BY id"""
    )


def _add_notes(db: sqlite3.Connection) -> None:
    db.execute(
        """CREATE TABLE notes (
            candidate INTEGER NOT NULL REFERENCES candidates, replicate INTEGER NOT NULL,
            name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (candidate, replicate, name))"""
    )


def _keep_whole_results(db: sqlite3.Connection) -> None:
    db.execute("ALTER TABLE attempts ADD COLUMN in_place INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE requests ADD COLUMN step INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE metrics RENAME TO finite_metrics")
    db.execute(
        """CREATE TABLE metrics (
            job INTEGER NOT NULL, attempt INTEGER NOT NULL, epoch INTEGER NOT NULL,
            name TEXT NOT NULL, value REAL, PRIMARY KEY (job, attempt, epoch, name),
            FOREIGN KEY (job, attempt) REFERENCES attempts) WITHOUT ROWID"""
    )
    db.execute("INSERT INTO metrics SELECT * FROM finite_metrics")
    db.execute("DROP TABLE finite_metrics")
    # Its best may break a constraint at the epoch that counts, so readers must find it again.
    db.execute(
        """INSERT INTO search SELECT 'front_is_stale', 'true' FROM search
        WHERE name = 'identity' AND json_extract(value, '$.score') = 'best'"""
    )
    db.execute(
        """UPDATE search
        SET value = json_set(value, '$.noise', NULL, '$.deviation', NULL, '$.chance', NULL)
        WHERE name = 'recommended'
        AND json_extract(value, '$.noise') = 0 AND json_extract(value, '$.trainings') = 1"""
    )
    _redact_errors(db)
    _complete_the_settings(db)
    _add_orders_and_outsiders(db)


def _add_orders_and_outsiders(db: sqlite3.Connection) -> None:
    db.execute("ALTER TABLE candidates ADD COLUMN outside TEXT")
    db.execute(
        """CREATE TABLE orders (
            name TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, details TEXT NOT NULL,
            given_at REAL NOT NULL, clock_s REAL NOT NULL, refusal TEXT)"""
    )


def _complete_the_settings(db: sqlite3.Connection) -> None:
    """Add the settings that readers rely on, and keep the program's variables only as digests."""
    stored = {name: json.loads(value) for name, value in db.execute("SELECT * FROM search")}
    new = {
        "identity": {"score": "last", "objectives": None} | stored["identity"],
        "config_file": stored.get("config_file"),
        "sources": stored.get("sources", {}),
    }
    if versions := stored.get("evaluator_versions"):
        from evaluators.fingerprint.code import digest  # `status` should seldom wait for it

        new["earlier_programs"] = [
            version | {"values": {n: digest(v) for n, v in version["values"].items() if v}}
            for version in versions
        ]
    db.execute("DELETE FROM search WHERE name = 'evaluator_versions'")
    rows = [(name, json.dumps(value)) for name, value in new.items()]
    db.executemany("INSERT OR REPLACE INTO search VALUES (?, ?)", rows)


def _redact_errors(db: sqlite3.Connection) -> None:
    """Errors quoted a command with its secrets. The config keeps them, as a resume needs them."""
    settings = dict(db.execute("SELECT name, value FROM search"))
    secrets = secrets_in(json.loads(settings["config"])["evaluator"].get("command", []))
    db.create_function("redacted", 1, lambda error: redacted(error, secrets))
    db.execute("UPDATE attempts SET error = redacted(error) WHERE error IS NOT NULL")
    message = json.dumps(redacted(json.loads(settings.get("message", "null")), secrets))
    db.execute("UPDATE search SET value = ? WHERE name = 'message'", [message])


# MIGRATIONS[n - 1] turns format n into format n + 1. A released one is never edited.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [
    _add_requests_and_repeats,
    _add_notes,
    _keep_whole_results,
]


def current_format() -> int:
    return len(MIGRATIONS) + 1


def format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection) -> None:
    """All the steps, in one transaction."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[format_of(connection) - 1 :]:
            migration(connection)
        connection.execute(f"PRAGMA user_version = {current_format()}")


@contextmanager
def in_current_format(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Yield a snapshot of the database, which is migrated in memory if its format is older."""
    if format_of(connection) == current_format():
        connection.execute("BEGIN")
        yield connection
        return
    with closing(sqlite3.connect(":memory:")) as copy:
        connection.backup(copy)
        migrate(copy)
        yield copy


def upgrade(database: Path) -> None:
    """Migrate the file if it needs it, after copying it to `search.db.format<N>`."""
    with closing(sqlite3.connect(database)) as connection:
        found = format_of(connection)
        if found == current_format():
            return
        draft = Path(f"{database}.copying")  # so that a kill leaves no half copy under that name
        for leftover in database.parent.glob(f"{draft.name}*"):
            leftover.unlink()
        with closing(sqlite3.connect(draft)) as backup:
            connection.backup(backup)
        draft.replace(f"{database}.format{found}")
        migrate(connection)

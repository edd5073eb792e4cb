"""The one connection that writes to a run's database: the recorder's, or else a blocking one."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import aiosqlite
import psutil

from evaluators.redaction import MASK, redacted
from evo.core.rows import CandidateAmendment, CheckpointRemoval, Row
from evo.store.database import storage_failure
from evo.store.directory import RunDirectory
from evo.store.replay import TABLES

NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afs", "afp", "9p", "virtiofs", "lustre", "gpfs", "beegfs"),
    *("ceph", "glusterfs", "panfs", "wekafs", "fuse."),
)
# Under a rollback journal, a commit must wait for readers.
READER_PATIENCE_SECONDS = 600

# sqlite3 gives up the interpreter's lock for each statement, and must then wait to get it back.
_ROWS_A_STATEMENT = 64


def journal_mode(wanted: str, path: Path) -> str:
    if wanted == "auto":
        mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
        nearest = max(reversed(mounts), key=lambda m: len(m.mountpoint), default=None)
        on_network = nearest is not None and nearest.fstype.startswith(NETWORK_FILE_SYSTEMS)
        wanted = "rollback" if on_network else "wal"
    return "WAL" if wanted == "wal" else "DELETE"


def _durably(journal: str, directory: RunDirectory) -> str:
    # A rollback journal commits by being deleted, which only EXTRA flushes; under WAL, EXTRA is
    # FULL. A Mac's plain fsync leaves the data in the drive's cache.
    mode = journal_mode(journal, directory.path)
    return f"PRAGMA journal_mode = {mode}; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;"


@asynccontextmanager
async def connect(directory: RunDirectory, journal: str) -> AsyncIterator[aiosqlite.Connection]:
    """Use it under a shield: cancelling aiosqlite stops the wait, but not the statement."""
    try:
        async with aiosqlite.connect(directory.database, timeout=READER_PATIENCE_SECONDS) as db:
            await db.executescript(_durably(journal, directory))
            yield db
    except sqlite3.DatabaseError as error:
        raise storage_failure(directory, error) from None


def statements(rows: Iterable[Row]) -> Iterator[tuple[str, Sequence[Sequence[object]]]]:
    """Each statement with its values. A later row replaces an earlier one with the same key."""
    by_kind: dict[type, list[Row]] = defaultdict(list)
    for row in rows:
        by_kind[type(row)].append(row)
    for kind in filter(by_kind.__contains__, TABLES):
        batch, size = by_kind[kind], _ROWS_A_STATEMENT
        whole = len(batch) - len(batch) % size
        if whole:
            groups = (batch[first : first + size] for first in range(0, whole, size))
            yield _insertion(kind, size), [tuple(chain.from_iterable(group)) for group in groups]
        if rest := batch[whole:]:
            yield _insertion(kind, len(rest)), [tuple(chain.from_iterable(rest))]
    if CandidateAmendment in by_kind:
        yield "UPDATE candidates SET key = ?, config = ? WHERE id = ?", by_kind[CandidateAmendment]
    if CheckpointRemoval in by_kind:  # last, as one may be added and removed within one commit
        yield "DELETE FROM checkpoints WHERE name = ?", by_kind[CheckpointRemoval]


@cache
def _insertion(kind: type, rows: int) -> str:
    values = f"({', '.join('?' * len(kind.__annotations__))})"
    return f"INSERT OR REPLACE INTO {TABLES[kind]} VALUES {', '.join([values] * rows)}"


async def commit(db: aiosqlite.Connection, rows: Iterable[Row]) -> None:
    for sql, batch in statements(rows):
        await db.executemany(sql, batch)
    await db.commit()


class BlockingWriter:
    """For a search with no event loop. Any thread may use it, one at a time."""

    def __init__(self, directory: RunDirectory, journal: str) -> None:
        self._directory = directory
        with self._explaining_failures():
            self._db = sqlite3.connect(
                directory.database, timeout=READER_PATIENCE_SECONDS, check_same_thread=False
            )
            self._db.executescript(_durably(journal, directory))

    def commit(self, rows: Iterable[Row]) -> None:
        with self._explaining_failures(), self._db:
            for sql, batch in statements(rows):
                self._db.executemany(sql, batch)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise storage_failure(self._directory, error) from None


def forget_measurements(database: Path) -> None:
    """Of a search with no result, whose program has changed. Checkpoints stay, but are not used."""
    with closing(sqlite3.connect(database, timeout=READER_PATIENCE_SECONDS)) as db, db:
        db.execute("DELETE FROM proxies")
        db.execute("DELETE FROM attributes")
        db.execute("UPDATE checkpoints SET damaged = 1")


def scrub(database: Path, changes: Mapping[str, Any], secrets: Collection[str]) -> None:
    """Overwrite what an earlier format kept in clear, leaving none in free pages or journals.

    Args:
        database: A run's database, or a copy of it, in any format.
        changes: New values for settings. A table's keys are merged into the stored table.
        secrets: Texts to mask in the jobs' errors and in the search's last message.
    """
    with closing(sqlite3.connect(database, timeout=READER_PATIENCE_SECONDS)) as db:
        db.execute("PRAGMA secure_delete = ON")
        db.execute("VACUUM")  # it comes first, so that a kill leaves the rows for another try
        with db:
            stored = {name: json.loads(value) for name, value in db.execute("SELECT * FROM search")}
            new = {n: stored[n] | v if isinstance(v, dict) else v for n, v in changes.items()}
            if "message" in stored:
                new["message"] = redacted(stored["message"], secrets)
            masks = [(secret, MASK) for secret in secrets]
            db.executemany("UPDATE attempts SET error = replace(error, ?, ?)", masks)
            db.execute("DELETE FROM search WHERE name = 'evaluator_versions'")
            rows = [(name, json.dumps(value)) for name, value in new.items()]
            db.executemany("INSERT OR REPLACE INTO search VALUES (?, ?)", rows)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

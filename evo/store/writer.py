"""The one connection that writes to a run's database: the recorder's, or else a blocking one."""

import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

import aiosqlite
import psutil

from evo.core.rows import CandidateAmendment, CheckpointRemoval, Row
from evo.store.database import storage_failure
from evo.store.directory import RunDirectory
from evo.store.tables import TABLES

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

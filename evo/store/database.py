"""Open a run's database to read it, and make a new one."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from evaluators.errors import InputError
from evo.core.errors import MachineFault, SearchFailed, with_remedy
from evo.core.messages import Cause
from evo.core.rows import Setting
from evo.store.directory import RunDirectory, has_room
from evo.store.migrations import current_format, format_of, in_current_format

APPLICATION_ID = int.from_bytes(b"EvoL")


@contextmanager
def snapshot(directory: RunDirectory) -> Iterator[sqlite3.Connection]:
    """A consistent view in the current format. It changes nothing, and blocks no WAL writer."""
    path = directory.database
    if not path.is_file():
        raise InputError(f"there is no search in {directory.path}: it has no search.db")
    # WAL needs to make files beside the database, which an archive or a full disk forbids.
    is_writable = os.access(directory.path, os.W_OK)
    is_frozen = not is_writable or not (has_room(directory.path) or directory.is_in_use())
    archived = is_frozen and not any(Path(f"{path}-{end}").exists() for end in ("wal", "journal"))
    address = path.as_uri() + ("?immutable=1" if archived else "?mode=rw")
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=60)) as connection:
            connection.execute("PRAGMA query_only = ON")
            _check_format(connection, path)
            with in_current_format(connection) as db:
                yield db
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise _damaged(path, str(error)) from None
        raise storage_failure(directory, error) from None


def check_integrity(connection: sqlite3.Connection, directory: RunDirectory) -> None:
    (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise _damaged(directory.database, verdict.splitlines()[-1])


def create(directory: RunDirectory, settings: list[Setting]) -> None:
    """The file appears whole or not at all, so an empty one can only be a damaged one."""
    draft = directory.path / "search.db.new"
    for leftover in (draft, *(Path(f"{directory.database}-{end}") for end in ("wal", "shm"))):
        leftover.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(draft)) as connection:
            connection.executescript(
                "PRAGMA journal_mode = OFF; BEGIN;"
                f"PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {current_format()};"
                + Path(__file__).with_name("schema.sql").read_text()
            )
            connection.executemany("INSERT INTO search VALUES (?, ?)", settings)
            connection.commit()
    except sqlite3.OperationalError as error:
        raise storage_failure(directory, error) from None
    draft.rename(directory.database)


def storage_failure(directory: RunDirectory, error: sqlite3.Error) -> SearchFailed:
    if _lacks_file_handles():
        what = f"File handles ran out, so SQLite cannot use {directory.database}."
        return MachineFault(with_remedy(what, Cause.HANDLES), Cause.HANDLES)
    is_full = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    what = f"SQLite cannot use {directory.database}: {error}. No committed result is lost."
    if is_full or not has_room(directory.path):
        return MachineFault(with_remedy(f"The disk is full or failing. {what}", Cause.DISK))
    return SearchFailed(what)


def _lacks_file_handles() -> bool:
    """SQLite says only that it is unable to open a file, and has by now closed up to three."""
    try:
        with ExitStack() as opened:
            for _ in range(4):
                opened.enter_context(open(os.devnull, "rb"))
    except OSError:
        return True
    return False


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    found = format_of(connection)
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID or found < 1:
        raise _damaged(path, "it is empty, or another program's")
    if found > current_format():
        raise InputError(
            f"{path} has format {found}, from a newer release; this one reads up to format "
            f"{current_format()}. Upgrade evoladder to open it."
        )


def _damaged(path: Path, detail: str) -> InputError:
    return InputError(
        f"{path} is damaged ({detail}), and was left as it is. Restore a copy, salvage it with "
        "SQLite's `.recover`, or choose another directory."
    )

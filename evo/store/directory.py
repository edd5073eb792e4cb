"""The run directory: its layout, its lock, and whether it is in place."""

import errno
import fcntl
import itertools
import os
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evaluators.errors import InputError

# A reader holds the lock for an instant, to learn whether a search does.
LOCK_PATIENCE_SECONDS = 1.0
# Libraries report a full disk in their own ways, so any failure with less room counts as one.
FULL_DISK_BYTES = 1 << 16


def has_room(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return True
    # A file system that does not count its blocks or its files gives none of them.
    lacks_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < FULL_DISK_BYTES
    return not (lacks_bytes or (disk.f_files and not disk.f_favail))


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "RunDirectory":
        return cls(Path(path).expanduser().resolve())

    @property
    def database(self) -> Path:
        return self.path / "search.db"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def files_of(self, candidate: int, replicate: int) -> Path:
        """Where its jobs' attachments are kept."""
        return self.path / "files" / (f"{candidate}.{replicate}" if replicate else str(candidate))

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def retraining(self) -> Path:
        """Where `evoladder model --epochs` keeps its checkpoints until it has ended."""
        return self.path / "retraining"

    @property
    def shrunk(self) -> Path:
        """Where `shrink` says what it cut, for the report."""
        return self.path / "shrink" / "result.json"

    @property
    def queue(self) -> Path:
        return self.path / "queue"

    @property
    def heartbeat(self) -> Path:
        """It says when a search began and was last alive, and stays behind after a kill."""
        return self.path / "heartbeat.json"

    @property
    def _lock(self) -> Path:
        return self.path / "search.lock"

    def is_in_use(self) -> bool:
        try:
            with self._lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the directory and hold it. The system frees the lock when its holder dies."""
        self._refuse_orphaned_checkpoints()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE):
                raise
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            self._acquire(descriptor)
            with suppress(OSError):  # a full disk is reported by the first commit
                os.ftruncate(descriptor, 0)
                os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())
                self.checkpoints.mkdir(exist_ok=True)
                self.logs.mkdir(exist_ok=True)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.close(descriptor)

    @contextmanager
    def queued_access(self) -> Iterator[None]:
        """Wait for the other commands that hold the directory for a moment, as `ask` does."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self.path / "turn.lock").open("ab"))
            except OSError as error:
                raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def set_aside(self, in_use: Iterable[Path]) -> Path:
        """Rename the directory, in one step, to a name that is free. Give its new path."""
        if held := [folder for folder in in_use if folder.resolve().is_relative_to(self.path)]:
            raise InputError(
                f"{self.path} cannot be set aside, as the search works in {held[0]}. "
                "Choose another directory."
            )
        names = (Path(f"{self.path}.old-{number}") for number in itertools.count(1))
        with self.locked():
            try:
                return self.path.rename(next(name for name in names if not os.path.lexists(name)))
            except OSError as error:
                raise InputError(f"cannot set {self.path} aside: {error.strerror}") from None

    def _acquire(self, descriptor: int) -> None:
        deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        raise InputError(
            f"{self.path} is in use by another search ({self._lock.read_text()}). "
            "Stop that one, or choose another directory."
        )

    def _refuse_orphaned_checkpoints(self) -> None:
        if not self.database.exists() and any(self.checkpoints.glob("*")):
            raise InputError(
                f"{self.path} has checkpoints but no search.db. "
                "Put the database back, or choose another directory."
            )


class Presence:
    """Notices that a run directory was moved or deleted, which SQLite itself would not.

    Enter it once the database exists.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory

    def __enter__(self) -> Self:
        self._database = self._directory.database.stat()
        self._folder = os.open(self._directory.path, os.O_RDONLY)
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._folder)

    def loss(self) -> str | None:
        """What has become of it, or None while it is in its place."""
        path = self._directory.path
        try:
            if os.path.samestat(self._directory.database.stat(), self._database):
                return None
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:  # a network's hiccup; if it lasts, the next commit says so
            return None
        with suppress(OSError):
            place = RunDirectory(Path(os.readlink(f"/proc/self/fd/{self._folder}")))
            if os.path.samestat(place.database.stat(), self._database):
                return f"The run directory {path} was moved to {place.path} during the search."
        return f"The run directory {path}, or its database, was deleted or moved during the search."

"""The run directory's layout, and the lock that keeps it to one search at a time."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from evaluators.errors import InputError

# A reader holds the lock for an instant, to learn whether a search does.
LOCK_PATIENCE_SECONDS = 1.0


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

    @property
    def logs(self) -> Path:
        return self.path / "logs"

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
        self._refuse_strangers_files()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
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

    def _refuse_strangers_files(self) -> None:
        if not self.database.exists() and any(self.checkpoints.glob("*")):
            raise InputError(
                f"{self.path} has checkpoints but no search.db. "
                "Put the database back, or choose another directory."
            )

"""Notice that a run directory has been moved or deleted under its search."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from evo.store.directory import RunDirectory


class Presence:
    """Entered once the database exists. SQLite would write on, to a file that has no name."""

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

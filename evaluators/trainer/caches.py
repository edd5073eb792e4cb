"""The one cache folder, `data_dir`, and the rules that all caches in it follow.

Caches hold copies of the user's data, so only their owner may read them.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

DEFAULT_DATA_DIR = "~/.cache/evoladder"
KEPT_DAYS = 30


def cache_folder(
    data_dir: str | Path, kind: Literal["resized", "features", "latency"] | None = None
) -> Path:
    """Return the folder of one kind of cache. Named data sets are downloaded to the top one."""
    return Path(data_dir).expanduser().absolute() / (kind or "")


def sweep(folder: Path, pattern: str) -> None:
    """Delete the files that match a glob and have not been used for `KEPT_DAYS`."""
    for file in folder.glob(pattern):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > KEPT_DAYS * 86_400:
                file.unlink()


def private_folder(folder: Path) -> Path:
    """Make the folder, or close an existing one to others. Raises OSError if it is another's."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def private_file(file: Path) -> IO[bytes]:
    """Create or empty a file that only its owner may read, and open it to write and read."""
    return open(file, "w+b", opener=lambda path, flags: os.open(path, flags, 0o600))

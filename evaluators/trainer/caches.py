"""Caches hold copies of the user's data, so only their owner may read them."""

import os
from pathlib import Path
from typing import IO


def private_folder(folder: Path) -> Path:
    """Make the folder, or close an existing one to others. Raises OSError if it is another's."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def private_file(file: Path) -> IO[bytes]:
    """Create or empty a file that only its owner may read, and open it to write and read."""
    return open(file, "w+b", opener=lambda path, flags: os.open(path, flags, 0o600))

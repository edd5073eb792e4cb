"""Digests of the files and folders that an evaluator names, at a bounded cost."""

import itertools
import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from evaluators.fingerprint.code import digest

_MOST_FILES = 2000
_MOST_BYTES = 1 << 26
"""Of one file or folder. Past it, stretches at even distances are read."""
_STRETCHES = 8


def could_be_data(path: Path, project: Path, run: Path) -> bool:
    """Not the folders that hold everything else too, nor the system's own."""
    holds_all = any(
        place.is_relative_to(path) for place in (project, run, Path(tempfile.gettempdir()))
    )
    is_system = path.parts[1:2] in (("dev",), ("proc",), ("sys",)) and path.parts[2:3] != ("shm",)
    return not (holds_all or is_system or path.is_relative_to(run))


def is_written_since(path: Path, moment: float) -> bool:
    return any(moment <= stat.st_mtime <= time.time() for _, stat in _files(path))


def content_digest(path: Path) -> str:
    files = _files(path)
    stretch = _MOST_BYTES // _STRETCHES // max(len(files), 1)
    return digest(
        [(str(f.relative_to(path)), s.st_size, _checksum(f, s.st_size, stretch)) for f, s in files]
    )


def _checksum(path: Path, size: int, stretch: int) -> int | None:
    checksum = 0
    try:
        with path.open("rb") as file:
            for number in range(_STRETCHES):
                file.seek(max(size - stretch, 0) * number // (_STRETCHES - 1))
                checksum = zlib.crc32(file.read(stretch), checksum)
    except OSError:
        return None
    return checksum


def _files(path: Path) -> list[tuple[Path, os.stat_result]]:
    try:
        first = itertools.islice(_walk(path), _MOST_FILES)
        return [(file, file.stat()) for file in first if file.is_file()]
    except OSError:  # it is being written
        return []


def _walk(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))

"""Hash the files and folders that an evaluator names."""

import itertools
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from evaluators.fingerprint.code import digest

Listing = list[tuple[Path, os.stat_result]]

_MOST_FILES = 200_000
_MOST_BYTES = 1 << 30
"""A larger file or folder is read only in stretches, at even distances."""
_STRETCHES = 8
_BYTES_AT_ONCE = 1 << 24


def could_be_data(path: Path, project: Path, run: Path) -> bool:
    """Whether a path is neither the system's own, nor a folder that holds everything else too."""
    holds_all = any(
        place.is_relative_to(path) for place in (project, run, Path(tempfile.gettempdir()))
    )
    is_system = path.parts[1:2] in (("dev",), ("proc",), ("sys",)) and path.parts[2:3] != ("shm",)
    return not (holds_all or is_system or path.is_relative_to(run))


def listing(path: Path) -> Listing:
    """List a path's files. Code in a folder is no data, and counts where it is imported."""
    found = []
    for file in itertools.islice(walk(path), _MOST_FILES):
        try:
            if file.is_file() and (file == path or file.suffix not in (".py", ".ipynb")):
                found.append((file, file.stat()))
        except OSError:  # it has just gone, or is another user's
            continue
    return found


def content_digest(path: Path) -> str:
    files = listing(path)
    is_huge = sum(stat.st_size for _, stat in files) > _MOST_BYTES
    stretch = _MOST_BYTES // _STRETCHES // len(files) if is_huge else None
    return digest(
        [
            (str(file.relative_to(path)), stat.st_size, checksum(file, stat.st_size, stretch))
            for file, stat in files
        ]
    )


def checksum(path: Path, size: int, stretch: int | None) -> int | None:
    """Sum the whole file, or a few stretches of the length `stretch`."""
    total = 0
    try:
        with path.open("rb") as file:
            while stretch is None and (piece := file.read(_BYTES_AT_ONCE)):
                total = zlib.crc32(piece, total)
            for number in range(_STRETCHES if stretch else 0):
                file.seek(max(size - (stretch or 0), 0) * number // (_STRETCHES - 1))
                total = zlib.crc32(file.read(stretch), total)
    except OSError:
        return None
    return total


def walk(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))

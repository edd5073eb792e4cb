"""Choose what the nodes get of the config's folder."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from evaluators.errors import InputError
from evo.backends.ray.transfer import Parcel, in_parcels, pieces_of
from evo.store.directory import RunDirectory

MB = 10**6
LARGEST_FILE = 50 * MB
MOST_BYTES = 100 * MB
MOST_FILES = 20_000

_NEVER_SENT = (".*", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_REMEDY = (
    "List what the nodes do not need in options.ray.exclude, and give data a path that every node "
    "has. Where the nodes share this folder, set options.ray.shared_folder = true."
)

logger = logging.getLogger("evoladder")


def pack_project(folder: Path, exclude: Sequence[str]) -> list[Parcel]:
    """A snapshot, so that a node that joins days later runs the same code."""
    patterns = [*_NEVER_SENT, *(p for p in exclude if PurePosixPath(p).parts)]
    try:
        names = _within_limits(folder, _walk(folder, Path(), patterns))
        pieces = (
            piece
            for name in names
            for piece in pieces_of(folder / name, name, follow_link=(folder / name).is_file())
        )
        return list(in_parcels(pieces))
    except OSError as error:
        raise InputError(f"cannot send {error.filename}: {error.strerror}. {_REMEDY}") from None


def _walk(folder: Path, below: Path, patterns: Sequence[str]) -> Iterator[Path]:
    for path in sorted((folder / below).iterdir()):
        name = below / path.name
        if any(map(Path("/", name).match, patterns)):
            continue
        if path.is_symlink() or not path.is_dir():
            yield name
        elif not _is_run_or_environment(path):
            yield name
            yield from _walk(folder, name, patterns)


def _is_run_or_environment(folder: Path) -> bool:
    marks = [RunDirectory(folder).database, *(folder / mark for mark in _ENVIRONMENT_MARKS)]
    return any(mark.exists() for mark in marks)


def _within_limits(folder: Path, names: Iterator[Path]) -> list[Path]:
    kept, too_big = [], []
    sizes, counts = Counter[str](), Counter[str]()
    total = 0
    for name in names:
        size = (folder / name).stat().st_size if (folder / name).is_file() else 0
        if size > LARGEST_FILE:
            too_big.append(str(name))
            continue
        kept.append(name)
        total += size
        sizes[name.parts[0]] += size
        counts[name.parts[0]] += 1
        if total > MOST_BYTES:
            raise _refusal(folder, f"{MOST_BYTES // MB} MB", sizes)
        if len(kept) > MOST_FILES:
            raise _refusal(folder, f"{MOST_FILES:,} files", counts)
    if too_big:
        others = f" and {len(too_big) - 1} more" if too_big[1:] else ""
        logger.warning(
            f"Files over {LARGEST_FILE // MB} MB are not sent: {too_big[0]}{others}. {_REMEDY}"
        )
    return kept


def _refusal(folder: Path, limit: str, amounts: Counter[str]) -> InputError:
    ((largest, _),) = amounts.most_common(1)
    return InputError(
        f"{folder} holds more than the {limit} that are sent to each node, "
        f"above all in {largest!r}. {_REMEDY}"
    )

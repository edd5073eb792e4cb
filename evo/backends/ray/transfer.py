"""Move folders between machines in parcels of bounded size, and choose what the nodes are sent."""

import logging
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evaluators.errors import InputError
from evaluators.redaction import is_key_like
from evo.store.directory import RunDirectory

PARCEL_BYTES = 4 << 20
_ENTRY_BYTES = 1 << 10  # charged for each piece, so that many empty files fill a parcel too


@dataclass(frozen=True)
class Piece:
    """This is a folder, a link with its target, or a stretch of a file."""

    path: Path
    mode: int
    data: bytes = b""
    is_last: bool = True


Parcel = list[Piece]


def parcels_of(folder: Path) -> Iterator[Parcel]:
    """Yield all that a folder holds, with links kept as links. A missing folder has no parcel."""
    paths = [folder, *folder.rglob("*")] if folder.is_dir() else []
    yield from in_parcels(
        piece
        for path in paths
        for piece in pieces_of(path, path.relative_to(folder), follow_link=path == folder)
    )


def pieces_of(source: Path, name: Path, follow_link: bool) -> Iterator[Piece]:
    """Yield the pieces of a file, folder or link. Sockets, pipes and devices have none."""
    mode = source.stat(follow_symlinks=follow_link).st_mode
    if stat.S_ISDIR(mode):
        yield Piece(name, mode)
    elif stat.S_ISLNK(mode):
        yield Piece(name, mode, os.fsencode(os.readlink(source)))
    elif stat.S_ISREG(mode):
        with source.open("rb") as file:
            while len(data := file.read(PARCEL_BYTES)) == PARCEL_BYTES:
                yield Piece(name, mode, data, is_last=False)
            yield Piece(name, mode, data)


def in_parcels(pieces: Iterable[Piece]) -> Iterator[Parcel]:
    """Gather pieces into parcels, each of which is under twice PARCEL_BYTES."""
    parcel: Parcel = []
    size = 0
    for piece in pieces:
        parcel.append(piece)
        size += _ENTRY_BYTES + len(piece.data)
        if size >= PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    if parcel:
        yield parcel


def unpack(parcel: Parcel, folder: Path) -> None:
    """Add to a folder that holds only the parcels before this one."""
    for piece in parcel:
        path = folder / piece.path
        if stat.S_ISDIR(piece.mode):
            path.mkdir(parents=True, exist_ok=True)
        elif stat.S_ISLNK(piece.mode):
            path.symlink_to(os.fsdecode(piece.data))
        else:
            with path.open("ab") as file:
                file.write(piece.data)
            if piece.is_last:
                path.chmod(stat.S_IMODE(piece.mode))


MB = 10**6
MOST_BYTES = 100 * MB
MOST_FILES = 20_000

_NEVER_SENT = (".*", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_REMEDY = (
    "List what the nodes do not need in options.ray.exclude, and give data a path that every node "
    "has. Where the nodes share this folder, set options.ray.shared_folder = true."
)

logger = logging.getLogger("evoladder")


def pack_project(folder: Path, exclude: Sequence[str], include: Sequence[str] = ()) -> list[Parcel]:
    """Take a snapshot of the folder, so that a node that joins days later runs the same code."""
    keys: list[str] = []

    def is_sent(name: Path) -> bool:
        if _matches(name, exclude) or _matches(name, include):
            return not _matches(name, exclude)
        if _matches(name, _NEVER_SENT):
            return False
        if is_a_key := is_key_like(folder / name):
            keys.append(str(name))
        return not is_a_key

    try:
        names = _within_limits(folder, _walk(folder, Path(), is_sent))
        if keys:
            logger.warning(
                f"These look like keys, and stay on this machine: {', '.join(keys)}. If the nodes "
                "need one, list it in options.ray.include."
            )
        pieces = (
            piece
            for name in names
            for piece in pieces_of(folder / name, name, follow_link=(folder / name).is_file())
        )
        return list(in_parcels(pieces))
    except OSError as error:
        raise InputError(f"cannot send {error.filename}: {error.strerror}. {_REMEDY}") from None


def _matches(name: Path, patterns: Sequence[str]) -> bool:
    return any(Path("/", name).match(p) for p in patterns if PurePosixPath(p).parts)


def _walk(folder: Path, below: Path, is_sent: Callable[[Path], bool]) -> Iterator[Path]:
    for path in sorted((folder / below).iterdir()):
        name = below / path.name
        if not is_sent(name):
            continue
        if path.is_symlink() or not path.is_dir():
            yield name
        elif not _is_run_or_environment(path):
            yield name
            yield from _walk(folder, name, is_sent)


def _is_run_or_environment(folder: Path) -> bool:
    marks = [RunDirectory(folder).database, *(folder / mark for mark in _ENVIRONMENT_MARKS)]
    return any(mark.exists() for mark in marks)


def _within_limits(folder: Path, names: Iterator[Path]) -> list[Path]:
    kept = []
    sizes, counts = Counter[str](), Counter[str]()
    total = 0
    for name in names:
        size = (folder / name).stat().st_size if (folder / name).is_file() else 0
        kept.append(name)
        total += size
        sizes[name.parts[0]] += size
        counts[name.parts[0]] += 1
        if total > MOST_BYTES:
            raise _refusal(folder, f"{MOST_BYTES // MB} MB", sizes)
        if len(kept) > MOST_FILES:
            raise _refusal(folder, f"{MOST_FILES:,} files", counts)
    return kept


def _refusal(folder: Path, limit: str, amounts: Counter[str]) -> InputError:
    ((largest, _),) = amounts.most_common(1)
    return InputError(
        f"{folder} holds more than the {limit} that are sent to each node, "
        f"above all in {largest!r}. {_REMEDY}"
    )

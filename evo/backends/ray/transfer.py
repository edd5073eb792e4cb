"""Move a folder between machines, in parcels of bounded size."""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

PARCEL_BYTES = 4 << 20
_ENTRY_BYTES = 1 << 10  # charged for each piece, so that many empty files fill a parcel too


@dataclass(frozen=True)
class Piece:
    """A folder, a link with its target, or a stretch of a file."""

    path: Path
    mode: int
    data: bytes = b""
    is_last: bool = True


Parcel = list[Piece]


def parcels_of(folder: Path) -> Iterator[Parcel]:
    """All that a folder holds, with links kept as links. Nothing, if it is missing."""
    paths = [folder, *folder.rglob("*")] if folder.is_dir() else []
    yield from in_parcels(
        piece
        for path in paths
        for piece in pieces_of(path, path.relative_to(folder), follow_link=path == folder)
    )


def pieces_of(source: Path, name: Path, follow_link: bool) -> Iterator[Piece]:
    """Sockets, pipes and devices have none."""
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
    """Each is under twice PARCEL_BYTES."""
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

"""The sources that inputs are read from."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate
from pathlib import Path

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data.errors import setting
from evaluators.trainer.data.pictures import Decoding
from evaluators.trainer.data.targets import Targets

Size = tuple[int, ...]
"""All the sides of an input but its channels: an image's height and width."""
Reading = np.ndarray | str
"""An input with its channels last, or else which one cannot be read, and why."""

_NAMED_AT_MOST = 5


class Edition(IntEnum):
    """A way to read and split data. A stored search goes on with the one that it began with."""

    FIRST = 1
    """It knew few layouts, and cut every picture to 8 bits."""
    SECOND = 2
    """It split copies like any samples, and only noted its doubts."""
    PRESENT = 3


@dataclass(frozen=True)
class Examples:
    """Inputs that are not read until it is known which are wanted."""

    where: str
    """What the user calls them."""
    labels: np.ndarray
    read: Callable[[np.ndarray], Iterable[Reading]]
    """Gives those rows' inputs."""
    signature: Callable[[], str]
    """Changes whenever `read` would give other inputs."""
    stored: np.ndarray | None = None
    """All of them, if they had to be read already."""
    files: Sequence[Path] = ()
    root: Path = Path()
    """The folder from which a pattern of `groups` sees each file's path."""
    groups: np.ndarray | None = None
    """Each sample's group, if the settings ask for groups."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What else the source says of each sample, by the name that `groups` would take."""
    keys: np.ndarray | None = None
    """Each sample's `copy_key`, where the source knows of copies that its inputs do not show."""
    pieces: Sequence["Examples"] = ()
    """The parts that were joined to make it, if any."""

    @classmethod
    def of(cls, where: str, stored: np.ndarray, labels: np.ndarray) -> "Examples":
        def read(rows: np.ndarray) -> Iterator[np.ndarray]:
            return (stored[row] for row in rows)

        return cls(where, labels, read, lambda: content_signature(stored), stored)

    @classmethod
    def joined(cls, *pieces: "Examples") -> "Examples":
        """The rows of each piece follow those of the one before."""
        first, starts = pieces[0], [0, *accumulate(len(piece.labels) for piece in pieces)]

        def read(rows: np.ndarray) -> Iterator[Reading]:
            for piece, start, end in zip(pieces, starts, starts[1:], strict=False):
                yield from piece.read(rows[(start <= rows) & (rows < end)] - start)

        groups = [piece.groups.astype(str) for piece in pieces if piece.groups is not None]
        keys = [piece.keys for piece in pieces if piece.keys is not None]
        return cls(
            " and ".join(piece.where for piece in pieces),
            np.concatenate([piece.labels for piece in pieces]),
            read,
            lambda: " ".join(piece.signature() for piece in pieces),
            files=[file for piece in pieces for file in piece.files],
            root=first.root,
            groups=np.concatenate(groups) if groups else None,
            columns={
                name: np.concatenate([piece.columns[name].astype(str) for piece in pieces])
                for name in first.columns
                if all(name in piece.columns for piece in pieces)
            },
            keys=np.concatenate(keys) if keys else None,
            pieces=pieces,
        )

    @property
    def rows(self) -> np.ndarray:
        """All rows but those of an ignored class, whose label is negative."""
        are_classes = self.labels.dtype.kind == "i"
        return np.flatnonzero(self.labels >= 0) if are_classes else np.arange(len(self.labels))

    def name_of(self, row: int) -> str:
        for piece in self.pieces:
            if row < len(piece.labels):
                return piece.name_of(row)
            row -= len(piece.labels)
        return str(self.files[row]) if self.files else f"{self.where}, row {row}"


@dataclass(frozen=True)
class Source:
    targets: Targets
    train: Examples
    validation: Examples | None = None
    test: Callable[[], Examples | None] | None = None
    """Lists the test set, or gives None if that turns out to have no labels."""
    test_origin: str = ""
    notes: list[str] = field(default_factory=list)
    """What was left out, or read otherwise than the user may expect."""
    mirrors: bool = False
    """Whether a mirrored image is known to keep its class."""
    decoding: Decoding = field(default_factory=Decoding)
    """How its files became arrays."""
    test_share: float | None = None
    """The share that its test set had, if that was pooled with the rest."""
    shrunk_to: int | None = None
    """The side to which its pictures were shrunk by default, if they were."""

    @property
    def sixteen_bits(self) -> bool:
        """Whether the pixels are floats that were divided by 65,535."""
        return self.decoding.depth == 16

    @property
    def classes(self) -> list[str]:
        """Or the names of the labels or numbers that are predicted."""
        return self.targets.names


def content_signature(pixels: np.ndarray) -> str:
    return f"{pixels.shape} {hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()}"


def copy_key(content: np.ndarray | bytes) -> int:
    """A number of 64 bits that only copies share."""
    data = content if isinstance(content, bytes) else np.ascontiguousarray(content).data
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def file_signature(about: os.stat_result) -> str:
    """Copying can keep the time of modification, but not that of the last change."""
    return f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"


def all_readable(readings: Iterable[Reading], noun: str) -> Iterator[np.ndarray]:
    """Goes on past an unreadable image, so that one message names several."""
    problems = []
    for image in readings:
        if not isinstance(image, str):
            yield image
            continue
        problems.append(image)
        if len(problems) == _NAMED_AT_MOST:
            break
    if problems:
        raise InputError(
            f"these {noun}s cannot be read; convert or remove them, or set "
            f"{setting('skip_unreadable', True)}:\n  " + "\n  ".join(problems)
        )


def skipped_note(problems: Sequence[str], noun: str) -> str:
    return f"Left out {counted(len(problems), f'unreadable {noun}')}: {some_of(problems)}."


def some_of(names: Sequence[object], most: int = _NAMED_AT_MOST) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"

"""What every data source gives: labelled parts whose inputs are listed, but not yet read."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Literal

import numpy as np

from evaluators.trainer.data.preprocessing import Decoded, Preprocessing
from evaluators.trainer.data.targets import Targets

Part = Literal["train", "val", "test", "unlabelled"]

_SPELLINGS: dict[Part, tuple[str, ...]] = {
    "train": ("train", "training", "trn", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"),
    "test": ("test", "testing", "tst", "holdout"),
    "unlabelled": ("unlabelled", "unlabeled", "pred", "predict", "prediction", "inference"),
}
_PARTS = {
    spelling + ending: part
    for part, spellings in _SPELLINGS.items()
    for spelling in spellings
    for ending in ("", "s", "set", "data", "dataset", "images", "imgs")
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def part_of(name: str) -> Part | None:
    """Tell the part from a name like `seg_train` or `test2017`. `train_test` names no part."""
    found = {_PARTS[word] for word in words(name) if word in _PARTS}
    if "unlabelled" in found:
        return "unlabelled"
    if found == {"train", "val"}:  # both together, to be split
        return "train"
    return found.pop() if len(found) == 1 else None


def names_only_a_part(name: str) -> bool:
    """Whether the name is only a part's, as `train` is. `freight_train` may be a class."""
    return "".join(words(name)) in _PARTS


@dataclass(frozen=True)
class Examples:
    """One part's labels are known at once, and its inputs are read only when they are wanted."""

    where: str
    """Messages call the part by this name."""
    labels: np.ndarray
    read: Callable[[np.ndarray], Iterable[Decoded]]
    """This reads the inputs of some rows."""
    signature: Callable[[], str]
    """The signature changes whenever `read` would give other inputs."""
    stored: np.ndarray | None = None
    """This holds all the inputs, if they had to be read already."""
    files: Sequence[Path] = ()
    root: Path = Path()
    """A pattern of `groups` sees each file's path from this folder."""
    groups: np.ndarray | None = None
    """This holds each sample's group, if the settings ask for groups."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """These hold what else the source says of each sample, by the name that `groups` takes."""
    keys: np.ndarray | None = None
    """These are the samples' `copy_key`s, if the source knows of copies that look different."""
    pieces: Sequence["Examples"] = ()
    """These are the parts that were joined to make this one, if any."""

    @classmethod
    def of(cls, where: str, stored: np.ndarray, labels: np.ndarray) -> "Examples":
        def read(rows: np.ndarray) -> Iterator[np.ndarray]:
            return (stored[row] for row in rows)

        return cls(where, labels, read, lambda: content_signature(stored), stored)

    @classmethod
    def joined(cls, *pieces: "Examples") -> "Examples":
        """Join parts, so that the rows of each follow those of the one before."""
        first, starts = pieces[0], [0, *accumulate(len(piece.labels) for piece in pieces)]

        def read(rows: np.ndarray) -> Iterator[Decoded]:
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
        """These are all rows but those of an ignored class, whose label is negative."""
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
    """A source holds the parts of the data, as a folder, CSV, archive or Dataset lists them."""

    targets: Targets
    preprocessing: Preprocessing
    train: Examples
    validation: Examples | None = None
    test: Callable[[], Examples | None] | None = None
    """This lists the test set, or gives None if that turns out to have no labels."""
    test_origin: str = ""
    notes: list[str] = field(default_factory=list)
    """The notes say what was left out, or read otherwise than the user may expect."""
    mirrors: bool = False
    """Whether a mirrored image is known to keep its class."""
    test_share: float | None = None
    """The test set had this share of the data, if it was pooled with the rest."""
    shrunk_to: int | None = None
    """The pictures are shrunk to this side by default, if they are shrunk."""

    @property
    def classes(self) -> list[str]:
        """These are the names of the classes, labels or numbers that are predicted."""
        return self.targets.names


def content_signature(pixels: np.ndarray) -> str:
    return f"{pixels.shape} {hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()}"


def copy_key(content: np.ndarray | bytes) -> int:
    """Return a number of 64 bits that only copies share."""
    data = content if isinstance(content, bytes) else np.ascontiguousarray(content).data
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def file_signature(about: os.stat_result) -> str:
    """Tell a file's versions apart. Copying can keep its `mtime`, but not its `ctime`."""
    return f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"

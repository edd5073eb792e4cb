"""The sources that inputs are read from."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from evaluators.data.parts import Part
from evaluators.data.targets import Targets
from evaluators.errors import InputError

Size = tuple[int, ...]
"""All the sides of an input but its channels: an image's height and width."""
Reading = np.ndarray | str
"""An input with its channels last, or else which one cannot be read, and why."""

_NAMED_AT_MOST = 5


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

    @classmethod
    def of(cls, where: str, stored: np.ndarray, labels: np.ndarray) -> "Examples":
        def read(rows: np.ndarray) -> Iterator[np.ndarray]:
            return (stored[row] for row in rows)

        return cls(where, labels, read, lambda: content_signature(stored), stored)

    def name_of(self, row: int) -> str:
        return str(self.files[row]) if self.files else f"{self.where}, row {row}"


@dataclass(frozen=True)
class Source:
    targets: Targets
    train: Examples
    validation: Examples | None = None
    test: Callable[[], Examples | None] | None = None
    """Nothing of the test set is read until this is called. None, if it has no labels."""
    test_origin: str = ""
    notes: list[str] = field(default_factory=list)
    """What was left out, or read otherwise than the user may expect."""
    mirrors: bool = False
    """Whether a mirrored image is known to keep its class."""
    sixteen_bits: bool = False
    """Whether the pixels are floats that were divided by 65,535."""
    sample_rate: int | None = None
    """Of recordings."""
    groups: Mapping[Part, np.ndarray] = field(default_factory=dict)
    """Each sample's, if the settings ask for groups."""

    @property
    def classes(self) -> list[str]:
        """Or the names of the labels or numbers that are predicted."""
        return self.targets.names


def content_signature(pixels: np.ndarray) -> str:
    return f"{pixels.shape} {hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()}"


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
            f"these {noun}s cannot be read; convert or remove them, or set skip_unreadable = true "
            "under [evaluator]:\n  " + "\n  ".join(problems)
        )


def skipped_note(problems: Sequence[str], noun: str) -> str:
    return f"Left out {counted(len(problems), f'unreadable {noun}')}: {some_of(problems)}."


def some_of(names: Sequence[object], most: int = _NAMED_AT_MOST) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"

"""What an importer is given, and what it gives back."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from evaluators.errors import InputError, did_you_mean
from evaluators.tables import Table

FINAL = "final"
"""The schedule that stands for all of them: the last epoch of each separate run."""
SEPARATE_RUNS = "separate runs"
"""How a table labels that schedule."""


@dataclass(frozen=True)
class Selection:
    """The part of a benchmark to import. None is the format's default."""

    dataset: str | None = None
    schedule: str | None = None
    seed: int | None = None
    """By default, the mean over seeds."""

    def labels(self, dataset: str, schedule: str) -> dict[str, str]:
        """Attributes that keep a table's figures from being taken for another's."""
        seed = "mean" if self.seed is None else f"seed {self.seed}"
        named = SEPARATE_RUNS if schedule == FINAL else f"{schedule} epochs"
        return {"dataset": dataset, "schedule": named, "runs": seed}


@dataclass(frozen=True)
class Imported:
    table: Table
    space: str | None
    """The built-in space that its `arch` column is in."""
    notes: list[str] = field(default_factory=list)


@dataclass
class Source:
    """A file or folder, which tells how much of it has been read."""

    path: Path
    advance: Callable[[int], None] = lambda size: None

    def size(self) -> int:
        files = self.path.iterdir() if self.path.is_dir() else [self.path]
        return sum(file.stat().st_size for file in files if file.is_file())

    def open(self, name: str = "") -> BinaryIO:
        """Open the file, or the named file of the folder."""
        return io.BufferedReader(_CountedFile(self.path / name, self.advance), 1 << 20)


class _CountedFile(io.FileIO):
    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        super().__init__(path)
        self._advance = advance

    def readinto(self, buffer: Any) -> int | None:
        size = super().readinto(buffer)
        self._advance(size or 0)
        return size

    def readall(self) -> bytes:
        content = super().readall()
        self._advance(len(content))
        return content


def choose(flag: str, given: object, known: Iterable[object], default: str | None = None) -> str:
    """The option that the user chose, spelt as the source spells it."""
    options = {str(option).lower(): str(option) for option in known}
    listed = ", ".join(options.values())
    if given is None:
        if default is None and len(options) != 1:
            raise InputError(f"Choose with {flag}: {listed}.")
        return default or listed
    wanted = str(given).lower()
    if wanted not in options:
        hint = did_you_mean(wanted, options.values())
        raise InputError(f"{flag} {given} is not in this source.{hint} It has: {listed}.")
    return options[wanted]


def refuse_unused(flag: str, given: object, reason: str) -> None:
    if given is not None:
        raise InputError(f"Leave out {flag}: {reason}.")

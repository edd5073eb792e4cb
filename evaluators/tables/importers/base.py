"""Every importer is given a file and a selection, and gathers the file's runs into rows."""

import io
import math
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.tables import Table, columns
from evaluators.tables.table import check_size

FINAL = "final"
"""This schedule stands for all of them: it takes the last epoch of each separate run."""
SEPARATE_RUNS = "separate runs"
"""A table that was imported with `FINAL` has this in its column `schedule`."""


@dataclass(frozen=True)
class Selection:
    """A selection is the part of a benchmark to import. None means the format's default."""

    dataset: str | None = None
    schedule: str | None = None
    seed: int | None = None
    """None takes the mean over all seeds."""

    def labels(self, dataset: str, schedule: str) -> dict[str, str]:
        """Return attributes that keep a table's figures from being taken for another's."""
        seed = "mean" if self.seed is None else f"seed {self.seed}"
        named = SEPARATE_RUNS if schedule == FINAL else f"{schedule} epochs"
        return {"dataset": dataset, "schedule": named, "runs": seed}


@dataclass(frozen=True)
class Imported:
    table: Table
    space: str | None
    """This names the built-in space of the table's `arch` column."""
    notes: list[str] = field(default_factory=list)


@dataclass
class BenchmarkFile:
    """A benchmark's file or folder tells `advance` how many more bytes have been read."""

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
    """Return the option that the user chose, spelt as the source spells it."""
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


class Rows:
    """This gathers runs in any order, at twelve bytes a cell. A cell is the mean of its runs."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._rows: dict[str, int] = {}
        self._cells: dict[str, tuple[array[float], array[int]]] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, arch: str, values: Mapping[str, float]) -> None:
        row = self._rows.setdefault(arch, len(self._rows))
        for name, value in values.items():
            sums, counts = self._cells.get(name) or self._new_column(name)
            if row >= len(sums):
                self._grow(sums, counts)
            sums[row] += value
            counts[row] += 1

    def take_table(self, labels: Mapping[str, str]) -> Table:
        """Hand the rows over, sorted, so that the order of the source does not matter."""
        if not self._rows:
            raise InputError(f"{self._source} holds no results.")
        archs = sorted(self._rows)
        order = np.array([self._rows[arch] for arch in archs])
        cells = {columns.ARCH: np.array(archs, dtype=object)}
        for name in sorted(self._cells, key=lambda name: columns.at_epoch(name) or (name, 0)):
            sums, counts = self._cells.pop(name)  # one at a time, to need no second copy
            self._grow(sums, counts)
            with np.errstate(invalid="ignore"):
                cells[name] = np.divide(sums, counts)[order]
        return labelled(cells, labels, self._source)

    def _new_column(self, name: str) -> "tuple[array[float], array[int]]":
        column = self._cells[name] = array("d"), array("I")
        return column

    def _grow(self, sums: "array[float]", counts: "array[int]") -> None:
        check_size(self._source, rows=len(self._rows), columns=len(self._cells))
        extra = max(0, math.ceil(len(self._rows) * 1.05) - len(sums))
        sums.frombytes(bytes(extra * sums.itemsize))
        counts.frombytes(bytes(extra * counts.itemsize))


def labelled(cells: dict[str, np.ndarray], labels: Mapping[str, str], source: str) -> Table:
    """Make a table of the cells, with a constant column for each label."""
    size = len(next(iter(cells.values())))
    constant = {name: np.array([text] * size, dtype=object) for name, text in labels.items()}
    return Table(cells | constant, source)

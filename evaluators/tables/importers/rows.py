"""Gather a benchmark's runs into rows, at twelve bytes a cell."""

import math
from array import array
from collections.abc import Mapping

import numpy as np

from evaluators.errors import InputError
from evaluators.tables import Table, columns
from evaluators.tables.limits import check_size


class Rows:
    """Runs arrive in any order; a cell is the mean of the runs that gave it a value."""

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
    """A table of the cells, with a constant column for each label."""
    size = len(next(iter(cells.values())))
    constant = {name: np.array([text] * size, dtype=object) for name, text in labels.items()}
    return Table(cells | constant, source)

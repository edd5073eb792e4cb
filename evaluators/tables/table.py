"""A table holds recorded trainings in memory, up to a limit on its size."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.job import is_test_metric
from evaluators.tables import columns

# NAS-Bench-101 has 423,624 rows, and NATS-Bench has 25 million cells.
MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_BYTES = 2 * 1024**3


@dataclass(frozen=True, eq=False)
class Table:
    """A table has one row for each candidate, and no candidate twice."""

    columns: dict[str, np.ndarray]
    """Each canonical name maps to floats with NaN for a missing value, or to objects with None."""
    source: str = "The table"
    not_numeric: dict[str, str] = field(default_factory=dict)
    """Each attribute that holds text maps to a message that says where the text begins."""
    notes: list[str] = field(default_factory=list)
    """These sentences say how the file was read, where that is worth saying."""
    doubts: list[str] = field(default_factory=list)
    """These sentences say where the file has two readings. They keep a new search from starting."""
    replicates: "Table | None" = None
    """These are the further rows of candidates that have several results."""
    owners: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """Each row of `replicates` has its candidate's row here. The numbers never fall."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @cached_property
    def archs(self) -> list[str] | None:
        archs = self.columns.get(columns.ARCH)
        return None if archs is None else list(archs)

    @cached_property
    def genes(self) -> dict[str, list[Any]]:
        """Each gene maps to its value in each row, which is None where it is inactive."""
        return {name: list(values) for name, values in self._prefixed(columns.GENE).items()}

    @cached_property
    def proxies(self) -> dict[str, np.ndarray]:
        return self._prefixed(columns.PROXY)

    @cached_property
    def curves(self) -> dict[str, dict[int, np.ndarray]]:
        """Each metric, and the seconds, map to their columns by ascending epoch."""
        curves: dict[str, dict[int, np.ndarray]] = {}
        for metric, epoch in sorted(filter(None, map(columns.at_epoch, self.columns))):
            curves.setdefault(metric, {})[epoch] = self.columns[f"{metric}@{epoch}"]
        return curves

    @property
    def metrics(self) -> list[str]:
        """These are the names of the curves that a search may see."""
        return [n for n in self.curves if n != columns.SECONDS and not is_test_metric(n)]

    @property
    def has_only_test_scores(self) -> bool:
        """Whether nothing but training and test figures were recorded."""
        tested = any(map(is_test_metric, self.attributes))
        return tested and all(name.startswith("train_") for name in self.metrics)

    @cached_property
    def attributes(self) -> dict[str, np.ndarray]:
        """The attributes are all other columns, and the last epoch of each test curve."""
        names = sorted(filter(columns.is_attribute, self.columns))
        names += [f"{m}@{max(c)}" for m, c in self.curves.items() if is_test_metric(m)]
        return {name: self.columns[name] for name in names}

    def numeric_attribute(self, name: str) -> np.ndarray:
        """Return an attribute's numbers, or raise an InputError that says why it has none."""
        wanted = columns.canonical(name)
        if wanted in self.not_numeric:
            raise InputError(self.not_numeric[wanted])
        if wanted not in self.attributes:
            raise self.no_such("attribute", name, self.attributes)
        return self.attributes[wanted]

    def candidates(self) -> Iterable[tuple[Hashable, ...]]:
        """Give each row's architecture and genes, which tell it from the other rows."""
        names = sorted(filter(columns.names_candidate, self.columns))
        return zip(*(self.columns[name] for name in names), strict=True)

    def replicates_of(self, row: int) -> range:
        """Return the rows of `replicates` that belong to this row's candidate."""
        return range(*np.searchsorted(self.owners, (row, row + 1))) if self.replicates else range(0)

    def every_row(self) -> "Table":
        """Return the table with its replicates as further rows, as a file holds them."""
        if (more := self.replicates) is None:
            return self
        cells = {name: np.concatenate([v, more.columns[name]]) for name, v in self.columns.items()}
        return Table(cells, self.source, self.not_numeric)

    def no_such(self, kind: str, name: str, known: Iterable[str]) -> InputError:
        names = list(known)
        hint = did_you_mean(columns.canonical(name), names)
        return InputError(
            f"{self.source} has no {kind} {name!r}.{hint} It has: {', '.join(names) or 'none'}."
        )

    def _prefixed(self, prefix: str) -> dict[str, np.ndarray]:
        names = sorted(name for name in self.columns if name.startswith(prefix))
        return {name.removeprefix(prefix): self.columns[name] for name in names}


def check_size(source: str, *, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table that is known, so far, to hold this much; ``size`` is uncompressed."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
        (size, MAX_BYTES, "bytes"),
    ):
        if count > limit:
            raise InputError(
                f"{source} is past the limit of {limit:,} {unit} a table. "
                "Keep only the candidates, metrics and epochs that you search."
            )

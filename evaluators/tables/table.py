"""A table in memory."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.metric_names import is_test_metric
from evaluators.tables import columns


@dataclass(frozen=True, eq=False)
class Table:
    """One row a candidate, no candidate twice."""

    columns: dict[str, np.ndarray]
    """By canonical name: floats with NaN for a missing value, or objects with None."""
    source: str = "The table"
    not_numeric: dict[str, str] = field(default_factory=dict)
    """For each attribute that holds text, where the first of it is."""
    notes: list[str] = field(default_factory=list)
    """How it was read, where that is worth saying."""
    doubts: list[str] = field(default_factory=list)
    """Where it has two readings. No new search is begun on it until they are settled."""
    replicates: "Table | None" = None
    """The further rows of candidates that have several results."""
    owners: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """For each of those, its candidate's row here. They rise."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @cached_property
    def archs(self) -> list[str] | None:
        archs = self.columns.get(columns.ARCH)
        return None if archs is None else list(archs)

    @cached_property
    def genes(self) -> dict[str, list[Any]]:
        """Each gene's value in each row; None where it is inactive."""
        return {name: list(values) for name, values in self._prefixed(columns.GENE).items()}

    @cached_property
    def proxies(self) -> dict[str, np.ndarray]:
        return self._prefixed(columns.PROXY)

    @cached_property
    def curves(self) -> dict[str, dict[int, np.ndarray]]:
        """Each metric, and the seconds, by ascending epoch."""
        curves: dict[str, dict[int, np.ndarray]] = {}
        for metric, epoch in sorted(filter(None, map(columns.at_epoch, self.columns))):
            curves.setdefault(metric, {})[epoch] = self.columns[f"{metric}@{epoch}"]
        return curves

    @property
    def metrics(self) -> list[str]:
        """The curves that a search may see."""
        return [n for n in self.curves if n != columns.SECONDS and not n.startswith(columns.TEST)]

    @property
    def has_only_test_scores(self) -> bool:
        """Whether nothing but training and test figures were recorded."""
        tested = any(name.startswith(columns.TEST) for name in self.columns)
        return tested and all(name.startswith("train_") for name in self.metrics)

    @cached_property
    def attributes(self) -> dict[str, np.ndarray]:
        """The other columns, and the last epoch of each test curve."""
        names = sorted(filter(columns.is_attribute, self.columns))
        names += [f"{m}@{max(c)}" for m, c in self.curves.items() if is_test_metric(m)]
        return {name: self.columns[name] for name in names}

    def numeric_attribute(self, name: str) -> np.ndarray:
        """The attribute that a constraint names, or an InputError that says why it cannot serve."""
        wanted = columns.canonical(name)
        if wanted in self.not_numeric:
            raise InputError(self.not_numeric[wanted])
        if wanted not in self.attributes:
            raise self.no_such("attribute", name, self.attributes)
        return self.attributes[wanted]

    def candidates(self) -> Iterable[tuple[Hashable, ...]]:
        """What tells each row from the others."""
        names = sorted(filter(columns.names_candidate, self.columns))
        return zip(*(self.columns[name] for name in names), strict=True)

    def replicates_of(self, row: int) -> range:
        """Its rows among `replicates`."""
        return range(*np.searchsorted(self.owners, (row, row + 1))) if self.replicates else range(0)

    def every_row(self) -> "Table":
        """With the replicates below, as a file holds them."""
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

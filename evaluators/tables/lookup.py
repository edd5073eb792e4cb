"""Replay a table's trainings, for one search's objectives."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evaluators.errors import InputError
from evaluators.job import is_test_metric
from evaluators.tables import columns
from evaluators.tables.table import Table


@dataclass(frozen=True)
class Run:
    """A run is what a training job would have reported."""

    metrics: dict[int, dict[str, float]]
    reached: int
    seconds: float
    failed: bool
    """If true, the training failed at epoch `reached`, which `metrics` then lacks."""


class Lookup:
    """A lookup makes a table serve as an evaluator. It reports no test curve.

    Args:
        table: The recorded trainings.
        objectives: The metric or metrics that the search follows. Of several, some may be
            attributes.
        resumable: Whether a training may go on from an earlier epoch, or starts again each time.
        is_resumed: Whether the search has begun. Only a new one is refused a test score as its
            objective.
    """

    def __init__(
        self,
        table: Table,
        objectives: str | Sequence[str],
        resumable: bool,
        is_resumed: bool = False,
    ) -> None:
        names = [objectives] if isinstance(objectives, str) else list(objectives)
        if not is_resumed:
            _refuse_test_scores(table, names)
        self.known = _known_objectives(table, names)
        """These objectives are attributes. They are spelt as the user spelt them."""
        reported = {_searched_metric(table, n): n for n in names if n not in self.known}
        searched, *self._others = reported
        self.metric = reported[searched]
        """This is the first objective that training reports. Its columns are the epochs."""
        self.table = table
        self._resumable = resumable
        self._curve = table.curves[searched]
        # Objectives are reported as the user spelt them.
        self._names = {reported.get(name, name): name for name in (*table.metrics, *reported)}
        self._searched = searched
        self.epochs = tuple(self._curve)
        self._seconds = _seconds_by_epoch(table, self.epochs)
        self._mean_seconds = {epoch: float(s.mean()) for epoch, s in self._seconds.items()}
        self.unit_seconds = self._mean_seconds[self.epochs[-1]]
        self._check_usable(searched)
        self._proxy_seconds = np.nan_to_num(
            table.columns.get(columns.PROXY_SECONDS, np.zeros(len(table))), posinf=0.0
        )
        self.has_proxies = bool(table.proxies)
        self.mean_proxy_seconds = float(self._proxy_seconds.mean())

    def seconds(self, row: int, from_epoch: int, to_epoch: int) -> float:
        """Return the time between two epochs, or from scratch if runs cannot be resumed."""
        start = self._seconds[from_epoch][row] if self._resumable else 0.0
        return max(0.0, float(self._seconds[to_epoch][row] - start))

    def mean_seconds(self, epoch: int) -> float:
        return self._mean_seconds[epoch]

    def train(self, row: int, from_epoch: int, to_epoch: int, replicate: int = 0) -> Run:
        """Replay a training. A replicate takes as long as the first. Past the last, they recur."""
        table, at, further = self.table, row, self.table.replicates_of(row)
        if table.replicates and (number := replicate % (1 + len(further))):
            table, at = table.replicates, further[number - 1]
        curves = {spelt: table.curves[name] for spelt, name in self._names.items()}
        first = from_epoch + 1 if self._resumable else to_epoch
        metrics: dict[int, dict[str, float]] = {}
        for epoch in (epoch for epoch in self.epochs if first <= epoch <= to_epoch):
            needed = [self._searched, *(self._others if epoch == self.epochs[-1] else ())]
            if not all(math.isfinite(table.curves[name][epoch][at]) for name in needed):
                return Run(metrics, epoch, self.seconds(row, from_epoch, epoch), failed=True)
            reported = {name: c[epoch] for name, c in curves.items() if epoch in c}
            metrics[epoch] = _finite(reported, at)
        return Run(metrics, to_epoch, self.seconds(row, from_epoch, to_epoch), failed=False)

    def scores(self, row: int) -> tuple[dict[str, float], float]:
        """Return the row's finite proxy scores, and the seconds that all of them took."""
        return _finite(self.table.proxies, row), float(self._proxy_seconds[row])

    def attributes(self, row: int) -> dict[str, float]:
        spelt = {columns.canonical(name): name for name in self.known}
        attributes = {spelt.get(name, name): v for name, v in self.table.attributes.items()}
        return _finite({name: v for name, v in attributes.items() if v.dtype == float}, row)

    def finals(self) -> np.ndarray:
        return self._curve[self.epochs[-1]]

    @cached_property
    def digest(self) -> str:
        """This hashes the candidates with their results and times, in whatever order and format."""
        keys = [repr(candidate) for candidate in self.table.candidates()]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        digest = hashlib.sha256(repr((list(self.table.genes), self.epochs)).encode())
        digest.update("\n".join(keys[row] for row in order).encode())
        recorded = self.table.curves.get(columns.SECONDS, {})
        arrays = [values[order] for values in (*self._curve.values(), *recorded.values())]
        finals = {name: self.table.curves[name][self.epochs[-1]] for name in self._others}
        arrays += [values[order] for _, values in sorted((finals | self.known).items())]
        if more := self.table.replicates:
            owners = np.argsort(order)[self.table.owners]
            order = np.argsort(owners, kind="stable")
            arrays += [v[order] for v in (owners, *more.curves[self._searched].values())]
        for values in arrays:
            # One bit pattern for every failure, and for both zeros.
            digest.update(np.where(np.isfinite(values), values + 0.0, np.inf).tobytes())
        return digest.hexdigest()

    def _check_usable(self, metric: str) -> None:
        source, last = self.table.source, self.epochs[-1]
        if not np.isfinite(self.finals()).any():
            raise InputError(f"{source}: column '{metric}@{last}' has no value. Remove or fill it.")
        for name in self._others:
            if not np.isfinite(self.table.curves[name].get(last, math.nan)).any():
                raise InputError(
                    f"{source} has no value of the objective {name} at the last epoch of {metric}. "
                    f"Give it a column '{name}@{last}'."
                )
        if self.unit_seconds <= 0:
            raise InputError(f"{source}: every training time is 0. Remove the 'seconds@' columns.")
        first = self.epochs[0]
        if self._resumable and first < last and self.unit_seconds <= self._mean_seconds[first]:
            raise InputError(
                f"{source}: epoch {last} is reached no later than epoch {first}. A 'seconds@' "
                "column is the time from scratch, not that of one epoch: add them up."
            )


def _finite(arrays: Mapping[str, np.ndarray], row: int) -> dict[str, float]:
    return {name: value for name, a in arrays.items() if math.isfinite(value := float(a[row]))}


def _refuse_test_scores(table: Table, names: Sequence[str]) -> None:
    for spelt in names:
        name = columns.canonical(spelt)
        if table.has_only_test_scores and name not in (*table.metrics, *table.attributes):
            raise InputError(
                f"{table.source} has only test scores, which a search must not select on. Join it "
                "to a table with validation scores: `evoladder import ... --join TABLE`. If they "
                "are validation scores, rename their columns."
            )
        if is_test_metric(name):
            raise InputError(
                f"A search must not select on the test score {spelt!r}. If it is none, rename its "
                f"columns. {table.source} has: {', '.join(table.metrics)}."
            )


def _known_objectives(table: Table, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the objectives that are attributes. A lone objective is always a reported metric."""
    if len(names) == 1:
        return {}
    spellings = {columns.canonical(name): name for name in names}
    if len(spellings) < len(names):
        raise InputError(f"Two of the objectives {', '.join(names)} name the same column.")
    known = {}
    for name, spelt in spellings.items():
        if name in table.curves:
            continue
        if name not in table.attributes:
            raise table.no_such("metric or attribute", spelt, [*table.metrics, *table.attributes])
        known[spelt] = table.numeric_attribute(spelt)
    if len(known) == len(names):
        raise InputError(
            f"{table.source}: every objective is an attribute, so there is nothing to train for. "
            f"Rename a column that training reports, as in '{names[0]}@<epochs trained>'."
        )
    return known


def _searched_metric(table: Table, metric: str) -> str:
    name = columns.canonical(metric)
    if name in table.curves and name != columns.SECONDS:
        return name
    if name in table.attributes:
        raise InputError(
            f"{table.source}: column {name!r} names no epoch. Rename it '{name}@<epochs trained>', "
            f"or '{name}@1' if there are none."
        )
    raise table.no_such("metric", metric, table.metrics)


def _seconds_by_epoch(table: Table, epochs: tuple[int, ...]) -> dict[int, np.ndarray]:
    """Give times from scratch. A gap is filled at the row's last pace, or else at the mean pace."""
    recorded = table.curves.get(columns.SECONDS, {})
    pace = np.full(len(table), np.nan)
    for epoch, seconds in recorded.items():
        np.copyto(pace, seconds / epoch, where=np.isfinite(seconds))
    timed = np.isfinite(pace)
    pace[~timed] = pace[timed].mean() if timed.any() else 1 / epochs[-1]
    filled = {epoch: pace * epoch for epoch in (0, *epochs)}
    for epoch in recorded.keys() & filled.keys():
        np.copyto(filled[epoch], recorded[epoch], where=np.isfinite(recorded[epoch]))
    return filled

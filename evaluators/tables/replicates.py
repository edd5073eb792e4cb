"""Rows that share a candidate are its trainings with several seeds."""

import hashlib
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from evaluators.metric_names import is_test_metric
from evaluators.tables import columns
from evaluators.tables.table import Table

_SEEDS = ("seed", "fold", "replicate")
_OF_ONE_RUN = re.compile(
    r"seed|fold|rep(l|e)|run|trial|stat(e|us)|pruned|random|host|node|worker|date"
)
_RECURRENCES = 3
"""How often, on average, the values of a column recur before it looks like a setting."""


def grouped(table: Table) -> Table:
    """One row a candidate, in the order of their first mention, with the others as replicates."""
    rows_of: dict[Hashable, list[int]] = {}
    for row, candidate in enumerate(table.candidates()):
        rows_of.setdefault(candidate, []).append(row)
    if len(rows_of) == len(table):
        return table
    groups = _ordered(table, list(rows_of.values()))
    firsts = np.array([rows[0] for rows in groups])
    further = np.array([row for rows in groups for row in rows[1:]], dtype=int)
    owners = np.repeat(np.arange(len(groups)), [len(rows) - 1 for rows in groups])
    cells = {name: values[firsts] for name, values in table.columns.items()}
    for name, values in table.columns.items():
        if values.dtype == float and not columns.at_epoch(name):
            # A size or a proxy may be written beside one of the seeds only.
            gaps = np.isnan(cells[name][owners]) & ~np.isnan(values[further])
            cells[name][owners[gaps]] = values[further[gaps]]
    notes = list(table.notes)
    if copies := len(table) - len(groups) - len(further):
        notes.append(f"Rows that repeat an earlier one's results count once: {copies:,}.")
    if not len(further):
        return replace(table, columns=cells, notes=notes)
    notes.append(
        f"Candidates with several results: {len(np.unique(owners)):,}. A training gives one of "
        "them, and the others serve as replicates."
    )
    replicates = Table({name: values[further] for name, values in table.columns.items()})
    return replace(table, columns=cells, notes=notes, replicates=replicates, owners=owners)


def doubts_on_replicates(table: Table) -> Iterator[str]:
    """Rows of one candidate may instead be of several, if a setting's column lacks its `gene:`."""
    if table.replicates is None or any(name in table.columns for name in _SEEDS):
        return
    for name in filter(columns.is_attribute, table.columns):
        firsts, further = table.columns[name], table.replicates.columns[name]
        if _OF_ONE_RUN.search(name) or is_test_metric(name):
            continue
        pairs = zip(firsts[table.owners].tolist(), further.tolist(), strict=True)
        known = [pair for pair in pairs if all(v is not None and v == v for v in pair)]
        values = {value for pair in known for value in pair}
        differing = sum(first != other for first, other in known)
        recurs = _RECURRENCES * len(values) <= len(firsts) + len(further)
        if recurs and 3 * differing >= len(further):
            yield (
                f"{table.source}: rows of one candidate differ in column {name!r}, which looks "
                f"like a setting. If it is one, name it '{columns.GENE}{name}'. If they are "
                "trainings of the same candidate, number them in a column 'replicate' or 'seed'."
            )


def _ordered(table: Table, groups: list[list[int]]) -> list[list[int]]:
    """Without copies. The fullest curve is first, and a hash settles the rest.

    So neither the file's order nor its being sorted by luck decides what a search sees.
    """
    results = [
        values
        for metric, curve in table.curves.items()
        for values in curve.values()
        if metric != columns.SECONDS
    ]
    repeated = np.array([row for rows in groups if len(rows) > 1 for row in rows])
    figures = _side_by_side(results, repeated)
    times = _side_by_side(list(table.curves.get(columns.SECONDS, {}).values()), repeated)
    seeds = [table.columns[name] for name in _SEEDS if name in table.columns]
    identity, rank = {}, {}
    for row, own, seconds in zip(repeated.tolist(), figures, times, strict=True):
        seed = repr([values[row : row + 1].tolist() for values in seeds]).encode()
        identity[row] = hashlib.sha256(own.tobytes() + seed).digest()
        rank[row] = (int(np.isinf(own).sum()), identity[row], seconds.tolist())

    def distinct(rows: list[int]) -> list[int]:
        kept: dict[bytes, int] = {}
        for row in sorted(rows, key=rank.__getitem__):
            kept.setdefault(identity[row], row)
        return list(kept.values())

    return [distinct(rows) if len(rows) > 1 else rows for rows in groups]


def _side_by_side(arrays: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """With one bit pattern for every failure, and for both zeros."""
    values = np.array([array[rows] for array in arrays]).reshape(len(arrays), len(rows)).T
    return np.where(np.isfinite(values), values + 0.0, np.inf)

"""Make one row a candidate out of a file's trials, which may be unfinished or repeated.

A tuner's export says how each trial ended, and the last value of one that was cut short is no full
result. Rows that share a candidate are its trainings with several seeds.
"""

import hashlib
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from evaluators.errors import InputError
from evaluators.job import is_test_metric
from evaluators.tables import columns
from evaluators.tables.table import Table

_STATE_COLUMNS = ("state", "status", "trial_state", "trial_status", "run_state", "run_status")
_FLAG_COLUMNS = ("pruned", "is_pruned", "was_pruned")
_FAILED = {"fail", "failed", "failure", "error", "errored", "crashed", "diverged"}
_CUT_SHORT = {
    *("pruned", "stopped", "earlystopped", "stoppedearly", "killed", "cancelled", "canceled"),
    *("aborted", "abandoned", "interrupted", "preempted", "timeout"),
    *("running", "inprogress", "paused", "stopping", "waiting", "pending", "scheduled"),
}

_SEEDS = ("seed", "fold", "replicate")
_OF_ONE_RUN = re.compile(
    r"seed|fold|rep(l|e)|run|trial|stat(e|us)|pruned|random|host|node|worker|date"
)
_RECURRENCES = 3
"""A column looks like a setting if its values recur this often, on average."""


def without_partial_results(table: Table) -> Table:
    """Empty the last epoch of each trial that was cut short or failed.

    One that was cut short is left out if it has no earlier epoch. Any unfinished trial is left out
    if another trial of its candidate finished.
    """
    failed, cut_short, names = _endings(table)
    unfinished = failed | cut_short
    if not unfinished.any():
        return table
    cells, has_a_value = dict(table.columns), np.zeros(len(table), bool)
    for metric, curve in table.curves.items():
        *earlier, last = curve
        blank = cut_short if metric == columns.SECONDS else unfinished
        cells[f"{metric}@{last}"] = np.where(blank, np.nan, curve[last])
        for epoch in earlier if metric != columns.SECONDS else ():
            has_a_value |= np.isfinite(curve[epoch])
    candidates = list(table.candidates())
    finished = {candidates[row] for row in np.flatnonzero(~unfinished).tolist()}
    where = " and ".join(map(repr, names))
    if not finished:
        raise InputError(
            f"{table.source}: by column {where}, no trial ran to its end. If their last values "
            "are full results after all, remove that column."
        )
    is_retried = np.array([candidate in finished for candidate in candidates])
    kept = ~unfinished | (~is_retried & (failed | has_a_value))
    note = (
        f"By column {where}, {unfinished.sum():,} of {len(table):,} trials were cut short or "
        f"failed, so their last values do not count. Left out altogether: {(~kept).sum():,}."
    )
    cells = {name: values[kept] for name, values in cells.items()}
    return replace(table, columns=cells, notes=[*table.notes, note])


def _endings(table: Table) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the rows that failed, the rows that were cut short, and the columns that say so."""
    failed, cut_short, names = np.zeros(len(table), bool), np.zeros(len(table), bool), []
    for name in (*_STATE_COLUMNS, *_FLAG_COLUMNS):
        if name not in table.columns:
            continue
        texts, places = np.unique(table.columns[name].astype(str), return_inverse=True)
        if name in _FLAG_COLUMNS:
            words = ["pruned" * (text.lower() in ("true", "yes", "1.0")) for text in texts]
        else:  # as in TrialState.PRUNED and early_stopped
            words = ["".join(filter(str.isalpha, t.rpartition(".")[2].lower())) for t in texts]
        failed |= np.array([word in _FAILED for word in words])[places]
        cut_short |= np.array([word in _CUT_SHORT for word in words])[places]
        names += [name] * bool((_FAILED | _CUT_SHORT).intersection(words))
    return failed, cut_short, names


def grouped(table: Table) -> Table:
    """Keep one row for each candidate, in order of first mention. The others are replicates."""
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
    """Name the columns that look like genes without their `gene:`, so that candidates merge."""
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
    """Order each candidate's rows, and drop copies. The fullest curve is first, then a hash rules.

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
    """Stack the rows' values, with one bit pattern for every failure and one for both zeros."""
    values = np.array([array[rows] for array in arrays]).reshape(len(arrays), len(rows)).T
    return np.where(np.isfinite(values), values + 0.0, np.inf)

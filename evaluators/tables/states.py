"""A tuner's export says how each trial ended. The last value of one cut short is no full result."""

from dataclasses import replace

import numpy as np

from evaluators.errors import InputError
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


def without_partial_results(table: Table) -> Table:
    """Such a trial keeps its earlier epochs. It goes if it has none, or if another finished."""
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
    """The rows that failed, those cut short, and the columns that say so."""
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

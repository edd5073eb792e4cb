"""A table as a source: one in our format, or the CSV file of an Optuna study's trials."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.errors import InputError
from evaluators.tables import Table, columns
from evaluators.tables.reader import read_trials
from evo.config.sections import SourceSettings
from evo.core.earlier_search import EarlierSearch
from evo.core.objectives import Objectives
from evo.warm_start.metrics import chosen_metric, direction_of
from evo.warm_start.trials import Trials, stages

_VALUE = re.compile(r"values?(?:_(\d+)|_(.+))?")
_REPORT = re.compile(r"intermediate_values_(\d+)")
_STATES = ("COMPLETE", "PRUNED", "FAIL", "RUNNING", "WAITING")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,'\u2019\s])\d{3}((?P=mark)\d{3})*(\.\d+)?")


def read_table_source(path: Path, given: SourceSettings, ours: Objectives) -> EarlierSearch:
    table = read_trials(path)
    results = (_of_our_format if table.curves else _of_optuna)(table, given, ours)
    return Trials(given.path, results, _configs(table)).source()


def _configs(table: Table) -> Callable[[int], dict[str, Any]]:
    genes = table.genes | ({columns.ARCH: table.archs} if table.archs else {})
    genes = {name: _without_separators(cells) for name, cells in genes.items()}
    return lambda row: {name: cells[row] for name, cells in genes.items() if cells[row] is not None}


def _without_separators(cells: list[Any]) -> list[Any]:
    """A spreadsheet saves 1024 as "1,024". A choice that is spelt so still matches the number."""
    texts = {cell for cell in cells if isinstance(cell, str)}
    grouped = {text: found["mark"] for text in texts if (found := _THOUSANDS.fullmatch(text))}
    if not grouped:
        return cells
    try:
        numbers = {text: float(text.replace(grouped.get(text, " "), "")) for text in texts}
    except ValueError:
        return cells
    numbers = {text: int(n) if n.is_integer() else n for text, n in numbers.items()}
    return [numbers.get(cell, cell) for cell in cells]


def _of_our_format(table: Table, given: SourceSettings, ours: Objectives) -> np.ndarray:
    offered = [name for name in table.metrics if not ours.is_secret(name)]
    validated = [name for name in offered if not name.startswith("train_")] or offered
    metric = chosen_metric(given, ours, offered)
    if metric is None and len(validated) != 1:
        raise _which_metric(given, validated)
    metric = metric or validated[0]
    curve, goal = table.curves[metric], Objectives(metric, direction_of(given, ours, metric))
    results = goal.goodness(np.column_stack([curve[epoch] for epoch in stages(curve)]))
    known = np.isfinite(results)
    if ours.score == "best":
        results = np.fmax.accumulate(np.where(known, results, np.nan), axis=1)
    # A run with no result from some epoch on has failed there, or was stopped.
    has_ended = ~np.logical_or.accumulate(known[:, ::-1], axis=1)[:, ::-1]
    return np.where(has_ended, -np.inf, np.where(known, results, np.nan))


def _of_optuna(table: Table, given: SourceSettings, ours: Objectives) -> np.ndarray:
    offered = {
        found[2] or name: name for name in table.columns if (found := _VALUE.fullmatch(name))
    }
    own = list(offered)
    offered |= {name: name for name in table.columns if name.startswith("user_attrs_")}
    if not offered:
        raise InputError(
            "it has no results: neither columns such as 'val_loss@10', nor Optuna's 'value'."
        )
    metric = chosen_metric(given, ours, offered)
    # Unnamed objectives are in the order returned, but named ones need not be.
    if metric is None and not (len(own) == 1 or "values_0" in own):
        raise _which_metric(given, list(offered))
    metric = metric or min(own)
    values = table.numeric_attribute(offered[metric])
    states = _states(table)
    complete, pruned = states == "COMPLETE", states == "PRUNED"
    reports = {int(found[1]): n for n in table.columns if (found := _REPORT.fullmatch(n))}
    goal = Objectives(metric, direction_of(given, ours, metric))
    finals = np.where(complete, values, np.nan)
    if reports and not metric.startswith("user_attrs_"):
        early = [table.numeric_attribute(reports[step]) for step in stages(reports)]
    else:
        # A pruned trial's value is of a step that is not given: it can only rank below the rest.
        early = [np.where(complete | pruned, values, np.nan)]
        finals = np.where(pruned, np.inf, finals)
    return goal.goodness(np.column_stack([*early, finals]))


def _states(table: Table) -> np.ndarray:
    cells = table.columns.get("state", ["COMPLETE"] * len(table))
    states = [str(cell).upper().removeprefix("TRIALSTATE.") for cell in cells]
    for cell, state in zip(cells, states, strict=True):
        if state not in _STATES:
            raise InputError(
                f"its column 'state' has {cell!r:.40}, which is none of {', '.join(_STATES)}. "
                "Correct the cell, or remove the column if every trial is complete."
            )
    return np.array(states)


def _which_metric(given: SourceSettings, offered: list[str]) -> InputError:
    if not offered:
        return InputError("it has only test metrics, on which a search may not select.")
    return InputError(
        f"it has the metrics {', '.join(offered)}, and none is this search's. Name one, as in "
        f'{{ path = "{given.path}", metric = "{offered[0]}" }}.'
    )

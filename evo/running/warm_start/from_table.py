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
from evo.core.objectives import Direction, Objectives
from evo.core.source import Source
from evo.running.warm_start.metrics import chosen_metric, direction_of
from evo.running.warm_start.trials import Trials, stages
from fidelity.scores import rank_correlation

_VALUE = re.compile(r"values?(?:_(\d+)|_(.+))?")
_REPORT = re.compile(r"intermediate_values_(\d+)")
_CLEAR_TREND = 2.0
"""In standard errors of a rank correlation."""


def read_table_source(path: Path, given: SourceSettings, ours: Objectives) -> Source:
    table = read_trials(path)
    results = (_of_our_format if table.curves else _of_optuna)(table, given, ours)
    return Trials(given.path, results, _configs(table)).source()


def _configs(table: Table) -> Callable[[int], dict[str, Any]]:
    genes = table.genes | ({columns.ARCH: table.archs} if table.archs else {})
    return lambda row: {name: cells[row] for name, cells in genes.items() if cells[row] is not None}


def _of_our_format(table: Table, given: SourceSettings, ours: Objectives) -> np.ndarray:
    validated = [name for name in table.metrics if not name.startswith("train_")] or table.metrics
    metric = chosen_metric(given, ours, table.metrics)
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
    offered |= {name: name for name in table.columns if name.startswith("user_attrs_")}
    if not offered:
        raise InputError(
            "it has no results: neither columns such as 'val_loss@10', nor Optuna's 'value'."
        )
    metric = chosen_metric(given, ours, offered) or next(iter(offered))
    values = table.numeric_attribute(offered[metric])
    states = np.char.upper(table.columns.get("state", np.full(len(table), "COMPLETE")).astype(str))
    complete, pruned = np.char.endswith(states, "COMPLETE"), np.char.endswith(states, "PRUNED")
    reports = {int(found[1]): n for n in table.columns if (found := _REPORT.fullmatch(n))}
    by_its_trials = _shown_direction(table, values, complete, pruned)
    goal = Objectives(metric, direction_of(given, ours, metric, by_its_trials))
    finals = np.where(complete, values, np.nan)
    if reports and not metric.startswith("user_attrs_"):
        early = [table.numeric_attribute(reports[step]) for step in stages(reports)]
    else:
        # A pruned trial's value is of a step that is not given: it can only rank below the rest.
        early = [np.where(complete | pruned, values, np.nan)]
        finals = np.where(pruned, np.inf, finals)
    return goal.goodness(np.column_stack([*early, finals]))


def _shown_direction(
    table: Table, values: np.ndarray, complete: np.ndarray, pruned: np.ndarray
) -> Direction | None:
    """Complete trials beat pruned ones, and a sampler's later trials beat its first."""
    order = table.numeric_attribute("number") if "number" in table.columns else None
    merit = np.where(complete, 1.0, np.where(pruned, 0.0, np.nan))
    for expected in (
        merit,
        np.where(complete, np.arange(len(table)) if order is None else order, np.nan),
    ):
        count = np.isfinite(expected + values).sum()
        if abs(trend := rank_correlation(expected, values) * np.sqrt(count)) > _CLEAR_TREND:
            return "maximize" if trend > 0 else "minimize"
    return None


def _which_metric(given: SourceSettings, offered: list[str]) -> InputError:
    if not offered:
        return InputError("it has only test metrics, on which a search may not select.")
    return InputError(
        f"it has the metrics {', '.join(offered)}, and none is this search's. Name one, as in "
        f'{{ path = "{given.path}", metric = "{offered[0]}" }}.'
    )

"""Read an earlier search from disk.

It is one of our run directories, Optuna's SQLite file, a table, or the CSV file of Optuna's trials.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.tables import Table, columns
from evo.config.sections import MOST_SOURCES, SourceSettings
from evo.core.history import EarlierSearch
from evo.core.objectives import Objectives
from evo.store import queries
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.optuna_file import OptunaStudy, optuna_studies
from evo.store.settings import read_stored
from evo.warm_start.trials import UNNAMED, Trials, chosen_metric, direction_of, stages

FEWEST_TRIALS = 2

_SQLITE = b"SQLite format 3"
_OPTUNA_JOURNAL = b'{"op_code"'
_PICKLE = b"\x80"
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib", ".dill", ".z"}
_TO_SQLITE = (
    'optuna.copy_study(from_study_name=..., from_storage=..., to_storage="sqlite:///old.db")'
)

_VALUE = re.compile(r"values?(?:_(\d+)|_(.+))?")
_REPORT = re.compile(r"intermediate_values_(\d+)")
_STATES = ("COMPLETE", "PRUNED", "FAIL", "RUNNING", "WAITING")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,'\u2019\s])\d{3}((?P=mark)\d{3})*(\.\d+)?")


def read_sources(given: SourceSettings, folder: Path, ours: Objectives) -> list[EarlierSearch]:
    """Read one entry of `warm_start`, whose content tells its kind.

    Args:
        given: The entry. Optuna's file may hold several searches.
        folder: The folder from which its path leads.
        ours: The objectives of the new search.
    """
    try:
        found = [s for s in _read(given, folder, ours) if s.trials >= FEWEST_TRIALS]
        if not found:
            raise InputError(f"it has fewer than {FEWEST_TRIALS} results, so it ranks nothing.")
    except InputError as error:
        raise InputError(f"search.warm_start, {given.path}: {error}") from None
    # One file may be given once for each of its metrics.
    return [replace(s, name=f"{s.name}: {given.metric}") if given.metric else s for s in found]


def _read(given: SourceSettings, folder: Path, ours: Objectives) -> list[EarlierSearch]:
    path = given.location(folder)
    if "://" in given.path.removeprefix("sqlite:///"):
        raise InputError(f"only files are read. Copy a study into one with {_TO_SQLITE}.")
    try:
        start = b"" if path.is_dir() else _start_of(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    run = RunDirectory.at(path if path.is_dir() else path.parent)
    is_run = path.is_dir() or (run.database == path.resolve() and run.checkpoints.is_dir())
    if start.startswith(_SQLITE) and not is_run:
        return _read_studies(path, given, ours, MOST_SOURCES)
    if given.study is not None:
        raise InputError("it is not Optuna's SQLite file, so it has no study to choose.")
    if is_run:
        return [_read_run(run, given, ours)]
    if start.startswith(_OPTUNA_JOURNAL):
        raise InputError(f"it is Optuna's journal. Copy a study out of it with {_TO_SQLITE}.")
    if start.startswith(_PICKLE) or _PICKLE_SUFFIXES.intersection(path.suffixes):
        raise InputError(
            "it is a pickle, which is never opened here, as that could run code. If it holds an "
            'Optuna study, load it yourself, call study.trials_dataframe().to_csv("trials.csv"), '
            "and give that file with the study's direction."
        )
    return [_read_table(path, given, ours)]


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_SQLITE))


def _read_run(directory: RunDirectory, given: SourceSettings, ours: Objectives) -> EarlierSearch:
    """Read one of our run directories. It may be running, or of an earlier release."""
    with snapshot(directory) as db:
        stored = read_stored(db)
        goal = _goal(given, ours, stored.objectives, queries.metric_names(db))
        curves, endings = queries.curves(db, goal.metric), queries.endings(db)
        rungs, candidates = stored.identity.rungs, sorted(endings)
        results = np.full((len(candidates), len(rungs)), np.nan)
        for row, candidate in zip(results, candidates, strict=True):
            curve, (epoch, converged, failed) = curves.get(candidate, {}), endings[candidate]
            for level, rung in enumerate(rungs):
                if rung <= epoch or converged:
                    scored = goal.scored_epoch(curve, min(rung, epoch))
                    row[level] = goal.goodness(curve.get(scored, math.nan))
                elif failed:
                    row[level] = -math.inf
                    break
        return Trials(
            given.path, results, lambda at: queries.config_of(db, candidates[at])
        ).source()


def _goal(given: SourceSettings, ours: Objectives, its: Objectives, seen: list[str]) -> Objectives:
    """Choose this search's metric if the earlier one recorded it, though it went by another."""
    metric = chosen_metric(given, ours, [name for name in seen if not its.is_secret(name)])
    # Two searches' unnamed metrics need not be the same thing.
    is_ours = metric == ours.metric != UNNAMED
    if metric is None or (metric in (its.metric, UNNAMED) and not is_ours):
        return replace(its, direction=given.direction or its.direction)
    direction = direction_of(given, ours, metric, its.directions.get(metric))
    return Objectives(metric, direction, ours.score)


def _read_studies(
    path: Path, given: SourceSettings, ours: Objectives, most: int
) -> list[EarlierSearch]:
    with optuna_studies(path) as studies:
        names = [study.name for study in studies]
        chosen = [study for study in studies if given.study in (None, study.name)]
        listed = f"It has: {', '.join(names[:most]) or 'none'}{', ...' * (len(names) > most)}."
        if given.study is not None and not chosen:
            hint = did_you_mean(given.study, names)
            raise InputError(f"it has no study {given.study!r}.{hint} {listed}")
        if len(chosen) > most:
            raise InputError(
                f"it has {len(chosen):,} studies, and a search takes {most} sources. Name each "
                f'that you want, as in {{ path = "{given.path}", study = "{names[0]}" }}. {listed}'
            )
        return [
            _of_study(
                study, f"{given.path} ({study.name})" if studies[1:] else given.path, given, ours
            )
            for study in chosen
        ]


def _of_study(
    study: OptunaStudy, name: str, given: SourceSettings, ours: Objectives
) -> EarlierSearch:
    directions, trials = study.objectives(), study.trials()
    metric = chosen_metric(given, ours, directions) or next(iter(directions))
    steps = stages(step for span in study.spans() for step in span)
    by_stage = [*map(study.reports, steps), study.finals(list(directions).index(metric))]
    values = np.array([[stage.get(trial, math.nan) for trial in trials] for stage in by_stage]).T
    sign = 1 if (given.direction or directions[metric]) == "maximize" else -1
    return Trials(name, sign * values, lambda row: study.params(trials[row])).source()


def _read_table(path: Path, given: SourceSettings, ours: Objectives) -> EarlierSearch:
    table = _read_trials(path)
    results = (_of_our_format if table.curves else _of_optuna)(table, given, ours)
    return Trials(given.path, results, _configs(table)).source()


def _read_trials(path: Path) -> Table:
    """Read a table of ours, or an Optuna study's trials as CSV, which have no `curves`."""
    # Arrow takes a moment to load, which the other kinds of source should not pay.
    from evaluators.tables.cells import to_table, to_trials
    from evaluators.tables.formats import read_sheet

    sheet = read_sheet(path, gene_prefix="params_")
    table = to_table(sheet) if any(map(columns.at_epoch, sheet.columns)) else to_trials(sheet)
    if table.doubts:
        raise InputError("\n".join(table.doubts))
    return table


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
    offered = [n for n in table.curves if n != columns.SECONDS and not ours.is_secret(n)]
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

"""A search as an Optuna study, for Optuna's own plots and dashboard. This imports Optuna."""

import errno
import json
import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from evo.core.candidate import Candidate
from evo.reports.page.diagrams import traits
from evo.reports.record import Record, read_record
from evo.store.directory import RunDirectory


def as_study(directory: RunDirectory, storage: Any = None) -> optuna.Study:
    """Carry out `Run.to_optuna`."""
    record = read_record(directory)
    directions = record.history.objectives.directions
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(
            storage=storage, study_name=directory.path.name, directions=list(directions.values())
        )
    finally:
        optuna.logging.set_verbosity(level)
    # `set_metric_names` does just this, with a warning that it is experimental.
    study._storage.set_study_system_attr(study._study_id, "study:metric_names", list(directions))
    ended = datetime.fromtimestamp(directory.database.stat().st_mtime)
    study.add_trials(_trials(record, ended - timedelta(seconds=record.settings.clock)))
    return study


def write_study(directory: RunDirectory, file: Path) -> None:
    """Write Optuna's SQLite storage. It commits often, so the study is first made in memory."""
    with closing(sqlite3.connect(":memory:")) as memory, closing(sqlite3.connect(file)) as copy:
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: memory})
        as_study(directory, storage)
        try:
            memory.backup(copy)
        except sqlite3.OperationalError as error:
            raise OSError(errno.EIO, str(error)) from None
        finally:
            storage.engine.dispose()


def _trials(record: Record, began: datetime) -> Iterator[FrozenTrial]:
    objectives = record.history.objectives
    tried = [c for c in record.history.candidates if c.attempts]
    params = [{n: _storable(v) for n, v in traits(record, c).items()} for c in tried]
    distributions = {
        name: _distribution([own[name] for own in params if name in own], record.gene_table(name))
        for name in dict.fromkeys(name for own in params for name in own)
    }
    has_limits = any(not candidate.feasible for candidate in tried)
    for candidate, own in zip(tried, params, strict=True):
        values = list(objectives.values_of(candidate).values())
        state = _state(candidate, has_values=len(values) == len(objectives.names))
        curve = {} if objectives.are_several else candidate.curves.get(objectives.metric, {})
        trial = optuna.trial.create_trial(
            state=state,
            values=values if state == TrialState.COMPLETE else None,
            params=own,
            distributions={name: distributions[name] for name in own},
            user_attrs=_attributes(candidate),
            constraints={"ruled out": float(not candidate.feasible)} if has_limits else None,
            intermediate_values=dict(curve),
        )
        first, last = candidate.attempts[0].row, candidate.attempts[-1].row
        trial.datetime_start = began + timedelta(seconds=first.started_s)
        if state.is_finished():
            trial.datetime_complete = began + timedelta(seconds=last.started_s + last.seconds)
        yield trial


def _state(candidate: Candidate, has_values: bool) -> TrialState:
    if candidate.full and has_values:
        return TrialState.COMPLETE
    if candidate.state == "running":
        return TrialState.RUNNING
    return TrialState.FAIL if candidate.failed else TrialState.PRUNED


def _attributes(candidate: Candidate) -> dict[str, Any]:
    figures = {**candidate.attributes, **(candidate.outcome.metrics if candidate.outcome else {})}
    finite = {name: value for name, value in figures.items() if math.isfinite(value)}
    return finite | {"candidate": candidate.id, "key": candidate.key, "state": candidate.state}


def _storable(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _distribution(seen: Sequence[Any], gene: Mapping[str, Any]) -> BaseDistribution:
    """Make the gene's own, widened to the values that an earlier space had."""
    if "choices" in gene or not all(type(value) in (int, float) for value in seen):
        choices = {json.dumps(v): v for v in (*map(_storable, gene.get("choices", ())), *seen)}
        return CategoricalDistribution(list(choices.values()))
    ends = [*seen, *(gene[end] for end in ("low", "high") if end in gene)]
    low, high = min(ends), max(ends)
    kind = IntDistribution if all(type(end) is int for end in ends) else FloatDistribution
    return kind(low, high, log=bool(gene.get("log")) and low > 0)

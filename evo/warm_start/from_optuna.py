"""The studies in Optuna's SQLite file as sources."""

import math
from pathlib import Path

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evo.config.sections import SourceSettings
from evo.core.earlier_search import EarlierSearch
from evo.core.objectives import Objectives
from evo.store.optuna_file import OptunaStudy, optuna_studies
from evo.warm_start.metrics import chosen_metric
from evo.warm_start.trials import Trials, stages


def read_studies(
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
            _source(
                study, f"{given.path} ({study.name})" if studies[1:] else given.path, given, ours
            )
            for study in chosen
        ]


def _source(
    study: OptunaStudy, name: str, given: SourceSettings, ours: Objectives
) -> EarlierSearch:
    directions, trials = study.objectives(), study.trials()
    metric = chosen_metric(given, ours, directions) or next(iter(directions))
    steps = stages(step for span in study.spans() for step in span)
    by_stage = [*map(study.reports, steps), study.finals(list(directions).index(metric))]
    values = np.array([[stage.get(trial, math.nan) for trial in trials] for stage in by_stage]).T
    sign = 1 if (given.direction or directions[metric]) == "maximize" else -1
    return Trials(name, sign * values, lambda row: study.params(trials[row])).source()

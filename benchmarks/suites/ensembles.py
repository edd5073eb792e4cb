"""`LadderSearchCV`'s ensemble beside the one model that Optuna finds in four times as long.

Both tune LightGBM by five-fold cross-validation, and are scored on a quarter of the rows that
neither saw. The clock is the CPU time of one core, so that a busy machine favours neither.
"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score, train_test_split

import evo
from benchmarks import markdown
from benchmarks.continuous import suggest
from benchmarks.runs import Run, Suite, Trace, Traces, tasks_in

OUR_SECONDS, OPTUNAS_SECONDS = 10, 40
SCORING = {
    "cells": "neg_log_loss",
    "ames": "neg_root_mean_squared_error",
    "bikeshare": "neg_root_mean_squared_error",
    "diamonds": "neg_root_mean_squared_error",
}
GENES: dict[str, dict[str, Any]] = {
    "n_estimators": {"low": 30, "high": 500, "log": True},
    "learning_rate": {"low": 0.01, "high": 0.3, "log": True},
    "num_leaves": {"low": 4, "high": 128, "log": True},
    "min_child_samples": {"low": 2, "high": 100, "log": True},
    "colsample_bytree": {"low": 0.3, "high": 1.0},
    "subsample": {"low": 0.5, "high": 1.0},
    "reg_lambda": {"low": 1e-3, "high": 30.0, "log": True},
}


def _parts(file: Path, seed: int) -> Sequence[np.ndarray]:
    table = pd.read_csv(file)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype("category").cat.codes
    x, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    return train_test_split(x, y, test_size=0.25, random_state=seed)


def _estimator(task: str, **genes: Any) -> Any:
    import lightgbm

    kind = lightgbm.LGBMClassifier if task == "cells" else lightgbm.LGBMRegressor
    return kind(subsample_freq=1, n_jobs=1, verbose=-1, **genes)


def _by_optuna(run: Run, x: np.ndarray, y: np.ndarray) -> tuple[list[Any], int]:
    import optuna

    def objective(trial: Any) -> float:
        model = _estimator(run.task, **suggest(trial, GENES))
        return float(cross_val_score(model, x, y, scoring=SCORING[run.task]).mean())

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=run.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    deadline = time.process_time() + OPTUNAS_SECONDS
    while time.process_time() < deadline:
        study.optimize(objective, n_trials=1)
    return [_estimator(run.task, **study.best_params).fit(x, y)], len(study.trials)


def _by_us(run: Run, x: np.ndarray, y: np.ndarray) -> tuple[list[Any], int]:
    """Return the best single model, and then the ensemble."""
    search = evo.LadderSearchCV(
        _estimator(run.task),
        GENES,
        budget=None,
        time=OUR_SECONDS,
        scoring=SCORING[run.task],
        random_state=run.seed,
        ensemble=True,
    )
    with patch("time.monotonic", time.process_time):
        search.fit(x, y)
    single = _estimator(run.task, **search.best_params_)
    return [single, search], len(search.cv_results_["params"])


class Ensembles(Suite):
    tasks = tuple(SCORING)
    set_aside = ("ames",)
    methods = ("ladder",)
    peers = ("optuna-tpe",)
    seeds = range(3)
    is_timed = True

    def files(self, task: str) -> Sequence[Path]:
        return [self.options.data / "data" / f"{task}.csv.gz"]

    def setting(self, peer: str, task: str) -> str:
        return f"optuna 5.1, {OPTUNAS_SECONDS} s"

    def search(self, run: Run) -> Trace:
        """The values are losses on the held-out rows. The seconds include the last fit."""
        x, held_x, y, held_y = _parts(self.files(run.task)[0], run.seed)
        _estimator(run.task)  # imports are not timed
        began = time.process_time()
        models, tried = (_by_optuna if self.is_peer(run.method) else _by_us)(run, x, y)
        seconds = time.process_time() - began
        for single in models[:-1]:
            single.fit(x, y)
        losses = [-get_scorer(SCORING[run.task])(model, held_x, held_y) for model in models]
        return Trace(range(len(losses)), losses, seconds, tried)

    def report(self, traces: Traces) -> Iterator[str]:
        rows = []
        for task in tasks_in(traces):
            ours, theirs = (traces.get((m, task), {}) for m in ("ladder", "optuna-tpe"))
            if not (seeds := sorted(ours.keys() & theirs.keys())):
                continue
            single, ensemble = (fmean(ours[s].values[n] for s in seeds) for n in (0, 1))
            optuna = fmean(theirs[seed].values[0] for seed in seeds)
            wins = sum(ours[seed].values[1] < theirs[seed].values[0] for seed in seeds)
            rows.append(
                [
                    task,
                    f"{optuna:.5g}",
                    markdown.bold_if(single > optuna, f"{single:.5g}"),
                    markdown.bold_if(ensemble > optuna, f"{ensemble:.5g}"),
                    f"{wins} of {len(seeds)}",
                    *(f"{fmean(side[s].seconds for s in seeds):.0f}" for side in (theirs, ours)),
                ]
            )
        yield "Mean loss on the held-out rows, and the seconds with the last fits:"
        yield markdown.table(
            [
                *("table", f"Optuna, {OPTUNAS_SECONDS} s", f"our best, {OUR_SECONDS} s"),
                *(f"our ensemble, {OUR_SECONDS} s", "seeds won", "Optuna's seconds", "ours"),
            ],
            rows,
        )

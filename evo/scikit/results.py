"""A run's reports, as the rows of `cv_results_`."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from evo.reports.run import Run
from evo.scikit.folds import FIT_ERROR, METRIC, RUNG, SAMPLES, CrossValidation, reported_name


@dataclass(frozen=True)
class Row:
    """One candidate, with one amount of the resource."""

    key: str
    amount: int
    params: dict[str, Any]
    splits: list[dict[str, Any]]
    """Each as scikit-learn's `_fit_and_score` gives it."""
    failed_fits: int


def rows_of(run: Run, folds: CrossValidation) -> list[Row]:
    """Those with less of the resource come first."""
    configs = dict(zip(run.jobs.key, run.jobs.config, strict=True))
    curves = run.curves.query("replicate == 0")
    prefix = reported_name(0, "val_")
    scorers = [n.removeprefix(prefix) for n in map(str, curves.columns) if n.startswith(prefix)]
    scorers = list(getattr(folds.scorer, "_scorers", scorers or [METRIC]))
    rows = {}
    for record in curves.to_dict("records"):
        report = {name: value for name, value in record.items() if value == value}
        key, amount = report["key"], folds.resource.at(int(report.get(RUNG, report["epoch"])))
        params = folds.parameters.of(configs[key])
        params |= {} if folds.resource.name == SAMPLES else {folds.resource.name: amount}
        splits = [_split(report, n, scorers, folds.error_score) for n in range(len(folds.splits))]
        failed = sum(reported_name(number, "failed") in report for number in range(len(splits)))
        rows[key, amount] = Row(key, amount, params, splits, failed)
    return sorted(rows.values(), key=lambda row: row.amount)


def _split(
    report: dict[Any, Any], number: int, scorers: list[str], error_score: float | str
) -> dict[str, Any]:
    missing = error_score if reported_name(number, "failed") in report else math.nan

    def value(part: str) -> Any:
        return report.get(reported_name(number, part), missing)

    return {
        "fit_time": value("fit_time"),
        "score_time": value("score_time"),
        "test_scores": {name: value(f"val_{name}") for name in scorers},
        "train_scores": {name: value(f"train_{name}") for name in scorers},
    }


def ranks(amounts: NDArray[Any], means: NDArray[Any]) -> NDArray[np.int32]:
    """A row with more of the resource comes before any with less, and one without a score last."""
    by_score = rankdata(-np.nan_to_num(means, nan=0), method="dense")
    places = np.where(np.isnan(means), np.inf, by_score - amounts * (len(means) + 1))
    return np.asarray(rankdata(places, method="min"), dtype=np.int32)


def warn_of_failures(run: Run, rows: list[Row], error_score: float | str) -> None:
    jobs = run.jobs[run.jobs.replicate == 0].drop_duplicates("key", keep="last")
    failed = jobs[jobs.status == "failed"]
    errors = dict(zip(failed.key, failed.error, strict=True))
    errors |= {row.key: run.notes(row.key).get(FIT_ERROR) for row in rows if row.failed_fits}
    if errors:
        warnings.warn(
            f"{len(errors)} of {len(jobs)} candidates failed. A fit that fails scores "
            f"{error_score}. The last error:\n{[*errors.values()][-1]}",
            FitFailedWarning,
            stacklevel=5,
        )

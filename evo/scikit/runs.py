"""Run the search behind `fit` within its budget, and turn its reports into `cv_results_`."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from evaluators.job import FOLD
from evo.api import search
from evo.config.sections import Duration
from evo.core.errors import StopSearch
from evo.core.events import EpochReported, Event, JobEnded
from evo.reports.run import Run, load
from evo.scikit.folds import FIT_ERROR, FOLDS, METRIC, RUNG, CrossValidation, reported_name


def search_within(
    folds: CrossValidation,
    /,
    folder: Path,
    budget: float | None,
    duration: float | str | None,
    callbacks: list[Callable[[Event], None]],
    **settings: Any,
) -> Run:
    """Search within the budget, though a candidate may take more than the share it is charged for.

    Whenever the uncharged fits come to half of what was left, the search goes on with less.
    """
    began, left = time.monotonic(), duration
    while True:
        meter = _BudgetMeter(folds, folder, budget)
        run = search(
            {"genes": folds.parameters.genes},
            folds,
            dir=folder,
            budget=meter.budget,
            time=left,
            callbacks=[*callbacks, meter],
            **settings,
        )
        if duration is not None:
            left = TypeAdapter(Duration).validate_python(duration) - (time.monotonic() - began)
        if not meter.has_stopped or (isinstance(left, float) and left <= 0):
            return run


class _BudgetMeter:
    def __init__(self, folds: CrossValidation, folder: Path, budget: float | None) -> None:
        self._folds, self.budget = folds, budget
        self._uncharged, self._allowed = 0.0, float("inf")
        self.has_stopped = False
        if budget is None:
            return
        spent = 0.0
        if (folder / "search.db").exists():
            run = load(folder)
            spent, earlier = run.spent, 0.0
            if spent:
                earlier = sum(self._of(row["epoch"], row) for row in run.curves.to_dict("records"))
            if earlier:  # a search without a best keeps enough for one full training
                budget = self.budget = max(budget - earlier, spent + (run.best is None))
        self._allowed = max(0.5, (budget - spent) / 2)

    def __call__(self, event: Event) -> None:
        if isinstance(event, EpochReported):
            self._uncharged += self._of(event.epoch, event.metrics)
        elif isinstance(event, JobEnded) and self._uncharged >= self._allowed:
            self.has_stopped = True
            raise StopSearch("The budget is being divided anew.")

    def _of(self, epoch: int, metrics: Mapping[Any, Any]) -> float:
        """A candidate that is refused by every fit has cost next to nothing."""
        splits = range(len(self._folds.splits))
        is_refused = all(metrics.get(reported_name(n, "failed")) == 1 for n in splits)
        rung = metrics.get(RUNG, epoch)
        return (
            (rung - epoch) / self._folds.resource.epochs if rung > epoch and not is_refused else 0
        )


@dataclass(frozen=True)
class Row:
    """A row of `cv_results_` is one candidate with one amount of the resource."""

    key: str
    amount: int
    params: dict[str, Any]
    splits: list[dict[str, Any]]
    """Each split's result is as scikit-learn's `_fit_and_score` gives it."""
    failed_fits: int
    fits: int


def rows_of(run: Run, folds: CrossValidation) -> list[Row]:
    """Return the run's rows. Those with less of the resource come first."""
    configs = dict(zip(run.jobs.key, run.jobs.config, strict=True))
    curves = run.curves.query("replicate == 0")
    is_raced = folds.resource.name == FOLDS
    prefix = f"{FOLD}val_" if is_raced else reported_name(0, "val_")
    scorers = [n.removeprefix(prefix) for n in map(str, curves.columns) if n.startswith(prefix)]
    scorers = list(getattr(folds.scorer, "_scorers", scorers or [METRIC]))
    rows = {}
    records = curves.sort_values("epoch", kind="stable") if is_raced else curves
    reports = [{str(n): v for n, v in r.items() if v == v} for r in records.to_dict("records")]
    for report in _by_candidate(reports) if is_raced else reports:
        key, amount = report["key"], folds.resource.at(int(report.get(RUNG, report["epoch"])))
        params = folds.parameters.of(configs[key])
        params |= {folds.resource.name: amount} if folds.resource.is_a_parameter else {}
        splits = [_split(report, n, scorers, folds.error_score) for n in range(len(folds.splits))]
        failed = sum(reported_name(number, "failed") in report for number in range(len(splits)))
        rows[key, amount] = Row(
            key, amount, params, splits, failed, amount if is_raced else len(splits)
        )
    return sorted(rows.values(), key=lambda row: row.amount)


def _by_candidate(reports: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join each candidate's folds into one report, as if they had been run together."""
    joined: dict[str, dict[str, Any]] = {}
    for report in reports:
        whole = joined.setdefault(report["key"], {})
        whole |= {name: report[name] for name in ("key", "epoch")}
        own = {n.removeprefix(FOLD): value for n, value in report.items() if n.startswith(FOLD)}
        whole |= {reported_name(report["epoch"] - 1, part): value for part, value in own.items()}
    return list(joined.values())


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

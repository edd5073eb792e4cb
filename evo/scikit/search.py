"""`LadderSearchCV`, in the place of `RandomizedSearchCV` or `HalvingRandomSearchCV`."""

import math
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import sklearn
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state, get_tags, indexable
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import type_of_target

from evaluators.errors import InputError, did_you_mean
from evo.api import search
from evo.core.errors import SearchFailed
from evo.reports.record import read_record
from evo.reports.run import Run
from evo.scikit.folds import METRIC, SAMPLES, CrossValidation, Resource, reported_name
from evo.scikit.parameters import Parameters, label
from evo.store.directory import RunDirectory
from fidelity.rungs import MOST_RUNGS, RATIO

_FEWEST_SAMPLES = 30
_FEWEST_OF_A_CLASS = 5
_ONE_LABEL = ("binary", "multiclass")


class LadderSearchCV(BaseSearchCV):  # type: ignore[misc]
    """Search an estimator's parameters by cross-validation, giving little to poor candidates.

    Args:
        estimator: any scikit-learn estimator or pipeline.
        param_distributions: a dict, or a list of dicts, from parameters to lists of values, scipy
            distributions, or genes such as `{"low": 1, "high": 8}`.
        budget: the total cost, in cross-validations with the whole resource.
        time: how long the search may take, in seconds or as "10m".
        resource: what candidates climb by: "n_samples", or a parameter such as "n_estimators".
        max_resources: by default all the samples, or that parameter's value in `estimator`.
        min_resources: the least that a candidate is tried with.
        n_jobs: worker processes. By default the search runs in this process.
        dir: a folder in which the search is kept, and from which the same `fit` resumes it.
        verbose: whether to show the live view.
        random_state: the search's seed. None is 0.

    `scoring`, `cv`, `refit` and `return_train_score` are as in `RandomizedSearchCV`, and so are the
    fitted attributes. `cv_results_` has a row for each candidate and amount of the resource.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{
            name: BaseSearchCV._parameter_constraints[name]
            for name in ("estimator", "scoring", "n_jobs", "cv", "verbose", "return_train_score")
        },
        "param_distributions": [dict, list, tuple],
        "refit": ["boolean", str],
        "budget": [Interval(Real, 0, None, closed="neither"), None],
        "time": [Interval(Real, 0, None, closed="neither"), str, None],
        "resource": [str],
        "max_resources": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "min_resources": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "dir": "no_validation",
        "random_state": ["random_state"],
    }
    error_score = "raise"  # a fold's error fails its candidate, and the search goes on

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        budget: float | None = 10,
        time: float | str | None = None,
        resource: str = SAMPLES,
        max_resources: int | str = "auto",
        min_resources: int | str = "auto",
        scoring: Any = None,
        cv: Any = None,
        refit: bool | str = True,
        n_jobs: int | None = None,
        dir: str | Path | None = None,
        verbose: int = 0,
        random_state: Any = None,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.budget = budget
        self.time = time
        self.resource = resource
        self.max_resources = max_resources
        self.min_resources = min_resources
        self.scoring = scoring
        self.cv = cv
        self.refit = refit
        self.n_jobs = n_jobs
        self.dir = dir
        self.verbose = verbose
        self.random_state = random_state
        self.return_train_score = return_train_score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags = get_tags(self.estimator).target_tags
        return tags

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and refit the best. `params`, such as `groups`, go where they would elsewhere."""
        self._validate_params()
        if y is None and get_tags(self).target_tags.required:
            kind = type(self.estimator).__name__
            raise InputError(f"{kind} requires y to be passed, but the target y is None")
        X, y = indexable(X, y)
        folds = self._cross_validation(X, y, params)
        with self._directory(folds) as directory:
            run = self._search(folds, directory)
            self._read(run, folds)
        if self.dir is not None:
            self.run_ = run
        if self.refit:
            began = time.monotonic()
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_ = best
            best.fit(*((X,) if y is None else (X, y)), **folds.fit_params)
            self.refit_time_ = time.monotonic() - began
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_
        return self

    def _cross_validation(self, x: Any, y: Any, params: dict[str, Any]) -> CrossValidation:
        parameters = Parameters(self.param_distributions)
        self._check_names(parameters)
        scorer, _ = self._get_scorers()
        self.scorer_ = getattr(scorer, "_scorers", scorer)
        routed = self._get_routed_params_for_fit(params)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = [
            (np.arange(len(a))[a] if a.dtype == bool else a, b)
            for a, b in (map(np.asarray, s) for s in splitter.split(x, y, **routed.splitter.split))
        ]
        if not splits:
            raise InputError("cv gives no splits")
        labels = None
        if is_classifier(self.estimator) and y is not None and type_of_target(y) in _ONE_LABEL:
            labels = np.unique(np.ravel(np.asarray(y)), return_inverse=True)[1]
        is_named = isinstance(self.refit, str) and not isinstance(self.scoring, str | None)
        if isinstance(self.scorer_, dict) and not is_named:
            raise InputError("with several scorers, refit must name the one to search by")
        return CrossValidation(
            estimator=self.estimator,
            parameters=parameters,
            resource=self._resource(min(len(training) for training, _ in splits), labels),
            x=x,
            y=y,
            splits=splits,
            labels=labels,
            scorer=scorer,
            decisive=str(self.refit) if is_named else METRIC,
            fit_params=dict(routed.estimator.fit),
            score_params=dict(routed.scorer.score),
            with_train_scores=self.return_train_score,
            settings=sklearn.get_config(),
        )

    def _check_names(self, parameters: Parameters) -> None:
        """What lies within a step that is itself searched is known only once that is chosen."""
        known = self.estimator.get_params()
        if self.resource in parameters.names:
            raise InputError(f"{self.resource} is the resource, so it cannot be searched too")
        for name in sorted(parameters.names | {self.resource} - {SAMPLES}):
            is_within = any(name.startswith(f"{step}__") for step in parameters.names)
            if name not in known and not is_within:
                kind = type(self.estimator).__name__
                raise InputError(f"{kind} has no parameter {name!r}.{did_you_mean(name, known)}")

    def _resource(self, samples: int, labels: Any) -> Resource:
        most: Any = self.max_resources
        least: Any = self.min_resources
        if self.resource == SAMPLES:
            most = samples if most == "auto" else min(most, samples)
            classes = 0 if labels is None else labels.max() + 1
            least = max(_FEWEST_SAMPLES, _FEWEST_OF_A_CLASS * classes) if least == "auto" else least
        else:
            most = self.estimator.get_params().get(self.resource) if most == "auto" else most
            least = 1 if least == "auto" else least
            if not isinstance(most, int | np.integer) or most < 1:
                raise InputError(
                    f"{self.resource} is {most!r} in the estimator: give max_resources"
                )
        if self.min_resources != "auto" and least > most:
            raise InputError(f"min_resources is {least}, above the {most} that there are at most")
        steps = max(n for n in range(MOST_RUNGS) if n == 0 or most // RATIO**n >= least)
        return Resource(self.resource, int(most), RATIO**steps)

    @contextmanager
    def _directory(self, folds: CrossValidation) -> Iterator[Path]:
        """Each problem has a folder of its own, as the clones of a nested search need."""
        if self.dir is None:
            with tempfile.TemporaryDirectory(prefix="evoladder-") as folder:
                yield Path(folder, "search")
            return
        settings = {name: label(value) for name, value in self.estimator.get_params().items()}
        data = (folds.x, folds.y, folds.splits, folds.fit_params, folds.score_params)
        scoring = (label(self.scorer_), folds.decisive, folds.with_train_scores)
        problem = (type(self.estimator).__name__, settings, folds.resource, scoring, data)
        yield Path(self.dir, joblib.hash(problem)[:12])

    def _search(self, folds: CrossValidation, directory: Path) -> Run:
        workers, epochs = joblib.effective_n_jobs(self.n_jobs), folds.resource.epochs
        seed = self.random_state or 0
        run = search(
            {"genes": folds.parameters.genes},
            folds,
            metric=METRIC,
            direction="maximize",
            epochs=epochs,
            rungs=[RATIO**step for step in range(round(math.log(epochs, RATIO)) + 1)],
            budget=self.budget,
            time=self.time,
            seed=int(
                seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
            ),
            workers=workers,
            backend="inline" if workers == 1 else None,
            dir=directory,
            progress=bool(self.verbose),
        )
        if run.best is None:
            errors = run.jobs.error[run.jobs.status == "failed"]
            why = f"The last failure:\n{errors.iloc[-1]}" if len(errors) else "Allow it more."
            raise _NoBest(f"No candidate was fitted with the whole resource. {why}")
        return run

    def _read(self, run: Run, folds: CrossValidation) -> None:
        assert run.best is not None
        jobs = run.jobs[run.jobs.replicate == 0]
        failed = jobs[jobs.status == "failed"].drop_duplicates("key", keep="last")
        if len(failed):
            warnings.warn(
                f"{len(failed)} of {jobs.key.nunique()} candidates failed, and are left out of "
                f"cv_results_ from there on. The last:\n{failed.error.iloc[-1]}",
                FitFailedWarning,
                stacklevel=3,
            )
        rows = run.curves.query("replicate == 0").dropna(subset=METRIC).to_dict("records")
        rows.sort(key=lambda row: row["epoch"])
        prefix = reported_name(0, "val_")
        scorers = [n.removeprefix(prefix) for n in map(str, rows[0]) if n.startswith(prefix)]
        self.multimetric_ = folds.decisive != METRIC or isinstance(self.scorer_, dict)
        self.n_splits_ = len(folds.splits)
        candidates = read_record(RunDirectory(run.dir)).history.candidates
        configs = {candidate.key: candidate.config for candidate in candidates}
        amounts = np.array([folds.resource.at(row["epoch"]) for row in rows])
        params = [folds.parameters.of(configs[row["key"]]) for row in rows]
        if self.resource != SAMPLES:
            params = [p | {self.resource: int(n)} for p, n in zip(params, amounts, strict=True)]
        outs = [_fold(row, number, scorers) for row in rows for number in range(self.n_splits_)]
        results = self._format_results(params, self.n_splits_, outs, {"n_resources": amounts})
        for name in scorers:
            results[f"rank_test_{name}"] = _ranks(amounts, results[f"rank_test_{name}"])
        self.cv_results_ = results
        self.best_index_ = max(n for n, row in enumerate(rows) if row["key"] == run.best.key)
        self.best_params_ = params[self.best_index_]
        self.best_score_ = results[f"mean_test_{folds.decisive}"][self.best_index_]


class _NoBest(SearchFailed, ValueError):
    """scikit-learn's own searches raise a ValueError."""


def _fold(row: dict[Any, Any], number: int, scorers: Sequence[str]) -> dict[str, Any]:
    """As scikit-learn's `_fit_and_score` gives it."""

    def value(part: str) -> Any:
        return row.get(reported_name(number, part), math.nan)

    return {
        "fit_time": value("fit_time"),
        "score_time": value("score_time"),
        "test_scores": {name: value(f"val_{name}") for name in scorers},
        "train_scores": {name: value(f"train_{name}") for name in scorers},
    }


def _ranks(amounts: Any, ranks: Any) -> Any:
    """A row with more of the resource comes before any with less."""
    return rankdata(ranks - amounts * (len(ranks) + 1), method="min").astype(np.int32)

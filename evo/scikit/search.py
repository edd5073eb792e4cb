"""`LadderSearchCV` takes the place of `RandomizedSearchCV` or `HalvingRandomSearchCV`."""

import copy
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import sklearn
from sklearn.base import _fit_context, clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state, get_tags, indexable
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import _check_method_params

from evaluators.errors import InputError, did_you_mean
from evo.core.errors import SearchFailed
from evo.core.events import Event, JobEnded
from evo.reports.run import Run
from evo.scikit.ensemble import chosen, refuse_unfit
from evo.scikit.folders import facts_of, folder_for, problem_name
from evo.scikit.folds import (
    FIT_ERROR,
    FOLDS,
    METRIC,
    SAMPLES,
    CrossValidation,
    Indices,
    PausedEnsembles,
    Resource,
)
from evo.scikit.parameters import Parameters
from evo.scikit.runs import ranks, rows_of, search_within, warn_of_failures
from evo.store.directory import RunDirectory
from fidelity.rungs import MOST_RUNGS, RATIO

_BUDGET = 10
_MOST_FAILURES = 32
"""So many may fail in a row, as grids in which most combinations are invalid are common."""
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
        n_iter: `RandomizedSearchCV`'s name for the budget.
        time: how long the search may take, in seconds or as "10m".
        resource: what candidates climb by: "folds", "n_samples", or a parameter such as
            "n_estimators". By default it is the folds, or the samples if there is only one split
            or `min_resources` or `max_resources` is given.
        max_resources: by default all the samples, or that parameter's value in `estimator`.
        min_resources: the least that a candidate is tried with.
        ensemble: whether `best_estimator_`, and so `predict`, is a weighted ensemble of candidates.
            `ensemble_` then lists each member's parameters and weight, and `ensemble_score_` is
            the score to expect on new data. A classifier needs `predict_proba`.
        n_jobs: worker processes. By default the search runs in this process.
        dir: a folder in which the search is kept, and from which the same `fit` resumes it.
        keep_results: go on in `dir` though your own code has changed, as its results still hold.
        verbose: whether to show the live view.
        random_state: the search's seed. None is 0.

    The other arguments are as in `RandomizedSearchCV`, and so are the fitted attributes.
    `cv_results_` has a row for each candidate, with NaN for the folds that it did not run and for
    its means. With another resource, it has one for each amount. With `dir`, `run_` is the `Run`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSearchCV._parameter_constraints,
        "param_distributions": [dict, list, tuple],
        "n_iter": [Interval(Integral, 1, None, closed="left"), None],
        "keep_results": ["boolean"],
        "ensemble": ["boolean"],
        "budget": [Interval(Real, 0, None, closed="neither"), None],
        "time": [Interval(Real, 0, None, closed="neither"), str, None],
        "resource": [str],
        "max_resources": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "min_resources": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "dir": "no_validation",
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        budget: float | None = _BUDGET,
        n_iter: int | None = None,
        time: float | str | None = None,
        resource: str = "auto",
        max_resources: int | str = "auto",
        min_resources: int | str = "auto",
        scoring: Any = None,
        cv: Any = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        ensemble: bool = False,
        n_jobs: int | None = None,
        dir: str | Path | None = None,
        keep_results: bool = False,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        random_state: Any = None,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.budget = budget
        self.n_iter = n_iter
        self.time = time
        self.resource = resource
        self.max_resources = max_resources
        self.min_resources = min_resources
        self.scoring = scoring
        self.cv = cv
        self.refit = refit
        self.ensemble = ensemble
        self.n_jobs = n_jobs
        self.dir = dir
        self.keep_results = keep_results
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.random_state = random_state
        self.return_train_score = return_train_score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags = get_tags(self.estimator).target_tags
        return tags

    @_fit_context(prefer_skip_nested_validation=False)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and then refit the best candidate.

        Args:
            X: The training data.
            y: The target, or None for an unsupervised estimator.
            params: Arguments such as `groups` or `sample_weight`. They go to the splitter, the
                estimator and the scorer as in scikit-learn's own searches.
        """
        if y is None and get_tags(self).target_tags.required:
            kind = type(self.estimator).__name__
            raise InputError(f"{kind} requires y to be passed, but the target y is None")
        if self.n_iter is not None and self.budget not in (None, _BUDGET, self.n_iter):
            raise InputError("n_iter is another name for budget: give only one of them")
        X, y = indexable(X, y)
        params, seed = _check_method_params(X, params=params), self.random_state or 0
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        weights = params.get("sample_weight")
        data = {"X": X, "y": y, "metadata": None if weights is None else {"sample_weight": weights}}
        root = None
        if getattr(self, "_skl_callbacks", None):
            root = self._init_callback_context(max_subtasks=1 + (self.refit is not False))
        with self._notifying(root, **data), tempfile.TemporaryDirectory(prefix="evoladder-") as own:
            folds = self._cross_validation(X, y, params, seed, PausedEnsembles(Path(own)))
            task = root and root.subcontext("search", max_subtasks=None, sequential_subtasks=False)
            with self._notifying(task):
                run = self._search(replace(folds, callbacks=task and (self, task)), seed)
            self._read(run, folds)
            if self.dir is not None:
                self.run_ = run
            if self.refit:
                task = root and root.subcontext("refit-with-best-params")
                self._refit(self._final_model(run, folds), folds, task, data)
        return self

    @contextmanager
    def _notifying(self, task: Any, **data: Any) -> Iterator[None]:
        """Tell the callbacks of `set_callbacks`, if there are any, that a task begins and ends."""
        if task:
            task.call_on_fit_task_begin(estimator=self, **data)
        yield
        if task:
            task.call_on_fit_task_end(estimator=self, **data)

    def _final_model(self, run: Run, folds: CrossValidation) -> Any:
        if not self.ensemble:
            return clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        model, choice = chosen(run, folds, self.scoring)
        self.ensemble_ = [(folds.parameters.of(it.config), weight) for it, weight in choice.members]
        self.ensemble_score_ = -choice.expected
        return model

    def _refit(self, best: Any, folds: CrossValidation, task: Any, data: dict[str, Any]) -> None:
        self.best_estimator_ = best
        passing_on = task.propagate_callback_context(best) if task else nullcontext()
        with passing_on, self._notifying(task, **data):
            began = time.monotonic()
            best.fit(*((folds.x,) if folds.y is None else (folds.x, folds.y)), **folds.fit_params)
            self.refit_time_ = time.monotonic() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_

    def _has_a_goal(self) -> bool:
        """Without one score to go by, no candidate can be called poor, and all get the whole."""
        are_several = isinstance(self.scorer_, dict)
        return not callable(self.refit) and (isinstance(self.refit, str) or not are_several)

    def _cross_validation(
        self, x: Any, y: Any, params: dict[str, Any], seed: int, paused: PausedEnsembles
    ) -> CrossValidation:
        parameters = Parameters(self.param_distributions)
        self._check_names(parameters)
        scorer, _ = self._get_scorers()
        self.scorer_ = getattr(scorer, "_scorers", scorer)
        if self.ensemble:
            refuse_unfit(self.estimator, y, self.refit, self._has_a_goal())
        routed = self._get_routed_params_for_fit(params)
        labels = None
        if is_classifier(self.estimator) and y is not None and type_of_target(y) in _ONE_LABEL:
            labels = np.unique(np.ravel(np.asarray(y)), return_inverse=True)[1]
        is_named = isinstance(self.refit, str) and not isinstance(self.scoring, str | None)

        def split_by(splitter: Any) -> CrossValidation:
            splits = [_indices(*split) for split in splitter.split(x, y, **routed.splitter.split)]
            if not splits:
                raise InputError("cv gives no splits")
            folds = CrossValidation(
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
                error_score=self.error_score,
                settings=sklearn.get_config(),
                paused=paused,
                keeps_predictions=self.ensemble,
            )
            raced = replace(folds, resource=Resource(FOLDS, len(splits), len(splits)))
            return raced if self._races(folds) else folds

        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        folds = split_by(splitter)
        if self.dir is None or not _is_left_to_chance(splitter):
            return folds
        # It would never meet its results again, unless the program seeds numpy itself.
        if self._has_begun(folds):
            return folds
        splitter = copy.copy(splitter)
        splitter.random_state = seed
        return split_by(splitter)

    def _races(self, folds: CrossValidation) -> bool:
        """Say whether to climb by folds. A search that began with samples goes on with them."""
        has_amounts = (self.min_resources, self.max_resources) != ("auto", "auto")
        if self.resource == FOLDS and has_amounts:
            raise InputError('min_resources and max_resources cannot go with resource="folds"')
        if len(folds.splits) < 2 or has_amounts or not self._has_a_goal():
            return False
        return self.resource == FOLDS or (self.resource == "auto" and not self._has_begun(folds))

    def _has_begun(self, folds: CrossValidation) -> bool:
        parent = None if self.dir is None else RunDirectory.at(self.dir).path
        return parent is not None and (parent / problem_name(folds)).exists()

    def _check_names(self, parameters: Parameters) -> None:
        """What lies within a step that is itself searched is known only once that is chosen."""
        known = self.estimator.get_params()
        if self.resource in parameters.names:
            raise InputError(f"{self.resource} is the resource, so it cannot be searched too")
        for name in sorted(parameters.names | {self.resource} - {SAMPLES, FOLDS, "auto"}):
            if name in known or any(name.startswith(f"{step}__") for step in parameters.names):
                continue
            try:
                clone(self.estimator).set_params(**{name: None})  # it may take any keyword
            except (ValueError, AttributeError):
                kind, hint = type(self.estimator).__name__, did_you_mean(name, known)
                raise InputError(f"{kind} has no parameter {name!r}.{hint}") from None

    def _resource(self, samples: int, labels: Any) -> Resource:
        most: Any = self.max_resources
        least: Any = self.min_resources
        name = SAMPLES if self.resource in ("auto", FOLDS) else self.resource
        if name == SAMPLES:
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
        return Resource(name, int(most), RATIO**steps if self._has_a_goal() else 1)

    def _search(self, folds: CrossValidation, seed: int) -> Run:
        identity = {"seed": seed, "strategy": "ladder" if self._has_a_goal() else "random"}
        folder = folds.paused.folder / "search"
        if self.dir is not None:
            folds = replace(folds, evoladder_facts=facts_of(folds))
            folder = folder_for(folds, RunDirectory.at(self.dir).path, identity, self.keep_results)
        workers, raises = joblib.effective_n_jobs(self.n_jobs), self.error_score == "raise"
        try:
            run = search_within(
                folds,
                folder,
                self.n_iter or self.budget,
                self.time,
                [partial(_raise_at_once, folds)] if raises else [],
                metric=METRIC,
                direction="maximize",
                epochs=folds.resource.epochs,
                folds=folds.resource.epochs if folds.resource.name == FOLDS else None,
                rungs=folds.resource.rungs,
                workers=workers,
                backend="inline" if workers == 1 else None,
                max_failures=_MOST_FAILURES,
                keep_results=self.keep_results,
                progress=bool(self.verbose),
                **identity,
            )
        except SearchFailed as error:
            if error.exit_status != 1:  # a fault of the machine
                raise
            raise _NoBest(str(error)) from error
        failed = run.jobs[run.jobs.status == "failed"]
        if raises and len(failed):  # an earlier `fit` met it
            _raise_again(folds, failed.config.iloc[-1])
        if run.best is None:
            why = f"The last failure:\n{failed.error.iloc[-1]}" if len(failed) else "Allow it more."
            raise _NoBest(f"No candidate was fitted with the whole resource. {why}")
        return run

    def _read(self, run: Run, folds: CrossValidation) -> None:
        assert run.best is not None
        rows = rows_of(run, folds)
        self.n_splits_ = len(folds.splits)
        if all(row.failed_fits == row.fits for row in rows):
            raise _NoBest(f"All the fits failed. The last:\n{run.notes()[FIT_ERROR]}")
        warn_of_failures(run, rows, self.error_score)
        scorers = list(rows[0].splits[0]["test_scores"])
        self.multimetric_ = scorers != [METRIC] or isinstance(self.scorer_, dict)
        if self.multimetric_:
            self._check_refit_for_multimetric(scorers)
        amounts, params = np.array([row.amount for row in rows]), [row.params for row in rows]
        outs = [split for row in rows for split in row.splits]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One or more of the")  # failures are told above
            results = self._format_results(params, self.n_splits_, outs, {"n_resources": amounts})
        for name in scorers:
            means = results[f"mean_test_{name}"]
            if folds.resource.name == FOLDS:
                splits = np.array([results[f"split{n}_test_{name}"] for n in range(self.n_splits_)])
                means = np.array([splits[:ran, row].mean() for row, ran in enumerate(amounts)])
            results[f"rank_test_{name}"] = ranks(amounts, means)
        self.cv_results_ = results
        if callable(self.refit):
            self.best_index_ = self._select_best_index(self.refit, None, results)
        elif self.refit or not self.multimetric_:
            self.best_index_ = max(n for n, row in enumerate(rows) if row.key == run.best.key)
            name = folds.decisive if self.multimetric_ else METRIC
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        else:
            return
        self.best_params_ = params[self.best_index_]


class _NoBest(SearchFailed, ValueError):
    """scikit-learn's own searches raise a ValueError."""


def _indices(training: Any, validation: Any) -> tuple[Indices, Indices]:
    training = np.asarray(training)
    return np.flatnonzero(training) if training.dtype == bool else training, np.asarray(validation)


def _is_left_to_chance(splitter: Any) -> bool:
    return getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True)


def _raise_at_once(folds: CrossValidation, event: Event) -> None:
    if isinstance(event, JobEnded) and event.status == "failed":
        _raise_again(folds, event.config)


def _raise_again(folds: CrossValidation, config: dict[str, Any]) -> None:
    """Repeat a failed candidate here, so that the caller gets the estimator's own exception."""
    replace(folds, callbacks=None).scores(folds.candidate(config), folds.resource.epochs, "raise")

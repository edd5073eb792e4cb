"""The ensemble of `LadderSearchCV`: what each fold predicts, how members are chosen, the model."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target

from evaluators.errors import InputError
from evo.reports.ensemble import Ensemble
from evo.reports.run import Run
from evo.scikit.folds import CrossValidation, averaged_output, seeded

_LEAST_CHANCE = np.finfo(float).eps


class _Averaging(BaseEstimator):  # type: ignore[misc]
    """This is a classifier or a regressor, as `like` is, whose output is `_output`."""

    like: Any
    classes_: Any

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.like)

    def predict(self, X: Any) -> Any:
        """Return the weighted mean of the predictions, or the class that is then most probable."""
        output = self._output(X)
        return self.classes_[output.argmax(axis=1)] if is_classifier(self) else output

    @available_if(is_classifier)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the weighted mean of the probabilities."""
        return self._output(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R² of a regressor."""
        measure = accuracy_score if is_classifier(self) else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def _output(self, X: Any) -> Any:
        raise NotImplementedError


class WeightedEnsemble(MetaEstimatorMixin, _Averaging):  # type: ignore[misc]
    """This averages its estimators. Unlike a `VotingClassifier`, it gives them the labels as is."""

    def __init__(self, estimators: Sequence[Any], weights: Sequence[float]) -> None:
        self.estimators = estimators
        self.weights = weights

    @property
    def like(self) -> Any:
        return self.estimators[0]

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Fit a copy of each estimator, with the same arguments."""
        self.estimators_ = [clone(estimator) for estimator in self.estimators]
        for estimator in self.estimators_:
            estimator.fit(X, y, **params)
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(self.estimators_[0], name):
                setattr(self, name, getattr(self.estimators_[0], name))
        return self

    def _output(self, X: Any) -> Any:
        classes = self.classes_ if is_classifier(self) else None
        members = zip(self.estimators_, self.weights, strict=True)
        return sum(weight * averaged_output(member, X, classes) for member, weight in members)


class _Recorded(_Averaging):
    """This answers a scorer with predictions that were made in the cross-validation."""

    def __init__(self, like: Any, classes: Any, output: np.ndarray) -> None:
        self.like, self.classes_, self.output = like, classes, output

    def _output(self, X: Any) -> Any:
        return self.output


def refuse_unfit(estimator: Any, y: Any, refit: object, has_a_goal: bool) -> None:
    """Refuse, before anything is fitted, a search whose candidates could not be averaged."""
    if not refit or not has_a_goal:
        raise InputError("ensemble=True needs refit=True, or refit as the name of one score")
    if is_classifier(estimator) and type_of_target(y) not in ("binary", "multiclass"):
        raise InputError("ensemble=True takes one class for each sample, or a regression")
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"ensemble=True averages probabilities, and {type(estimator).__name__} has no "
            "predict_proba. Wrap it in CalibratedClassifierCV."
        )
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError("ensemble=True needs a classifier or a regressor")


def chosen(run: Run, folds: CrossValidation, scoring: object) -> tuple[WeightedEnsemble, Ensemble]:
    """Choose the members by the search's own score, over the predictions of all folds together."""
    rows = np.concatenate([validation for _, validation in folds.splits])
    x, y = _safe_indexing(folds.x, rows), _safe_indexing(folds.y, rows)
    params = {
        name: _safe_indexing(value, rows) if np.shape(value)[:1] == np.shape(folds.y)[:1] else value
        for name, value in folds.score_params.items()
    }
    scorer = getattr(folds.scorer, "_scorers", {}).get(folds.decisive, folds.scorer)

    def loss(predictions: np.ndarray) -> float:
        score = scorer(_Recorded(folds.estimator, folds.classes, predictions), x, y, **params)
        return -float(score[folds.decisive] if isinstance(score, dict) else score)

    quick = None if params else _quick_loss(scoring, folds, rows)
    # Repeated splits predict a row several times, and it must be held out in all of them.
    with sklearn.config_context(skip_parameter_validation=True):
        ensemble = run.ensemble(quick or loss, groups=rows)
    jobs = run.jobs.query("replicate == 0")
    seeds = dict(zip(jobs.key, jobs.seed, strict=True))
    models = []
    for member, _ in ensemble.members:
        model = folds.candidate(member.config)
        if folds.resource.is_a_parameter:
            model.set_params(**{folds.resource.name: folds.resource.most})
        models.append(seeded(model, int(seeds[member.key])))
    return WeightedEnsemble(models, [weight for _, weight in ensemble.members]), ensemble


def _quick_loss(
    scoring: object, folds: CrossValidation, rows: np.ndarray
) -> Callable[[np.ndarray], float] | None:
    """Return the negative of a usual score in plain numpy, or None for any other.

    Choosing takes thousands of scores, and a scorer spends milliseconds on checking each call.
    """
    if not isinstance(scoring, str | None) or np.ndim(folds.y) > 1:
        return None
    if folds.labels is not None:
        at, labels = np.arange(len(rows)), folds.labels[rows]
        return {
            "accuracy": lambda p: -float(np.mean(p.argmax(axis=1) == labels)),
            "neg_log_loss": lambda p: -float(np.log(p[at, labels].clip(_LEAST_CHANCE)).mean()),
        }.get(scoring or "accuracy")
    y = np.asarray(folds.y, dtype=float)[rows]
    variance = float(y.var())
    return {
        "r2": (lambda p: float(np.mean((p.ravel() - y) ** 2)) / variance - 1) if variance else None,
        "neg_mean_squared_error": lambda p: float(np.mean((p.ravel() - y) ** 2)),
        "neg_root_mean_squared_error": lambda p: float(np.mean((p.ravel() - y) ** 2) ** 0.5),
        "neg_mean_absolute_error": lambda p: float(np.mean(abs(p.ravel() - y))),
    }.get(scoring or "r2")

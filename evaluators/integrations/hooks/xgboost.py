"""Hook `xgboost.train`, `xgboost.cv` and the `fit` of XGBoost's estimators."""

from pathlib import Path
from typing import Any

from xgboost import DMatrix
from xgboost.callback import EvaluationMonitor, LearningRateScheduler, TrainingCallback

from evaluators.integrations.hooks.cross_validation import (
    arguments_of,
    check_count,
    cross_validate,
    repeatable,
)
from evaluators.integrations.hooks.progress import (
    BoostingProgress,
    Curves,
    metrics_at,
    obstacle_in_params,
    patched,
)
from evaluators.integrations.hooks.state import Snapshot
from evaluators.job import Job

MODEL = "model.ubj"

# With these alone, a round depends on nothing but the data and the trees before it.
_HARMLESS = frozenset(
    """
    n_estimators eta learning_rate gamma min_split_loss max_depth max_leaves max_bin grow_policy
    min_child_weight max_delta_step lambda reg_lambda alpha reg_alpha scale_pos_weight base_score
    monotone_constraints interaction_constraints max_cat_to_onehot max_cat_threshold num_class
    multi_strategy huber_slope quantile_alpha tweedie_variance_power eval_metric
    disable_default_eval_metric verbosity nthread n_jobs seed random_state device missing
    enable_categorical feature_types importance_type validate_parameters callbacks
    """.split()  # noqa: SIM905
)
_ONLY_AT = {
    "booster": ("gbtree",),
    "tree_method": ("auto", "hist", "exact"),
    "objective": (
        *("reg:squarederror", "reg:squaredlogerror", "reg:logistic", "reg:pseudohubererror"),
        *("reg:absoluteerror", "reg:quantileerror", "reg:gamma", "reg:tweedie", "count:poisson"),
        *("binary:logistic", "binary:logitraw", "binary:hinge", "multi:softmax", "multi:softprob"),
    ),
    "early_stopping_rounds": (0,),
    "num_parallel_tree": (1,),
    "subsample": (1,),
    "colsample_bytree": (1,),
    "colsample_bylevel": (1,),
    "colsample_bynode": (1,),
}


def run(job: Job, train: Any, /, *args: Any, **kwargs: Any) -> Any:
    given, estimator = arguments_of(train, *args, **kwargs), getattr(train, "__self__", None)
    if estimator is None:
        params = _params_of(given)
        data = [given["dtrain"], given["evals"]]
    else:
        params = estimator.get_params()
        data = [value for name, value in given.items() if name != "xgb_model"]
    snapshot = Snapshot(data, stand_in=_of_matrix)
    rounds = BoostingProgress(
        job, _obstacle(params) if snapshot.digest else "data that cannot be compared"
    )
    if rounds.resumed and not snapshot.matches(rounds.resumed["data"]):
        rounds.stay_in_place("other data than the job before had")
    length = given["num_boost_round"] if estimator is None else estimator.get_num_boosting_rounds()
    rounds.begin(length, "rounds")
    hook = _Hook(rounds, params, snapshot.digest)
    if job.checkpoint:
        kwargs["xgb_model"] = str(job.checkpoint / MODEL)
    if estimator is None:
        result = booster = train(*args, **kwargs | {"callbacks": hook.callbacks()})
        record = given["evals_result"]
    else:
        with patched(estimator, callbacks=hook.callbacks()):
            result = train(*args, **kwargs)
        booster, record = estimator.get_booster(), getattr(estimator, "evals_result_", None)
    hook.conclude(booster)
    rounds.complete(record or {})
    return result


def run_cv(job: Job, cv: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(cv, *args, **kwargs)
    given["folds"] = repeatable(given["folds"])
    params = _params_of(given)

    def run_on(wanted: slice) -> Any:
        callbacks = [_OnlyFolds(job, wanted), *(given["callbacks"] or ())]
        return cv(**given | {"callbacks": callbacks, "as_pandas": False})

    # XGBoost calls the held-out fold "test", but the search selects on it.
    names = {"test-": "valid_", "train-": "train_"}
    curves = cross_validate(job, run_on, not (given["callbacks"] or _obstacle(params)), names)
    if not given["as_pandas"]:
        return curves
    import pandas

    return pandas.DataFrame(curves)


class _OnlyFolds(TrainingCallback):  # type: ignore[misc]
    def __init__(self, job: Job, wanted: slice) -> None:
        super().__init__()
        self._job, self._wanted = job, wanted

    def before_training(self, model: Any) -> Any:
        check_count(self._job, len(model.cvfolds))
        model.cvfolds = model.cvfolds[self._wanted]
        return model


def _params_of(given: dict[str, Any]) -> dict[str, Any]:
    """Gather the settings of a call to `train` or `cv`, as an estimator's parameters hold them."""
    named = ("obj", "custom_metric", "early_stopping_rounds", "callbacks")
    return dict(given["params"]) | {name: given[name] for name in named}


def _obstacle(params: dict[str, Any]) -> str:
    """Name what is not known to come through a pause unchanged."""
    for callback in params.get("callbacks") or ():
        if type(callback) not in (EvaluationMonitor, LearningRateScheduler):
            return f"the callback {type(callback).__name__}"
    if callable(params.get("eval_metric")):
        return "a metric's own function"
    return obstacle_in_params(params, _HARMLESS, _ONLY_AT)


def _of_matrix(value: Any) -> Any:
    if isinstance(value, DMatrix):
        return value.num_col(), value.num_nonmissing(), value.get_label(), value.get_weight()
    return value


class _Hook(TrainingCallback):  # type: ignore[misc]
    """This reports a round as the next begins, when no other callback has stopped the training."""

    def __init__(self, rounds: BoostingProgress, params: dict[str, Any], data: str | None) -> None:
        super().__init__()
        self._rounds = rounds
        self._params = params
        self._data = data
        self._curves: Curves = {}
        self._before = self._done = 0
        # Dart weighs its trees anew in every round, and a linear model has none.
        self._can_slice = params.get("booster") in (None, "gbtree")
        self._best: Any = None

    def callbacks(self) -> list[Any]:
        others, done = self._params.get("callbacks") or (), self._rounds.start
        return [self, *(_Unbroken(other, done) if done else other for other in others)]

    def before_training(self, model: Any) -> Any:
        self._before = model.num_boosted_rounds()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._done, self._curves = epoch + 1, evals_log
        return False

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if not self._done:
            return False
        if not self._can_slice and self._best_round(model) == self._done:
            self._best = model.copy()
        return self._rounds.after_round(
            self._done, self._curves, lambda f: model.save_model(f / MODEL), lambda: self._data
        )

    def conclude(self, booster: Any) -> None:
        """After early stopping, the score and the saved model are those of the best round."""
        if self._rounds.is_over:
            return
        best = self._best_round(booster) or self._done

        def write(folder: Path) -> None:
            model = booster
            if best < self._done:
                model = booster[: self._before + best] if self._can_slice else self._best
                model.set_attr(**booster.attributes())
            model.save_model(folder / MODEL)

        position = self._rounds.start + self._done
        self._rounds.conclude(position, metrics_at(self._curves, best - 1), write)

    def _best_round(self, model: Any) -> int:
        """Return the best round, counted from 1 in this call, or 0 if early stopping named none."""
        return max(int(model.attr("best_iteration") or -1) + 1 - self._before, 0)


class _Unbroken(TrainingCallback):  # type: ignore[misc]
    """XGBoost counts each call's rounds from 0, and a schedule must count the training's."""

    def __init__(self, callback: Any, done: int) -> None:
        super().__init__()
        self._callback = callback
        self._done = done

    def before_training(self, model: Any) -> Any:
        # A schedule's function may count its own calls, so it gets all the earlier ones.
        for epoch in range(self._done):
            self._callback.after_iteration(model, epoch, {})
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> Any:
        return self._callback.after_iteration(model, self._done + epoch, evals_log)

"""Hook `lightgbm.train`, `lightgbm.cv` and the `fit` of LightGBM's estimators."""

import hashlib
import inspect
import math
from dataclasses import replace
from typing import Any

import lightgbm
from lightgbm.basic import _ConfigAliases
from lightgbm.callback import (
    _LogEvaluationCallback,
    _RecordEvaluationCallback,
    _ResetParameterCallback,
)

from evaluators.integrations.hooks.cross_validation import (
    arguments_of,
    check_count,
    cross_validate,
    repeatable,
)
from evaluators.integrations.hooks.progress import BoostingProgress, metrics_at, obstacle_in_params
from evaluators.integrations.hooks.state import package_of
from evaluators.job import Job

MODEL = "model.txt"

# With these alone, a round depends on nothing but the data and the trees before it.
_HARMLESS = frozenset(
    _ConfigAliases.get_by_alias(
        *"""
        num_iterations learning_rate num_leaves max_depth min_data_in_leaf min_sum_hessian_in_leaf
        max_delta_step lambda_l1 lambda_l2 min_gain_to_split path_smooth min_data_per_group
        max_cat_threshold cat_l2 cat_smooth max_cat_to_onehot monotone_constraints
        monotone_constraints_method monotone_penalty interaction_constraints feature_contri
        max_bin max_bin_by_feature min_data_in_bin bin_construct_sample_cnt categorical_feature
        feature_pre_filter enable_bundle use_missing zero_as_missing is_enable_sparse
        num_class is_unbalance scale_pos_weight sigmoid boost_from_average alpha fair_c
        poisson_max_delta_step tweedie_variance_power label_gain lambdarank_truncation_level
        metric metric_freq eval_at first_metric_only multi_error_top_k verbosity num_threads
        force_col_wise force_row_wise deterministic seed data_random_seed bagging_seed
        feature_fraction_seed bagging_freq class_weight importance_type
        """.split()  # noqa: SIM905
    )
)
_ONLY_AT = {
    alias: values
    for name, values in {
        "boosting": ("gbdt", "gbrt"),
        "objective": (
            *("regression", "regression_l2", "l2", "mse", "rmse", "regression_l1", "l1", "mae"),
            *("huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie", "binary"),
            *("multiclass", "softmax", "multiclassova", "cross_entropy", "lambdarank"),
        ),
        "bagging_fraction": (1,),
        "feature_fraction": (1,),
        "feature_fraction_bynode": (1,),
        "extra_trees": (False,),
        "linear_tree": (False,),
        "early_stopping_round": (0,),
        "device_type": ("cpu",),
    }.items()
    for alias in _ConfigAliases.get(name)
}


class _OtherScores(Exception):
    """The saved trees do not give this job's data the scores that the training had reached."""


def run(job: Job, train: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (estimator := getattr(train, "__self__", None)) is None:
        args, kwargs = (), dict(inspect.signature(train).bind(*args, **kwargs).arguments)
    rounds = BoostingProgress(job, _obstacle(kwargs, estimator))
    try:
        return _train(job, rounds, train, *args, **kwargs)
    except _OtherScores:
        rounds.stay_in_place("other data than the job before had")
        return _train(job, rounds, train, *args, **kwargs)


def run_cv(job: Job, cv: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(cv, *args, **kwargs)
    callbacks, params = given["callbacks"] or [], given["params"]
    given["folds"] = repeatable(given["folds"])

    def run_on(wanted: slice) -> Any:
        def drop_the_others(env: Any) -> None:
            if env.iteration == env.begin_iteration:
                check_count(job, len(env.model.boosters))
                env.model.boosters = env.model.boosters[wanted]

        first = _callback(drop_the_others, -math.inf, before_iteration=True)
        _renew_datasets(given)
        return cv(**given | {"callbacks": [first, *callbacks]})

    # Each fold's booster has its own generator, so only these tie the folds together.
    stops_early = any(params.get(name) for name in _ConfigAliases.get("early_stopping_round"))
    is_silent = all(type(callback) is _LogEvaluationCallback for callback in callbacks)
    is_separable = is_silent and not (stops_early or given["return_cvbooster"])
    return cross_validate(job, run_on, is_separable, {"valid ": "valid_", "train ": "train_"})


def _train(job: Job, rounds: BoostingProgress, train: Any, /, *args: Any, **given: Any) -> Any:
    estimator = getattr(train, "__self__", None)
    if estimator is None:
        _renew_datasets(given)
    hook, callbacks = _Hook(rounds), given.get("callbacks") or []
    given["callbacks"] = [*map(hook.unbroken, callbacks), *hook.callbacks()]
    if job.checkpoint:
        given["init_model"] = str(job.checkpoint / MODEL)
    result = train(*args, **given)
    for callback in callbacks:
        if isinstance(callback, _RecordEvaluationCallback):
            rounds.complete(callback.eval_result)
    booster = result if estimator is None else estimator.booster_
    if hook.has_cut:
        booster.best_iteration = 0  # as without early stopping, whose exception the hook borrows
    if estimator is not None:
        estimator._best_iteration = booster.best_iteration
        rounds.complete(estimator.evals_result_)
    hook.conclude(booster)
    return result


def _obstacle(given: dict[str, Any], estimator: Any) -> str:
    """Name what is not known to come through a pause unchanged."""
    for callback in given.get("callbacks") or ():
        is_schedule = type(callback) is _ResetParameterCallback
        if not (
            type(callback) in (_LogEvaluationCallback, _RecordEvaluationCallback)
            or (is_schedule and set(callback.kwargs) <= _HARMLESS)
        ):
            return f"the callback {getattr(callback, '__name__', type(callback).__name__)}"
    metrics = given.get("feval") or given.get("eval_metric") or []
    if any(map(callable, metrics if isinstance(metrics, list) else [metrics])):
        return "a metric's own function"
    if estimator is not None:
        if given.get("init_score") is not None or given.get("eval_init_score") is not None:
            return "an init_score"
        return obstacle_in_params(estimator.get_params(), _HARMLESS, _ONLY_AT)
    params = dict(given["params"])
    for dataset in _datasets(given):
        params |= getattr(dataset, "params", None) or {}
        if package_of(getattr(dataset, "data", None)) not in ("numpy", "pandas", "scipy"):
            return "a Dataset that holds no array: a file, a subset or one already constructed"
        if dataset.init_score is not None or dataset.position is not None:
            return "a Dataset's init_score or position"
    return obstacle_in_params(params | given["params"], _HARMLESS, _ONLY_AT)


def _datasets(given: dict[str, Any]) -> list[Any]:
    validation = given.get("valid_sets") or []
    return [
        given["train_set"],
        *(validation if isinstance(validation, list | tuple) else [validation]),
    ]


def _renew_datasets(given: dict[str, Any]) -> None:
    """Put copies in the Datasets' place, where they still have their raw data.

    A Dataset keeps the scores of a model that it has gone on from, and the bins of its first
    parameters. Shared by a worker's jobs, it would pass them from one candidate to the next.
    """
    training, *validation = datasets = _datasets(given)
    if all(getattr(dataset, "data", None) is not None for dataset in datasets):
        copy = given["train_set"] = _copy(training, None)
        if validation:
            given["valid_sets"] = [copy if d is training else _copy(d, copy) for d in validation]


def _copy(dataset: Any, reference: Any) -> Any:
    """Copy a Dataset, with the class and attributes that the user's functions may rely on."""
    names = inspect.signature(lightgbm.Dataset).parameters
    settings = {name: getattr(dataset, name) for name in names}
    copy = object.__new__(type(dataset))
    vars(copy).update(vars(dataset))
    lightgbm.Dataset.__init__(copy, **settings | {"reference": reference or dataset.reference})
    return copy


class _Hook:
    def __init__(self, rounds: BoostingProgress) -> None:
        self._rounds = rounds
        self._curves: dict[str, dict[str, list[float]]] = {}
        self._done = 0
        self.has_cut = False

    def callbacks(self) -> list[Any]:
        """The report comes last, so that it is left to `conclude` if another callback stops."""
        return [
            _callback(self._begin, -math.inf, before_iteration=True),
            _callback(self._count, -math.inf),
            _callback(lightgbm.record_evaluation(self._curves), -math.inf),
            _callback(self._report, math.inf),
        ]

    def unbroken(self, callback: Any) -> Any:
        """A schedule counts from the call's first round, which must be the training's."""
        if self._rounds.resumed is None or type(callback) is not _ResetParameterCallback:
            return callback

        def shifted(env: Any) -> None:
            done = self._rounds.start
            first, last = env.begin_iteration - done, env.end_iteration - done
            # A schedule's function may count its own calls, so it gets the earlier ones too.
            since = first if env.iteration == env.begin_iteration else env.iteration
            for now in range(since, env.iteration + 1):
                callback(replace(env, iteration=now, begin_iteration=first, end_iteration=last))

        return _callback(shifted, callback.order, before_iteration=True)

    def conclude(self, booster: Any) -> None:
        """After early stopping, LightGBM's score and saved model are those of the best round."""
        if not self._rounds.is_over:
            scores = booster.best_score.items()
            best = {f"{data}_{name}": v for data, values in scores for name, v in values.items()}
            self._rounds.conclude(
                self._rounds.start + self._done,
                best or metrics_at(self._curves, min(booster.best_iteration, self._done) - 1),
                lambda folder: booster.save_model(folder / MODEL),
            )

    def _begin(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            self._rounds.begin(env.end_iteration - env.begin_iteration, "rounds")
            resumed = self._rounds.resumed
            if resumed and resumed["data"] != _digest_of_scores(env.model):
                raise _OtherScores

    def _count(self, env: Any) -> None:
        self._done += 1

    def _report(self, env: Any) -> None:
        if self._rounds.after_round(
            self._done,
            self._curves,
            lambda folder: env.model.save_model(folder / MODEL),
            lambda: _digest_of_scores(env.model),
        ):
            self.has_cut = True
            raise lightgbm.EarlyStopException(env.iteration, env.evaluation_result_list)


def _callback(function: Any, order: float, before_iteration: bool = False) -> Any:
    def callback(env: Any) -> None:
        function(env)

    vars(callback).update(order=order, before_iteration=before_iteration)
    return callback


def _digest_of_scores(booster: Any) -> str:
    """Hash the running scores of each data set, from which the next round's gradients follow."""
    digest = hashlib.blake2b(digest_size=16)
    for index, dataset in enumerate([booster.train_set, *booster.valid_sets]):
        digest.update(booster._Booster__inner_predict(data_idx=index).tobytes())
        digest.update(dataset.get_label().tobytes())
    return digest.hexdigest()

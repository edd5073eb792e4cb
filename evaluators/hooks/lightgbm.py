"""`lightgbm.train`, and the `fit` of LightGBM's estimators."""

import inspect
import os
from dataclasses import replace
from typing import Any

import lightgbm

from evaluators.hooks.boosting import Rounds
from evaluators.job import Job

MODEL = "model.txt"
_OFFSETS = "LightGBM drops an init_score when it goes on from a model"


def run(job: Job, train: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (estimator := getattr(train, "__self__", None)) is None:
        args, kwargs = (), dict(inspect.signature(train).bind(*args, **kwargs).arguments)
        of_data = _renew_datasets(kwargs)
    else:
        of_data = "" if kwargs.get("init_score") is None else _OFFSETS
    params = kwargs["params"] if estimator is None else estimator.get_params()
    hook = _Hook(job, _obstacle_in_params(params) or of_data)
    kwargs["callbacks"] = [*map(hook.unbroken, kwargs.get("callbacks") or ()), hook]
    if job.checkpoint:
        kwargs["init_model"] = str(job.checkpoint / MODEL)
    result = train(*args, **kwargs)
    hook.conclude(result if estimator is None else estimator.booster_)
    return result


def _obstacle_in_params(params: dict[str, Any]) -> str:
    kinds = {params.get(name) for name in ("boosting", "boosting_type", "boost")}
    if odd := kinds & {"dart", "rf", "random_forest"}:
        return f"LightGBM's {odd.pop()} cannot go on from a saved model"
    return ""


def _renew_datasets(given: dict[str, Any]) -> str:
    """Put copies in the Datasets' place, and say what keeps them from being resumed.

    A Dataset keeps the scores of a model that it has gone on from, and the bins of its first
    parameters. Shared by a worker's jobs, it would pass them from one candidate to the next.
    """
    training, validation = given["train_set"], given.get("valid_sets") or []
    validation = validation if isinstance(validation, list | tuple) else [validation]
    datasets = [training, *validation]
    if any(getattr(dataset, "data", None) is None for dataset in datasets):
        return "A Dataset is a subset, or has freed its raw data, which LightGBM needs to go on"
    copy = given["train_set"] = _copy(training, None)
    if validation:
        given["valid_sets"] = [copy if d is training else _copy(d, copy) for d in validation]
    if any(isinstance(dataset.data, str | os.PathLike) for dataset in datasets):
        return "A Dataset is a file, which LightGBM may be unable to go on with"
    return _OFFSETS if any(dataset.init_score is not None for dataset in datasets) else ""


def _copy(dataset: Any, reference: Any) -> Any:
    names = inspect.signature(lightgbm.Dataset).parameters
    settings = {name: getattr(dataset, name) for name in names}
    return lightgbm.Dataset(**settings | {"reference": reference or dataset.reference})


class _Hook:
    def __init__(self, job: Job, cannot_resume: str) -> None:
        self.order = 25  # before early stopping, which raises
        self._job = job
        self._cannot_resume = cannot_resume
        self._rounds: Rounds | None = None
        self._position = 0

    def __call__(self, env: Any) -> None:
        rounds = self._rounds_of(env)
        self._position = rounds.start + env.iteration - env.begin_iteration + 1
        results = env.evaluation_result_list
        rounds.after_round(
            self._position,
            {f"{data}_{metric}": value for data, metric, value, *_ in results},
            lambda folder: env.model.save_model(folder / MODEL),
        )
        if rounds.is_over and env.iteration + 1 < env.end_iteration:
            raise lightgbm.EarlyStopException(env.iteration, results)

    def unbroken(self, callback: Any) -> Any:
        """A schedule counts from the call's first round, which must be the training's."""
        if not getattr(callback, "before_iteration", False):
            return callback

        def shifted(env: Any) -> None:
            done = self._rounds_of(env).start
            first, last = env.begin_iteration - done, env.end_iteration - done
            callback(replace(env, begin_iteration=first, end_iteration=last))

        vars(shifted).update(vars(callback))
        return shifted

    def conclude(self, booster: Any) -> None:
        assert self._rounds is not None
        if self._position < self._rounds.end:
            scores = booster.best_score.items()
            best = {f"{data}_{name}": v for data, values in scores for name, v in values.items()}
            self._rounds.converge(
                self._position, best, lambda folder: booster.save_model(folder / MODEL)
            )

    def _rounds_of(self, env: Any) -> Rounds:
        length = env.end_iteration - env.begin_iteration
        self._rounds = self._rounds or Rounds(self._job, length, "rounds", self._cannot_resume)
        return self._rounds

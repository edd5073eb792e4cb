"""`xgboost.train`, and the `fit` of XGBoost's estimators."""

import inspect
from typing import Any

from xgboost.callback import LearningRateScheduler, TrainingCallback

from evaluators.hooks.boosting import Rounds
from evaluators.hooks.course import changed
from evaluators.job import Job

MODEL = "model.ubj"


def run(job: Job, train: Any, /, *args: Any, **kwargs: Any) -> Any:
    if job.checkpoint:
        kwargs["xgb_model"] = str(job.checkpoint / MODEL)
    if (estimator := getattr(train, "__self__", None)) is not None:
        hook = _Hook(Rounds(job, estimator.get_num_boosting_rounds(), "rounds"))
        with changed(estimator, callbacks=hook.before(estimator.callbacks)):
            return train(*args, **kwargs)
    call = inspect.signature(train).bind(*args, **kwargs)
    call.apply_defaults()
    hook = _Hook(Rounds(job, call.arguments["num_boost_round"], "rounds"))
    return train(*args, **kwargs | {"callbacks": hook.before(kwargs.get("callbacks"))})


class _Hook(TrainingCallback):  # type: ignore[misc]
    def __init__(self, rounds: Rounds) -> None:
        super().__init__()
        self._rounds = rounds
        self._curves: dict[str, list[float]] = {}
        self._done = 0

    def before(self, callbacks: Any) -> list[Any]:
        """It comes first, since XGBoost calls no callback after one that stops the training."""
        others = [
            _Unbroken(other, self._rounds.start)
            if isinstance(other, LearningRateScheduler)
            else other
            for other in callbacks or ()
        ]
        return [self, *others]

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._done = epoch + 1
        self._curves = {
            f"{data}_{name}": curve
            for data, curves in evals_log.items()
            for name, curve in curves.items()
        }
        self._rounds.after_round(
            self._rounds.start + self._done,
            {name: curve[-1] for name, curve in self._curves.items()},
            lambda folder: model.save_model(folder / MODEL),
        )
        return self._rounds.is_over

    def after_training(self, model: Any) -> Any:
        if not self._rounds.is_over:
            last = model.num_boosted_rounds() - 1
            since_best = min(last - int(model.attr("best_iteration") or last), self._done - 1)
            self._rounds.converge(
                self._rounds.start + self._done,
                {name: curve[-1 - since_best] for name, curve in self._curves.items()},
                lambda folder: model.save_model(folder / MODEL),
            )
        return model


class _Unbroken(TrainingCallback):  # type: ignore[misc]
    """XGBoost counts each call's rounds from 0, and a schedule must count the training's."""

    def __init__(self, schedule: Any, done: int) -> None:
        super().__init__()
        self._schedule = schedule
        self._done = done

    def before_training(self, model: Any) -> Any:
        if self._done:
            self._schedule.after_iteration(model, self._done - 1, {})
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> Any:
        return self._schedule.after_iteration(model, self._done + epoch, evals_log)

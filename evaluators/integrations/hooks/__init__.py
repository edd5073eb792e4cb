"""One line makes a library's own training call report, save, pause and resume.

Each library has a module with `run(job, train, *args, **kwargs)`, imported when it is first met.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from evaluators.errors import ContractError
from evaluators.job import Job

P = ParamSpec("P")
R = TypeVar("R")

# By package: its module here, and the names of its training calls.
_LIBRARIES = {
    "lightning": ("lightning", ("fit",)),
    "pytorch_lightning": ("lightning", ("fit",)),
    "transformers": ("transformers", ("train",)),
    "lightgbm": ("lightgbm", ("train", "fit", "cv")),
    "xgboost": ("xgboost", ("train", "fit", "cv")),
}


def hooked(job: Job, train: Callable[P, R]) -> Callable[P, R]:
    """Wrap a library's training call, so that it runs only this job's part of the training.

    Args:
        job: the evaluator's job.
        train: Lightning's `trainer.fit`, Transformers' `trainer.train`, `lightgbm.train`,
            `xgboost.train`, or the `fit` of one of those two libraries' estimators. In a
            search with `folds`, it is `lightgbm.cv` or `xgboost.cv`.
    """
    if not isinstance(job, Job):
        raise ContractError(f"write hooked(job, trainer.fit)(...): {job!r:.60} is no job")
    owners = type(train.__self__).__mro__ if hasattr(train, "__self__") else (train,)
    for owner in owners:
        package = str(getattr(owner, "__module__", "")).partition(".")[0]
        module, calls = _LIBRARIES.get(package, ("", ()))
        if getattr(train, "__name__", None) in calls:
            hook = importlib.import_module(f"{__name__}.{module}")
            return partial(hook.run_cv if train.__name__ == "cv" else hook.run, job, train)
    raise ContractError(
        "hooked takes Lightning's trainer.fit, Transformers' trainer.train, lightgbm.train, "
        "xgboost.train, their cv, or the fit of a LightGBM or XGBoost estimator, not "
        f"{getattr(train, '__qualname__', None) or type(train).__name__}. Pass the function "
        "itself, and its arguments afterwards: hooked(job, trainer.fit)(model, ...)"
    )

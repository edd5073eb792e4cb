"""Hook `lightgbm.cv` and `xgboost.cv`, so that a job runs only its own folds.

The library makes the folds, and a callback drops those that are not wanted. Where the folds depend
on each other, as under early stopping on their mean, each job runs all the folds so far together.
So a candidate's last job always gives what the unhooked call gives.
"""

import copy
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from evaluators.errors import SetupError
from evaluators.job import Job, report_means, spec_of

CURVES = "curves.json"
Curves = dict[str, list[float]]
"""These are named as the library names them, such as `valid l2-mean`."""


def arguments_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return dict(call.arguments)


def repeatable(folds: Any) -> Any:
    """Make a call's `folds` give the same splits each time, as all candidates must share them."""
    if not hasattr(folds, "split"):
        return None if folds is None else list(folds)
    if not isinstance(getattr(folds, "random_state", 0), int | np.integer):
        folds = copy.copy(folds)
        folds.random_state = 0
    return folds


def check_count(job: Job, folds: int) -> None:
    if not spec_of(job).has_folds or folds != job.full_epochs:
        raise SetupError(f"the hooked cv has {folds} folds: give folds = {folds} under [search].")


def cross_validate(
    job: Job, run: Callable[[slice], Curves], is_separable: bool, names: Mapping[str, str]
) -> Curves:
    """Report the mean over the folds so far at the last round, and return their curves.

    Args:
        job: the evaluator's job.
        run: calls the library on some of the folds.
        is_separable: whether each fold's curves are the same without the other folds.
        names: maps the library's prefix of each data set to ours.
    """
    done, curves = 0, Curves()
    if is_separable and job.checkpoint and (job.checkpoint / CURVES).exists():
        done, curves = json.loads((job.checkpoint / CURVES).read_text())
    first, last = job.epochs[0], job.epochs[-1]
    for count in range(first, last + 1) if is_separable else [last]:
        done = done if done < count else 0
        curves = _pooled(curves, done, run(slice(done, count)), count - done)
        done = count
        metrics = {
            ours + name.removeprefix(theirs).removesuffix("-mean"): curve[-1]
            for name, curve in curves.items()
            for theirs, ours in names.items()
            if name.startswith(theirs) and name.endswith("-mean")
        }
        report_means(job, count, metrics)
    if is_separable and last < job.full_epochs:
        with job.save() as folder:
            (folder / CURVES).write_text(json.dumps([done, curves]))
    return curves


def _pooled(earlier: Curves, count: int, later: Curves, more: int) -> Curves:
    """Combine the means and deviations of two groups of folds."""
    if not count:
        return later
    share, pooled = more / (count + more), {}
    for name in later:
        mean = f"{name.rpartition('-')[0]}-mean"
        step = np.subtract(later[mean], earlier[mean])
        if name == mean:
            curve = earlier[name] + share * step
        else:
            within = (1 - share) * np.square(earlier[name]) + share * np.square(later[name])
            curve = np.sqrt(within + share * (1 - share) * step**2)
        pooled[name] = curve.tolist()
    return pooled

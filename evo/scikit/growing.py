"""Add trees to a paused ensemble, where that gives the very model of an unbroken fit."""

import dis
import hashlib
import inspect
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from sklearn import ensemble
from sklearn.pipeline import Pipeline

from evaluators.job import Job

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.IsolationForest,
)
_BAGGING = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAMS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def ensemble_to_grow(model: Any, resource: str) -> Any:
    """The part of a fitted model that has the resource, or None if a pause might change it."""
    *steps, parameter = resource.split("__")
    owner = model
    for step in steps:
        if not isinstance(owner, Pipeline) or owner.steps[-1][0] != step:
            return None
        owner = owner.steps[-1][1]
    # The earlier steps are fitted anew after a pause, and must then give the same features.
    is_seeded = all(
        isinstance(value, int | np.integer)
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] == "random_state"
    )
    is_exact = is_seeded and _goes_on_exactly(owner, parameter)
    return owner if is_exact and all(map(_leaves_fitting_alone, type(owner).__mro__)) else None


def _leaves_fitting_alone(kind: type) -> bool:
    """A subclass may wrap `fit`, but one that sets things there or fits by itself may not pause."""
    if kind.__module__.partition(".")[0] in ("sklearn", "builtins"):
        return True
    methods = {name: found for name, found in vars(kind).items() if inspect.isfunction(found)}
    if any(name.startswith("_") and not name.endswith("__") for name in methods):
        return False
    if "fit" not in vars(kind):
        return True
    steps = [*dis.get_instructions(methods["fit"])] if "fit" in methods else []
    names = {step.argval for step in steps if isinstance(step.argval, str)}
    sets = {"set_params", "setattr"} & names or any(s.opname == "STORE_ATTR" for s in steps)
    return {"super", "fit"} <= names and not sets


def _goes_on_exactly(owner: Any, parameter: str) -> bool:
    """Early stopping begins its count again, and an MLP would start another optimiser."""
    if isinstance(owner, _HISTOGRAMS):
        return parameter == "max_iter" and not owner.do_early_stopping_
    if parameter != "n_estimators":
        return False
    if isinstance(owner, _BOOSTING):
        return owner.n_iter_no_change is None and owner.init in (None, "zero")
    if isinstance(owner, _BAGGING):
        return not owner.oob_score
    # A forest's presets of class weights warn at every warm start.
    return isinstance(owner, _FORESTS) and not isinstance(getattr(owner, "class_weight", 0), str)


def with_ensemble(model: Any, resource: str, paused: Any) -> Any:
    """An unfitted model, with the paused ensemble in the place of its own."""
    paused.set_params(warm_start=True)
    path = resource.rpartition("__")[0]
    return model.set_params(**{path: paused}) if path else paused


@dataclass(frozen=True)
class PausedEnsembles:
    """They are pickles, so they lie in a private folder of this `fit`, and never in `dir`.

    After a resume the folder is empty, and a promoted candidate is fitted anew to the same score.
    """

    folder: Path

    def take(self, job: Job) -> list[Any] | None:
        """One for each fold, if the candidate paused where this job begins."""
        file = self._file(job, job.epochs[0] - 1)
        if not file.exists():
            return None
        ensembles: list[Any] = pickle.loads(file.read_bytes())
        file.unlink()
        return ensembles

    def keep(self, job: Job, ensembles: Sequence[Any]) -> None:
        try:
            pickled = cloudpickle.dumps(ensembles)
        except (pickle.PicklingError, TypeError):
            return
        self._file(job, job.epochs[-1]).write_bytes(pickled)
        # The checkpoint comes last, as no job looks for the file without one.
        with job.save() as folder:
            (folder / "paused").touch()

    def _file(self, job: Job, epoch: int) -> Path:
        return self.folder / hashlib.sha256(f"{job.key} {job.seed} {epoch}".encode()).hexdigest()

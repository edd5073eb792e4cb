"""The evaluator: cross-validate a candidate with a share of its resource."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import (
    BaseEnsemble,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.model_selection._validation import _fit_and_score

from evaluators.errors import ContractError
from evaluators.job import Job
from evo.scikit.parameters import Parameters

SAMPLES = "n_samples"
METRIC = "score"

Indices = NDArray[np.intp]

_MODELS = "folds.joblib"
# Elsewhere, as in an MLP, a warm start adds `max_iter` more, and with a new optimiser.
_GROWING = {
    "n_estimators": BaseEnsemble,
    "max_iter": (HistGradientBoostingClassifier, HistGradientBoostingRegressor),
}


def reported_name(split: int, part: str) -> str:
    """`part` is `fit_time`, `score_time`, `val_SCORER` or `train_SCORER`."""
    return f"split{split}_{part}"


@dataclass(frozen=True)
class Resource:
    name: str
    most: int
    epochs: int

    def at(self, epoch: int) -> int:
        return self.most * epoch // self.epochs


@dataclass(frozen=True)
class CrossValidation:
    estimator: Any
    parameters: Parameters
    resource: Resource
    x: Any
    y: Any
    splits: Sequence[tuple[Indices, Indices]]
    labels: NDArray[Any] | None
    """The classes, where each share of the data is to hold them all."""
    scorer: Any
    decisive: str
    """The scorer that the search follows, where there are several."""
    fit_params: Mapping[str, Any]
    score_params: Mapping[str, Any]
    with_train_scores: bool
    settings: Mapping[str, Any]
    """scikit-learn's own, which a worker would otherwise lack."""

    def __call__(self, job: Job) -> None:
        epoch, scores = job.epochs[-1], []
        metrics: dict[str, float] = {}
        with sklearn.config_context(**self.settings):
            if job.checkpoint:
                models = joblib.load(job.checkpoint / _MODELS)
            else:
                models = [self._candidate(job) for _ in self.splits]
            grows = epoch < job.full_epochs and self._can_grow(models[0])
            for number in range(len(models)):
                try:
                    parts = self._fold(models[number], number, epoch)
                except ValueError as error:
                    if self.resource.name == SAMPLES and epoch < job.full_epochs:
                        count = self.resource.at(epoch)
                        error.add_note(f"If {count} samples are too few, raise min_resources.")
                    raise
                metrics |= {reported_name(number, part): value for part, value in parts.items()}
                scores.append(parts[f"val_{self.decisive}"])
                models[number] = models[number] if grows else None
        job.report(epoch, {METRIC: np.mean(scores)} | metrics)
        if grows:
            with job.save() as folder:
                joblib.dump(models, folder / _MODELS)

    def _candidate(self, job: Job) -> Any:
        """Chance is fixed, or a pipeline's earlier steps would change under a growing ensemble."""
        model = clone(self.estimator).set_params(
            **clone(self.parameters.of(job.config), safe=False)
        )
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.rpartition("__")[2] == "random_state"
            and not isinstance(value, int | np.integer)
        ]
        model.set_params(**dict.fromkeys(unseeded, job.seed))
        if self._can_grow(model):
            self._owner(model).set_params(warm_start=True)
        return model

    def _owner(self, model: Any) -> Any:
        path = self.resource.name.rpartition("__")[0]
        return model.get_params().get(path) if path else model

    def _can_grow(self, model: Any) -> bool:
        kinds, owner = _GROWING.get(self.resource.name.rpartition("__")[2], ()), self._owner(model)
        return isinstance(owner, kinds) and hasattr(owner, "warm_start")

    def _fold(self, model: Any, number: int, epoch: int) -> dict[str, float]:
        (training, validation), amount = self.splits[number], self.resource.at(epoch)
        if self.resource.name != SAMPLES:
            model.set_params(**{self.resource.name: amount})
        else:
            shortest = min(len(indices) for indices, _ in self.splits)
            training = _share(training, len(training) * amount // shortest, self.labels)
        result = _fit_and_score(
            model,
            self.x,
            self.y,
            scorer=self.scorer,
            train=training,
            test=validation,
            verbose=0,
            parameters=None,
            fit_params=self.fit_params,
            score_params=self.score_params,
            return_train_score=self.with_train_scores,
            return_times=True,
            error_score="raise",
        )
        parts = {name: result[name] for name in ("fit_time", "score_time")}
        for ours, theirs in (("val", "test_scores"), ("train", "train_scores")):
            scores = result.get(theirs, {})
            named = scores if isinstance(scores, dict) else {METRIC: scores}
            parts |= {f"{ours}_{name}": value for name, value in named.items()}
        if f"val_{self.decisive}" not in parts:
            raise ContractError("with several scorers, refit must name the one to search by")
        return parts


def _share(indices: Indices, count: int, labels: NDArray[Any] | None) -> Indices:
    """In their order, the same for every candidate, and within every larger share."""
    if count >= len(indices):
        return indices
    classes = np.zeros(len(indices), int) if labels is None else labels[indices]
    turn, random = np.empty(len(indices)), np.random.default_rng(0)
    for kind in np.unique(classes):
        members = classes == kind
        turn[members] = random.permutation(int(members.sum())) / members.sum()
    return indices[np.sort(np.argsort(turn, kind="stable")[:count])]

"""The evaluator cross-validates a candidate on some folds, or with a share of its resource.

It adds trees to a paused ensemble where that gives the very model of an unbroken fit.
"""

import dis
import hashlib
import inspect
import math
import pickle
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn import ensemble
from sklearn.base import clone
from sklearn.model_selection._validation import _fit_and_score
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import _safe_split

from evaluators.errors import Diverged, SetupError
from evaluators.job import Job
from evo.scikit.parameters import Parameters
from fidelity.rungs import RATIO, fold_rungs

SAMPLES = "n_samples"
FOLDS = "folds"
METRIC = "score"
RUNG = "rung"
"""This metric names the epoch whose share a candidate really had."""
FIT_ERROR = "fit_error"
"""This note has the traceback of a fold's fit."""

Indices = NDArray[np.intp]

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


class FitFailed(ValueError, TypeError):
    """scikit-learn's searches raise a ValueError, and its checks expect a TypeError of bad data."""


def reported_name(split: int, part: str) -> str:
    """`part` is `fit_time`, `score_time`, `failed`, `val_SCORER` or `train_SCORER`."""
    return f"split{split}_{part}"


# Its module, name and fields are hashed into the names of users' folders, so they must stay.
@dataclass(frozen=True)
class Resource:
    name: str
    most: int
    epochs: int

    @property
    def is_a_parameter(self) -> bool:
        return self.name not in (SAMPLES, FOLDS)

    def at(self, epoch: int) -> int:
        return self.most * epoch // self.epochs

    @property
    def rungs(self) -> list[int]:
        if self.name == FOLDS:
            return list(fold_rungs(self.epochs))
        return [RATIO**step for step in range(round(math.log(self.epochs, RATIO)) + 1)]


@dataclass
class Scores:
    """These are the results of one cross-validation, as its job reports them."""

    metrics: dict[str, float]
    fit_error: str | None = None
    ensembles: list[Any] = field(default_factory=list)
    """Each fold has its fitted ensemble here, if all of them can grow."""
    predictions: list[Any] = field(default_factory=list)
    """Each fold that was fitted with the whole resource has its own here, if they are kept."""


@dataclass(frozen=True)
class CrossValidation:
    estimator: Any
    parameters: Parameters
    resource: Resource
    x: Any
    y: Any
    splits: Sequence[tuple[Indices, Indices]]
    labels: NDArray[Any] | None
    """These are the classes, if each share of the data is to hold them all."""
    scorer: Any
    decisive: str
    """The search follows this scorer, where there are several."""
    fit_params: Mapping[str, Any]
    score_params: Mapping[str, Any]
    with_train_scores: bool
    error_score: float | str
    settings: Mapping[str, Any]
    """This is scikit-learn's global configuration, which a worker would otherwise lack."""
    paused: "PausedEnsembles"
    callbacks: tuple[Any, Any] | None = None
    """These are the search and its task, if it has callbacks of scikit-learn's kind."""
    evoladder_facts: Mapping[str, str] = field(default_factory=dict)
    keeps_predictions: bool = False

    @cached_property
    def classes(self) -> NDArray[Any] | None:
        return None if self.labels is None else np.unique(np.asarray(self.y))

    def __call__(self, job: Job) -> None:
        if self.resource.name == FOLDS:
            self._race(job)
        else:
            self._with_a_share(job)

    def _with_a_share(self, job: Job) -> None:
        epoch = job.epochs[-1]
        with sklearn.config_context(**self.settings):
            model = seeded(self.candidate(job.config), job.seed)
            scores = self._with_enough(model, epoch, self.paused.take(job))
        job.report(epoch, scores.metrics)
        if len(scores.predictions) == len(self.splits):
            job.predictions(np.concatenate(scores.predictions))
        if scores.fit_error:
            job.note({FIT_ERROR: scores.fit_error})
            if not math.isfinite(scores.metrics[METRIC]):
                raise FitFailed(f"A fit failed:\n{scores.fit_error}")
        if epoch < scores.metrics[RUNG] == job.full_epochs:
            job.finish()
        elif epoch == scores.metrics[RUNG] and scores.ensembles:
            self.paused.keep(job, scores.ensembles)

    def _race(self, job: Job) -> None:
        with sklearn.config_context(**self.settings):
            model, is_whole = seeded(self.candidate(job.config), job.seed), True
            for fold in job.folds:
                result = self._fold(clone(model), fold, job.full_epochs, self.error_score)
                if is_whole := is_whole and "predictions" in result:
                    job.predictions(result["predictions"])
                parts = dict(self._parts(result))
                if result["fit_error"]:
                    job.note({FIT_ERROR: result["fit_error"]})
                try:
                    job.report_fold(fold, parts | {METRIC: self._decisive_of(parts)})
                except Diverged:
                    if not result["fit_error"]:
                        raise
                    raise FitFailed(f"A fit failed:\n{result['fit_error']}") from None

    def candidate(self, config: Mapping[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(self.parameters.of(config), safe=False))

    def scores(
        self, model: Any, rung: int, error_score: float | str, paused: Sequence[Any] | None = None
    ) -> Scores:
        """Cross-validate a model at a rung. With `error_score="raise"`, any error is raised."""
        scores, values = Scores({RUNG: rung}), []
        for number in range(len(self.splits)):
            fitted = clone(model)
            if paused:
                fitted = with_ensemble(fitted, self.resource.name, paused[number])
            result = self._fold(fitted, number, rung, error_score)
            parts = dict(self._parts(result))
            scores.metrics |= {reported_name(number, part): value for part, value in parts.items()}
            values.append(self._decisive_of(parts))
            scores.fit_error = result["fit_error"] or scores.fit_error
            scores.predictions += [result["predictions"]] if "predictions" in result else []
            if rung < self.resource.epochs and not scores.fit_error:
                owner = ensemble_to_grow(fitted, self.resource.name)
                scores.ensembles += [] if owner is None else [owner]
        if len(scores.ensembles) < len(self.splits):
            scores.ensembles = []
        scores.metrics[METRIC] = float(np.mean(values))
        return scores

    def _with_enough(self, model: Any, epoch: int, paused: Sequence[Any] | None) -> Scores:
        """A share that is too small for this candidate gives way to the next, up to the whole.

        So only what goes wrong with the whole resource counts against it, or is shown.
        """
        for rung in (rung for rung in self.resource.rungs[:-1] if rung >= epoch):
            with warnings.catch_warnings(action="ignore"), suppress(Exception):
                scores = self.scores(model, rung, "raise", paused)
                if math.isfinite(scores.metrics[METRIC]):
                    return scores
            paused = None
        return self.scores(model, self.resource.epochs, self.error_score, paused)

    def _fold(self, model: Any, number: int, rung: int, error_score: float | str) -> Any:
        (training, validation), amount = self.splits[number], self.resource.at(rung)
        if self.resource.is_a_parameter:
            model.set_params(**{self.resource.name: amount})
        elif self.resource.name == SAMPLES:
            shortest = min(len(indices) for indices, _ in self.splits)
            training = _share(training, len(training) * amount // shortest, self.labels)
        watching = {}
        if self.callbacks:
            search, task = self.callbacks
            # The clock gives ids that are in order, and that differ between workers too.
            fit = task.subcontext("candidate-split-evaluation", task_id=time.monotonic_ns())
            watching = {"caller": search, "callback_ctx": fit}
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
            error_score=error_score,
            **watching,
        )
        if self.keeps_predictions and rung == self.resource.epochs and not result["fit_error"]:
            if self.classes is not None and not hasattr(model, "predict_proba"):
                raise SetupError(f"ensemble=True averages probabilities, and {model} gives none.")
            x, _ = _safe_split(model, self.x, self.y, validation, training)
            with suppress(Exception):  # its scorer has met that too, and `error_score` settles it
                result["predictions"] = averaged_output(model, x, self.classes)
        return result

    def _parts(self, result: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
        yield from ((name, result[name]) for name in ("fit_time", "score_time"))
        if result["fit_error"]:
            yield "failed", 1
        for ours, theirs in (("val", "test_scores"), ("train", "train_scores")):
            scores = result.get(theirs, {})
            is_one = not isinstance(scores, dict)
            if is_one and result["fit_error"] and self.decisive != METRIC:
                continue  # a function that gives several scores was never called
            named = {METRIC: scores} if is_one else scores
            yield from ((f"{ours}_{name}", value) for name, value in named.items())

    def _decisive_of(self, parts: Mapping[str, float]) -> float:
        """Where `refit` names none of several scores, the first one stands for them."""
        if "failed" in parts:
            return float(self.error_score)
        scores = {name[4:]: value for name, value in parts.items() if name.startswith("val_")}
        if self.decisive in scores or self.decisive == METRIC or [*scores] == [METRIC]:
            return scores.get(self.decisive, next(iter(scores.values())))
        raise SetupError(f"refit must name one of the scores, which are {', '.join(scores)}")


def averaged_output(model: Any, x: Any, classes: NDArray[Any] | None) -> NDArray[Any]:
    """Return what an ensemble averages: predictions, or the probabilities of these classes."""
    if classes is None:
        return np.asarray(model.predict(x))
    own = model.predict_proba(x)
    probabilities = np.zeros((len(own), len(classes)))  # a fold may lack a rare class
    places = {label: place for place, label in enumerate(classes)}
    probabilities[:, [places[label] for label in model.classes_]] = own
    return probabilities


def seeded(model: Any, seed: int) -> Any:
    """Seed what scikit-learn leaves to chance. To other libraries, None may be a fixed seed."""
    parameters, seen = model.get_params(), Counter[type]()
    for name, value in parameters.items():
        path, _, last = name.rpartition("__")
        kind = type(parameters.get(path) if path else model)
        if last == "random_state" and value is None and _draws_as_scikit_learn(kind):
            # Two members of one kind, as in a vote, must not become the same model.
            model.set_params(**{name: (seed + seen[kind]) % 2**32})
            seen[kind] += 1
    return model


def _draws_as_scikit_learn(kind: type) -> bool:
    theirs = (base for base in kind.__mro__ if base.__module__.startswith("sklearn."))
    return any("random_state" in inspect.signature(base).parameters for base in theirs)


def _share(indices: Indices, count: int, labels: NDArray[Any] | None) -> Indices:
    """Take some indices, in order. They are the same each time, and in every larger share."""
    if count >= len(indices):
        return indices
    classes = np.zeros(len(indices), int) if labels is None else labels[indices]
    turn, random = np.empty(len(indices)), np.random.default_rng(0)
    for kind in np.unique(classes):
        members = classes == kind
        turn[members] = random.permutation(int(members.sum())) / members.sum()
    return indices[np.sort(np.argsort(turn, kind="stable")[:count])]


def ensemble_to_grow(model: Any, resource: str) -> Any:
    """Return the part of a model that has the resource, or None if a pause might change it."""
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
    """Put the paused ensemble into an unfitted model, in the place of its own."""
    paused.set_params(warm_start=True)
    path = resource.rpartition("__")[0]
    return model.set_params(**{path: paused}) if path else paused


@dataclass(frozen=True)
class PausedEnsembles:
    """Paused ensembles are pickles, so they lie in a private folder of this `fit`, never in `dir`.

    After a resume the folder is empty, and a promoted candidate is fitted anew to the same score.
    """

    folder: Path

    def take(self, job: Job) -> list[Any] | None:
        """Return each fold's ensemble, if the candidate paused where this job begins."""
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

"""One NGBoost model a rung, each predicting the result of a full training.

Predictions and errors are in the metric's own units and direction.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Json, Problem
from fidelity.boosting import Booster, out_of_fold
from fidelity.mpenas import FEATURES, curve_features, effective_range
from fidelity.scores import HUGE

ERROR_WINDOW = 50
"""A rung's MAE is taken over this many of the latest fully trained candidates."""

_MOST_LABELS = 1000
_FEWEST_CURVES = 4
_TREND = FEATURES.index("recent")  # The search metric's features come first.


def labelled(history: History) -> list[Candidate]:
    """Return the fully trained candidates, in the order in which they finished."""
    return [result.candidate for result in history.results if result.full]


def reported(candidate: Candidate, rung: int, metric: str) -> bool:
    """Say whether the candidate has what this rung's surrogate reads."""
    curve = candidate.curves.get(metric, {})
    converged_before = candidate.full and max(curve, default=0) < rung
    return rung == 0 or rung in curve or converged_before


def proxy_names(candidates: Sequence[Candidate]) -> list[str]:
    return sorted({name for candidate in candidates for name in candidate.proxies or ()})


def proxy_matrix(candidates: Sequence[Candidate], names: Sequence[str]) -> np.ndarray:
    """Return a row of proxies for each candidate, with NaN where it has no such score."""
    rows = [[(c.proxies or {}).get(name, np.nan) for name in names] for c in candidates]
    return np.array(rows, dtype=float).reshape(len(candidates), len(names))


class Surrogate:
    """This is the model of one rung, with its out-of-sample error.

    `recorded` has the predictions that earlier models of this rung made, by candidate id.
    """

    def __init__(
        self,
        problem: Problem,
        rung: int,
        labels: Sequence[Candidate],
        recorded: Mapping[int, float],
        seed: int,
    ) -> None:
        self._problem = problem
        self._rung = rung
        self._proxies = proxy_names(labels)
        others = sorted(
            {name for label in labels for name in label.curves} - {problem.objectives.metric}
        )
        self._metrics = [problem.objectives.metric, *others] if rung else []

        features = self._features(labels)
        targets = np.array([label.value for label in labels], dtype=float)
        trend = _TREND if rung else None
        self._booster = Booster(features, targets, seed, trend)

        recent = [label.id for label in labels[-ERROR_WINDOW:]]
        self.out_of_fold: dict[int, float] = {}
        """These predictions, by candidate id, are of labels that no earlier model predicted."""
        if len(labels) > 1 and any(label not in recorded for label in recent):
            held_out = out_of_fold(features, targets, seed, trend).tolist()
            pairs = zip((label.id for label in labels), held_out, strict=True)
            self.out_of_fold = {label: value for label, value in pairs if label not in recorded}

        predictions = {**recorded, **self.out_of_fold}
        errors = [predictions.get(label, np.nan) for label in recent] - targets[-ERROR_WINDOW:]
        self.mae = float(np.abs(errors).clip(max=HUGE).mean())
        """The mean absolute error is NaN while there is a single label."""

    def predict(self, candidates: Sequence[Candidate]) -> list[float]:
        predictions: list[float] = self._booster.predict(self._features(candidates)).tolist()
        return predictions

    def range_of(self, predictions: Sequence[float]) -> int:
        return effective_range(self._problem.objectives.goodness(np.array(predictions)), self.mae)

    def figures(self, effective: int | None) -> Json:
        mae = self.mae if np.isfinite(self.mae) else None
        return {"epoch": self._rung, "mae": mae, "range": effective}

    def _features(self, candidates: Sequence[Candidate]) -> np.ndarray:
        curves = [
            [curve_features(candidate.curves.get(name, {}), self._rung) for candidate in candidates]
            for name in self._metrics
        ]
        genes = self._problem.space.encode([candidate.config for candidate in candidates])
        return np.hstack([*curves, proxy_matrix(candidates, self._proxies), genes])


@dataclass(frozen=True)
class Surrogates:
    rungs: Mapping[int, Surrogate]
    """Rung 0 comes first and is always there. Another is, once enough labels have a curve to it."""
    labels: int
    """This says how many candidates had been fully trained."""
    ranges: Mapping[int, int]
    """These are the effective ranges of each rung's last survivors, under its present MAE."""

    @property
    def summary(self) -> Json:
        rungs = [model.figures(self.ranges.get(rung)) for rung, model in self.rungs.items()]
        return {"labels": self.labels, "rungs": rungs}


def prepare_fit(
    problem: Problem, history: History, visitors: Mapping[str, Sequence[int]], seed: int
) -> Callable[[], Surrogates]:
    """Copy what may change; a fully trained candidate's config, curves and value do not."""
    labels = labelled(history)
    recorded = {
        rung: {c.id: c.predictions[rung] for c in history.candidates if rung in c.predictions}
        for rung in (0, *problem.rungs[:-1])
    }

    def fit() -> Surrogates:
        rungs, ranges = {}, {}
        for rung, predictions in recorded.items():
            usable = [c for c in labels if reported(c, rung, problem.objectives.metric)][
                -_MOST_LABELS:
            ]
            if rung and len(usable) < _FEWEST_CURVES:
                continue
            rungs[rung] = Surrogate(problem, rung, usable, predictions, seed)
            if ids := visitors.get(str(rung)):
                ranges[rung] = rungs[rung].range_of([predictions[index] for index in ids])
        return Surrogates(rungs, len(labels), ranges)

    return fit

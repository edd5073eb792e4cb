"""What is expected of each objective after a full training. What is known is not modelled."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from evo.strategies.ladder import tuning
from evo.strategies.ladder.acquisition import Subjects
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.front.measures import Measure
from evo.strategies.ladder.surrogate import Surrogate
from fidelity.chain import priors
from fidelity.chain.links import Chain, Rows, Tuning
from fidelity.chain.steady import SizeScale, Steady, is_steady


class Estimate(Protocol):
    """On a scale of its own, where higher is better."""

    def scores(self, values: np.ndarray) -> np.ndarray: ...

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        """Means and deviations."""


def estimate_of(measure: Measure, surrogate: Surrogate, evidence: Evidence) -> Estimate:
    if measure.look_up:
        return _LookedUp(measure)
    if measure.is_attribute or is_steady(measure.values):
        return _Steady(measure, surrogate, evidence)
    return Trained(measure, surrogate, evidence)


class _LookedUp:
    def __init__(self, measure: Measure) -> None:
        assert measure.look_up is not None
        self._look_up = measure.look_up

    def scores(self, values: np.ndarray) -> np.ndarray:
        return values

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        values = np.array([self._look_up(subject.key) for subject in subjects], dtype=float)
        return values, np.zeros(len(values))


class _Steady:
    """Exact for whoever has been measured, at any rung. The rest are guessed from those."""

    def __init__(self, measure: Measure, surrogate: Surrogate, evidence: Evidence) -> None:
        values = measure.attributes
        for at_rung in measure.values.T:
            values = np.where(np.isnan(at_rung), values, at_rung)
        rows = np.flatnonzero(np.isfinite(values))
        self._scale = SizeScale(values[rows] if len(rows) else np.ones(1))
        scores = self.scores(values)
        self._measured = {evidence.candidates[row].key: scores[row] for row in rows}
        self._model = None
        if len(rows):
            rows, name = rows[:: len(rows) // tuning.MOST_MEASURED + 1], f"{measure.name}, steady"
            seen = evidence.counts.scored * measure.is_attribute + evidence.counts.tried
            kept = surrogate.kept(name, seen)
            self._model = Steady(
                surrogate.known.points[rows], scores[rows], kept.kernel if kept else None
            )
            surrogate.keep(name, Tuning(self._model.regression.kernel), seen)

    def scores(self, values: np.ndarray) -> np.ndarray:
        return self._scale.scores(values)

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        means, deviations = np.full(len(rows.points), np.nan), np.zeros(len(rows.points))
        means[: len(subjects)] = [self._measured.get(s.key, np.nan) for s in subjects]
        if (unknown := np.isnan(means)).any():
            guesses = self._model.predict(rows.points[unknown]) if self._model else (0.0, 1.0)
            means[unknown], deviations[unknown] = guesses
        return means, deviations


class Trained:
    """One that changes with training has a chain, as the first objective has."""

    def __init__(self, measure: Measure, surrogate: Surrogate, evidence: Evidence) -> None:
        self._values = dict(zip((c.key for c in evidence.candidates), measure.values, strict=True))
        known = replace(surrogate.known, values=measure.values)
        self._chain = surrogate.fit_chain(known, f"{measure.name}, ")

    def scores(self, values: np.ndarray) -> np.ndarray:
        return scores_on(self._chain, values)

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        values = np.full_like(rows.values, np.nan)
        for row, subject in enumerate(subjects):
            values[row] = self._values.get(subject.key, np.nan)
        outlook = self._chain.predict(replace(rows, values=values))
        return outlook.means, final_deviations(self._chain, outlook.variances, rows)


def scores_on(chain: Chain, values: np.ndarray) -> np.ndarray:
    return chain.links[-1].scale.scores(values) if chain.links else np.zeros(len(values))


def final_deviations(chain: Chain, variances: np.ndarray, rows: Rows) -> np.ndarray:
    """A chain that does not reach the last rung yet is surer than it should be."""
    is_short = bool(chain.links) and chain.links[-1].rung < rows.values.shape[1] - 1
    return np.asarray(np.sqrt(variances + priors.UNEXPLAINED * is_short))

"""What makes a candidate promising. With several objectives, `front.py` replaces this."""

import random
from collections.abc import Callable

import numpy as np

from evo.strategies.ladder.model import Prediction, Subjects, Surrogate
from fidelity.chain.links import Rows
from fidelity.chain.proposals import spread_out


class Acquisition:
    """The acquisition function is an upper confidence bound on the final score."""

    def __init__(self, surrogate: Surrogate, rng: random.Random) -> None:
        self._surrogate, self._rng = surrogate, rng
        self._evidence, self._config = surrogate.evidence, surrogate.config
        self.known = self._predict_the_known()
        """These are the predictions for the rows of the evidence."""

    def predict(self, rows: Rows, subjects: Subjects = ()) -> Prediction:
        """Predict candidates that might be started. A point that is none has no subject."""
        return self._surrogate.predict(rows)

    def parents(self) -> np.ndarray:
        """Return the rows to breed from, best first."""
        order = best_first(self.known.worth)
        return np.asarray(order[self._evidence.viable[order]][: self._config.parents])

    def ranked(self, rows: np.ndarray) -> np.ndarray:
        """Sort these rows of the evidence, most promising first."""
        return rows.take(best_first(self.known.bounds[rows]))

    def could_win(self, rows: np.ndarray, error: float) -> np.ndarray:
        """Say which rows would beat every finished candidate, were they better by `error`."""
        return np.asarray(self.known.worth[rows] + error >= self._surrogate.best_score)

    def batch(self, rows: Rows, prediction: Prediction, pending: int, count: int) -> np.ndarray:
        """Choose which rows to start, in order. The first `pending` are in training already."""
        surrogate = self._surrogate
        covariance, noise = surrogate.chain.covariance(rows, surrogate.stops[0])
        return spread_out(
            prediction.bounds - self._config.optimism * np.sqrt(prediction.variances),
            prediction.variances,
            covariance,
            noise=noise,
            pending=pending,
            count=count,
            optimism=self._config.optimism,
        )

    def _predict_the_known(self) -> Prediction:
        return self._surrogate.predict(self._surrogate.known)


Acquire = Callable[[Surrogate, random.Random], Acquisition]


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")

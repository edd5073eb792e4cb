"""A model of what training does not change, such as a network's latency or size."""

import numpy as np

from fidelity.chain import priors
from fidelity.chain.kernel import Kernel, Points
from fidelity.chain.regression import Belief, Regression, Sample, plain_kernel, tune

SLOPE = 0.0, 1.0
FURTHEST = 6.0
"""In deviations. One absurd value must not bend the trend."""
DRIFT = 0.1


def is_steady(values: np.ndarray) -> bool:
    """Whether candidates (rows) differ far more from each other than from rung to rung."""
    followed = values[np.isfinite(values).sum(axis=1) > 1]
    if not len(followed):
        return True
    moves = np.nanmax(followed, axis=1) - np.nanmin(followed, axis=1)
    low, high = np.nanquantile(values, [0.1, 0.9])
    return bool(np.median(moves) <= DRIFT * (high - low))


class SizeScale:
    """A rising map to about 0 ± 1. It is logarithmic if all have one sign, as sizes do."""

    def __init__(self, values: np.ndarray) -> None:
        self._sign = 1 if (values > 0).all() else -1 if (values < 0).all() else 0
        low, self._middle, high = np.quantile(self._logs(values), [0.05, 0.5, 0.95])
        self._unit = (high - low) / 3 or np.ptp(self._logs(values)) or 1.0

    def scores(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((self._logs(values) - self._middle) / self._unit)

    def _logs(self, values: np.ndarray) -> np.ndarray:
        if not self._sign:
            return values
        return np.asarray(self._sign * np.log(np.maximum(self._sign * values, 1e-300)))


class Steady:
    """A Gaussian process around a trend in every column, as each part adds its own cost."""

    def __init__(self, points: Points, scores: np.ndarray, kernel: Kernel | None) -> None:
        self._centre = points.columns.mean(axis=0)
        belief = Belief(*np.transpose([priors.LEVEL, *[SLOPE] * len(self._centre)]))
        sample = Sample(points, self._trend(points), scores.clip(-FURTHEST, FURTHEST), belief)
        self.regression = Regression(sample, kernel or tune(sample, plain_kernel(points))[0])

    def predict(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Means and deviations."""
        means, variances = self.regression.predict(points, self._trend(points))
        return means, np.sqrt(variances + self.regression.kernel.noise)

    def _trend(self, points: Points) -> np.ndarray:
        return np.column_stack([np.ones(len(points)), points.columns - self._centre])

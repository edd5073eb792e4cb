"""What a job will cost, from the candidate and from how many epochs it trains."""

import numpy as np

from fidelity.chain import priors
from fidelity.chain.kernel import Kernel, Points
from fidelity.chain.regression import Belief, Regression, Sample, plain_kernel


class Prices:
    """A Gaussian process on the logarithm of what jobs cost, each a share of a full training."""

    def __init__(self, points: Points, shares: np.ndarray, costs: np.ndarray) -> None:
        self._centre = points.columns.mean(axis=0)
        paces = np.log(costs / shares)
        self._level = float(paces.mean())
        terms = [priors.LEVEL, priors.PRICE_POWER, *[priors.PRICE_SLOPE] * len(self._centre)]
        trend = self._trend(points, np.log(shares))
        sample = Sample(points, trend, np.log(costs) - self._level, Belief(*np.transpose(terms)))
        own = np.log([priors.PRICE_SIGNAL, priors.PRICE_NOISE])
        self._regression = Regression(sample, Kernel(np.r_[plain_kernel(points).logs[:-2], own]))
        self.power = float(np.clip(self._regression.coefficients[1], 0.1, 1))
        """A job's cost grows with its epochs to this power: under 1 if each job has overheads."""
        self.usual = float(self.of_full_training(points).mean())

    def of_full_training(self, points: Points) -> np.ndarray:
        logs, _ = self._regression.predict(points, self._trend(points, np.zeros(len(points))))
        return np.asarray(np.exp(self._level + logs))

    def _trend(self, points: Points, log_shares: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(points)), log_shares, points.columns - self._centre])

"""What an earlier search would say of a candidate that it may never have tried."""

import numpy as np

from fidelity.chain import priors
from fidelity.chain.kernel import Points
from fidelity.chain.regression import Belief, Regression, Sample, plain_kernel, tune


class Precedent:
    """A Gaussian process of that search's merits, on the `shared` columns of the genes."""

    def __init__(self, genes: np.ndarray, merits: np.ndarray, shared: np.ndarray) -> None:
        self._shared = shared
        points = self._points(genes)
        level = Belief(*np.transpose([priors.LEVEL]))
        sample = Sample(points, np.ones((len(points), 1)), merits, level)
        self._regression = Regression(sample, tune(sample, plain_kernel(points))[0])

    def __call__(self, genes: np.ndarray) -> np.ndarray:
        return self._regression.means(self._points(genes), np.ones((len(genes), 1)))

    def _points(self, genes: np.ndarray) -> Points:
        return Points(genes[:, self._shared], genes[:, :0])

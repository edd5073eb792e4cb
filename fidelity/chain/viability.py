"""The chance that a candidate neither fails nor breaks a constraint."""

import numpy as np
from scipy.special import ndtr

from fidelity.chain.kernel import Kernel, Points
from fidelity.chain.regression import Belief, Regression, Sample, plain_kernel, tune


class Viability:
    """A Gaussian process on the labels 1 (viable) and -1. With no `kernel`, one is tuned.

    Failures that strike at random are learnt as noise, and count against no neighbourhood.
    """

    def __init__(self, points: Points, viable: np.ndarray, kernel: Kernel | None) -> None:
        labels = np.where(viable, 1.0, -1.0)
        belief = Belief(np.array([labels.mean()]), np.array([0.3]))
        sample = Sample(points, np.ones((len(points), 1)), labels, belief)
        self.regression = Regression(sample, kernel or tune(sample, plain_kernel(points))[0])

    def chances(self, points: Points) -> np.ndarray:
        means, variances = self.regression.predict(points, np.ones((len(points), 1)))
        chances: np.ndarray = ndtr(means / np.sqrt(variances + self.regression.kernel.noise))
        return chances

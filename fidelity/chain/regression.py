"""A Gaussian process around a linear trend, with a kernel that learns which columns matter."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from fidelity.chain.kernel import Kernel, Points

# The kernel to expect, and how far its logarithms may stray, as standard deviations.
WEIGHT = 1.5
SIGNAL = 1.0
NOISE = 0.05
SHARED_DOUBT = 1.0
OWN_DOUBT = 1.0
GRAPH_DOUBT = 1.0
SIGNAL_DOUBT = 0.7
NOISE_DOUBT = 1.5
LEAST_NOISE = 1e-4
STEPS = 12


@dataclass(frozen=True)
class Belief:
    """What is expected of the trend's coefficients before any data."""

    means: np.ndarray
    deviations: np.ndarray


@dataclass(frozen=True)
class Sample:
    """Training rows. Targets are standardised."""

    points: Points
    trend: np.ndarray
    targets: np.ndarray
    belief: Belief

    @property
    def surprises(self) -> np.ndarray:
        return np.asarray(self.targets - self.trend @ self.belief.means)

    def trend_covariance(self, trend: np.ndarray) -> np.ndarray:
        return np.asarray((trend * self.belief.deviations**2) @ self.trend.T)


class Regression:
    """The posterior after a sample, which may be empty."""

    def __init__(self, sample: Sample, kernel: Kernel) -> None:
        self.sample, self.kernel = sample, kernel
        covariance = kernel(sample.points, sample.points) + sample.trend_covariance(sample.trend)
        self._whitener = _whitener(covariance, kernel.noise)
        self._whitened = self._whitener @ sample.surprises
        self.coefficients = self.coefficients_given(sample.belief.means)

    def coefficients_given(self, expected: np.ndarray) -> np.ndarray:
        """The trend's coefficients, had these been expected of them before any data."""
        sample = self.sample
        whitened = self._whitener @ (sample.targets - sample.trend @ expected)
        pull = sample.trend.T @ (whitened @ self._whitener)
        return np.asarray(expected + sample.belief.deviations**2 * pull)

    def predict(self, points: Points, trend: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and noise-free variances."""
        belief = self.sample.belief
        explained = self._explained(points, trend)
        prior = self.kernel.signal + trend**2 @ belief.deviations**2
        variances = prior - np.einsum("ij,ij->i", explained, explained)
        return trend @ belief.means + explained @ self._whitened, np.maximum(variances, 0)

    def covariance(self, points: Points, trend: np.ndarray) -> np.ndarray:
        explained = self._explained(points, trend)
        doubts = trend * self.sample.belief.deviations
        return np.asarray(self.kernel(points, points) + doubts @ doubts.T - explained @ explained.T)

    def leave_one_out_errors(self) -> np.ndarray:
        """Each target minus its prediction from all the others."""
        errors: np.ndarray = (self._whitened @ self._whitener) / np.sum(self._whitener**2, axis=0)
        return errors

    def _explained(self, points: Points, trend: np.ndarray) -> np.ndarray:
        covariance = self.kernel(points, self.sample.points) + self.sample.trend_covariance(trend)
        return np.asarray(covariance @ self._whitener.T)


def plain_kernel(points: Points) -> Kernel:
    """The kernel to expect with no evidence: every column matters alike."""
    return Kernel(np.log([*[WEIGHT] * (points.columns.shape[1] + 1), SIGNAL, NOISE]))


def tune(sample: Sample, expected: Kernel) -> Kernel:
    """The most probable kernel, given a log-normal prior around the `expected` one."""
    weights = len(expected.logs) - 2
    # Standard normal variables map to the logarithms: one each, and one that moves all weights.
    own = np.diag([*[OWN_DOUBT] * (weights - 1), GRAPH_DOUBT, SIGNAL_DOUBT, NOISE_DOUBT])
    spread = np.column_stack([own, [*[SHARED_DOUBT] * weights, 0, 0]])
    graph_distances = sample.points.graph_distances(sample.points)

    def objective(normal: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = Kernel(expected.logs + spread @ normal)
        value, gradient = misfit(sample, kernel, graph_distances)
        return value + normal @ normal / 2, gradient @ spread + normal

    start = np.zeros(spread.shape[1])
    found = minimize(
        objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-4, 4)] * len(start),
        options={"maxfun": STEPS, "ftol": 1e-3},
    )
    # Rounded, since every fit stores it.
    return Kernel(np.round(expected.logs + spread @ found.x, 2))


def misfit(sample: Sample, kernel: Kernel, graph_distances: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log marginal likelihood, and its gradient in the kernel's logarithms."""
    likeness = kernel.likeness(sample.points, sample.points, graph_distances)
    covariance = kernel.signal * likeness + sample.trend_covariance(sample.trend)
    whitener = _whitener(covariance, kernel.noise)
    whitened = whitener @ sample.surprises
    pull = whitened @ whitener
    by_covariance = (whitener.T @ whitener - np.outer(pull, pull)) / 2
    by_distance = -by_covariance * likeness**2 * kernel.signal
    columns = sample.points.columns
    by_column = by_distance.sum(axis=0) @ columns**2 - ((by_distance @ columns) * columns).sum(0)
    gradient = np.exp(kernel.logs) * [
        *(2 * by_column),
        np.vdot(by_distance, graph_distances),
        np.vdot(by_covariance, likeness),
        np.trace(by_covariance),
    ]
    return whitened @ whitened / 2 - np.log(whitener.diagonal()).sum(), gradient


def _whitener(covariance: np.ndarray, noise: float) -> np.ndarray:
    """The inverse of the noisy covariance's Cholesky factor."""
    if not len(covariance):
        return covariance
    lower, _ = lapack.dpotrf(
        covariance + (noise + LEAST_NOISE) * np.eye(len(covariance)), lower=True
    )
    whitener: np.ndarray = lapack.dtrtri(lower, lower=True)[0]
    return whitener

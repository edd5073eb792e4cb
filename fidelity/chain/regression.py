"""A Gaussian process around a linear trend, with a kernel that learns which columns matter."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from fidelity.chain import priors
from fidelity.gp import GaussianProcess


@dataclass(frozen=True)
class Points:
    """These are candidates, one a row, scaled so that random pairs are about 1 apart."""

    columns: np.ndarray
    """These are genes and proxies.

    Each column counts by its squared difference, with its own weight.
    """
    graph: np.ndarray
    """These are features whose L1 distance is the separable HOTNN. They share one weight."""

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.columns[rows], self.graph[rows])

    def __add__(self, others: "Points") -> "Points":
        return Points(
            np.vstack([self.columns, others.columns]), np.vstack([self.graph, others.graph])
        )

    def graph_distances(self, others: "Points") -> np.ndarray:
        distances: np.ndarray = scipy.spatial.distance.cdist(self.graph, others.graph, "cityblock")
        return distances


def mean_distance(rows: np.ndarray) -> float:
    """Return the mean L1 distance between two different rows."""
    count = len(rows)
    signs = 2 * np.arange(count) - count + 1
    return float(2 * (signs @ np.sort(rows, axis=0)).sum() / max(count * (count - 1), 1))


@dataclass(frozen=True)
class Kernel:
    """This is the covariance `signal / (1 + distance)`, which is smooth yet mixes every length
    scale.
    """

    logs: np.ndarray
    """These are logarithms of each column's weight, the graph's weight, the signal and the noise.
    """

    @property
    def signal(self) -> float:
        return float(np.exp(self.logs[-2]))

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[-1]))

    def suits(self, points: Points) -> bool:
        return bool(len(self.logs) == points.columns.shape[1] + 3)

    def __call__(self, first: Points, second: Points) -> np.ndarray:
        return np.asarray(self.signal * self.likeness(first, second, first.graph_distances(second)))

    def likeness(self, first: Points, second: Points, graph_distances: np.ndarray) -> np.ndarray:
        scales = np.exp(self.logs[:-3] / 2)
        a, b = first.columns * scales, second.columns * scales
        total = a @ (-2 * b.T)
        total += np.einsum("ij,ij->i", a, a)[:, None]
        total += np.einsum("ij,ij->i", b, b)
        total += np.exp(self.logs[-3]) * graph_distances
        likeness: np.ndarray = 1 / (1 + total)
        return likeness


LEAST_NOISE = 1e-7
STEPS, EXACT_STEPS = 12, 20
FURTHEST = 3.3


@dataclass(frozen=True)
class CoefficientPrior:
    """This is what is expected of the trend's coefficients before any data."""

    means: np.ndarray
    deviations: np.ndarray


@dataclass(frozen=True)
class Sample:
    """These are training rows. Targets are standardised."""

    points: Points
    trend: np.ndarray
    targets: np.ndarray
    prior: CoefficientPrior

    @property
    def residuals(self) -> np.ndarray:
        return np.asarray(self.targets - self.trend @ self.prior.means)

    def trend_covariance(self, trend: np.ndarray) -> np.ndarray:
        return np.asarray((trend * self.prior.deviations**2) @ self.trend.T)


class Regression:
    """This is the posterior after a sample, which may be empty."""

    def __init__(self, sample: Sample, kernel: Kernel) -> None:
        self.sample, self.kernel = sample, kernel
        covariance = kernel(sample.points, sample.points) + sample.trend_covariance(sample.trend)
        self._process = GaussianProcess(covariance, kernel.noise + LEAST_NOISE, sample.residuals)
        self.coefficients = self.coefficients_given(sample.prior.means)

    def coefficients_given(self, expected: np.ndarray) -> np.ndarray:
        """Return the trend's coefficients, had these been expected of them before any data."""
        sample = self.sample
        pull = sample.trend.T @ self._process.solve(sample.targets - sample.trend @ expected)
        return np.asarray(expected + sample.prior.deviations**2 * pull)

    def log_likelihoods(self, shifts: np.ndarray) -> np.ndarray:
        """Return the sample's log likelihood, had each row of `shifts` been added to the prior
        means.
        """
        trend = self.sample.trend
        solved = self._process.solve(trend)
        gains = shifts @ (self.sample.residuals @ solved)
        return np.asarray(gains - np.sum(shifts @ (trend.T @ solved) * shifts, axis=1) / 2)

    def expect(self, means: np.ndarray) -> None:
        """From now on, take these as what was expected of the coefficients."""
        self.sample = replace(self.sample, prior=replace(self.sample.prior, means=means))
        self._process = self._process.given(self.sample.residuals)
        self.coefficients = self.coefficients_given(means)

    def means(self, points: Points, trend: np.ndarray) -> np.ndarray:
        learnt = self._process.means(self._cross(points, trend))
        return np.asarray(trend @ self.sample.prior.means + learnt)

    def predict(self, points: Points, trend: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return means and noise-free variances."""
        prior = self.sample.prior
        prior_variances = self.kernel.signal + trend**2 @ prior.deviations**2
        means, variances = self._process.predict(self._cross(points, trend), prior_variances)
        return trend @ prior.means + means, variances

    def covariance(self, points: Points, trend: np.ndarray) -> np.ndarray:
        doubts = trend * self.sample.prior.deviations
        prior_covariance = self.kernel(points, points) + doubts @ doubts.T
        return self._process.covariance(self._cross(points, trend), prior_covariance)

    def leave_one_out_errors(self) -> np.ndarray:
        """Return each target minus its prediction from all the others."""
        return self._process.leave_one_out_errors()

    def _cross(self, points: Points, trend: np.ndarray) -> np.ndarray:
        covariance = self.kernel(points, self.sample.points) + self.sample.trend_covariance(trend)
        return np.asarray(covariance)


def plain_kernel(points: Points) -> Kernel:
    """Return the kernel to expect with no evidence: every column matters alike."""
    return Kernel(np.log([*[priors.WEIGHT] * (points.columns.shape[1] + 1), 1.0, priors.NOISE]))


def tune(sample: Sample, expected: Kernel, exact: bool = False) -> tuple[Kernel, float]:
    """Return the most probable kernel under a prior around `expected`, and its negative log
    posterior.

    An `exact` one may stray far enough to have no noise, and to ignore a column altogether.
    """
    weights, tails = len(expected.logs) - 2, priors.TAILS * exact
    # Standard normal variables map to the logarithms: one each, and one that moves all weights.
    own = np.diag([*[1.0] * (weights + 1), priors.NOISE_DOUBT])
    spread = np.column_stack([own, [*[1.0] * weights, 0, 0]])
    graph_distances = sample.points.graph_distances(sample.points)

    def logs(normal: np.ndarray) -> np.ndarray:
        return np.asarray(expected.logs + spread @ (normal + tails * normal**3))

    def objective(normal: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = negative_log_likelihood(sample, Kernel(logs(normal)), graph_distances)
        stretch = 1 + 3 * tails * normal**2
        return value + normal @ normal / 2, gradient @ spread * stretch + normal

    start = np.zeros(spread.shape[1])
    found = scipy.optimize.minimize(
        objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-FURTHEST, FURTHEST)] * len(start),
        options={"maxfun": EXACT_STEPS if exact else STEPS, "ftol": 1e-3},
    )
    # Rounded, since every fit stores it.
    return Kernel(np.round(logs(found.x), 2)), float(found.fun)


def negative_log_likelihood(
    sample: Sample, kernel: Kernel, graph_distances: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the negative log marginal likelihood, and its gradient in the kernel's logarithms."""
    likeness = kernel.likeness(sample.points, sample.points, graph_distances)
    covariance = kernel.signal * likeness + sample.trend_covariance(sample.trend)
    process = GaussianProcess(covariance, kernel.noise + LEAST_NOISE, sample.residuals)
    by_covariance = process.negative_log_likelihood_gradient()
    by_distance = -by_covariance * likeness**2 * kernel.signal
    columns = sample.points.columns
    by_column = by_distance.sum(axis=0) @ columns**2 - ((by_distance @ columns) * columns).sum(0)
    gradient = np.exp(kernel.logs) * [
        *(2 * by_column),
        np.vdot(by_distance, graph_distances),
        np.vdot(by_covariance, likeness),
        np.trace(by_covariance),
    ]
    return process.negative_log_likelihood, gradient

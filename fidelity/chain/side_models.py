"""The models beside the chain: of failures, costs, constants and earlier searches."""

import numpy as np
import scipy

from fidelity.chain import priors
from fidelity.chain.regression import (
    CoefficientPrior,
    Kernel,
    Points,
    Regression,
    Sample,
    plain_kernel,
    tune,
)


class ViabilityModel:
    """This is a Gaussian process on the labels 1 (viable) and -1. With no `kernel`, one is tuned.

    Failures that strike at random are learnt as noise, and count against no neighbourhood.
    """

    def __init__(self, points: Points, viable: np.ndarray, kernel: Kernel | None) -> None:
        labels = np.where(viable, 1.0, -1.0)
        prior = CoefficientPrior(np.array([labels.mean()]), np.array([0.3]))
        sample = Sample(points, np.ones((len(points), 1)), labels, prior)
        self.regression = Regression(sample, kernel or tune(sample, plain_kernel(points))[0])

    def chances(self, points: Points) -> np.ndarray:
        means, variances = self.regression.predict(points, np.ones((len(points), 1)))
        chances: np.ndarray = scipy.special.ndtr(
            means / np.sqrt(variances + self.regression.kernel.noise)
        )
        return chances


class CostModel:
    """This is a Gaussian process on the logarithm of what jobs cost, each a share of a full
    training.
    """

    def __init__(self, points: Points, shares: np.ndarray, costs: np.ndarray) -> None:
        self._centre = points.columns.mean(axis=0)
        paces = np.log(costs / shares)
        self._level = float(paces.mean())
        terms = [priors.STANDARD, priors.PRICE_POWER, *[priors.STANDARD] * len(self._centre)]
        trend = self._trend(points, np.log(shares))
        sample = Sample(
            points, trend, np.log(costs) - self._level, CoefficientPrior(*np.transpose(terms))
        )
        own = np.log(priors.PRICE_VARIANCES)
        self._regression = Regression(sample, Kernel(np.r_[plain_kernel(points).logs[:-2], own]))
        self.power = float(np.clip(self._regression.coefficients[1], 0.1, 1))
        """A job's cost grows with its epochs to this power: under 1 if each job has overheads."""
        self.usual = float(self.of_full_training(points).mean())

    def of_full_training(self, points: Points) -> np.ndarray:
        logs, _ = self._regression.predict(points, self._trend(points, np.zeros(len(points))))
        return np.asarray(np.exp(self._level + logs))

    def _trend(self, points: Points, log_shares: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(points)), log_shares, points.columns - self._centre])


FURTHEST = 6.0
"""Scores are clipped at this many deviations, as one absurd value must not bend the trend."""
DRIFT = 0.1


def is_constant(values: np.ndarray) -> bool:
    """Say whether candidates (rows) differ far more from each other than from rung to rung."""
    followed = values[np.isfinite(values).sum(axis=1) > 1]
    if not len(followed):
        return True
    moves = np.nanmax(followed, axis=1) - np.nanmin(followed, axis=1)
    low, high = np.nanquantile(values, [0.1, 0.9])
    return bool(np.median(moves) <= DRIFT * (high - low))


class SizeScale:
    """This is a rising map to about 0 ± 1. It is logarithmic if all have one sign, as sizes do."""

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


class ConstantModel:
    """This is a Gaussian process around a trend in every column, as each part adds its own cost."""

    def __init__(self, points: Points, scores: np.ndarray, kernel: Kernel | None) -> None:
        self._centre = points.columns.mean(axis=0)
        prior = CoefficientPrior(*np.transpose([priors.STANDARD] * (1 + len(self._centre))))
        sample = Sample(points, self._trend(points), scores.clip(-FURTHEST, FURTHEST), prior)
        self.regression = Regression(sample, kernel or tune(sample, plain_kernel(points))[0])

    def predict(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return means and deviations."""
        means, variances = self.regression.predict(points, self._trend(points))
        return means, np.sqrt(variances + self.regression.kernel.noise)

    def _trend(self, points: Points) -> np.ndarray:
        return np.column_stack([np.ones(len(points)), points.columns - self._centre])


class EarlierSearchModel:
    """This is a Gaussian process of an earlier search's merits, on the `shared` columns of the
    genes.
    """

    def __init__(self, genes: np.ndarray, merits: np.ndarray, shared: np.ndarray) -> None:
        self._shared = shared
        points = self._points(genes)
        level = CoefficientPrior(*np.transpose([priors.STANDARD]))
        sample = Sample(points, np.ones((len(points), 1)), merits, level)
        self._regression = Regression(sample, tune(sample, plain_kernel(points))[0])

    def __call__(self, genes: np.ndarray) -> np.ndarray:
        return self._regression.means(self._points(genes), np.ones((len(genes), 1)))

    def _points(self, genes: np.ndarray) -> Points:
        return Points(genes[:, self._shared], genes[:, :0])


def size_direction(units: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return a shift that moves all the genes that count equally far, and adds one to the score.

    `units` has each gene's place in its range. A gene counts if its slope is clear of the noise.
    """
    centred = units - units.mean(axis=0)
    inverse = np.linalg.inv(centred.T @ centred + priors.NOISE * np.eye(units.shape[1]))
    slopes = inverse @ centred.T @ scores
    noise = np.sum((scores - scores.mean() - centred @ slopes) ** 2)
    noise /= max(len(scores) - len(slopes), 1)
    signs = np.sign(slopes) * (slopes**2 > 4 * noise * inverse.diagonal())
    return np.asarray(signs / (signs @ slopes or 1.0))

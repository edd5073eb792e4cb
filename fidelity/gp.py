"""A Gaussian process on any distance matrix, with the kernel exp(-distance / length)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

LENGTHS_IN_MEDIANS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
NOISES = (0.001, 0.01, 0.03, 0.1, 0.3)

_ROUNDING = 1e-8  # An eigenvalue nearer to zero than this is zero.
_LEAST_VARIANCE = 1e-6  # As a share of the signal's; a repaired kernel can give less than none.


@dataclass(frozen=True)
class Hyperparameters:
    """The kernel's length, in the distance's units, and the noise as a share of the signal."""

    length: float
    noise: float


class GaussianProcess:
    """The posterior after seeing `targets` at points whose mutual `distances` are given.

    Targets are standardised inside; every answer is in their own units. Without `hyperparameters`,
    the likeliest are chosen. A kernel that is not positive semidefinite loses its negative
    eigenvalues.
    """

    def __init__(
        self,
        distances: np.ndarray,
        targets: np.ndarray,
        hyperparameters: Hyperparameters | None = None,
    ) -> None:
        standard, self._centre, self._scale = _standardise(targets)
        self.hyperparameters = hyperparameters or choose_hyperparameters(distances, targets)
        (self._factor,) = _factorise(self._kernel(distances), [self.hyperparameters.noise])
        self._whitened = self._factor.whitener @ standard
        self._signal = _signal_variance(self._whitened)

    def predict(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mean and noise-free deviation, given one row of distances to the data a new point."""
        kept = self._factor.kept
        columns = self._kernel(distances) @ self._factor.whitener[kept].T
        mean = columns @ self._whitened[kept]
        variance = np.maximum(1 - np.einsum("ij,ij->i", columns, columns), _LEAST_VARIANCE)
        return self._centre + self._scale * mean, self._scale * np.sqrt(self._signal * variance)

    def _kernel(self, distances: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(distances / -self.hyperparameters.length))


def choose_hyperparameters(
    distances: np.ndarray, targets: np.ndarray, lengths: Sequence[float] | None = None
) -> Hyperparameters:
    """The length and noise of greatest marginal likelihood.

    `lengths` are in the distance's units, and default to multiples of the median distance.
    """
    standard, _, _ = _standardise(targets)
    distances = np.asarray(distances, dtype=float)
    if lengths is None:
        apart = distances[distances > 0]
        median = float(np.median(apart)) if apart.size else 1.0
        lengths = [median * multiple for multiple in LENGTHS_IN_MEDIANS]
    likelihoods = {
        Hyperparameters(length, noise): factor.log_likelihood(standard)
        for length in lengths
        for noise, factor in zip(
            NOISES, _factorise(np.exp(distances / -length), NOISES), strict=True
        )
    }
    return max(likelihoods, key=likelihoods.__getitem__)


@dataclass(frozen=True)
class _Factor:
    """A noisy kernel, whose inverse is `whitener.T @ whitener`."""

    whitener: np.ndarray
    log_determinant: float
    kept: slice
    """The rows of the whitener that carry signal: new points are projected on these alone."""

    def log_likelihood(self, targets: np.ndarray) -> float:
        """Up to a constant, with the signal's variance at its best."""
        signal = _signal_variance(self.whitener @ targets)
        return -0.5 * float((len(targets) + 1) * np.log(signal) + self.log_determinant)


def _factorise(kernel: np.ndarray, noises: Sequence[float]) -> Iterator[_Factor]:
    """One factor a noise: by Cholesky if the kernel allows, else from its clipped spectrum."""
    from scipy.linalg import lapack

    identity = np.eye(len(kernel))
    _, indefinite = lapack.dpotrf(kernel + _ROUNDING * identity, lower=True)
    if indefinite:
        values, vectors = np.linalg.eigh(kernel)
        kept = slice(int(np.searchsorted(values, _ROUNDING)), None)
        for noise in noises:
            spectrum = np.maximum(values, 0) + noise + _ROUNDING
            yield _Factor((vectors / np.sqrt(spectrum)).T, float(np.log(spectrum).sum()), kept)
    else:
        for noise in noises:
            lower, _ = lapack.dpotrf(kernel + (noise + _ROUNDING) * identity, lower=True)
            whitener, _ = lapack.dtrtri(lower, lower=True)
            yield _Factor(whitener, 2 * float(np.log(lower.diagonal()).sum()), slice(None))


def _signal_variance(whitened: np.ndarray) -> float:
    # One imagined observation of unit variance keeps doubt alive when all targets are equal.
    return float(whitened @ whitened + 1) / (len(whitened) + 1)


def _standardise(targets: np.ndarray) -> tuple[np.ndarray, float, float]:
    targets = np.asarray(targets, dtype=float)
    if not targets.size or not np.isfinite(targets).all():
        raise ValueError("a Gaussian process needs at least one target, and finite ones only")
    # The mean of equal numbers can miss them by a rounding error, which scaling would blow up.
    centre = float(np.clip(targets.mean(), targets.min(), targets.max()))
    scale = float(np.hypot.reduce(targets - centre, initial=0) / np.sqrt(len(targets))) or 1.0
    return (targets - centre) / scale, centre, scale

"""The numerics of HOTNAS: regression with the kernel exp(-distance / length), and its UCB."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fidelity.gp import GaussianProcess

LENGTHS_IN_MEDIANS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
NOISES = (0.001, 0.01, 0.03, 0.1, 0.3)

_LEAST_VARIANCE = 1e-6  # As a share of the signal's; a repaired kernel can give less than none.


@dataclass(frozen=True)
class Hyperparameters:
    """These are the kernel's length, in the distance's units, and the noise as a share of the
    signal.
    """

    length: float
    noise: float


class DistanceRegression:
    """This is the posterior after seeing `targets` at points whose mutual `distances` are given.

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
        self._process = _process(distances, standard, self.hyperparameters)
        self._signal = _signal_variance(self._process)

    def predict(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return mean and noise-free deviation, given each new point's distances to the data."""
        mean, variance = self._process.predict(np.exp(distances / -self.hyperparameters.length), 1)
        variance = np.maximum(variance, _LEAST_VARIANCE)
        return self._centre + self._scale * mean, self._scale * np.sqrt(self._signal * variance)


def choose_hyperparameters(
    distances: np.ndarray, targets: np.ndarray, lengths: Sequence[float] | None = None
) -> Hyperparameters:
    """Return the length and noise of greatest marginal likelihood.

    `lengths` are in the distance's units, and default to multiples of the median distance.
    """
    standard, _, _ = _standardise(targets)
    distances = np.asarray(distances, dtype=float)
    if lengths is None:
        apart = distances[distances > 0]
        median = float(np.median(apart)) if apart.size else 1.0
        lengths = [median * multiple for multiple in LENGTHS_IN_MEDIANS]

    def negative_log_likelihood(hyperparameters: Hyperparameters) -> float:
        """Return the loss up to a constant, with the signal's variance at its best."""
        process = _process(distances, standard, hyperparameters)
        signal = _signal_variance(process)
        return float((len(standard) + 1) * np.log(signal) + process.log_determinant)

    return min(
        (Hyperparameters(length, n) for length in lengths for n in NOISES),
        key=negative_log_likelihood,
    )


def _process(distances: np.ndarray, targets: np.ndarray, given: Hyperparameters) -> GaussianProcess:
    return GaussianProcess(np.exp(distances / -given.length), given.noise, targets, repair=True)


def _signal_variance(process: GaussianProcess) -> float:
    # One imagined observation of unit variance keeps doubt alive when all targets are equal.
    return float(process.whitened @ process.whitened + 1) / (len(process.whitened) + 1)


def _standardise(targets: np.ndarray) -> tuple[np.ndarray, float, float]:
    targets = np.asarray(targets, dtype=float)
    if not targets.size or not np.isfinite(targets).all():
        raise ValueError("a Gaussian process needs at least one target, and finite ones only")
    # The mean of equal numbers can miss them by a rounding error, which scaling would blow up.
    centre = float(np.clip(targets.mean(), targets.min(), targets.max()))
    scale = float(np.hypot.reduce(targets - centre, initial=0) / np.sqrt(len(targets))) or 1.0
    return (targets - centre) / scale, centre, scale


@dataclass(frozen=True)
class Pick:
    row: int
    mean: float
    deviation: float


def confidence(iteration: int) -> float:
    """Return how many deviations the bound lies above the mean.

    It grows, as the supplement's does.
    """
    return 2 * math.sqrt(0.5 * math.log(2 * (iteration + 1)))


def choose_by_bound(
    known: np.ndarray,
    targets: np.ndarray,
    pool: np.ndarray,
    distances_to: Callable[[int], np.ndarray],
    hyperparameters: Hyperparameters,
    alpha: float,
) -> Iterator[Pick]:
    """Return the pool's rows, by falling `mean + alpha * deviation`, each in the light of those
    before.

    `known` has the distances among the points with `targets`, followed by any still pending.
    `pool` has each row's distances to all of those, and `distances_to(row)` the pool's to that row.
    A pending or chosen point is believed to score its mean, which removes the doubt around it.
    """
    seen = len(targets)
    model = DistanceRegression(known[:seen, :seen], targets, hyperparameters)
    means, _ = model.predict(pool[:, :seen])
    believed = np.append(targets, model.predict(known[seen:, :seen])[0])
    free = np.ones(len(pool), dtype=bool)
    while free.any():
        _, deviations = DistanceRegression(known, believed, hyperparameters).predict(pool)
        row = int(np.argmax(np.where(free, means + alpha * deviations, -np.inf)))
        yield Pick(row, float(means[row]), float(deviations[row]))
        free[row] = False
        believed = np.append(believed, means[row])
        known = np.block([[known, pool[row, :, None]], [pool[row], 0]])
        pool = np.column_stack([pool, distances_to(row)])

"""HOTNAS's acquisition: an upper confidence bound, for several workers at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fidelity.distance_regression import DistanceRegression, Hyperparameters


@dataclass(frozen=True)
class Choice:
    row: int
    mean: float
    deviation: float


def confidence(iteration: int) -> float:
    """How many deviations the bound lies above the mean. It grows, as the supplement's does."""
    return 2 * math.sqrt(0.5 * math.log(2 * (iteration + 1)))


def choose_by_bound(
    known: np.ndarray,
    targets: np.ndarray,
    pool: np.ndarray,
    distances_to: Callable[[int], np.ndarray],
    hyperparameters: Hyperparameters,
    alpha: float,
) -> Iterator[Choice]:
    """The pool's rows, by falling `mean + alpha * deviation`, each in the light of those before.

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
        yield Choice(row, float(means[row]), float(deviations[row]))
        free[row] = False
        believed = np.append(believed, means[row])
        known = np.block([[known, pool[row, :, None]], [pool[row], 0]])
        pool = np.column_stack([pool, distances_to(row)])

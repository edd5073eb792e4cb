"""The smooth test functions, as regrets. Nothing here imports the product or a peer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

TRIALS = 60


@dataclass(frozen=True)
class Function:
    genes: int
    regret: Callable[[np.ndarray], float]
    """Of a point in the unit cube."""


def branin(point: np.ndarray) -> float:
    x, y = 15 * point - (5, 0)
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * (np.cos(x) + 1))


_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
_STEEPNESS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELLS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(point: np.ndarray) -> float:
    return float(3.322368 - _DEPTHS @ np.exp(-(_STEEPNESS * (point - _WELLS) ** 2).sum(axis=1)))


_ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
_CENTRE = np.random.default_rng(1).uniform(0.2, 0.8, 10)


def ellipsoid(point: np.ndarray) -> float:
    """Its steepest direction has a hundred times the curvature of its flattest."""
    return float(np.geomspace(1, 100, 10) @ (_ROTATION @ (point - _CENTRE)) ** 2)


FUNCTIONS = {
    "Branin": Function(2, branin),
    "Hartmann-6": Function(6, hartmann),
    "rotated ellipsoid": Function(10, ellipsoid),
    "Hartmann-6 among 20 genes": Function(20, lambda point: hartmann(point[2::3])),
}

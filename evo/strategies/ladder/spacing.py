"""Keep short trainings of real genes apart.

Left alone, the model spends them on near copies of the first rung's leader. Those say nothing new
of the space, and if that leader is only a quick starter, nobody else is left to promote.
"""

import numpy as np
from scipy.spatial.distance import cdist

from evo.strategies.ladder import tuning


def least_gap(genes: int, started: int) -> float:
    """Where random pairs are 1 apart. It narrows as a search goes on, so that it can close in."""
    crowd = tuning.GAP_STARTS
    return float(tuning.GAP * crowd ** (-1 / genes) * min(1, (crowd / max(started, 1)) ** 0.5))


def kept_apart(young: np.ndarray, started: np.ndarray, gap: float, count: int) -> list[int]:
    """The first `count` rows of `young` that are `gap` from the `started`, and from each other."""
    nearest = cdist(young, started).min(axis=1, initial=np.inf)
    rows: list[int] = []
    while len(rows) < count and (free := np.flatnonzero(nearest >= gap)).size:
        rows.append(int(free[0]))
        nearest = np.minimum(nearest, cdist(young, young[free[:1]])[:, 0])
    return rows

"""Keep short trainings of real genes apart.

Left alone, the model spends them on near copies of the first rung's leader. Those say nothing new
of the space, and if that leader is only a quick starter, nobody else is left to promote.
"""

import numpy as np
from scipy.spatial.distance import cdist

from evo.strategies.ladder import tuning

_NARROWING, _MOST_NARROWINGS = 0.8, 20


def least_gap(genes: int, started: int) -> float:
    """Where random pairs are 1 apart. It narrows as a search goes on, so that it can close in."""
    crowd = tuning.GAP_STARTS
    return float(tuning.GAP * crowd ** (-1 / genes) * min(1, (crowd / max(started, 1)) ** 0.5))


def spaced(
    young: np.ndarray, bounds: np.ndarray, started: np.ndarray, gap: float, count: int
) -> list[int]:
    """Rows of `young`, which come most promising first.

    A good region can fill up, soonest where few genes are active. The gap then narrows for those
    that promise nearly the most, or only poor candidates would be left to start.
    """
    apart = kept_apart(young, started, gap, count)
    promising = young[bounds >= bounds.max(initial=-np.inf) - tuning.DEAREST_GAP]
    for _ in range(_MOST_NARROWINGS):
        close = kept_apart(promising, started, gap, count)
        if len(close) >= min(tuning.FEWEST_PROMISING, len(promising)):
            break
        gap *= _NARROWING
    return sorted({*close, *apart})


def kept_apart(young: np.ndarray, started: np.ndarray, gap: float, count: int) -> list[int]:
    """The first `count` rows of `young` that are `gap` from the `started`, and from each other."""
    nearest = cdist(young, started).min(axis=1, initial=np.inf)
    rows: list[int] = []
    while len(rows) < count and (free := np.flatnonzero(nearest >= gap)).size:
        rows.append(int(free[0]))
        nearest = np.minimum(nearest, cdist(young, young[free[:1]])[:, 0])
    return rows

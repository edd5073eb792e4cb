"""Points with several objectives. A row is a point, and higher is better."""

import numpy as np
from numpy.typing import ArrayLike

from fidelity.scores import HUGE


def layers(points: ArrayLike) -> np.ndarray:
    """0 for those on the front, 1 for the front of the rest, and so on. NaN is the worst value."""
    import moocore

    known = np.nan_to_num(np.asarray(points, dtype=float), nan=-HUGE)
    return np.asarray(moocore.pareto_rank(known, maximise=True))


def leaders(points: ArrayLike, count: int) -> np.ndarray:
    """The rows of the first few layers. Within a layer, later rows come first."""
    depths = layers(points)
    return np.lexsort((-np.arange(len(depths)), depths))[:count]

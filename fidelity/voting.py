"""The zero-cost proxies' vote."""

import numpy as np

from fidelity.scores import quantiles


def vote(scores: np.ndarray) -> np.ndarray:
    """Row numbers, best first, given one row a candidate and one column a proxy.

    A candidate beats another if most proxies score it strictly higher; a missing score loses to
    any other. Since that can cycle, candidates are ordered by their number of wins, then by mean
    rank, then by row.
    """
    places = np.nan_to_num(quantiles(scores), nan=0.0)
    candidates, proxies = places.shape
    ballots = np.zeros((candidates, candidates), dtype=np.min_scalar_type(proxies))
    for column in places.T.astype(np.float32, order="C"):
        ballots += column[:, None] > column
    wins = np.count_nonzero(ballots > proxies // 2, axis=1)
    return np.lexsort((-places.sum(axis=1), -wins))

"""The numerics of MPENAS: effective ranges, the choice of rung, the vote, and curve features."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fidelity.scores import HUGE, quantiles

RISK = 0.2
"""This is the paper's λ: how often the best candidate may be lost at one cut.

A heuristic, not a bound.
"""

_PERCENTAGES = (5, 12, 25, 50, 100)


def effective_range(
    predictions: Sequence[float] | np.ndarray, mae: float, risk: float = RISK, preserve: int = 1
) -> int:
    """Return how many of the best predicted to keep, so as to keep the `preserve` truly best.

    Those are the predictions (higher is better) no more than `mae / risk` below the
    `preserve`-th best. An unknown error, given as NaN, rules nobody out.
    """
    ranked = np.sort(np.asarray(predictions, dtype=float))[::-1]
    if len(ranked) <= preserve:
        return len(ranked)
    return len(ranked) - int(np.sum(ranked[preserve - 1] - ranked > mae / risk))


def portions(population: int) -> tuple[int, ...]:
    """Return the sizes to which a generation may be cut: 5, 12, 25, 50 and 100 of a hundred."""
    return tuple(sorted({max(1, population * share // 100) for share in _PERCENTAGES}))


def round_up(count: int, sizes: Sequence[int]) -> int:
    """Return the smallest of the ascending `sizes` that holds `count`, or `count` if none does."""
    return next((size for size in sizes if size >= count), count)


def next_rung(
    survivors: int, ranges: Iterable[tuple[int, int]], sizes: Sequence[int]
) -> int | None:
    """Return the lowest rung that would cut the survivors, or None when it is time to train fully.

    `ranges` gives (rung, effective range) for the rungs still above the survivors, lowest first.
    """
    if survivors <= sizes[0]:
        return None
    return next((rung for rung, count in ranges if round_up(count, sizes) < survivors), None)


def vote(scores: np.ndarray) -> np.ndarray:
    """Return row numbers, best first, given one row a candidate and one column a proxy.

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


FEATURES = ("last", "mean", "recent", "slope")
_RECENT_SHARE = 0.25


def curve_features(curve: Mapping[int, float], epoch: int) -> np.ndarray:
    """Return the `FEATURES` of one metric's curve, from its finite reports up to `epoch`.

    They are the last value; the mean, which for a training loss ranks as the sum of losses (SoTL)
    does; the mean over the last quarter of the epochs; and the gain per e-fold of epochs. Any epoch
    may be absent: a single report is its own mean and has no slope, and none at all gives NaN.
    """
    reports = np.array(sorted(curve.items()), dtype=float).reshape(-1, 2)
    epochs, values = reports[(reports[:, 0] <= epoch) & np.isfinite(reports[:, 1])].T
    if not len(values):
        return np.full(len(FEATURES), np.nan)
    values = values.clip(-HUGE, HUGE)
    recent = values[epochs >= epochs[-1] * (1 - _RECENT_SHARE)]
    time = np.log(epochs)
    time -= time.mean()
    slope = time @ values / (time @ time) if len(values) > 1 else 0.0
    return np.array([values[-1], values.mean(), recent.mean(), slope])

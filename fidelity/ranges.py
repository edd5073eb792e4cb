"""Effective ranges, and the choice of rung that MPENAS's Algorithm 1 makes from them."""

from collections.abc import Iterable, Sequence

import numpy as np

RISK = 0.2
"""The paper's λ: how often the best candidate may be lost at one cut. A heuristic, not a bound."""

_PERCENTAGES = (5, 12, 25, 50, 100)


def effective_range(
    predictions: Sequence[float] | np.ndarray, mae: float, risk: float = RISK, preserve: int = 1
) -> int:
    """How many of the best predicted to keep, so as to keep the `preserve` truly best.

    Those are the predictions (higher is better) no more than `mae / risk` below the
    `preserve`-th best. An unknown error, given as NaN, rules nobody out.
    """
    ranked = np.sort(np.asarray(predictions, dtype=float))[::-1]
    if len(ranked) <= preserve:
        return len(ranked)
    return len(ranked) - int(np.sum(ranked[preserve - 1] - ranked > mae / risk))


def portions(population: int) -> tuple[int, ...]:
    """The sizes to which a generation may be cut: 5, 12, 25, 50 and 100 of a hundred."""
    return tuple(sorted({max(1, population * share // 100) for share in _PERCENTAGES}))


def round_up(count: int, sizes: Sequence[int]) -> int:
    """The smallest of the ascending `sizes` that holds `count`, or `count` if none does."""
    return next((size for size in sizes if size >= count), count)


def next_rung(
    survivors: int, ranges: Iterable[tuple[int, int]], sizes: Sequence[int]
) -> int | None:
    """The lowest rung that would cut the survivors, or None when it is time to train fully.

    `ranges` gives (rung, effective range) for the rungs still above the survivors, lowest first.
    """
    if survivors <= sizes[0]:
        return None
    return next((rung for rung, count in ranges if round_up(count, sizes) < survivors), None)

"""Where on a training run the rungs of the ladder stand."""

from bisect import bisect_left
from collections.abc import Sequence

RATIO = 3
MOST_RUNGS = 4


def geometric_rungs(epochs: Sequence[int]) -> tuple[int, ...]:
    """Choose rungs among the rising `epochs` at which a result can be read; the last is full."""
    if len(epochs) <= MOST_RUNGS and epochs[-1] > len(epochs):
        return tuple(epochs)  # a table's few separate schedules
    full = epochs[-1]
    wanted = [full / RATIO**step for step in range(MOST_RUNGS)]
    return tuple(sorted({_nearest(epochs, target) for target in wanted if target > 0.6}))


def fold_rungs(folds: int) -> tuple[int, ...]:
    """All candidates have the same folds, so the first one or two already tell much."""
    later = (rung for rung in geometric_rungs(range(1, folds + 1)) if rung > RATIO)
    return tuple(sorted({1, min(2, folds), *later, folds}))


def _nearest(epochs: Sequence[int], target: float) -> int:
    above = bisect_left(epochs, target)
    return min(epochs[max(above - 1, 0) : above + 1], key=lambda epoch: abs(epoch - target))

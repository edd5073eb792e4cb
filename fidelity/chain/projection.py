"""Where learning curves are heading, for when early leaders overfit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fidelity.scores import rank_correlation

# While curves only flatten, a curve's last value ranks the final results better than any
# extrapolation. Where they overfit, the best at the end are those that are still rising.

WINDOW = 0.45
"""A slope is read from the reports since this share of the epochs."""
REACH = 1.5
"""This says how much of the straight line to the last epoch a projection follows."""
CLEAR = 2.5
"""A slope of this many standard errors is not jitter."""
LEADERS = 6


class CurveTrend(NamedTuple):
    slope: float = 0.0
    """This is the gain for each e-fold of epochs, shrunk as far as jitter could explain it."""
    falling: bool = False
    """This says whether it is clearly getting worse."""


def heading(curve: Mapping[int, float], epoch: int, sign: float) -> CurveTrend:
    """Return the trend of a curve at `epoch`. Times `sign`, its higher values are better."""
    epochs = sorted(at for at in curve if 0 < at <= epoch)
    recent = max(sum(at >= WINDOW * epoch for at in epochs), 3)  # a line, and its jitter
    if len(epochs) < recent:
        return CurveTrend()
    time, values = np.log(epochs[-recent:]), sign * np.array([curve[at] for at in epochs[-recent:]])
    unit = np.abs(values).max()
    if not 0 < unit < np.inf:
        return CurveTrend()
    time, values = time - time.mean(), values / unit - (values / unit).mean()
    slope = time @ values / (time @ time)
    doubt = np.sum((values - slope * time) ** 2) / (recent - 2) / (time @ time) + 1e-24
    shrunk = slope**3 / (slope**2 + 4 * doubt)
    return CurveTrend(float(shrunk) * float(unit), bool(slope < -CLEAR * np.sqrt(doubt)))


def projected(values: np.ndarray, slopes: np.ndarray, rungs: tuple[int, ...]) -> np.ndarray:
    """Extrapolate `values`, by candidate and rung, towards the last rung.

    A fall goes on in a straight line. A rise levels off, as far above the best value seen as that
    is above the median.
    """
    seen = values[np.isfinite(values)]
    with np.errstate(all="ignore"):
        change = REACH * slopes * np.log(rungs[-1] / np.array(rungs))
        room = 2 * seen.max() - np.median(seen) - values
        ahead = values + np.where(change > 0, -room * np.expm1(-change / room), change)
    return np.where(np.isfinite(ahead), ahead, values)


def leaders_turn_back(values: np.ndarray, falling: np.ndarray) -> bool:
    """Say whether, of some rung's leaders that went on, half are now worse and still `falling`."""
    known = np.isfinite(values)
    last = values.shape[1] - 1 - known[:, ::-1].argmax(axis=1)
    for level in range(values.shape[1] - 1):
        rows = np.flatnonzero(known[:, level] & (last > level))
        rows = rows[np.argsort(-values[rows, level], kind="stable")[:LEADERS]]
        worse = values[rows, last[rows]] < values[rows, level]
        if np.sum(worse & falling[rows, last[rows]]) >= LEADERS / 2:
            return True
    return False


def foresees_better(ahead: np.ndarray, values: np.ndarray) -> bool:
    """Say whether the projections rank each next rung's values better than those below it do."""
    return (
        sum(
            np.isfinite(later).sum()
            * (rank_correlation(guess, later) - rank_correlation(now, later))
            for guess, now, later in zip(ahead.T, values.T, values.T[1:], strict=False)
        )
        > 0
    )

"""A rung's results on a scale that suits a Gaussian process, and back."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fidelity.scores import HUGE, normal_scores

RAW = 0.5
"""This is the share of a score that comes from the value itself rather than from its rank."""
SQUASH = 0.1
"""Leads that are all far smaller than this share of the lower half's spread count for little."""


class RankedScale:
    """This is a rising map from `values` to scores of about zero mean and unit spread.

    Ranks shrug off a diverged run, but make as much of noise on a plateau as of a real lead. So a
    score blends the normal score of a value's rank with its lead over the median.
    """

    def __init__(self, values: np.ndarray) -> None:
        values = np.sort(values).clip(-HUGE, HUGE)
        ranked = normal_scores(values)
        low, median, best = values[[len(values) // 7, (len(values) - 1) // 2, -1]]
        scores = (1 - RAW) * ranked
        self._slope = 0.0
        if best > median:
            unit = max(best - median, median - low)
            leads = np.maximum(values - median, 0) / unit
            spread = max(leads.std(), SQUASH * (median - low) / unit)
            scores += RAW * ranked.std() * (leads - leads.mean()) / spread
            self._slope = (best - median) / (scores[-1] - scores[(len(values) - 1) // 2])
        self._seen = values, scores
        self._values, firsts = np.unique(values, return_index=True)
        self._scores = scores[firsts]

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Values beyond those seen get the nearest score; NaN stays NaN."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self._values, self._scores))

    def values(self, scores: np.ndarray) -> np.ndarray:
        """Return the inverse, carried on beyond the scores seen at the upper half's slope."""
        beyond = scores - np.clip(scores, self._scores[0], self._scores[-1])
        values: np.ndarray = np.interp(scores, self._scores, self._values) + self._slope * beyond
        return values

    def log_stretch(self) -> float:
        """Return the sum over the values seen of the logarithm of the map's slope, smoothed."""
        values, scores = self._seen
        places, span = np.arange(len(values)), max(2, int(len(values) ** 0.5 / 1.5))
        low, high = np.maximum(places - span, 0), np.minimum(places + span, len(values) - 1)
        gaps = values[high] - values[low]
        if not gaps.all():
            return np.inf  # Many ties are a plateau or a cliff, which no smooth scale suits.
        return float(np.sum(np.log(scores[high] - scores[low] + 1e-9) - np.log(gaps)))


class SmoothScale:
    """This is the logarithm of the gap to the best value, plus `offset` times the median gap.

    A smooth function stays smooth on it, so its optimum can be found exactly. A large offset
    makes it the metric's own scale.
    """

    def __init__(self, values: np.ndarray, offset: float) -> None:
        self._best = values.max()
        gaps = self._best - values
        self._unit = offset * (np.median(gaps) or gaps.max() or 1.0)
        self._logs = np.log1p(gaps / self._unit)
        self._mean, self._spread = self._logs.mean(), self._logs.std() or 1.0

    def scores(self, values: np.ndarray) -> np.ndarray:
        logs = np.log1p(np.maximum(self._best - values, 0) / self._unit)
        return np.asarray((self._mean - logs) / self._spread)

    def values(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(self._best - self._unit * np.expm1(self._mean - scores * self._spread))

    def log_stretch(self) -> float:
        return float(-np.sum(self._logs + np.log(self._unit) + np.log(self._spread)))


Scale = RankedScale | SmoothScale
RANKED = "ranked"
SCALES: dict[str, Callable[[np.ndarray], Scale]] = {
    RANKED: RankedScale,
    "logarithmic": partial(SmoothScale, offset=1.0),
    "linear": partial(SmoothScale, offset=1e4),
}

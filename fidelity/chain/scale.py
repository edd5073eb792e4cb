"""A rung's results on a scale that suits a Gaussian process, and back."""

import numpy as np

from fidelity.scores import normal_scores

RAW = 0.5
"""The share of a score that comes from the value itself rather than from its rank."""
SQUASH = 0.1
"""Leads that are all far smaller than this share of the lower half's spread count for little."""


class Scale:
    """A rising map from `values` to scores of about zero mean and unit spread.

    Ranks shrug off a diverged run, but make as much of noise on a plateau as of a real lead. So a
    score blends the normal score of a value's rank with its lead over the median.
    """

    def __init__(self, values: np.ndarray) -> None:
        values = np.sort(values)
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
        self._values, firsts = np.unique(values, return_index=True)
        self._scores = scores[firsts]

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Values beyond those seen get the nearest score; NaN stays NaN."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self._values, self._scores))

    def values(self, scores: np.ndarray) -> np.ndarray:
        """The inverse, carried on beyond the scores seen at the upper half's slope."""
        beyond = scores - np.clip(scores, self._scores[0], self._scores[-1])
        values: np.ndarray = np.interp(scores, self._scores, self._values) + self._slope * beyond
        return values

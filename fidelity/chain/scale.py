"""A rung's results on a scale that suits a Gaussian process, and back."""

import numpy as np

from fidelity.scores import normal_scores

LOW = 0.15
SQUASH = 0.1
RAW = 0.3
FLOOR = 0.5


class Scale:
    """A rising map from `values` to scores of about zero mean and unit spread.

    Ranks alone shrug off a diverged run, but make as much of noise on a plateau as of a real
    lead. So half of a score is the normal score of its rank, and half is its lead over the median.
    """

    def __init__(self, values: np.ndarray) -> None:
        self._values = np.unique(values)
        ranked = normal_scores(values)
        leads = np.maximum(values - np.quantile(values, FLOOR), 0)
        if leads.any():
            drop = np.quantile(values, FLOOR) - np.quantile(values, LOW)
            leads = (leads - leads.mean()) / max(leads.std(), SQUASH * drop) * ranked.std()
        blend = (1 - RAW) * ranked + RAW * leads
        self._scores = np.interp(self._values, np.sort(values), np.sort(blend))

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Values beyond those seen get the nearest score; NaN stays NaN."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self._values, self._scores))

    def values(self, scores: np.ndarray) -> np.ndarray:
        """The inverse, carried on in a straight line beyond the scores seen."""
        middle = (len(self._values) - 1) // 2
        rise = self._scores[-1] - self._scores[middle]
        slope = (self._values[-1] - self._values[middle]) / rise if rise else 0.0
        beyond = scores - np.clip(scores, self._scores[0], self._scores[-1])
        return np.interp(scores, self._scores, self._values) + slope * beyond

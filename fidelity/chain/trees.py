"""NGBoost as a second opinion on one rung, weighted by what it adds out of sample."""

from collections.abc import Callable

import numpy as np

from fidelity.boosting import Booster
from fidelity.chain.kernel import Points
from fidelity.chain.links import Link
from fidelity.chain.scale import RankedScale

WEIGHTS = np.array([0, 0.25, 0.5, 0.75])
LEAST_GAIN = 0.05
"""The share of the error that the trees must remove."""
LEAST_ERROR = 0.15
"""Where the Gaussian process errs by less, in scores, the trees are not even grown."""


class Trees:
    """Predicts a rung's values from `genes`, which are the leading columns of any points."""

    def __init__(self, genes: np.ndarray, values: np.ndarray) -> None:
        known = np.isfinite(values)
        self._width = genes.shape[1]
        self._scale = RankedScale(values[known])
        self._booster = Booster(genes[known], self._scale.scores(values[known]))

    def __call__(self, points: Points) -> np.ndarray:
        return self._scale.values(self._booster.predict(points.columns[:, : self._width]))


def earned_weight(link: Link, unseen: np.ndarray, grow: Callable[[], Trees]) -> float:
    """The trees' share of the blend that best predicts the link's rows which they have not seen.

    The link's own predictions leave each row out.
    """
    sample = link.regression.sample
    own = link.regression.leave_one_out_errors()[unseen]
    if not own.size or np.abs(own).mean() < LEAST_ERROR:
        return 0.0
    theirs = sample.targets[unseen] - link.scale.scores(grow()(sample.points[unseen]))
    errors = np.abs(own + np.outer(WEIGHTS, theirs - own)).mean(axis=1)
    return float(WEIGHTS[errors.argmin()]) if errors.min() < (1 - LEAST_GAIN) * errors[0] else 0.0

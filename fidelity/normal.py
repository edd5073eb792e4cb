"""NGBoost's normal distribution, without SciPy's.

The stock one freezes a SciPy distribution at each step of each line search, which on a hundred rows
takes two fifths of a fit. Importing this module imports NGBoost.
"""

import numpy as np
from ngboost.distns import RegressionDistn
from ngboost.scores import LogScore


class _LogScore(LogScore):  # type: ignore[misc]
    """NGBoost mixes this into the distribution, whose `loc` and `scale` it reads."""

    def score(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(0.5 * ((targets - self.loc) / self.scale) ** 2 + np.log(self.scale))

    def d_score(self, targets: np.ndarray) -> np.ndarray:
        standard = (self.loc - targets) / self.scale
        return np.column_stack([standard / self.scale, 1 - standard**2])

    def metric(self) -> np.ndarray:
        fisher = np.zeros((len(self.loc), 2, 2))
        fisher[:, 0, 0], fisher[:, 1, 1] = self.scale**-2, 2
        return fisher


class Normal(RegressionDistn):  # type: ignore[misc]
    """The parameters are the mean and the logarithm of the deviation."""

    n_params = 2
    scores = (_LogScore,)

    def __init__(self, params: np.ndarray) -> None:
        super().__init__(params)
        self.loc, self.scale = params[0], np.exp(params[1])

    @staticmethod
    def fit(targets: np.ndarray) -> np.ndarray:
        return np.array([targets.mean(), np.log(targets.std())])

    def mean(self) -> np.ndarray:
        return np.asarray(self.loc)

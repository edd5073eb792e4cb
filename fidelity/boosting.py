"""NGBoost for a few dozen rows, with its error measured out of sample.

NGBoost's own deviations are far too narrow on so little data, so they are not offered.
"""

from typing import Any

import numpy as np

from fidelity.scores import HUGE, quantiles

_ROWS_FOR_A_TREE = 6
_FOLDS = 3


class Booster:
    """This regressor is fitted to `targets`. Features may be of any size, or not finite.

    Trees cannot predict outside the targets they saw, so a hopeless candidate would look no worse
    than the worst of a few good ones. If `trend` names a column, a rising or falling line through
    it makes the first guess, which does extrapolate, and the trees learn what the line misses.
    """

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, seed: int = 0, trend: int | None = None
    ) -> None:
        self._reference = np.asarray(features, dtype=float)
        targets = np.clip(targets, -HUGE, HUGE)
        self._line = _Line(self._reference, targets, trend)
        residuals = targets - self._line(self._reference)
        self._scale = float(residuals.std())
        varied = self._scale > 1e-12 * np.abs(targets).max()
        self._trees = (
            _fit_trees(quantiles(features), residuals / self._scale, seed)
            if varied and len(targets) >= _ROWS_FOR_A_TREE
            else None
        )

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Predict each row. A call costs milliseconds however few the rows, so batch them."""
        guess = self._line(features)
        if self._trees is not None and len(features):
            guess += self._scale * self._trees.predict(quantiles(features, self._reference))
        return guess


def out_of_fold(
    features: np.ndarray, targets: np.ndarray, seed: int = 0, trend: int | None = None
) -> np.ndarray:
    """Return each row's prediction by a `Booster` that did not see it; NaN if there is only one
    row.
    """
    predictions = np.full(len(targets), np.nan)
    folds = np.random.default_rng(seed).permutation(len(targets)) % _FOLDS
    for fold in np.unique(folds):
        held = folds == fold
        if not held.all():
            model = Booster(features[~held], targets[~held], seed, trend)
            predictions[held] = model.predict(features[held])
    return predictions


class _Line:
    """This fits a line through one column, or the mean where that is absent or says nothing."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, column: int | None) -> None:
        self._column = column
        self._mean = float(targets.mean())
        self._centre = self._slope = 0.0
        if column is not None and (known := np.abs(features[:, column]) < HUGE).any():
            self._centre = float(features[known, column].mean())
            offsets = self._offsets(features)
            if spread := offsets @ offsets:
                self._slope = float(offsets @ (targets - self._mean) / spread)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self._mean + self._slope * self._offsets(features))

    def _offsets(self, features: np.ndarray) -> np.ndarray:
        if self._column is None:
            return np.zeros(len(features))
        offsets: np.ndarray = np.nan_to_num(features[:, self._column] - self._centre)
        return offsets.clip(-HUGE, HUGE)


def _fit_trees(features: np.ndarray, targets: np.ndarray, seed: int) -> Any:
    from ngboost import NGBRegressor
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    from fidelity.normal import Normal

    leaf_rows = min(5, len(targets) // _ROWS_FOR_A_TREE)
    # Thirty large steps rank about as well as the default five hundred small ones.
    model = NGBRegressor(
        Dist=Normal,
        Base=DecisionTreeRegressor(max_depth=3, min_samples_leaf=leaf_rows),
        n_estimators=30,
        learning_rate=0.1,
        minibatch_frac=0.7,
        random_state=seed,
        verbose=False,
    )
    with config_context(skip_parameter_validation=True):
        return model.fit(features, targets)

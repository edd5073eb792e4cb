"""Features of a learning curve so far."""

from collections.abc import Mapping

import numpy as np

from fidelity.scores import HUGE

FEATURES = ("last", "mean", "recent", "slope")
_RECENT_SHARE = 0.25


def curve_features(curve: Mapping[int, float], epoch: int) -> np.ndarray:
    """The `FEATURES` of one metric's curve, from its finite reports up to `epoch`.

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

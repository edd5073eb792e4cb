"""Climbing a smooth score from several points at once."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

REACH = 0.25
"""How far a coordinate may move. A model knows little of the corners, and would rush to them."""
STEPS = 6
NUDGE = 1e-5


def ascend(score: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> np.ndarray:
    """Better points near the `starts`, one a row, within the unit cube.

    `score` takes an array by start, variant and coordinate, so that one call gives every gradient.
    """
    nudges = NUDGE * np.eye(starts.shape[1] + 1)[:, 1:]

    def descent(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scores = score(flat.reshape(starts.shape)[:, None] + nudges)
        return -scores[:, 0].sum(), (scores[:, :1] - scores[:, 1:]).ravel() / NUDGE

    flat = starts.ravel()
    bounds = np.clip(np.column_stack([flat - REACH, flat + REACH]), 0, 1)
    options = {"maxfun": STEPS}
    found = minimize(descent, flat, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(found.x.reshape(starts.shape))

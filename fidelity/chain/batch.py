"""Choosing several candidates at once, so that parallel workers do not all try the same thing."""

import numpy as np


def spread_out(
    promise: np.ndarray,
    variances: np.ndarray,
    covariance: np.ndarray,
    *,
    noise: float,
    pending: int,
    count: int,
    optimism: float,
) -> np.ndarray:
    """Up to `count` rows, in order of `promise + optimism * deviation`.

    Each pick counts as observed, with `noise`, for the picks after it, and so do the first
    `pending` rows, which are never returned. That shrinks only the part of the `variances` that is
    in `covariance`.
    """
    steps = min(len(promise), pending + count)
    variance = covariance.diagonal().copy()
    other_variance = np.maximum(variances - variance, 0)
    promise = promise.copy()
    learnt = np.zeros((steps, len(promise)))
    picks = []
    for step in range(steps):
        bounds = promise + optimism * np.sqrt(np.maximum(variance, 0) + other_variance)
        row = step if step < pending else int(bounds.argmax())
        shared = covariance[row] - learnt[:step, row] @ learnt[:step]
        learnt[step] = shared / np.sqrt(max(variance[row], 0) + noise)
        variance -= learnt[step] ** 2
        promise[row] = -np.inf
        picks.append(row)
    return np.array(picks[pending:], dtype=int)

"""Choose what to try from a model's predictions: a batch of candidates, or a local optimum."""

from collections.abc import Callable

import numpy as np
import scipy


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
    """Return up to `count` rows, in order of `promise + optimism * deviation`.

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


def spaced(
    points: np.ndarray, is_promising: np.ndarray, started: np.ndarray, gap: float, count: int
) -> list[int]:
    """Return the first `count` rows of `points` that are `gap` from the started, and each other.

    A good region can fill up, soonest where few genes are active. So the gap never keeps out the
    two loneliest of the promising rows, or only poor ones would be left.
    """
    distances = scipy.spatial.distance.cdist
    nearest = distances(points, started).min(axis=1, initial=np.inf)
    promising = np.flatnonzero(is_promising)
    rows = promising[np.argsort(-nearest[promising])[:2]].tolist()
    rows = [row for row in rows if nearest[row] < gap]
    while len(rows) < count and (free := np.flatnonzero(nearest >= gap)).size:
        rows.append(int(free[0]))
        nearest = np.minimum(nearest, distances(points, points[free[:1]])[:, 0])
    return sorted(rows)


REACH = 0.25
"""This says how far a coordinate may move.

A model knows little of the corners, and would rush to them.
"""
STEPS = 6
NUDGE = 1e-5


def ascend(score: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> np.ndarray:
    """Return better points near the `starts`, one a row, within the unit cube.

    `score` takes an array by start, variant and coordinate, so that one call gives every gradient.
    """
    nudges = NUDGE * np.eye(starts.shape[1] + 1)[:, 1:]

    def descent(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scores = score(flat.reshape(starts.shape)[:, None] + nudges)
        return -scores[:, 0].sum(), (scores[:, :1] - scores[:, 1:]).ravel() / NUDGE

    flat = starts.ravel()
    bounds = np.clip(np.column_stack([flat - REACH, flat + REACH]), 0, 1)
    options = {"maxfun": STEPS}
    found = scipy.optimize.minimize(
        descent, flat, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return np.asarray(found.x.reshape(starts.shape))

"""Ranks and normal scores, which put numbers of any scale on one footing."""

import numpy as np

HUGE = 1e100
"""A diverged loss is cut off here, where its square still fits in a float."""


def quantiles(values: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Return each value's place among the finite `reference` values (by default, among its own).

    Places lie strictly between 0 and 1, and ties share theirs. A value that is not finite gives
    NaN. A matrix is taken column by column.
    """
    values = np.asarray(values, dtype=float)
    reference = values if reference is None else np.asarray(reference, dtype=float)
    if values.ndim == 2:
        places = [quantiles(*columns) for columns in zip(values.T, reference.T, strict=True)]
        return np.reshape(places, values.T.shape).T
    ranked = np.sort(reference[np.isfinite(reference)])
    twice_below = np.searchsorted(ranked, values, "left") + np.searchsorted(ranked, values, "right")
    return np.where(np.isfinite(values), (twice_below + 1) / (2 * len(ranked) + 2), np.nan)


def normal_scores(
    values: np.ndarray, reference: np.ndarray | None = None, missing: float = 0.0
) -> np.ndarray:
    """Return the `quantiles` as standard normal deviates; `missing` where a value is not finite."""
    from scipy.special import ndtri

    places = quantiles(values, reference)
    return np.where(np.isnan(places), missing, ndtri(places))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return spearman's correlation over the pairs that are finite; 0 where those show no order."""
    pairs = np.column_stack([first, second])
    a, b = (quantiles(pairs[np.isfinite(pairs).all(axis=1)]) - 0.5).T
    spread = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / spread) if spread else 0.0


def merits(results: np.ndarray) -> np.ndarray:
    """Return normal scores, from a row of `results` for each trial and a column for each stage.

    Higher is better, NaN is a stage without a result, and an infinite result is a failure. Results
    of different stages cannot be compared. So those who reach a stage share out again, by their
    results there, the scores that they held. A trial with no result at all gets NaN.
    """
    scores = np.full(len(results), np.nan)
    for stage in results.T:
        here = ~np.isnan(stage)
        values = np.where(np.isinf(stage[here]), -2 * HUGE, stage[here].clip(-HUGE, HUGE))
        held = np.sort(scores[here & ~np.isnan(scores)])
        # Of equal results, the one that led before still does.
        order = len(values) * quantiles(values) + np.nan_to_num(quantiles(scores[here])) / 4
        if len(held):
            places = np.arange(1, len(held) + 1) / (len(held) + 1)
            scores[here] = np.interp(quantiles(order), places, held)
        else:
            scores[here] = normal_scores(order)
    return scores

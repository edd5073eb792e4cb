"""One score for each trial of a search that stopped some of them early."""

import numpy as np

from fidelity.scores import HUGE, normal_scores, quantiles


def merits(results: np.ndarray) -> np.ndarray:
    """Normal scores, from a row of `results` for each trial and a column for each stage.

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

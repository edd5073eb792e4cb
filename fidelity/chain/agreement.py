"""How far one rung's ranking holds at the next."""

import numpy as np

from fidelity.scores import normal_scores

FEWEST = 4
IMAGINED = 4
"""What is expected counts for as much as this many candidates."""
MOST_WIDENING = 2.0


def agreement(here: np.ndarray, above: np.ndarray, expected: float) -> float:
    """The correlation of two rungs' normal scores, over everyone `here`. NaN is unknown.

    Those who went on are mostly leaders, and so alike that they understate it. Thorndike's
    correction for a restricted range makes up for that.
    """
    scores = normal_scores(here, missing=np.nan)
    both = np.isfinite(scores) & np.isfinite(above)
    count = int(both.sum())
    if count < FEWEST:
        return expected
    first, second = normal_scores(here[both]), normal_scores(above[both])
    seen = 0.0
    if first.std() > 1e-9 and second.std() > 1e-9:
        seen = np.corrcoef(first, second)[0, 1]
        widening = min(np.nanstd(scores) / scores[both].std(), MOST_WIDENING)
        seen *= widening / np.sqrt(1 + seen**2 * (widening**2 - 1))
    fisher = np.arctanh([np.clip(seen, -0.95, 0.95), expected])
    return float(np.tanh(np.average(fisher, weights=[count - 3, IMAGINED])))

"""Each rung's out-of-sample error, which sets its effective range and says whether to stop there.

The errors are in scores, and come from predicting each result of a link from all the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fidelity.chain import priors
from fidelity.chain.links import Chain


@dataclass(frozen=True)
class RungErrors:
    errors: np.ndarray
    """This is the MAE of each rung's link, given the true score at the rung below."""
    gains: np.ndarray
    """This says how far each rung's score moves with the one below."""
    is_measured: np.ndarray
    """This says whether a rung's results outweigh its prior."""

    @classmethod
    def of(cls, chain: Chain, rungs: int) -> Self:
        """Measure the links. A rung with few results, or none, errs about as its prior expects."""
        expected = np.sqrt(2 / np.pi * (priors.UNEXPLAINED + priors.UPPER_NOISE))
        errors, gains = np.full(rungs, expected), np.ones(rungs)
        is_measured = np.zeros(rungs, dtype=bool)
        for link in chain.links:
            seen = np.abs(link.regression.leave_one_out_errors())
            imagined = priors.IMAGINED_RESULTS
            errors[link.rung] = (seen.sum() + imagined * expected) / (len(seen) + imagined)
            gains[link.rung], is_measured[link.rung] = link.gain, len(seen) > imagined
        return cls(errors, gains, is_measured)

    def mae(self, level: int, target: int = -1) -> float:
        """Return the error at rung `target` of a prediction from rung `level`, or -1 for none."""
        error = 0.0
        for rung in range(level + 1, target % len(self.errors) + 1):
            error = np.hypot(self.gains[rung] * error, self.errors[rung])
        return float(error)

    def misleads(self, level: int) -> bool:
        """Say whether the next rung's score moves with this one's by under half of the usual."""
        return bool(self.is_measured[level + 1] and self.gains[level + 1] < priors.SLOPE[0] / 2)

    def stops(
        self, costs: Sequence[float], least_saving: float, overhead: float = 0
    ) -> tuple[int, ...]:
        """Return the rungs at which stopping pays, with the last.

        A stop settles some of the doubt about the next rung, and leaves the rest. The odds of
        those two, times the cost that the stop can save less its `overhead`, must reach
        `least_saving`, once the next rung has enough results to tell.
        """
        stops: list[int] = []
        for level in range(len(costs) - 1):
            settled = max(self.gains[level + 1], 0) * self.mae(stops[-1] if stops else -1, level)
            odds = (settled / self.errors[level + 1]) ** 2
            saving = costs[level + 1] - costs[level] - overhead
            if odds * saving >= least_saving or (saving > 0 and not self.is_measured[level + 1]):
                stops.append(level)
        return (*stops, len(costs) - 1)

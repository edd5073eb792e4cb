"""How well each rung has predicted the final result, by predictions made before it was known."""

import statistics
from collections.abc import Sequence

from evo.core.candidate import Candidate
from evo.strategies.ladder import tuning


class RungErrors:
    """The errors on the latest of the `finished`, by the epoch at which they were predicted."""

    def __init__(self, finished: Sequence[Candidate], rungs: Sequence[int]) -> None:
        self._errors = [
            {epoch: abs(expected - c.value) for epoch, expected in c.predictions.items()}
            for c in finished[-tuning.ERROR_WINDOW :]
            if c.value is not None
        ]
        self.skipped = frozenset(
            level
            for level in range(1, len(rungs) - 1)
            if self._adds_nothing(rungs[level], rungs[level - 1])
        )
        """The levels that predict no better than the one below.

        A skipped rung makes no more predictions, so in time it is given another chance.
        """

    def mae(self, epoch: int) -> float | None:
        errors = [errors[epoch] for errors in self._errors if epoch in errors]
        return statistics.fmean(errors) if len(errors) >= tuning.FEWEST_FOR_ERROR else None

    def _adds_nothing(self, epoch: int, below: int) -> bool:
        both = [errors for errors in self._errors if epoch in errors and below in errors]
        here, there = (sum(errors[at] for errors in both) for at in (epoch, below))
        return len(both) >= tuning.FEWEST_TO_SKIP and here >= (1 - tuning.LEAST_RUNG_GAIN) * there

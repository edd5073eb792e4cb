"""How well each rung has predicted the final result, by predictions made before it was known."""

import statistics
from collections.abc import Sequence

from evo.core.candidate import Candidate
from evo.strategies.ladder import tuning


class RungErrors:
    """The errors on the latest of the `finished`, by the epoch at which they were predicted."""

    def __init__(self, finished: Sequence[Candidate]) -> None:
        self._errors = [
            {epoch: abs(expected - c.value) for epoch, expected in c.predictions.items()}
            for c in finished[-tuning.ERROR_WINDOW :]
            if c.value is not None
        ]

    def mae(self, epoch: int) -> float | None:
        errors = [errors[epoch] for errors in self._errors if epoch in errors]
        return statistics.fmean(errors) if len(errors) >= tuning.FEWEST_FOR_ERROR else None

"""How well each rung has predicted the final result, by predictions made before it was known."""

import statistics
from collections.abc import Sequence

from evo.strategies.history import Candidate

WINDOW = 50
FEWEST_FOR_ERROR = 5
FEWEST_TO_SKIP = 20


class Accuracy:
    """The errors on the latest of the `finished`, by the epoch at which they were predicted."""

    def __init__(self, finished: Sequence[Candidate]) -> None:
        self._errors = [
            {epoch: abs(expected - c.value) for epoch, expected in c.predictions.items()}
            for c in finished[-WINDOW:]
            if c.value is not None
        ]

    def mae(self, epoch: int) -> float | None:
        errors = [errors[epoch] for errors in self._errors if epoch in errors]
        return statistics.fmean(errors) if len(errors) >= FEWEST_FOR_ERROR else None

    def adds_nothing(self, epoch: int, below: int) -> bool:
        """Whether the same candidates were predicted as well at the lower epoch.

        A skipped rung makes no more predictions, so in time it is given another chance.
        """
        gains = [e[below] - e[epoch] for e in self._errors if epoch in e and below in e]
        return len(gains) >= FEWEST_TO_SKIP and sum(gains) <= 0

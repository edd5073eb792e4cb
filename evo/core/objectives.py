"""What is better, and which metrics are secret."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

from evaluators.metric_names import is_test_metric

if TYPE_CHECKING:
    import numpy as np

Direction = Literal["maximize", "minimize"]
T = TypeVar("T")
Values = TypeVar("Values", float, "np.ndarray")


@dataclass(frozen=True)
class Objectives:
    metric: str
    direction: Direction
    score: Literal["last", "best"] = "last"
    """The epoch at which a candidate counts."""

    def goodness(self, values: Values) -> Values:
        """The metric on a scale where higher is always better."""
        return values if self.direction == "maximize" else -values

    def value_of(self, goodness: Values) -> Values:
        """The inverse of `goodness`."""
        return self.goodness(goodness)

    def is_better(self, value: float, than: float) -> bool:
        return self.goodness(value) > self.goodness(than)

    def best_first(self, items: Iterable[T], value: Callable[[T], float | None]) -> list[T]:
        """Ties keep their order. Every item must have a value."""
        return sorted(items, key=lambda item: -self.goodness(value(item) or 0.0))

    def scored_epoch(self, curve: Mapping[int, float], reached: int) -> int:
        """The epoch that counts for a training that has got so far. Of equals, the earliest."""
        if self.score == "last":
            return reached
        epochs = sorted(epoch for epoch in curve if epoch <= reached)
        return max(epochs, key=lambda epoch: self.goodness(curve[epoch]), default=reached)

    def is_secret(self, name: str) -> bool:
        """Whether it is a test metric, which is stored but may steer nothing."""
        return name != self.metric and is_test_metric(name)


def deviation(values: Iterable[float]) -> float:
    """The standard deviation of results, which may be as large as floats get."""
    return 2 * statistics.stdev(value / 2 for value in values)

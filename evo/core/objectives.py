"""What is better, and which metrics are secret."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

from evaluators.metric_names import is_test_metric

if TYPE_CHECKING:
    import numpy as np

    from evo.core.candidate import Candidate

MOST_OBJECTIVES = 4

Direction = Literal["maximize", "minimize"]
T = TypeVar("T")
Values = TypeVar("Values", float, "np.ndarray")


@dataclass(frozen=True)
class Objectives:
    metric: str
    direction: Direction
    score: Literal["last", "best"] = "last"
    """The epoch at which a candidate counts."""
    others: tuple[tuple[str, Direction], ...] = ()
    """Those after the first, which is `metric`. Each is an attribute or a reported metric."""

    @property
    def are_several(self) -> bool:
        return bool(self.others)

    @property
    def directions(self) -> dict[str, Direction]:
        return {self.metric: self.direction, **dict(self.others)}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.directions)

    def values_in(
        self, curves: Mapping[str, Mapping[int, float]], attributes: Mapping[str, float], epoch: int
    ) -> dict[str, float]:
        """Those that are known of a training at `epoch`.

        A metric that was not reported at the epoch that counts has its latest value.
        """
        scored, values = self.scored_epoch(curves.get(self.metric, {}), epoch), {}
        for name in self.names:
            curve = curves.get(name, {})
            at = scored if scored in curve else max((e for e in curve if e <= epoch), default=None)
            if (value := attributes.get(name) if at is None else curve[at]) is not None:
                values[name] = value
        return values

    def values_of(self, candidate: "Candidate") -> dict[str, float]:
        """As far as it has been trained."""
        values = self.values_in(candidate.curves, candidate.attributes, candidate.epoch)
        return values if candidate.value is None else values | {self.metric: candidate.value}

    def point(self, values: Mapping[str, float]) -> tuple[float, ...]:
        """In order, and signed so that higher is better; NaN where one is missing."""
        return tuple(
            values.get(name, math.nan) * (1 if direction == "maximize" else -1)
            for name, direction in self.directions.items()
        )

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

    def point_at(self, candidate: "Candidate", epoch: int) -> tuple[float, ...]:
        """Where it stood at that epoch."""
        return self.point(self.values_in(candidate.curves, candidate.attributes, epoch))

    def is_secret(self, name: str) -> bool:
        """Whether it is a test metric, which is stored but may steer nothing."""
        return name not in self.names and is_test_metric(name)


def deviation(values: Iterable[float]) -> float:
    """The standard deviation of results, which may be as large as floats get."""
    return 2 * statistics.stdev(value / 2 for value in values)

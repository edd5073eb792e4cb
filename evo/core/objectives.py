"""Which results are better, which lie on the Pareto front, and which metrics are secret."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import ge
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from evaluators.job import is_test_metric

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
    """This says whether a candidate counts at its last epoch or at its best."""
    others: tuple[tuple[str, Direction], ...] = ()
    """These objectives follow the first, which is `metric`. Each is an attribute or a metric."""

    @property
    def are_several(self) -> bool:
        return bool(self.others)

    @property
    def directions(self) -> dict[str, Direction]:
        return {self.metric: self.direction, **dict(self.others)}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.directions)

    def values_among(
        self, metrics: Mapping[str, float], attributes: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the objectives that have a finite value, in order."""
        values = {name: metrics.get(name, attributes.get(name, math.nan)) for name in self.names}
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def values_of(self, candidate: "Candidate") -> dict[str, float]:
        """Return a candidate's objectives, as far as it has been trained."""
        metrics = candidate.outcome.metrics if candidate.outcome else {}
        return self.values_among(metrics, candidate.attributes)

    def point(self, values: Mapping[str, float]) -> tuple[float, ...]:
        """Return the objectives, signed so that higher is better. A missing one is NaN."""
        return tuple(
            values.get(name, math.nan) * (1 if direction == "maximize" else -1)
            for name, direction in self.directions.items()
        )

    def goodness(self, values: Values) -> Values:
        """Return the metric on a scale where higher is always better."""
        return values if self.direction == "maximize" else -values

    def value_of(self, goodness: Values) -> Values:
        """Return the inverse of `goodness`."""
        return self.goodness(goodness)

    def is_better(self, value: float, than: float) -> bool:
        return self.goodness(value) > self.goodness(than)

    def best_first(self, items: Iterable[T], value: Callable[[T], float | None]) -> list[T]:
        """Sort items by their value, best first.

        Ties keep their order, and each must have a value.
        """
        return sorted(items, key=lambda item: -self.goodness(value(item) or 0.0))

    def scored_epoch(self, curve: Mapping[int, float], reached: int) -> int:
        """Return the last or best epoch of one curve so far. Of equals, the earliest counts."""
        if self.score == "last":
            return reached
        epochs = sorted(epoch for epoch in curve if epoch <= reached)
        return max(epochs, key=lambda epoch: self.goodness(curve[epoch]), default=reached)

    def point_at(self, candidate: "Candidate", epoch: int) -> tuple[float, ...]:
        """Return where a candidate's curves stood at that epoch, for strategies to compare."""
        scored, metrics = self.scored_epoch(candidate.curves.get(self.metric, {}), epoch), {}
        for name in self.names:
            curve = candidate.curves.get(name, {})
            at = scored if scored in curve else max((e for e in curve if e <= epoch), default=None)
            if at is not None:
                metrics[name] = curve[at]
        return self.point(self.values_among(metrics, candidate.attributes))

    def is_secret(self, name: str) -> bool:
        """Say whether it is a test metric, which is stored but may steer nothing."""
        return name not in self.names and is_test_metric(name)


def deviation(values: Iterable[float]) -> float:
    """Return the standard deviation of results, which may be as large as floats get."""
    return 2 * statistics.stdev(value / 2 for value in values)


Point = tuple[float, ...]
"""A point has one value for each objective, and higher is better."""


class Front(Generic[T]):
    """A front holds those whom no other matches in every objective. Of equals, the first stays."""

    def __init__(self) -> None:
        self._points: dict[Point, T] = {}

    def offer(self, member: T, point: Point) -> bool:
        """Add a member unless it is matched or lacks a value, and say whether it has joined."""
        if any(map(math.isnan, point)) or any(covers(held, point) for held in self._points):
            return False
        self._points = {p: held for p, held in self._points.items() if not covers(point, p)}
        self._points[point] = member
        return True

    @property
    def members(self) -> list[T]:
        """Return the members, best first by the first objective, then by the second, and so on."""
        return [self._points[point] for point in sorted(self._points, reverse=True)]


def thinned(members: Sequence[T], count: int) -> list[T]:
    """Return at most `count` members, at even steps from the first to the last."""
    if len(members) <= count:
        return list(members)
    return [members[round(n * (len(members) - 1) / max(count - 1, 1))] for n in range(count)]


def covers(point: Point, other: Point) -> bool:
    """Say whether a point is at least as good as the other in every objective."""
    return all(map(ge, point, other))

"""The front: those whom no other matches or beats in every objective."""

import math
from collections.abc import Sequence
from operator import ge
from typing import Generic, TypeVar

T = TypeVar("T")
Point = tuple[float, ...]
"""One value an objective; higher is better."""


class Front(Generic[T]):
    """Of equals, the one that was offered first stays."""

    def __init__(self) -> None:
        self._points: dict[Point, T] = {}

    def offer(self, member: T, point: Point) -> bool:
        """Say whether it has joined. One that lacks a value never does."""
        if any(map(math.isnan, point)) or any(covers(held, point) for held in self._points):
            return False
        self._points = {p: held for p, held in self._points.items() if not covers(point, p)}
        self._points[point] = member
        return True

    @property
    def members(self) -> list[T]:
        """Best first by the first objective, then by the second, and so on."""
        return [self._points[point] for point in sorted(self._points, reverse=True)]


def thinned(members: Sequence[T], count: int) -> list[T]:
    """At most `count`, at even steps from the first to the last."""
    if len(members) <= count:
        return list(members)
    return [members[round(n * (len(members) - 1) / max(count - 1, 1))] for n in range(count)]


def covers(point: Point, other: Point) -> bool:
    """Whether it is at least as good in every objective."""
    return all(map(ge, point, other))

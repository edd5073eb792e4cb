"""Moving a genome that a table lacks to the nearest row, at a cost that is bounded."""

import functools
import random
from collections.abc import Callable, Sequence

import numpy as np

from evo.spaces.genes import Gene, Genome

SEARCHED_ROWS = 2048
"""A longer table is searched in a random sample of this many rows, new for each round."""
_APART = 2.0
"""The distance of two unordered alleles, as when they are one-hot."""


class RowMap:
    """Where rows lie among the genes. A row's place is worked out when it is first searched."""

    def __init__(
        self, genes: Sequence[Gene], rows: np.ndarray, genome_at: Callable[[int], Genome]
    ) -> None:
        self._genes, self._rows, self._genome_at = genes, rows, genome_at
        self._points = np.zeros((len(rows), len(genes)), np.float32)
        self._known = np.zeros(len(rows), bool)

    def point(self, genome: Genome) -> list[float]:
        """Coordinates whose differences, capped at `_APART`, add up to the genes' distance."""
        return [
            -1.0 if allele is None else gene.scaled(allele) if gene.ordered else _APART * allele
            for gene, allele in zip(self._genes, genome, strict=True)
        ]

    def window(self, rng: random.Random) -> tuple[np.ndarray, np.ndarray]:
        """The rows to search, in an order that breaks ties at random, and their points by gene."""
        generator = np.random.default_rng(rng.getrandbits(64))
        picks = generator.choice(len(self._rows), min(len(self._rows), SEARCHED_ROWS), False)
        for pick in picks[~self._known[picks]].tolist():
            self._points[pick] = self.point(self._genome_at(int(self._rows[pick])))
            self._known[pick] = True
        return self._rows[picks], np.ascontiguousarray(self._points[picks].T)

    def search(self, is_free: Callable[[int], bool], rng: random.Random) -> "NearestRows":
        return NearestRows(self, is_free, rng)


class NearestRows:
    """One round's view of a map. It gives no row twice."""

    def __init__(self, rows: RowMap, is_free: Callable[[int], bool], rng: random.Random) -> None:
        self._map, self._is_free, self._rng = rows, is_free, rng
        self._spent: list[int] = []

    @functools.cached_property
    def _window(self) -> tuple[np.ndarray, np.ndarray]:
        return self._map.window(self._rng)

    def nearest(self, genome: Genome) -> int | None:
        rows, points = self._window
        gaps = points - np.array(self._map.point(genome), np.float32)[:, None]
        distances = np.minimum(np.abs(gaps, out=gaps), _APART, out=gaps).sum(axis=0)
        distances[self._spent] = np.inf
        while len(self._spent) < len(rows):
            pick = int(distances.argmin())
            distances[pick] = np.inf
            self._spent.append(pick)
            if self._is_free(row := int(rows[pick])):
                return row
        return None

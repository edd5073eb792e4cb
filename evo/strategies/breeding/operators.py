"""DEAP's selection, crossover and mutation, drawing from one search's generator."""

import random
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from evo.spaces.genes import Gene, Genome

RANK_BASE = 0.9
_RANKS = 200
"""Beyond these, all ranks together have less than a billionth of the weight."""
_UNITS = 2**53


class _Fitness(NamedTuple):
    values: tuple[float]


class _Ranked(NamedTuple):
    rank: int
    fitness: _Fitness


_WHEEL = [_Ranked(rank, _Fitness((RANK_BASE**rank,))) for rank in range(_RANKS)]


def _drawing_from(rng: random.Random, operator: Any) -> Callable[..., Any]:
    """A copy of a DEAP function to which `random` means `rng`.

    DEAP draws from the global generator, which belongs to the user and is shared by all threads.
    """
    names = operator.__globals__ | {"random": rng}
    return types.FunctionType(operator.__code__, names, argdefs=operator.__defaults__)


class Operators:
    """Crossover and mutation edit a genome in place."""

    def __init__(self, rng: random.Random) -> None:
        from deap import tools  # slow, and not needed until the workers have started

        self._rng = rng
        self._roulette = _drawing_from(rng, tools.selRoulette)
        self._uniform = _drawing_from(rng, tools.cxUniform)
        self._shuffle = _drawing_from(rng, tools.mutShuffleIndexes)
        self._redraw = _drawing_from(rng, tools.mutUniformInt)

    def ranks(self, population: int) -> Iterator[int]:
        """Exponential rank selection, without end. DEAP sorts on each call, so it draws in bulk."""
        while True:
            yield from (pick.rank for pick in self._roulette(_WHEEL[:population], 16))

    def cross(self, genome: Genome, other: Genome) -> None:
        self._uniform(genome, list(other), 0.5)

    def swap(self, genome: Genome, groups: Sequence[Sequence[int]]) -> None:
        """Exchange alleles within one of the groups, which DEAP alone would not respect."""
        places = self._rng.choice(groups)
        (alleles,) = self._shuffle([genome[place] for place in places], 1 / len(places))
        for place, allele in zip(places, alleles, strict=True):
            genome[place] = allele

    def reset(self, genome: Genome, genes: Sequence[Gene]) -> None:
        """Draw a random number of genes anew. DEAP picks them, and a point along each."""
        share = self._rng.randint(1, len(genes)) / len(genes)
        (points,) = self._redraw([None] * len(genes), 0, _UNITS, share)
        for place, point in enumerate(points):
            if point is not None:
                genome[place] = genes[place].at(point / _UNITS)

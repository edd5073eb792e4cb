"""New candidates for strategies: random ones, offspring and mutants, by DEAP's operators."""

import functools
import itertools
import random
import types
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

import numpy as np

from evo.spaces import Config, Space
from evo.spaces.genes import Gene, Genome
from evo.spaces.genes.kinds import Interval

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
    """Return a copy of a DEAP function to which `random` means `rng`.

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
        """Yield ranks by exponential selection. DEAP sorts on each call, so this draws in bulk."""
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


CROSSOVER_RATE, SWAP_RATE, RESET_RATE = 0.9, 0.2, 0.2
_PATIENCE = 64
"""After this many fruitless draws in a row, a source of candidates counts as used up."""
_MISSES_PER_EDIT = 16
"""After this many misses in a row, mutants may change one more gene."""


@dataclass(frozen=True)
class Proposal:
    key: str
    identity: str
    config: Config
    parents: tuple[str, ...] = ()
    """These are the keys of its parents."""

    @classmethod
    def of(cls, config: Config, space: Space) -> "Proposal":
        return cls(space.key(config), space.identity(config), config)


@dataclass(frozen=True)
class _Parent:
    key: str
    identity: str
    genome: Genome


class _Brood:
    """A brood is the proposals of one call.

    As a container, it holds the identities that are taken.
    """

    def __init__(self, space: Space, taken: Container[str], count: int) -> None:
        self._space, self._taken, self._count = space, taken, count
        self._parents: set[str] = set()
        self.proposals: dict[str, Proposal] = {}
        self.misses = 0

    def __contains__(self, identity: object) -> bool:
        return identity in self._taken or identity in self.proposals or identity in self._parents

    @property
    def full(self) -> bool:
        return len(self.proposals) >= self._count

    def parent(self, config: Config) -> _Parent:
        """Register a parent, which no proposal will repeat, even if it is not taken."""
        space = self._space
        parent = _Parent(space.key(config), space.identity(config), space.genome(config))
        self._parents.add(parent.identity)
        return parent

    def offer(self, config: Config | None, parents: Sequence[_Parent] = ()) -> None:
        if config is None or (identity := self._space.identity(config)) in self:
            self.misses += 1
            return
        keys = tuple(dict.fromkeys([parent.key for parent in parents]))
        self.proposals[identity] = Proposal(self._space.key(config), identity, config, keys)
        self.misses = 0

    def fill(self, draw: Callable[[], tuple[Config | None, Sequence[_Parent]]]) -> None:
        self.misses = 0
        while not self.full and self.misses < _PATIENCE:
            self.offer(*draw())


class Breeder:
    """Proposals are valid, distinct, unlike their parents, and not among the `taken` identities.

    They depend only on the arguments and on `taken`. There are fewer than were asked for only when
    the space is exhausted: once breeding runs dry, random candidates make up the number.
    """

    def __init__(self, space: Space, taken: Container[str]) -> None:
        self._space = space
        self._taken = taken

    def untaken(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Return those of some earlier proposals that have not been enrolled since."""
        return [proposal for proposal in proposals if proposal.identity not in self._taken]

    def random(self, count: int, rng: Random) -> list[Proposal]:
        """Draw `count` random candidates from the space, using only `rng`."""
        return self._topped_up(_Brood(self._space, self._taken, count), rng)

    def offspring(self, ranked: Sequence[Config], count: int, rng: Random) -> list[Proposal]:
        """Breed by rank selection among `ranked` (best first), crossover, swaps and resets."""
        space, brood = self._space, _Brood(self._space, self._taken, count)
        operators, place = Operators(rng), space.placer(brood, rng)
        ranks = operators.ranks(len(ranked))
        parent_at = functools.cache(lambda rank: brood.parent(ranked[rank]))

        def child() -> tuple[Config | None, list[_Parent]]:
            parents = [parent_at(next(ranks))]
            genome = list(parents[0].genome)
            if rng.random() < CROSSOVER_RATE:
                parents.append(parent_at(next(ranks)))
                operators.cross(genome, parents[1].genome)
            if space.swappable and rng.random() < SWAP_RATE:
                operators.swap(genome, space.swappable)
            if rng.random() < RESET_RATE:
                operators.reset(genome, space.genes)
            unchanged = any(genome == parent.genome for parent in parents)
            return None if unchanged else place(genome), parents

        if ranked:
            brood.fill(child)
        return self._topped_up(brood, rng)

    def mutants(
        self,
        parents: Sequence[Config],
        count: int,
        rng: Random,
        edits: int = 1,
        drift: bool = False,
    ) -> list[Proposal]:
        """Mutate up to `edits` genes of parents that are picked uniformly.

        The steps are larger where the space needs that, and as the near ones are used up. With
        `drift`, every gene that is a range takes a step too.
        """
        genes, brood = self._space.genes, _Brood(self._space, self._taken, count)
        place = self._space.placer(brood, rng)
        parent_at = functools.cache(lambda index: brood.parent(parents[index]))
        reach = least = max(edits, self._space.edits)

        def mutant() -> tuple[Config | None, list[_Parent]]:
            nonlocal reach
            reach = max(reach, least + brood.misses // _MISSES_PER_EDIT)
            parent = parent_at(rng.randrange(len(parents)))
            genome = list(parent.genome)
            free = [
                i for i, allele in enumerate(genome) if allele is not None and not genes[i].fixed
            ]
            edited = rng.sample(free, min(rng.randint(1, reach), len(free)))
            ranges = [i for i in free if drift and isinstance(genes[i], Interval)]
            for i in dict.fromkeys(edited + ranges):
                genome[i] = genes[i].step(genome[i], rng)
            return place(genome), [parent]

        if parents:
            brood.fill(mutant)
        return self._topped_up(brood, rng)

    def blended(
        self, ranked: Sequence[Config], count: int, rng: Random, spread: float
    ) -> list[Proposal]:
        """Draw the ordered genes around the parents' weighted mean, with their covariance.

        The mean of good candidates tends to beat them all, as in CMA-ES. Each child has its own
        share of `spread`. There may be fewer than `count`.
        """
        units = self._space.units(ranked)
        if len(ranked) < 3 or np.isnan(units).all():
            return []
        weights = RANK_BASE ** np.arange(len(ranked))[:, None] * ~np.isnan(units)
        weights /= np.maximum(weights.sum(axis=0), 1e-300)
        mean = np.nansum(weights * units, axis=0)
        normal = np.random.default_rng(rng.getrandbits(64))
        steps = normal.normal(size=(count, len(ranked))) @ np.nan_to_num(
            weights**0.5 * (units - mean)
        )
        places = mean + normal.uniform(0, spread, (count, 1)) * steps
        ranks = list(itertools.islice(Operators(rng).ranks(len(ranked)), count))
        copies = (Proposal.of(ranked[rank], self._space) for rank in ranks)
        children = [replace(copy, parents=(copy.key,)) for copy in copies]
        return self.shifted(children, np.nan_to_num(places - units[ranks]), rng)

    def central(self, rng: Random) -> list[Proposal]:
        """Return a candidate whose ordered genes are in the middle, if there is such a one."""
        drawn = self.random(1, rng)
        shifts = np.nan_to_num(0.5 - self._space.units([p.config for p in drawn]))
        return self.shifted(drawn, shifts, rng)

    def shifted(
        self, proposals: Sequence[Proposal], shifts: np.ndarray, rng: Random
    ) -> list[Proposal]:
        """Move each proposal's ordered genes by a row of shares of their ranges.

        Those that are then taken or invalid are left out.
        """
        space, moved = self._space, dict[str, Proposal]()
        place = space.placer(self._taken, rng)
        for proposal, row in zip(proposals, shifts.tolist(), strict=True):
            genome = [
                gene.at(min(max(gene.scaled(allele) + shift, 0), 1))
                if shift and allele is not None
                else allele
                for gene, allele, shift in zip(
                    space.genes, space.genome(proposal.config), row, strict=True
                )
            ]
            if (config := place(genome)) is not None:
                new = replace(Proposal.of(config, space), parents=proposal.parents)
                moved.setdefault(new.identity, new)
        return self.untaken(list(moved.values()))

    def _topped_up(self, brood: _Brood, rng: Random) -> list[Proposal]:
        brood.fill(lambda: (self._space.sample(rng), ()))
        if not brood.full:
            for config in self._space.untaken(brood, rng):
                brood.offer(config)
                if brood.full:
                    break
        return list(brood.proposals.values())

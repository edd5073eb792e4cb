"""New candidates for strategies: random ones, offspring and mutants."""

import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from random import Random

from evo.spaces import Config, Space
from evo.spaces.genes import Genome
from evo.spaces.genes.kinds import Interval
from evo.strategies.breeding.operators import Operators

CROSSOVER_RATE, SWAP_RATE, RESET_RATE = 0.9, 0.2, 0.2
_PATIENCE = 64
"""Fruitless draws in a row, after which a source of candidates counts as used up."""
_MISSES_PER_EDIT = 16
"""After this many in a row, mutants may change one more gene."""


@dataclass(frozen=True)
class Proposal:
    key: str
    identity: str
    config: Config
    parents: tuple[str, ...] = ()
    """Their keys."""

    @classmethod
    def of(cls, config: Config, space: Space) -> "Proposal":
        return cls(space.key(config), space.identity(config), config)


@dataclass(frozen=True)
class _Parent:
    key: str
    identity: str
    genome: Genome


class _Brood:
    """The proposals of one call. As a container, it holds the identities that are not free."""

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
        """No proposal will be this config, even if it is not taken."""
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
        return [proposal for proposal in proposals if proposal.identity not in self._taken]

    def random(self, count: int, rng: Random) -> list[Proposal]:
        return self._topped_up(_Brood(self._space, self._taken, count), rng)

    def offspring(self, ranked: Sequence[Config], count: int, rng: Random) -> list[Proposal]:
        """Rank selection among `ranked` (best first), then crossover, swap and reset mutation."""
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
        """Steps of up to `edits` genes from parents picked uniformly.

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

    def _topped_up(self, brood: _Brood, rng: Random) -> list[Proposal]:
        brood.fill(lambda: (self._space.sample(rng), ()))
        if not brood.full:
            for config in self._space.untaken(brood, rng):
                brood.offer(config)
                if brood.full:
                    break
        return list(brood.proposals.values())

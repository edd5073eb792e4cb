"""What a built-in space must say of its architectures."""

import functools
import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from evaluators.architectures import Architecture, pasted
from evo.spaces.genes import Gene, Genome
from fidelity.hotnn import CellSequence, Layout, Operation

A = TypeVar("A", bound=Architecture)


class Family(ABC, Generic[A]):
    """A family is a notation, with genes to evolve and graphs for HOTNN to compare."""

    options: ClassVar[tuple[str, ...]] = ()
    """The family takes these keys of [space], as arguments of its constructor."""
    edits: ClassVar[int] = 1
    """This is the most genes that one small step changes."""
    genes: Sequence[Gene]
    layout: Layout

    @classmethod
    def widest(cls) -> Self:
        """Return the family that holds every architecture of the notation."""
        return cls()

    @abstractmethod
    def parse(self, text: str) -> A:
        """Parse a notation, or raise InputError if it is malformed or outside the space."""

    def read(self, given: object, rng: random.Random | None = None) -> A:
        """Parse what a user typed or pasted. `rng` draws whatever that leaves open."""
        return self.parse(pasted.bare(given))

    @abstractmethod
    def genome(self, arch: A) -> Genome:
        """Return an architecture's genome, with None for each gene that has no effect on it."""

    @abstractmethod
    def build(self, genome: Genome) -> A | None:
        """Return the architecture of a genome without None, if it is valid."""

    @abstractmethod
    def chain(self, arch: A) -> CellSequence: ...

    def complete(self, genome: Genome, rng: random.Random) -> A | None:
        """Build an architecture, with any missing allele drawn at random."""
        return self.build(
            [
                gene.at(rng.random()) if allele is None else allele
                for gene, allele in zip(self.genes, genome, strict=True)
            ]
        )

    def sample(self, rng: random.Random) -> A:
        while (arch := self.build([gene.at(rng.random()) for gene in self.genes])) is None:
            pass
        return arch

    def architectures(self) -> Iterator[A]:
        """Yield each architecture once."""
        genomes = itertools.product(*(gene.alleles() for gene in self.genes))
        built = (self.build(list(genome)) for genome in genomes)
        return (arch for arch in built if arch is not None)

    def spellings(self, arch: A) -> Iterable[str]:
        """Return the notations under which a table may hold this architecture."""
        return (str(arch),)

    def narrowings(self, old: Any) -> list[str]:
        """Return what the same family under `old` options held, and this one does not."""
        return []


INPUT, OUTPUT = Operation("input"), Operation("output")
_FAMILIES = {"conv": "convolution", "pool": "pooling"}


@functools.cache
def leaf(name: str) -> Operation:
    return Operation(name, next((f for part, f in _FAMILIES.items() if part in name), ""))

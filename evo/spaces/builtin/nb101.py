"""NAS-Bench-101 cells: a gene for each possible edge of seven nodes, and for each inner node."""

import itertools
import random
from collections.abc import Iterable, Iterator

from evaluators.architectures import nb101, pasted
from evaluators.architectures.nb101 import MAX_EDGES, MAX_NODES, OPERATIONS, Cell
from evo.spaces.builtin.family import Family
from evo.spaces.builtin.operations import leaf
from evo.spaces.genes import Choice, Genome
from fidelity.hotnn import Chain, Graph, Layout

_EDGES = list(itertools.combinations(range(MAX_NODES), 2))
_INNER_NODES = MAX_NODES - 2


class Nb101(Family[Cell]):
    edits = 3  # a new node needs two edges at once

    def __init__(self) -> None:
        self.genes = [Choice((0, 1))] * len(_EDGES) + [Choice(OPERATIONS)] * _INNER_NODES
        self.layout = Layout(
            operations=[leaf(name) for name in (nb101.INPUT, nb101.OUTPUT, *OPERATIONS)],
            sizes=range(2, MAX_NODES + 1),
        )

    def parse(self, text: str) -> Cell:
        return nb101.parse(text)

    def read(self, given: object, rng: random.Random | None = None) -> Cell:
        return self.parse(pasted.nb101_cell(given))

    def genome(self, arch: Cell) -> Genome:
        """A smaller cell leaves the last inner nodes unused."""
        inner = [OPERATIONS.index(name) for name in arch.operations[1:-1]]
        output = len(inner) + 1
        edges = {(u, MAX_NODES - 1 if v == output else v) for u, v in arch.edges}
        unused = [None] * (_INNER_NODES - len(inner))
        return [*(int(edge in edges) for edge in _EDGES), *inner, *unused]

    def build(self, genome: Genome) -> Cell | None:
        inner = [OPERATIONS[allele] for allele in genome[len(_EDGES) :]]
        edges = list(itertools.compress(_EDGES, genome))
        cell = nb101.pruned([nb101.INPUT, *inner, nb101.OUTPUT], edges)
        return cell if cell is not None and len(cell.edges) <= MAX_EDGES else None

    def chain(self, arch: Cell) -> Chain:
        return (Graph(tuple(map(leaf, arch.operations)), arch.edges),)

    def architectures(self) -> Iterator[Cell]:
        """Smallest first. Going through the genomes would give each cell hundreds of times."""
        for size in range(2, MAX_NODES + 1):
            for edges in _wirings(size):
                for inner in itertools.product(OPERATIONS, repeat=size - 2):
                    yield Cell((nb101.INPUT, *inner, nb101.OUTPUT), edges)

    def spellings(self, arch: Cell) -> Iterable[str]:
        return map(str, arch.renumberings())


def _wirings(size: int) -> Iterator[tuple[nb101.Edge, ...]]:
    """The sets of edges that leave nothing to prune."""
    for count in range(size - 1, MAX_EDGES + 1):
        for edges in itertools.combinations(itertools.combinations(range(size), 2), count):
            sources, targets = zip(*edges, strict=True)
            if len(set(sources)) == len(set(targets)) == size - 1:
                yield edges

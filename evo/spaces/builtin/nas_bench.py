"""The spaces of NAS-Bench-201, NAS-Bench-101 and TransNAS-Bench-101."""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from evaluators.architectures import dense, nb101, nb201, pasted, transnas_micro
from evaluators.architectures import transnas_macro as macro
from evaluators.architectures.nb101 import MAX_EDGES, MAX_NODES, OPERATIONS, Cell
from evaluators.architectures.transnas_macro import DEPTHS, KINDS, Network
from evo.spaces.builtin.family import INPUT, OUTPUT, Family, leaf
from evo.spaces.genes import Choice, Genome
from fidelity.hotnn import Block, CellSequence, Graph, Layout

C = TypeVar("C", bound=nb201.Cell | transnas_micro.Cell)


class DenseFamily(Family[C]):
    def __init__(self, operations: Sequence[str], cell: Callable[[tuple[str, ...]], C]) -> None:
        self._operations, self._cell = operations, cell
        self.genes = [Choice(operations)] * len(dense.EDGES)
        self.layout = Layout(
            operations=[INPUT, OUTPUT, *map(leaf, operations)], sizes=range(3, len(dense.EDGES) + 3)
        )

    def genome(self, arch: C) -> Genome:
        return [self._operations.index(operation) for operation in arch.operations]

    def build(self, genome: Genome) -> C:
        return self._cell(tuple([self._operations[allele] for allele in genome]))

    def chain(self, arch: C) -> CellSequence:
        return (_graph(arch.operations),)


def _graph(operations: Sequence[str]) -> Graph:
    """Build a graph with a node for each live edge, linked where one ends and another starts."""
    live = dense.live_edges(operations)
    if not live:
        return Graph((INPUT, leaf(dense.NONE), OUTPUT), ((0, 1), (1, 2)))
    spans = [(-1, 0), *(dense.EDGES[edge] for edge in live), (dense.OUTPUT, dense.OUTPUT + 1)]
    links = [
        (u, v)
        for u, (_, end) in enumerate(spans)
        for v, (start, _) in enumerate(spans)
        if end == start
    ]
    return Graph((INPUT, *(leaf(operations[edge]) for edge in live), OUTPUT), tuple(links))


class Nb201(DenseFamily[nb201.Cell]):
    def __init__(self) -> None:
        super().__init__(nb201.OPERATIONS, nb201.Cell)

    def parse(self, text: str) -> nb201.Cell:
        return nb201.parse(text)

    def read(self, given: object, rng: random.Random | None = None) -> nb201.Cell:
        return self.parse(pasted.nb201_cell(given))


class TransnasMicro(DenseFamily[transnas_micro.Cell]):
    def __init__(self) -> None:
        super().__init__(transnas_micro.OPERATIONS, transnas_micro.Cell)

    def parse(self, text: str) -> transnas_micro.Cell:
        return transnas_micro.parse(text)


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

    def chain(self, arch: Cell) -> CellSequence:
        return (Graph(tuple(map(leaf, arch.operations)), arch.edges),)

    def architectures(self) -> Iterator[Cell]:
        """Yield each cell once, smallest first. The genomes would give each hundreds of times."""
        for size in range(2, MAX_NODES + 1):
            for edges in _wirings(size):
                for inner in itertools.product(OPERATIONS, repeat=size - 2):
                    yield Cell((nb101.INPUT, *inner, nb101.OUTPUT), edges)

    def spellings(self, arch: Cell) -> Iterable[str]:
        return map(str, arch.renumberings())


def _wirings(size: int) -> Iterator[tuple[nb101.Edge, ...]]:
    """Return the sets of edges that leave nothing to prune."""
    for count in range(size - 1, MAX_EDGES + 1):
        for edges in itertools.combinations(itertools.combinations(range(size), 2), count):
            sources, targets = zip(*edges, strict=True)
            if len(set(sources)) == len(set(targets)) == size - 1:
                yield edges


_MODULE = Choice(("absent", "plain", "widens", "downsamples", "both"))  # by their digits
_BLOCKS = {kind: Block((macro.downsamples(kind), macro.widens(kind))) for kind in KINDS}


class TransnasMacro(Family[Network]):
    def __init__(self) -> None:
        self.genes = [_MODULE] * DEPTHS[-1]
        self.layout = Layout(traits=2, depths=DEPTHS)

    def parse(self, text: str) -> Network:
        return macro.parse(text)

    def genome(self, arch: Network) -> Genome:
        return [*arch.modules, *[0] * (len(self.genes) - len(arch.modules))]

    def build(self, genome: Genome) -> Network | None:
        modules = tuple(filter(None, genome))
        return None if macro.problem_with(modules) else Network(modules)

    def chain(self, arch: Network) -> CellSequence:
        return tuple(_BLOCKS[module] for module in arch.modules)

    def sample(self, rng: random.Random) -> Network:
        """Draw a network uniformly. Random genomes would not, as a short network has several."""
        return rng.choice(_networks())

    def architectures(self) -> Iterator[Network]:
        return iter(_networks())


@functools.cache
def _networks() -> list[Network]:
    every = (modules for depth in DEPTHS for modules in itertools.product(KINDS, repeat=depth))
    return [Network(modules) for modules in every if not macro.problem_with(modules)]

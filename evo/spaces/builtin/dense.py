"""Spaces of four-node cells with an operation on each edge: a gene for each edge."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from evaluators.architectures import dense, nb201, transnas_micro
from evo.spaces.builtin.family import Family
from evo.spaces.builtin.operations import INPUT, OUTPUT, leaf
from evo.spaces.genes import Choice, Genome
from fidelity.hotnn import Chain, Graph, Layout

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

    def chain(self, arch: C) -> Chain:
        return (_graph(arch.operations),)


def _graph(operations: Sequence[str]) -> Graph:
    """A node for each live edge, linked where one ends and another starts."""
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

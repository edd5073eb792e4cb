"""DARTS networks: genes for the depth and for the states of both cells, unless held fixed."""

import functools
import itertools
import random
from collections.abc import Mapping
from typing import Self

from evaluators.architectures import darts, pasted
from evaluators.architectures.darts import DEPTHS, OPERATIONS, STATES, Cell, Network
from evaluators.errors import InputError
from evo.spaces.builtin.family import OUTPUT, Family, leaf
from evo.spaces.genes import Choice, Gene, Genome, Integer
from fidelity.hotnn import CellSequence, Graph, Layout, Operation

_DEFAULT_DEPTH = {"low": 5, "high": 20}
_SEGMENTS = 4
"""The separable form compares this many stretches. An exact one would need over a hundred."""
_INPUTS, _ADD = (Operation("input 0"), Operation("input 1")), Operation("add")
_SOURCES = [list(itertools.combinations(range(state), 2)) for state in STATES]
_CELL_GENES: list[Gene] = [
    gene for pairs in _SOURCES for gene in (Choice(pairs), Choice(OPERATIONS), Choice(OPERATIONS))
]
"""Each state has a gene for its pair of sources, so that they differ, and an operation on each."""


class Darts(Family[Network]):
    options = ("depth", "normal", "reduction")

    def __init__(
        self,
        depth: int | Mapping[str, int] = _DEFAULT_DEPTH,
        normal: str | None = None,
        reduction: str | None = None,
    ) -> None:
        low, high = (depth, depth) if isinstance(depth, int) else (depth["low"], depth["high"])
        if not DEPTHS[0] <= low <= high <= DEPTHS[-1]:
            raise InputError(f"depth must be from {DEPTHS[0]} to {DEPTHS[-1]}, with low <= high.")
        self._depths = range(low, high + 1)
        self._held = {
            role: None if text is None else darts.parse_cell(pasted.darts_cell(text, role), role)
            for role, text in (("normal", normal), ("reduction", reduction))
        }
        self.genes = [Integer(low, high), *_CELL_GENES * list(self._held.values()).count(None)]
        self.layout = Layout(
            operations=[*_INPUTS, _ADD, OUTPUT, *map(leaf, OPERATIONS)],
            inputs=len(_INPUTS),
            sizes=[len(_INPUTS) + 3 * len(STATES) + 1],
            depths=self._depths,
            segments=_SEGMENTS,
        )

    @classmethod
    def widest(cls) -> Self:
        return cls({"low": DEPTHS[0], "high": DEPTHS[-1]})

    def parse(self, text: str) -> Network:
        network = darts.parse(text)
        if network.depth not in self._depths:
            raise InputError(
                f"the depth {network.depth} is outside the space's "
                f"{self._depths[0]} to {self._depths[-1]}. Widen depth under [space]."
            )
        for role, held in self._held.items():
            if held not in (None, getattr(network, role)):
                raise InputError(f"the {role} cell must be {held}, at which [space] holds it.")
        return network

    def read(self, given: object, rng: random.Random | None = None) -> Network:
        depth, cells = pasted.darts_network(given)
        if depth is not None:
            return self.parse(f"{depth}:{cells}")
        if cells.count(":") != 1:
            return self.parse(cells)
        if rng is None and len(self._depths) > 1:
            raise InputError(
                "the architecture has no depth, and the space has several. "
                f"Put one in front, as in {self._depths[0]}:Genotype(...)."
            )
        return self.parse(f"{rng.choice(self._depths) if rng else self._depths[0]}:{cells}")

    def genome(self, arch: Network) -> Genome:
        genome = [arch.depth]
        for role, held in self._held.items():
            if held is None:
                genome += _alleles(getattr(arch, role))
        return genome

    def build(self, genome: Genome) -> Network:
        size = len(_CELL_GENES)
        searched = (_cell(genome[start : start + size]) for start in range(1, len(genome), size))
        normal, reduction = (held or next(searched) for held in self._held.values())
        return Network(genome[0], normal, reduction)

    def chain(self, arch: Network) -> CellSequence:
        normal, reduction, places = _graph(arch.normal), _graph(arch.reduction), arch.reductions
        return tuple(reduction if place in places else normal for place in range(arch.depth))

    def narrowings(self, old: Self) -> list[str]:
        found = [
            f"the {role} cell is now held at {held}"
            for role, held in self._held.items()
            if held not in (None, old._held[role])
        ]
        if lost := [depth for depth in old._depths if depth not in self._depths]:
            found.append(f"the depth can no longer be {lost[0]}")
        return found


def _alleles(cell: Cell) -> Genome:
    alleles = []
    for pairs, ((a, first), (b, second)) in zip(_SOURCES, cell.states, strict=True):
        alleles += [pairs.index((first, second)), OPERATIONS.index(a), OPERATIONS.index(b)]
    return alleles


def _cell(alleles: Genome) -> Cell:
    states = zip(_SOURCES, alleles[::3], alleles[1::3], alleles[2::3], strict=True)
    return Cell(
        tuple(
            ((OPERATIONS[a], pairs[pair][0]), (OPERATIONS[b], pairs[pair][1]))
            for pairs, pair, a, b in states
        )
    )


@functools.lru_cache(maxsize=1024)
def _graph(cell: Cell) -> Graph:
    """The states keep their numbers, as `add` nodes; the output and the operations follow."""
    operations = [*_INPUTS, *[_ADD] * len(STATES), OUTPUT]
    edges = [(state, STATES.stop) for state in STATES]
    for state, inputs in zip(STATES, cell.states, strict=True):
        for name, source in inputs:
            edges += [(source, len(operations)), (len(operations), state)]
            operations.append(leaf(name))
    return Graph(tuple(operations), tuple(edges))

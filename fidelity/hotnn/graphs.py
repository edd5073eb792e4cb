"""What HOTNN compares: chains of cells, each a set of operations at positions in a graph."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

POSITION_DIVISOR = 6
"""The position cost is a mean over six numbers; a second input adds three more to the sum."""
_FAMILY_EDGE, _LEAF_EDGE = 0.9, 0.1

Hops = tuple[float, float, float]
"""These are the shortest, longest and random-walk number of hops."""


@dataclass(frozen=True)
class Weights:
    epsilon: float = 0.5
    """This weighs a node's operation against its position in the cell."""
    lam: float = 0.5
    """This weighs the cost between matched nodes against that between matched pairs of nodes."""
    eta: float = 0.5
    """This weighs a cell's position in the network against its content."""


class Operation(NamedTuple):
    """This is a leaf of the operation tree: under a family, or alone under the root."""

    name: str
    family: str = ""

    def branches(self) -> dict[tuple[str, str], float]:
        """Return the tree's edges from the root to this leaf, and their lengths."""
        if not self.family:
            return {self: 1.0}
        return {("", self.family): _FAMILY_EDGE, self: _LEAF_EDGE}


@dataclass(frozen=True, eq=False)
class Graph:
    """This is a cell: a DAG with an operation on each node, in any numbering.

    Its inputs are the nodes without parents, told apart by their operations. It has one output.
    """

    operations: tuple[Operation, ...]
    edges: tuple[tuple[int, int], ...]

    @cached_property
    def positions(self) -> list[tuple[float, ...]]:
        """Return, for each node, its hops from each input and then to the output."""
        nodes = range(len(self.operations))
        parents: list[list[int]] = [[] for _ in nodes]
        children: list[list[int]] = [[] for _ in nodes]
        for source, target in self.edges:
            parents[target].append(source)
            children[source].append(target)
        inputs = sorted((n for n in nodes if not parents[n]), key=self.operations.__getitem__)
        order, unplaced = list(inputs), [len(before) for before in parents]
        for node in order:  # grows into a topological order, several times faster than graphlib
            for child in children[node]:
                unplaced[child] -= 1
                if not unplaced[child]:
                    order.append(child)
        walks = [_hops(start, order, parents) for start in inputs]
        walks.append(_hops(order[-1], reversed(order), children))
        return [sum((walk.get(node, (0.0, 0.0, 0.0)) for walk in walks), ()) for node in nodes]


def _hops(start: int, order: Iterable[int], previous: Sequence[list[int]]) -> dict[int, Hops]:
    """Return the hops to each node that `start` reaches."""
    hops = {start: (0.0, 0.0, 0.0)}
    for node in order:
        before = [hops[other] for other in previous[node] if other in hops]
        if len(before) == 1:
            hops[node] = 1 + before[0][0], 1 + before[0][1], 1 + before[0][2]
        elif before:
            shortest, longest, walk = zip(*before, strict=True)
            # fsum is exact, so the numbering of the nodes cannot change the last digit.
            hops[node] = 1 + min(shortest), 1 + max(longest), 1 + math.fsum(walk) / len(walk)
    return hops


@dataclass(frozen=True, order=True)
class Block:
    """This is a module with no graph to search.

    Two cost the mean absolute difference of their traits.
    """

    traits: tuple[float, ...]


CellSequence = tuple[Graph | Block, ...]
"""This is a network's graphs, or its blocks, in order.

One that repeats a single cell has length one.
"""

"""NAS-Bench-101 cells: the adjacency matrix by rows, `:`, and the operations joined by `+`."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from evaluators.architectures import notation
from evaluators.errors import InputError

INPUT, OUTPUT = "input", "output"
OPERATIONS = ("conv3x3-bn-relu", "conv1x1-bn-relu", "maxpool3x3")
MAX_NODES, MAX_EDGES = 7, 9
_HASH_LABELS = {INPUT: -1, OUTPUT: -2} | {name: index for index, name in enumerate(OPERATIONS)}

Edge = tuple[int, int]


@dataclass(frozen=True)
class Cell:
    """This is a pruned cell: every node lies on a path from the input to the output."""

    operations: tuple[str, ...]
    """Each node has one operation, from `input` to `output`."""
    edges: tuple[Edge, ...]
    """The (source, target) pairs are sorted, and a source comes before its target."""

    def __str__(self) -> str:
        size = len(self.operations)
        matrix = ["0"] * size**2
        for source, target in self.edges:
            matrix[source * size + target] = "1"
        return f"{''.join(matrix)}:{'+'.join(self.operations)}"

    def parents(self, node: int) -> list[int]:
        return [source for source, target in self.edges if target == node]

    def children(self, node: int) -> list[int]:
        return [target for source, target in self.edges if source == node]

    def identity(self) -> str:
        """Return the benchmark's own hash, which does not depend on the numbering of the nodes."""
        links = [(self.parents(node), self.children(node)) for node in range(len(self.operations))]
        hashes = [
            _md5(str((len(children), len(parents), _HASH_LABELS[operation])))
            for (parents, children), operation in zip(links, self.operations, strict=True)
        ]
        for _ in self.operations:
            hashes = [
                _md5(f"{_joined(hashes, parents)}|{_joined(hashes, children)}|{own}")
                for (parents, children), own in zip(links, hashes, strict=True)
            ]
        return _md5(str(sorted(hashes)))

    def renumberings(self) -> Iterator["Cell"]:
        """Return the same cell under every numbering that keeps each edge pointing forwards."""
        parents = [set(self.parents(node)) for node in range(len(self.operations))]
        orders: list[tuple[int, ...]] = [(0,)]
        for _ in parents[1:]:
            orders = [
                (*order, node)
                for order in orders
                for node, needed in enumerate(parents)
                if node not in order and needed.issubset(order)
            ]
        return (_keeping(order, self.operations, self.edges) for order in orders)


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _joined(hashes: list[str], nodes: list[int]) -> str:
    return "".join(sorted([hashes[node] for node in nodes]))


def _keeping(nodes: Sequence[int], operations: Sequence[str], edges: Iterable[Edge]) -> Cell:
    number = {node: index for index, node in enumerate(nodes)}
    kept = [(number[u], number[v]) for u, v in edges if u in number and v in number]
    return Cell(tuple([operations[node] for node in nodes]), tuple(sorted(kept)))


def pruned(operations: Sequence[str], edges: Sequence[Edge]) -> Cell | None:
    """Return what lies on paths from input to output, if anything does.

    The edges must be sorted.
    """
    fed, used = {0}, {len(operations) - 1}
    for source, target in edges:
        if source in fed:
            fed.add(target)
    for source, target in reversed(edges):
        if target in used:
            used.add(source)
    return _keeping(sorted(fed & used), operations, edges) if 0 in used else None


@notation.parser("nb101")
def parse(text: str) -> Cell:
    """Parse a cell, and prune it."""
    matrix, colon, names = text.partition(":")
    if not colon:
        raise InputError(
            "it must be an adjacency matrix by rows, ':', and the operations joined by '+', "
            "as in 010001000:input+maxpool3x3+output."
        )
    operations = names.split("+")
    if len(operations) < 2 or operations[0] != INPUT or operations[-1] != OUTPUT:
        raise InputError(f"the operations must start with {INPUT!r} and end with {OUTPUT!r}.")
    notation.check_operations(operations[1:-1], OPERATIONS)
    cell = pruned(operations, _edges_of(matrix, len(operations)))
    if cell is None:
        raise InputError("no path leads from the input to the output.")
    if len(cell.operations) > MAX_NODES:
        raise InputError(f"it has {len(cell.operations)} nodes, and the limit is {MAX_NODES}.")
    if len(cell.edges) > MAX_EDGES:
        raise InputError(f"it has {len(cell.edges)} edges, and the limit is {MAX_EDGES}.")
    return cell


def _edges_of(matrix: str, size: int) -> list[Edge]:
    if stray := matrix.strip("01"):
        raise InputError(f"the matrix may hold only 0 and 1, not {stray[0]!r}.")
    if len(matrix) != size**2:
        raise InputError(f"{size} nodes need a matrix of {size**2} digits, not {len(matrix)}.")
    edges = [divmod(index, size) for index, digit in enumerate(matrix) if digit == "1"]
    for source, target in edges:
        if source >= target:
            raise InputError(
                f"the edge from node {source} to node {target} does not point forwards; "
                "the matrix must be upper triangular."
            )
    return edges

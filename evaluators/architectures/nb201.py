"""NAS-Bench-201 cells: `|op~0|+|op~0|op~1|+|op~0|op~1|op~2|`."""

from collections.abc import Sequence
from dataclasses import dataclass

from evaluators.architectures import dense, notation
from evaluators.errors import InputError

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
_NASLIB_OPERATIONS = ("skip_connect", "none", "nor_conv_3x3", "nor_conv_1x1", "avg_pool_3x3")
_NASLIB_ORDER = (0, 1, 3, 2, 4, 5)  # NASLib lists edge 03 before 12; this is its own inverse
_TEMPLATE = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"


@dataclass(frozen=True)
class Cell:
    operations: tuple[str, ...]
    """Each of `dense.EDGES` has one operation."""

    def __str__(self) -> str:
        return _TEMPLATE.format(*self.operations)

    def identity(self) -> str:
        return dense.formula(self.operations)

    def benchmark_class(self) -> str:
        """Return the benchmark's own equivalence, which has 6,466 classes.

        It takes two convolutions of one input for one convolution added twice, so it cannot
        decide that a training may be skipped; `identity` does that.
        """
        # The classes depend on how these symbols sort, so they are the benchmark's.
        terms: list[list[str]] = [["0"], [], [], []]
        for (source, target), operation in zip(dense.EDGES, self.operations, strict=True):
            value = "+".join(sorted(terms[source]))
            if operation == dense.NONE or value == "#":
                value = "#"
            elif operation != dense.SKIP:
                value = f"({value})@{operation}"
            terms[target].append(value)
        return "+".join(sorted(terms[dense.OUTPUT]))


@notation.parser("nb201")
def parse(text: str) -> Cell:
    nodes = notation.parse_nodes(text, 3, _TEMPLATE.replace("{}", "op"))
    for node, edges in enumerate(nodes, start=1):
        sources, expected = [source for _, source in edges], list(range(node))
        if sources != expected:
            raise InputError(f"node {node} needs one edge from each of {expected}, not {sources}.")
    operations = tuple(operation for edges in nodes for operation, _ in edges)
    notation.check_operations(operations, OPERATIONS)
    return Cell(operations)


def from_naslib(indices: Sequence[int]) -> Cell:
    operations = notation.by_index(indices, _NASLIB_OPERATIONS, len(dense.EDGES))
    return Cell(tuple(operations[edge] for edge in _NASLIB_ORDER))

"""Cells of four nodes with an operation on each of the six edges; a node sums its edges."""

from collections import Counter
from collections.abc import Sequence

EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
"""These are each edge's (source, target), in the order of the notations."""
OUTPUT = 3
NONE, SKIP, POOL = "none", "skip_connect", "avg_pool_3x3"

_INPUT = -1
Sum = Counter[tuple[int, int]]
"""A node's value counts how often each (origin, times pooled) is added.

An origin is the cell's input or an edge that has weights.
"""


def live_edges(operations: Sequence[str]) -> list[int]:
    """Return the indices of the edges that lie on a path from the input to the output."""
    present = [index for index, operation in enumerate(operations) if operation != NONE]
    fed, used = {0}, {OUTPUT}
    for source, target in (EDGES[index] for index in present):
        if source in fed:
            fed.add(target)
    for source, target in (EDGES[index] for index in reversed(present)):
        if target in used:
            used.add(source)
    return [index for index in present if EDGES[index][0] in fed and EDGES[index][1] in used]


def formula(operations: Sequence[str]) -> str:
    """Return the function that a cell computes, written alike however the cell is wired.

    Any operation but none, skip and pooling is taken to have weights of its own. So one
    convolution added twice differs from two convolutions, and a convolution of zeros, which
    learns an offset, differs from none.
    """
    values: list[Sum] = [Counter({(_INPUT, 0): 1}), Counter(), Counter(), Counter()]
    names = {_INPUT: "x"}
    for index, ((source, target), operation) in enumerate(zip(EDGES, operations, strict=True)):
        if operation in (SKIP, POOL):
            for (origin, pooled), times in values[source].items():
                values[target][origin, pooled + (operation == POOL)] += times
        elif operation != NONE:
            names[index] = f"{operation}({_written(values[source], names)})"
            values[target][index, 0] += 1
    return f"{_written(values[OUTPUT], names)}#{_shared(values, names)}"


def _written(value: Sum, names: dict[int, str]) -> str:
    terms = [f"{times}{'p' * pooled}.{names[origin]}" for (origin, pooled), times in value.items()]
    return "+".join(sorted(terms))


def _shared(values: list[Sum], names: dict[int, str]) -> str:
    """Return who reads each weighted edge, as the notation cannot tell twins from a reused edge."""
    readers: dict[int, list[str]] = {}
    waiting = [("out", OUTPUT)]
    while waiting:
        reader, node = waiting.pop()
        for (origin, pooled), times in values[node].items():
            if origin == _INPUT:
                continue
            if origin not in readers:
                waiting.append((names[origin], EDGES[origin][0]))
            readers.setdefault(origin, []).append(f"{times}{'p' * pooled}.{reader}")
    return ";".join(
        sorted(f"{names[origin]}>{','.join(sorted(by))}" for origin, by in readers.items())
    )

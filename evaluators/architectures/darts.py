"""DARTS networks: `depth:normal cell:reduction cell`.

A cell is `|op~0|op~1|+|op~0|op~2|+|op~1|op~3|+|op~2|op~4|`: four states, numbered from 2, each
the sum of two operations on distinct earlier ones. States 0 and 1 are the two previous cells.
"""

import functools
import itertools
from dataclasses import dataclass

from evaluators.architectures import notation
from evaluators.errors import InputError

OPERATIONS = (
    "max_pool_3x3",
    "avg_pool_3x3",
    "skip_connect",
    "sep_conv_3x3",
    "sep_conv_5x5",
    "dil_conv_3x3",
    "dil_conv_5x5",
)
STATES = range(2, 6)
DEPTHS = range(3, 101)
"""With fewer than three cells, none would be normal."""
_EXAMPLE = "|op~0|op~1|+|op~0|op~2|+|op~1|op~3|+|op~2|op~4|"


@dataclass(frozen=True)
class Cell:
    states: tuple[notation.Inputs, ...]
    """Each of `STATES` has two pairs of an operation and a source, the lower source first."""

    def __str__(self) -> str:
        return notation.format_nodes(self.states)


@dataclass(frozen=True)
class Network:
    depth: int
    normal: Cell
    reduction: Cell

    def __str__(self) -> str:
        return f"{self.depth}:{self.normal}:{self.reduction}"

    @property
    def reductions(self) -> tuple[int, int]:
        """Return where the reduction cells stand, counting from 0."""
        return self.depth // 3, 2 * self.depth // 3

    def identity(self) -> str:
        return str(Network(self.depth, _least_twin(self.normal), _least_twin(self.reduction)))


@functools.lru_cache(maxsize=4096)
def _least_twin(cell: Cell) -> Cell:
    """Renumbering the states only permutes the channels of their concatenation."""
    sources = tuple((first, second) for (_, first), (_, second) in cell.states)
    twins = []
    for order in _orders(sources):
        states = []
        for state in order[2:]:
            (a, first), (b, second) = cell.states[state - 2]
            first, second = order.index(first), order.index(second)
            states.append(
                ((a, first), (b, second)) if first < second else ((b, second), (a, first))
            )
        twins.append(tuple(states))
    return Cell(min(twins))


@functools.cache
def _orders(sources: tuple[tuple[int, int], ...]) -> list[tuple[int, ...]]:
    """Return the orders of the states in which each still follows its sources."""
    orders = [(0, 1, *order) for order in itertools.permutations(STATES)]
    return [
        order
        for order in orders
        if all(
            order.index(source) < order.index(state)
            for state, pair in zip(STATES, sources, strict=True)
            for source in pair
        )
    ]


@notation.parser("darts")
def parse(text: str) -> Network:
    parts = text.split(":")
    if len(parts) != 3:
        raise InputError("it must be depth:normal cell:reduction cell, with two ':'.")
    depth = notation.whole_number(parts[0], "the depth")
    if depth not in DEPTHS:
        raise InputError(f"the depth must be from {DEPTHS[0]} to {DEPTHS[-1]} cells.")
    return Network(depth, parse_cell(parts[1], "normal"), parse_cell(parts[2], "reduction"))


def parse_cell(text: str, role: str) -> Cell:
    try:
        states = notation.parse_nodes("".join(text.split()), len(STATES), _EXAMPLE)
        for state, edges in zip(STATES, states, strict=True):
            notation.check_operations([operation for operation, _ in edges], OPERATIONS)
            sources = [source for _, source in edges]
            if len(sources) != 2 or not sources[0] < sources[1] < state:
                raise InputError(
                    f"state {state} needs two different sources below {state}, not {sources}."
                )
    except InputError as problem:
        raise InputError(f"in the {role} cell, {problem}") from None
    return Cell(tuple(states))

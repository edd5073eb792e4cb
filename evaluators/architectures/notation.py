"""What the parsers share: their errors, and the `|op~0|+|op~0|op~1|` way of writing a cell."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from evaluators.errors import InputError, did_you_mean

MAX_LENGTH = 2000
"""An architecture may have this many characters. The longest valid one has about 300."""
_QUOTED_LENGTH = 320

T = TypeVar("T")
Inputs = tuple[tuple[str, int], ...]
"""These are the edges into one node, each as (operation, source node)."""


def parser(space: str) -> Callable[[Callable[[str], T]], Callable[[str], T]]:
    """Make a parser's errors name the text and the space, and let it ignore all whitespace."""

    def decorate(parse: Callable[[str], T]) -> Callable[[str], T]:
        @functools.wraps(parse)
        def checked(text: str) -> T:
            try:
                return parse(_compact(text))
            except InputError as problem:
                shown = repr(text)
                if len(shown) > _QUOTED_LENGTH:
                    shown = shown[:_QUOTED_LENGTH] + "..."
                raise InputError(
                    f"{shown} is not a valid {space} architecture: {problem}"
                ) from None

        return checked

    return decorate


def _compact(text: object) -> str:
    if not isinstance(text, str):
        raise InputError("it must be text.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is longer than {MAX_LENGTH} characters.")
    return "".join(text.split())


def check_operations(names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f" The operations are {', '.join(known)}."
            raise InputError(f"{name!r} is not an operation.{hint}")


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise InputError(f"{what} must be a whole number, not {text!r}.")
    return int(text)


def by_index(indices: Sequence[int], names: Sequence[str], count: int) -> tuple[str, ...]:
    """Return the operations that a tuple of `count` indices stands for."""
    if len(indices) != count or not all(index in range(len(names)) for index in indices):
        raise InputError(
            f"{tuple(indices)} must be {count} operations, numbered from 0 to {len(names) - 1}."
        )
    return tuple(names[index] for index in indices)


def parse_nodes(text: str, count: int, example: str) -> list[Inputs]:
    """Return the edges into each of a cell's `count` nodes, sorted by their source."""
    groups = text.split("+")
    if len(groups) != count:
        raise InputError(
            f"a cell has {count} groups of edges joined by '+', as in {example}, not {len(groups)}."
        )
    return [_parse_inputs(group) for group in groups]


@functools.lru_cache(maxsize=4096)
def _parse_inputs(group: str) -> Inputs:
    if len(group) < 2 or group[0] != "|" or group[-1] != "|":
        raise InputError(f"the group {group!r} must start and end with '|'.")
    edges = []
    for edge in group[1:-1].split("|"):
        operation, tilde, source = edge.partition("~")
        if not tilde:
            raise InputError(f"the edge {edge!r} in {group!r} must be written operation~source.")
        edges.append((operation, whole_number(source, f"the source of {edge!r}")))
    return tuple(sorted(edges, key=lambda edge: edge[1]))


def format_nodes(nodes: Iterable[Inputs]) -> str:
    return "+".join(
        "|" + "".join([f"{operation}~{source}|" for operation, source in edges]) for edges in nodes
    )

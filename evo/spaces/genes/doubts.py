"""Say where a gene has two readings, and how to choose one. Each phrase follows its name."""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evo.spaces.genes.kinds import Gene, Integer, Real
from evo.spaces.genes.values import is_number, plain, shown

_FRACTIONAL_NAME = re.compile(
    r"(?:^|[^a-z])(?:lr|learning.?rate|dropout|momentum|decay|prob(?:ability)?|frac(?:tion)?"
    r"|temperature|smoothing|subsample|alpha|gamma|lambda)$"
)
_UNQUOTE = "Remove the quotes; if text is meant, add text = true."
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def on_bounds(name: str, low: float, high: float, gene: Gene) -> str | None:
    if gene.fixed:
        return None
    if isinstance(gene, Integer) and (-1 <= low < high <= 1 or _is_fractional(name)):
        values = f"{low} and {high}" if high - low == 1 else f"{low} to {high}"
        return (
            f"takes only the integers {values}, as both its bounds are integers. For floats, "
            f"write low = {float(low)}; if integers are meant, add step = 1."
        )
    is_mixed = isinstance(low, int) != isinstance(high, int)
    are_counts = low == int(low) >= 1 and high == int(high)
    if isinstance(gene, Real) and is_mixed and are_counts and not _is_fractional(name):
        return (
            f"takes floats, as one of its bounds is a float. For integers, write low = {int(low)} "
            f"and high = {int(high)}; if floats are meant, write both as floats."
        )
    return None


def on_text(choices: Sequence[Any]) -> str | None:
    """Quotes, or YAML's reading of 1e-3, turn a number into text."""
    texts = [choice for choice in choices if isinstance(choice, str)]
    if texts and all(text.lower() in ("true", "false") for text in texts):
        return f"gives {shown(texts)}, not booleans, and any such text is true. {_UNQUOTE}"
    others_are_numbers = all(is_number(c) for c in choices if not isinstance(c, str))
    if texts and others_are_numbers and all(map(_NUMBER.fullmatch, texts)):
        return f"gives {shown(texts)} as text, not as numbers. {_UNQUOTE}"
    return None


def on_conversion(choices: Iterable[Any]) -> str | None:
    """Of the choices as Python gave them, which reach a job as JSON would give them back."""
    for value in _all_within(choices):
        if isinstance(value, tuple | enum.Enum | np.ndarray):
            return (
                f"gives plain values, so {shown(value)} would arrive as {shown(plain(value))}. "
                "Write it so, and convert it in your evaluator where that matters."
            )
    return None


def _all_within(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, list | Mapping):
            yield from _all_within(value.values() if isinstance(value, Mapping) else value)


def _is_fractional(name: str) -> bool:
    return bool(_FRACTIONAL_NAME.search(name.lower()))

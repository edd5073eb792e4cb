"""Markdown, as the benchmarks print it."""

import math
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cost(value: float, horizon: float) -> str:
    """A cost to reach a target, which is infinite where the search ended first."""
    return f"{value:.1f}" if math.isfinite(value) else f"over {horizon:g}"


def verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"

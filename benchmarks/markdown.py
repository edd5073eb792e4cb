"""Markdown, as the benchmarks print it."""

import math
from collections.abc import Iterable, Sequence

from benchmarks.protocol import mean_and_interval


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cost(value: float, horizon: float) -> str:
    """A cost to reach a target, which is infinite where the search ended first."""
    return f"{value:.1f}" if math.isfinite(value) else f"over {horizon:g}"


def ratio(logs: Sequence[float]) -> str:
    """The geometric mean of ratios or ranks, from their logarithms, with its 95% interval."""
    if len(logs) < 2:
        return f"{math.exp(logs[0]):.2f}"
    mean, low, high = map(math.exp, mean_and_interval(logs))
    return f"{mean:.2f} ({low:.2f} to {high:.2f})"


def verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"

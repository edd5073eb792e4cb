"""Markdown, as the benchmarks print it."""

import math
import statistics
from collections.abc import Iterable, Sequence

from scipy import stats


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cost(value: float, horizon: float) -> str:
    """A cost to reach a target, which is infinite where the search ended first."""
    return f"{value:.1f}" if math.isfinite(value) else f"over {horizon:g}"


def ratio(logs: Sequence[float]) -> str:
    """The geometric mean of ratios, from their logarithms, with its 95% interval."""
    mean = statistics.fmean(logs)
    if len(logs) < 2:
        return f"{math.exp(mean):.2f}"
    margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return f"{math.exp(mean):.2f} ({math.exp(mean - margin):.2f} to {math.exp(mean + margin):.2f})"


def verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"

"""Tables and figures in Markdown, as the benchmarks print them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cost(value: float, horizon: float) -> str:
    """Write a cost to reach a target, which is infinite where the search ended first."""
    return f"{value:.1f}" if math.isfinite(value) else f"over {horizon:g}"


def margin(by_seed: Sequence[float] | np.ndarray) -> float:
    """Return half the width of the mean's 95% confidence interval."""
    return float(stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed))


def ratio(logs: Sequence[float] | np.ndarray) -> str:
    """Write a geometric mean and its 95% interval, given the logarithms of the ratios."""
    mean = float(np.mean(logs))
    if len(logs) < 2:
        return f"{math.exp(mean):.2f}"
    low, high = math.exp(mean - margin(logs)), math.exp(mean + margin(logs))
    return f"{math.exp(mean):.2f} ({low:.2f} to {high:.2f})"


def verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"


def bold_if(is_loss: bool, text: str) -> str:
    return f"**{text}**" if is_loss else text


def with_seeds(name: str, counts: Iterable[int]) -> str:
    """Add the number of seeds to a name, or its range if the tasks differ in it."""
    fewest, *more = sorted(set(counts))
    return f"{name} ({fewest} to {more[-1]})" if more else f"{name} ({fewest})"

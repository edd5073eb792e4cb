"""Anytime curves: the best result so far against cost, with 95% confidence bands over seeds."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from PIL import Image
from scipy import stats

from benchmarks.catalogue import FAMILIES, Benchmark
from benchmarks.standings import TITLES, Standings
from evo.strategies import STRATEGIES

FIRST_COST = 6
"""Before it, most methods have not finished a full training."""
COLUMNS = 4
LEFT_OUT = ("taskset-last", "noisy-arlbench")
"""Variants of families that have a panel."""
FEWEST_SEEDS_FOR_A_BAND = 5
"""With fewer, it would cover the panel."""
COLOURS = {
    "ladder": "#d62728",
    "mpenas": "#e377c2",
    "hotnas": "#ff7f0e",
    "rea": "#8c564b",
    "random": "#7f7f7f",
    "optuna-tpe": "#17becf",
    "optuna-halving": "#1f4fb4",
    "asha": "#2ca02c",
    "bohb": "#9467bd",
    "dehb": "#bcbd22",
    "smac": "#222222",
    "optuna-gp": "#00796b",
    "optuna-gp-halving": "#80cbc4",
    "cqr": "#f9a825",
    "cqr-halving": "#ef6c00",
    "priorband": "#6a1b9a",
    "hebo": "#5d4037",
}


def _draw_curve(
    axes: Axes,
    method: str,
    costs: np.ndarray,
    samples: np.ndarray,
    to_axis: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """`samples` has a row for each cost and a column for each seed."""
    mean, seeds = samples.mean(axis=1), samples.shape[1]
    is_default = method == "ladder"
    (line,) = axes.plot(
        costs,
        to_axis(mean),
        "-" if method in STRATEGIES else "--",
        color=COLOURS.get(method),
        label=method,
        linewidth=2.4 if is_default else 1.3,
        zorder=3 if is_default else 2,
    )
    if seeds >= FEWEST_SEEDS_FOR_A_BAND:
        margin = stats.t.ppf(0.975, seeds - 1) * stats.sem(samples, axis=1)
        low, high = to_axis(mean - margin), to_axis(mean + margin)
        alpha = 0.22 if is_default else 0.08
        axes.fill_between(costs, low, high, color=line.get_color(), alpha=alpha, linewidth=0)


def _costs(table: Benchmark) -> np.ndarray:
    return np.arange(FIRST_COST, table.horizon + 0.5, 0.5)


def _draw_accuracies(axes: Axes, standings: Standings, table: Benchmark) -> None:
    costs = _costs(table)
    results = {m: standings.scores[m, table] for m in standings.methods(table.family)}
    for method, scores in results.items():
        _draw_curve(axes, method, costs, np.array([scores.values_at(cost) for cost in costs]))
    axes.axhline(table.published, color="black", linewidth=0.7, linestyle=":", label="MPENAS paper")
    optimum = next(iter(results.values())).optimum
    span = optimum - min(scores.value(20) for scores in results.values())
    axes.set(title=table.name, ylabel="validation accuracy (%)")
    axes.set_ylim(optimum - 1.1 * span, optimum + 0.05 * span)


def _draw_ranks(axes: Axes, standings: Standings, family: str) -> None:
    tables = standings.tables(family)
    costs = _costs(tables[0])
    for method in standings.methods(family):
        logs = np.array([standings.log_ranks(method, family, cost) for cost in costs])
        _draw_curve(axes, method, costs, logs, np.exp)
    axes.set(title=f"{TITLES[family]} ({len(tables)} tables)", ylabel="rank (1 is the optimum)")
    axes.set_yscale("log")
    axes.invert_yaxis()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def draw(standings: Standings, path: Path) -> None:
    """A panel for each NAS-Bench-201 table, and one for each other family. Higher is better."""
    families = [f for f in FAMILIES if standings.methods(f) and f not in LEFT_OUT]
    panels = [p for f in families for p in (standings.tables(f) if f == "nb201" else [f])]
    if not panels:
        return
    rows = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(15, 3.3 * rows + 0.6), dpi=100, layout="constrained")
    legend = {}
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, min(COLUMNS, len(panels)), number)
        if isinstance(panel, Benchmark):
            _draw_accuracies(axes, standings, panel)
        else:
            _draw_ranks(axes, standings, panel)
        axes.set(xlabel="cost (full trainings)", xmargin=0)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        legend |= {line.get_label(): line for line in axes.lines}
    figure.legend(handles=legend.values(), loc="outside lower center", ncols=6, frameon=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    # A palette makes the file several times smaller, and it is kept in the repository.
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.quantize(method=Image.Quantize.MEDIANCUT).save(path, optimize=True)

"""The report's charts. Each is None where there is nothing to draw."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from evo.core.candidate import Attempt, Candidate
from evo.core.objectives import Objectives
from evo.reports.page.canvas import (
    BLUE,
    FAINT,
    GOLD,
    INK,
    MOST_VECTORS,
    RED,
    Chart,
    drawable,
    drawing,
    readable_span,
)
from evo.reports.page.curves import Curves
from evo.reports.page.findings import Ascent
from evo.reports.record import Record

COST = "cost, in full trainings"
MOST_RUNG_TICKS = 8
MOST_PARTED_BARS = 80
"""With more to a worker, the lines between its jobs would hide them."""

_FATES = {"cut short": FAINT, "failed": RED, "fully trained": BLUE, "the best": GOLD}
_TIME_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def best_against_cost(record: Record, ascent: Ascent) -> Chart | None:
    if not ascent.bests:
        return None
    chart = Chart(legend={"a full training": BLUE, "the best so far": GOLD})
    points = drawable(ascent.trainings)
    with drawing(chart, COST, record.metric) as axes:
        _dots(axes, points, BLUE)
        _staircase(axes, ascent, GOLD)
        _limit_values(chart, axes, points, record.history.objectives)
        axes.set_xlim(left=0)
    return chart


def compared(objectives: Objectives, ascents: Sequence[Ascent]) -> Chart | None:
    points = drawable([point for ascent in ascents for point in ascent.bests])
    if not len(points):
        return None
    chart = Chart()
    with drawing(chart, COST, f"best {objectives.metric}") as axes:
        for ascent, colour in zip(ascents, line_colours(len(ascents)), strict=True):
            if ascent.bests:
                _staircase(axes, ascent, colour)
        finals = [ascent.bests[-1].value for ascent in ascents if ascent.bests]
        _limit_values(chart, axes, points, objectives, finals)
        axes.set_xlim(left=0)
    return chart


def line_colours(count: int) -> list[str]:
    shades = colormaps["tab10"](range(count)) if count <= 10 else _spread("turbo", count)
    return [to_hex(shade) for shade in shades]


def learning_curves(record: Record, curves: Curves) -> Chart | None:
    if not curves or record.history.rungs[-1] == 1:
        return None
    by_fate = defaultdict(list)
    for candidate, curve in curves.items():
        by_fate[_fate(record, candidate)].append(drawable(curve))
    chart = Chart(legend={fate: colour for fate, colour in _FATES.items() if fate in by_fate})
    with drawing(chart, "epoch", record.metric) as axes:
        for layer, (fate, colour) in enumerate(chart.legend.items(), start=2):
            lines, is_best = by_fate[fate], fate == "the best"
            traces = LineCollection(lines, colors=colour, lw=2 if is_best else 0.7, zorder=layer)
            traces.set(alpha=1 if is_best else 0.4, rasterized=sum(map(len, lines)) > MOST_VECTORS)
            axes.add_collection(traces)
            _dots(axes, np.array([line[-1] for line in lines]), colour, layer)
        ends = drawable([curve[-1] for curve in curves.values()])
        _limit_values(chart, axes, ends, record.history.objectives, _typical_start(curves))
        _mark_rungs(axes, record.history.rungs)
    return chart


def predicted_against_actual(record: Record) -> Chart | None:
    pairs = defaultdict(list)
    for candidate in record.by_rung[record.history.rungs[-1]]:
        for rung, expected in candidate.predictions.items():
            if rung < record.history.rungs[-1]:
                pairs[rung].append((expected, candidate.results[record.history.rungs[-1]]))
    if not pairs:
        return None
    chart, colours = Chart(), _rung_colours(record)
    with drawing(chart, "predicted", f"actual {record.metric}") as axes:
        for rung in sorted(pairs):
            colour = colours.get(rung, FAINT)
            chart.legend[f"at epoch {rung}" if rung else "untrained"] = colour
            _dots(axes, drawable(pairs[rung]), colour)
        points = drawable([pair for at_rung in pairs.values() for pair in at_rung])
        low, high = span = readable_span(points.ravel(), record.history.objectives)
        axes.plot(span, span, color=INK, lw=0.7, ls="--")
        axes.set(xlim=span, ylim=span)
        chart.off_scale = int(((points < low) | (points > high)).any(axis=1).sum())
    return chart


def timeline(record: Record) -> Chart | None:
    if not record.attempts:
        return None
    clock = record.seconds
    unit = next((name for name, size in _TIME_UNITS.items() if clock >= 3 * size), "seconds")
    colours = {"proxies": FAINT} | {f"to epoch {e}": c for e, c in _rung_colours(record).items()}
    colours["failed"] = RED
    bars = defaultdict(list)
    for attempt in record.attempts:
        bars[_kind_of(attempt)].append(_bar(attempt, clock, _TIME_UNITS[unit]))
    chart = Chart(legend={kind: colour for kind, colour in colours.items() if kind in bars})
    is_crowded = len(record.attempts) > MOST_VECTORS
    last_worker = max(attempt.row.worker for attempt in record.attempts)
    seam = 0.3 if len(record.attempts) <= MOST_PARTED_BARS * (last_worker + 1) else 0
    with drawing(chart, unit, "worker") as axes:
        for kind, colour in chart.legend.items():
            outline = Path.make_compound_path_from_polys(np.array(bars[kind]))
            axes.add_artist(
                PathPatch(outline, fc=colour, ec="white", lw=seam, rasterized=is_crowded)
            )
        axes.set(xlim=(0, clock / _TIME_UNITS[unit] or 1), ylim=(last_worker + 0.6, -0.6))
        axes.yaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        axes.grid(False, axis="y")
    return chart


def _dots(axes: Axes, points: np.ndarray, colour: str, layer: int = 2) -> None:
    size, is_crowded = 4.5 if len(points) < 100 else 2.5, len(points) > MOST_VECTORS
    (dots,) = axes.plot(*points.T, "o", color=colour, ms=size, mew=0, alpha=0.75, zorder=layer)
    dots.set_rasterized(is_crowded)


def _staircase(axes: Axes, ascent: Ascent, colour: str) -> None:
    steps = drawable([*ascent.bests, (ascent.spent, ascent.bests[-1].value)])
    axes.step(*steps.T, where="post", color=colour, lw=1.8, marker="o", ms=4, markevery=[-2])


def _limit_values(
    chart: Chart, axes: Axes, points: np.ndarray, objectives: Objectives, keep: Sequence[float] = ()
) -> None:
    low, high = readable_span(points[:, 1], objectives, keep)
    axes.set_ylim(low, high)
    chart.off_scale = int(((points[:, 1] < low) | (points[:, 1] > high)).sum())


def _typical_start(curves: Curves) -> list[float]:
    return [sorted(curve[0][1] for curve in curves.values())[len(curves) // 2]]


def _fate(record: Record, candidate: Candidate) -> str:
    if candidate is record.best:
        return "the best"
    if candidate.state == "failed":
        return "failed"
    return "fully trained" if candidate.full else "cut short"


def _mark_rungs(axes: Axes, rungs: Sequence[int]) -> None:
    if 1 < len(rungs) <= MOST_RUNG_TICKS:
        axes.set_xscale("log")
        axes.set_xticks(rungs, map(str, rungs))
        axes.minorticks_off()


def _spread(colormap: str, count: int) -> np.ndarray:
    return np.asarray(colormaps[colormap](np.linspace(0.85, 0.15, count)))


def _rung_colours(record: Record) -> dict[int, str]:
    shades = _spread("viridis", len(record.by_rung))
    return {rung: to_hex(shade) for rung, shade in zip(record.by_rung, shades, strict=True)}


def _kind_of(attempt: Attempt) -> str:
    if attempt.row.status == "failed":
        return "failed"
    return "proxies" if attempt.job.batch else f"to epoch {attempt.job.to_epoch}"


def _bar(attempt: Attempt, clock: float, unit: int) -> list[tuple[float, float]]:
    row = attempt.row
    left, right = row.started_s / unit, (clock if row.finished_s is None else row.finished_s) / unit
    top, bottom = row.worker - 0.4, row.worker + 0.4
    return [(left, top), (right, top), (right, bottom), (left, bottom)]

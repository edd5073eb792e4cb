"""The report's charts. A function gives None where there is nothing to draw."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from evaluators.trainer.review import ClassResult, Review
from evo.core.candidate import Attempt, Candidate
from evo.core.objectives import Objectives, thinned
from evo.reports.page.findings import Ascent, Curves
from evo.reports.record import Record
from evo.reports.wording import named_values, one_line, with_short_floats

INK, FAINT, GRID = "#1f2937", "#9aa4b2", "#e8ebf0"
BLUE, GOLD, RED = "#2563eb", "#e08600", "#dc2626"
INCHES = (4.8, 3.2)
"""About a phone's width, so that its text is legible there and in a column of a wide page."""
MOST_VECTORS = 1_500
"""More marks than this are drawn as a bitmap, whose size does not grow with them."""
LARGEST_DRAWN = 1e100
"""Matplotlib overflows near the largest float."""

_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",  # the browser draws the text, in whatever script it is
    "svg.hashsalt": "evoladder",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}


@dataclass
class Chart:
    image: str = ""
    """A data URI. As an image, an SVG can neither run a script nor clash with the page."""
    legend: dict[str, str] = field(default_factory=dict)
    """Colours by label. The page sets it as text, which wraps."""
    off_scale: int = 0


@contextmanager
def drawing(chart: Chart, x_label: str, y_label: str) -> Iterator[Axes]:
    """Axes whose picture becomes the chart's image."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(INCHES, layout="constrained")
        axes = figure.add_subplot(xlabel=one_line(x_label, 50), ylabel=one_line(y_label, 36))
        yield axes
        svg = io.BytesIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", dpi=220, metadata=metadata)
    chart.image = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def drawable(points: ArrayLike) -> np.ndarray:
    """Pairs, as an array with two columns."""
    return np.asarray(points, dtype=float).reshape(-1, 2).clip(-LARGEST_DRAWN, LARGEST_DRAWN)


def readable_span(
    values: ArrayLike, objectives: Objectives, keep: Sequence[float] = ()
) -> tuple[float, float]:
    """Limits that hold the good values, and `keep`. One diverged loss must not flatten the rest."""
    good = objectives.goodness(np.asarray(values, dtype=float))
    quartile = np.quantile(good, 0.25, method="lower")
    fence = quartile - 5 * (good.max() - quartile or np.inf)
    shown = [
        *objectives.value_of(good[good >= fence]),
        *np.clip(keep, -LARGEST_DRAWN, LARGEST_DRAWN),
    ]
    low, high = min(shown), max(shown)
    margin = max(0.06 * (high - low), 1e-9 * abs(high)) if high > low else 0.01 * abs(high) or 1.0
    return low - margin, high + margin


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


MOST_LINKED = 1_000
"""Of those behind the front. All that are on it have a link."""
MOST_LABELLED = 40
LOGARITHMIC_FROM = 30
"""An axis is logarithmic if its largest value is this many times its smallest."""


@dataclass(frozen=True)
class Spot:
    """Where a candidate lies on the picture, in percent from its top left."""

    candidate: int
    left: float
    top: float
    tip: str


@dataclass
class FrontChart(Chart):
    title: str = ""
    spots: list[Spot] = field(default_factory=list)


def front_charts(record: Record) -> list[FrontChart]:
    objectives = record.history.objectives
    return [_chart(record, name) for name in objectives.names[1:] if record.history.front]


def _chart(record: Record, name: str) -> FrontChart:
    history, objectives = record.history, record.history.objectives
    front = list(history.front)
    values = {candidate: objectives.values_of(candidate) for candidate in history.ranking()}
    on_it = set(front)
    rest = [c for c in values if c not in on_it and name in values[c]]
    everyone = [*rest, *front]
    points = drawable([(values[c][name], values[c][record.metric]) for c in everyone])
    behind, leading = points[: len(rest)], points[len(rest) :]
    chart = FrontChart(title=f"{record.metric} against {name}", legend={"on the front": BLUE})
    chart.legend |= {"behind it": FAINT} if rest else {}
    with drawing(chart, name, record.metric) as axes:
        axes.plot(*behind.T, "o", color=FAINT, ms=3.5, mew=0, rasterized=len(rest) > MOST_VECTORS)
        axes.plot(*leading.T, "o", color=BLUE, ms=5, mew=0, zorder=3)
        if len(objectives.names) == 2:
            axes.step(*leading.T, where="pre", color=BLUE, lw=1, alpha=0.6)
        axes.set_ylim(readable_span(points[:, 1], objectives, leading[:, 1].tolist()))
        if 0 < LOGARITHMIC_FROM * points[:, 0].min() < points[:, 0].max():
            axes.set_xscale("log")
        figure = axes.get_figure(root=True)
        assert figure is not None
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # or saving it might move the points
        _label(axes, thinned([*zip(front, leading, strict=True)], MOST_LABELLED))
        places = 100 * figure.transFigure.inverted().transform(axes.transData.transform(points))
        low, high = axes.get_ylim()
    is_shown = (low <= points[:, 1]) & (points[:, 1] <= high)
    chart.off_scale = int((~is_shown).sum())
    for row, (candidate, (left, up)) in enumerate(zip(everyone, places.tolist(), strict=True)):
        if is_shown[row] and not MOST_LINKED <= row < len(rest):
            key = one_line(with_short_floats(candidate.key))
            tip = f"#{candidate.id}: {one_line(named_values(values[candidate]))}\n{key}"
            chart.spots.append(Spot(candidate.id, round(left, 2), round(100 - up, 2), tip))
    return chart


def _label(axes: Axes, members: list[tuple[Candidate, np.ndarray]]) -> None:
    """Above its point or else below it, wherever no other label is in the way."""
    taken: list[Bbox] = []
    for candidate, (x, y) in members:
        for offset in (5, -11):
            label = axes.annotate(
                f"#{candidate.id}", (x, y), (0, offset), textcoords="offset points", ha="center"
            )
            label.set(size=7, color=INK)
            if not (box := label.get_window_extent()).count_overlaps(taken):
                taken.append(box)
                break
            label.remove()


MOST_CLASSES = 30


@dataclass(frozen=True)
class Mistakes:
    review: Review
    classes: list[ClassResult]
    """Those that are shown, the worst recalled first."""
    matrix: dict[int, list[int]]
    """For each true class that is shown, how often each of them was predicted."""
    charts: dict[str, Chart]


def mistakes_in(review: Review) -> Mistakes:
    def recall(at: int) -> float:
        found = review.classes[at].recall
        return 2 if found is None else found

    worst = sorted(range(len(review.classes)), key=recall)[:MOST_CLASSES]
    counts = {(true, predicted): count for true, predicted, count in review.confusions}
    shown = sorted(worst) if counts else []
    return Mistakes(
        review,
        classes=[review.classes[at] for at in worst],
        matrix={true: [counts.get((true, other), 0) for other in shown] for true in shown},
        charts={name: _scatter(name, pairs) for name, pairs in review.numbers.items()},
    )


def _scatter(name: str, pairs: list[tuple[float, float]]) -> Chart:
    chart, points = Chart(), drawable(pairs)
    with drawing(chart, f"true {name}", "predicted") as axes:
        axes.plot(*points.T, ".", color=BLUE, ms=4, alpha=0.6)
        span = points[:, 0].min(), points[:, 0].max()
        axes.plot(span, span, color=INK, lw=0.7, ls="--")
    return chart

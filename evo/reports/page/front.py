"""The front: a chart for each objective after the first, on which every point is a link."""

from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from evo.core.candidate import Candidate
from evo.core.objectives import thinned
from evo.reports.page.canvas import (
    BLUE,
    FAINT,
    INK,
    MOST_VECTORS,
    Chart,
    drawable,
    drawing,
    readable_span,
)
from evo.reports.record import Record
from evo.reports.wording import named_values, one_line, with_short_floats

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

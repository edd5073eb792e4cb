"""The look that the charts share, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from evo.core.objectives import Objectives
from evo.reports.wording import one_line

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

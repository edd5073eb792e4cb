"""What the best model gets wrong: recall by class, the confusion matrix and the worst samples."""

from dataclasses import dataclass

from evaluators.trainer.review import ClassResult, Review
from evo.reports.page.canvas import BLUE, INK, Chart, drawable, drawing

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

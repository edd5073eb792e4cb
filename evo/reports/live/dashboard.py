"""One reading, laid out for a terminal or a notebook."""

from collections import Counter

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from evo.reports.live.progress import Progress
from evo.reports.wording import one_line, with_short_floats

BAR_WIDTH = 24
MOST_WORKER_LINES = 8

Line = tuple[str, RenderableType]


def dashboard(progress: Progress, height: int, width: int) -> Table:
    """Workers give way, so that it fits in `height` lines wherever it can."""
    status = progress.status
    above: list[Line] = [
        ("Spent", _bar(progress)),
        ("Time", Text(progress.timing)),
        ("Best", _best(progress)),
        *([("Front", Text(progress.front))] if progress.front else []),
        ("Ladder", _ladder(status.rungs)),
        ("Jobs", Text(progress.jobs)),
    ]
    below: list[Line] = [
        ("Failed", Text(f"job {failure.job}: {failure.headline}", "red"))
        for failure in progress.failures
    ]
    room = min(height - len(above) - len(below), MOST_WORKER_LINES)
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.width = width
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
    for line in (*above, *_workers(status.workers, room), *below):
        grid.add_row(*line)
    return grid


def _bar(progress: Progress) -> Table:
    row = Table.grid(padding=(0, 1), expand=True)
    row.add_column(no_wrap=True)
    row.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
    bar = ProgressBar(1.0, progress.share_done, BAR_WIDTH, complete_style="cyan")
    row.add_row(bar, Text(f"{progress.share_done:.0%}  {progress.spending}"))
    return row


def _best(progress: Progress) -> Text:
    best = progress.status.best
    if best is None:
        return Text(progress.best, "dim")
    return Text.assemble((progress.best, "bold green"), "  ", one_line(with_short_floats(best.key)))


def _ladder(rungs: dict[int, int]) -> Text:
    steps = [
        Text.assemble((f"{count:,}", "cyan"), f" at epoch {epoch}" if epoch else " scored")
        for epoch, count in sorted(rungs.items())
        if epoch or count
    ]
    return Text(" → ").join(steps)


def _workers(activities: dict[int, str], room: int) -> list[Line]:
    workers = sorted(activities.items())
    shown = workers if len(workers) <= room else workers[: max(room - 1, 0)]
    lines: list[Line] = [
        (f"Worker {n}", Text(one_line(with_short_floats(activity)))) for n, activity in shown
    ]
    if rest := workers[len(shown) :]:
        kinds = Counter(
            "working" if activity.startswith("job ") else activity.partition(":")[0]
            for _, activity in rest
        )
        tally = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        lines.append((f"{len(rest)} more", Text(one_line(tally))))
    return lines

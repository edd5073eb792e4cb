"""Show a running search on standard error, or in a notebook's cell.

A thread does all the reading and writing, so the search never waits for it.
"""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from logging.handlers import QueueHandler
from queue import Empty, SimpleQueue

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from evaluators.errors import InputError
from evo.core.errors import SearchFailed
from evo.reports.wording import (
    counted,
    duration,
    headline,
    named_values,
    number,
    one_line,
    printable,
    with_short_floats,
)
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import latest_failures
from evo.store.reading import Status, read_status
from evo.store.settings import stored_settings

FAILURES_KEPT = 3
LEAST_SPENT_FOR_A_PACE = 1.0
"""A search opens with proxies, which take time but no budget."""


@dataclass(frozen=True)
class Failure:
    job: int
    headline: str


@dataclass(frozen=True)
class Progress:
    """One reading. Its texts are safe to print."""

    status: Status
    failures: list[Failure]
    """The latest few, oldest first."""
    elapsed: float
    seconds_left: float | None

    @property
    def failed(self) -> int:
        return self.status.trainings.get("failed", 0)

    @property
    def share_done(self) -> float:
        """Of the budget, or else of the time."""
        if self.status.budget:
            return min(self.status.spent / self.status.budget, 1.0)
        return self.elapsed / (self.elapsed + self.seconds_left) if self.seconds_left else 1.0

    @property
    def spending(self) -> str:
        budget = f" of {self.status.budget:g}" if self.status.budget else ""
        return f"{self.status.spent:.2f}{budget} full trainings"

    @property
    def timing(self) -> str:
        left = f", about {duration(self.seconds_left)} left" if self.seconds_left else ""
        return f"{duration(self.elapsed)} gone{left}"

    @property
    def jobs(self) -> str:
        return ", ".join(f"{n:,} {name}" for name, n in self.status.trainings.items()) or "none yet"

    @property
    def best(self) -> str:
        best = self.status.best
        return one_line(named_values(best.values)) if best else "none yet"

    @property
    def front(self) -> str | None:
        """Its size, and how far it reaches. None with one objective."""
        front, names = self.status.front, self.status.objectives
        if len(names) < 2 or not front:
            return None
        spans = [sorted(member.values[name] for member in front) for name in names]
        reach = (
            f"{n} {number(v[0])} to {number(v[-1])}" for n, v in zip(names, spans, strict=True)
        )
        return one_line(f"{counted(len(front), 'candidate')}: {', '.join(reach)}")


class Tracker:
    """Reads one invocation's progress, in short snapshots."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._began = time.monotonic()
        self._first: Progress | None = None
        self._last: Progress | None = None

    def read(self) -> Progress:
        status = read_status(self._directory)
        elapsed = time.monotonic() - self._began
        self._last = Progress(status, self._failures(status), elapsed, self._left(status, elapsed))
        self._first = self._first or self._last
        return self._last

    def _left(self, status: Status, elapsed: float) -> float | None:
        """Until the time is up or, at this invocation's pace, the budget is spent."""
        allowed = stored_settings(self._directory).config.search.get("time")  # orders change it
        limits = [] if allowed is None else [allowed - elapsed]
        first = self._first
        if status.budget and first and status.spent - first.status.spent >= LEAST_SPENT_FOR_A_PACE:
            pace = (elapsed - first.elapsed) / (status.spent - first.status.spent)
            limits.append((status.budget - status.spent) * pace)
        return max(min(limits), 0.0) if limits else None

    def _failures(self, status: Status) -> list[Failure]:
        if self._last and self._last.failed == status.trainings.get("failed", 0):
            return self._last.failures
        with snapshot(self._directory) as db:
            rows = latest_failures(db, FAILURES_KEPT)
        return [Failure(row.job, headline(row.error)) for row in rows]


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


FIRST_GAP_SECONDS = 10.0
LONGEST_GAP_SECONDS = 600.0
NOTEBOOK_LINES, NOTEBOOK_COLUMNS = 16, 100
ECHO_COLUMNS = 4
"""Left free, or the "^C" that a terminal echoes would wrap and displace the dashboard."""

# Searches may run side by side in one program, but only one can redraw the terminal.
_terminal = threading.Lock()


class PlainLines:
    """New bests and failures as they come, and a line of progress ever more seldom."""

    def __init__(self) -> None:
        self._before: Progress | None = None
        self._gap = self._due = FIRST_GAP_SECONDS

    def show(self, progress: Progress) -> None:
        self._tell_news(progress)
        if progress.elapsed >= self._due:
            self._say(_in_a_line(progress))
            self._gap = min(2 * self._gap, LONGEST_GAP_SECONDS)
            self._due = progress.elapsed + self._gap

    def warn(self, message: str) -> None:
        self._say(message)

    def finish(self, progress: Progress) -> None:
        self._tell_news(progress)
        self._say(_in_a_line(progress))

    def _tell_news(self, now: Progress) -> None:
        before, self._before = self._before, now
        if before is None:
            self._say(f"Searching with {now.status.strategy}. Spent {now.spending}.")
            return
        fresh = [failure for failure in now.failures if failure not in before.failures]
        if (unlisted := now.failed - before.failed - len(fresh)) > 0:
            self._say(f"{unlisted} more failed, before these:")
        for failure in fresh:
            self._say(f"Job {failure.job} failed: {failure.headline}")
        best, earlier = now.status.best, before.status.best
        if best and (earlier is None or earlier.key != best.key):
            self._say(f"New best: {now.best}, by {one_line(best.key)}")
        known = {member.key for member in (*before.status.front, *now.status.front[:1])}
        for member in (member for member in now.status.front if member.key not in known):
            values = one_line(named_values(member.values))
            self._say(f"New on the front: {values}, by {one_line(member.key)}")

    def _say(self, line: str) -> None:
        sys.stderr.write(f"{time.strftime('%H:%M:%S')} {line}\n")
        sys.stderr.flush()


class Terminal:
    """A dashboard below whatever else is printed. It leaves one line behind."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def show(self, progress: Progress) -> None:
        width, height = self._live.console.size
        self._live.update(dashboard(progress, height - 1, width - ECHO_COLUMNS), refresh=True)

    def warn(self, message: str) -> None:
        self._live.console.print(Text(message, "yellow"))

    def finish(self, progress: Progress) -> None:
        self._live.stop()
        self._live.console.print(Text(_in_a_line(progress), "dim"))


class Notebook(PlainLines):
    """One output, updated in place, and warnings as lines. Rich's `Live` would need widgets."""

    def __init__(self) -> None:
        from IPython.display import display

        super().__init__()
        self._output = display(Text("Starting."), display_id=True)  # type: ignore[no-untyped-call]

    def show(self, progress: Progress) -> None:
        self._output.update(dashboard(progress, NOTEBOOK_LINES, NOTEBOOK_COLUMNS))

    def finish(self, progress: Progress) -> None:
        self.show(replace(progress, status=replace(progress.status, workers={})))


Screen = PlainLines | Terminal


@contextmanager
def open_screen() -> Iterator[Screen]:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if console.is_jupyter:
        yield Notebook()
    elif sys.stderr.isatty() and console.is_interactive and _terminal.acquire(blocking=False):
        try:
            # What is printed to a redirected standard output must still go there.
            with Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            ) as live:
                yield Terminal(live)
        finally:
            _terminal.release()
    else:
        yield PlainLines()


def _in_a_line(progress: Progress) -> str:
    return (
        f"Spent {progress.spending}; {progress.timing}. "
        f"Jobs: {progress.jobs}. Best: {progress.best}."
        + (f" Front: {progress.front}." if progress.front else "")
    )


SHORTEST_PAUSE_SECONDS = 0.5
CPU_SHARE = 0.02
"""A reading takes longer as the run grows, so the pause after it does too."""
PATIENCE_SECONDS = 3.0
"""For the first reading and the last line, where the output is stalled."""

logger = logging.getLogger("evoladder")

Mailbox = SimpleQueue[logging.LogRecord | None]
"""Warnings to show, and then None when the search has ended."""


@contextmanager
def live_view(directory: RunDirectory) -> Iterator[None]:
    """Show the search that is running in `directory`. No fault of the view reaches the search."""
    mailbox: Mailbox = SimpleQueue()
    has_begun = threading.Event()
    thread = threading.Thread(
        target=_watch, args=(directory, mailbox, has_begun), name="live view", daemon=True
    )
    thread.start()
    has_begun.wait(PATIENCE_SECONDS)  # or a quick search's first results would pass for old ones
    try:
        yield
    finally:
        mailbox.put(None)
        thread.join(PATIENCE_SECONDS)


def _watch(directory: RunDirectory, mailbox: Mailbox, has_begun: threading.Event) -> None:
    try:
        tracker = Tracker(directory)
        with open_screen() as screen, _warnings_to(mailbox):
            pause = _refresh(tracker, screen)
            has_begun.set()
            while _relay_warnings(mailbox, screen, pause):
                pause = _refresh(tracker, screen)
            screen.finish(replace(tracker.read(), seconds_left=None))
    except (OSError, SearchFailed, InputError):
        pass  # nobody is reading, or the search is about to say what is wrong with its disk
    except Exception as error:
        logger.warning(f"The live view has stopped, and the search goes on: {error!r}")
    finally:
        has_begun.set()


def _refresh(tracker: Tracker, screen: Screen) -> float:
    """Show a new reading, and give the pause that it has earned."""
    began = time.thread_time()
    with suppress(SearchFailed):  # the database may be readable again next time
        screen.show(tracker.read())
    return max(SHORTEST_PAUSE_SECONDS, (time.thread_time() - began) / CPU_SHARE)


def _relay_warnings(mailbox: Mailbox, screen: Screen, seconds: float) -> bool:
    """Do so for that long, and say whether the search is still running."""
    deadline = time.monotonic() + seconds
    try:
        while record := mailbox.get(timeout=max(deadline - time.monotonic(), 0)):
            screen.warn(printable(record.getMessage()))
    except Empty:
        return True
    return False


@contextmanager
def _warnings_to(mailbox: Mailbox) -> Iterator[None]:
    """Stand in for logging's last resort. A program that has set up logging keeps its own."""
    handler = QueueHandler(mailbox)
    if not logger.hasHandlers():
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

"""The places where progress can be shown: a terminal, a notebook, or a log of plain lines."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rich.console import Console
from rich.live import Live
from rich.text import Text

from evo.reports.live.dashboard import dashboard
from evo.reports.live.progress import Progress
from evo.reports.wording import named_values, one_line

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

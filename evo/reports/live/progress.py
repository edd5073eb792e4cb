"""What the live view knows of a search, and how it keeps that up to date."""

import time
from dataclasses import dataclass

from evo.reports.wording import counted, duration, headline, named_values, number, one_line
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
        self._time_limit: float | None = stored_settings(directory).config.search.get("time")

    def read(self) -> Progress:
        status = read_status(self._directory)
        elapsed = time.monotonic() - self._began
        self._last = Progress(status, self._failures(status), elapsed, self._left(status, elapsed))
        self._first = self._first or self._last
        return self._last

    def _left(self, status: Status, elapsed: float) -> float | None:
        """Until the time is up or, at this invocation's pace, the budget is spent."""
        limits = [] if self._time_limit is None else [self._time_limit - elapsed]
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

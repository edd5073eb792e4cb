"""All that a report draws on, as read in one snapshot: a History, and what the run stored."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evaluators.architectures import NOTATIONS
from evo.core.candidate import Attempt, Candidate
from evo.core.history import History
from evo.core.rows import AttemptRow
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import fit_summaries
from evo.store.replay import no_garbage_collection, rows_in_order
from evo.store.settings import StoredSettings, read_stored


@dataclass(frozen=True)
class Record:
    settings: StoredSettings
    history: History
    attempts: list[Attempt]
    """Of trainings and of proxies, running ones too, in order, without those of `confirm`."""
    fits: dict[str, dict[str, Any]]
    """The last summary of each model, oldest first."""

    @property
    def metric(self) -> str:
        return self.history.objectives.metric

    @property
    def best(self) -> Candidate | None:
        return self.history.best

    @property
    def space(self) -> str | None:
        """That of the candidates' architecture, if they have one."""
        name: str | None = self.settings.config.space.get("name")
        return name if name in NOTATIONS else None

    def latest_figure(self, name: str) -> Any:
        """That part of the last fit's summary that has it, or None."""
        return next((fit[name] for fit in reversed(self.fits.values()) if name in fit), None)

    @cached_property
    def seconds(self) -> float:
        """On the search's clock, up to its last job: `confirm` moves the clock on."""
        now = self.settings.clock
        ends = (now if a.row.finished_s is None else a.row.finished_s for a in self.attempts)
        return max(ends, default=0.0)

    @cached_property
    def by_rung(self) -> dict[int, dict[Candidate, float]]:
        """The results at each rung, best first."""
        rungs: dict[int, dict[Candidate, float]] = {rung: {} for rung in self.history.rungs}
        for candidate in self.history.candidates:
            for rung, value in candidate.results.items():
                rungs.setdefault(rung, {})[candidate] = value
        best_first = self.history.objectives.best_first
        return {
            rung: dict(best_first(results.items(), lambda item: item[1]))
            for rung, results in sorted(rungs.items())
        }


def read_record(directory: RunDirectory) -> Record:
    is_in_use = directory.is_in_use()
    with snapshot(directory) as db, no_garbage_collection():
        settings = read_stored(db)
        is_live = is_in_use or settings.is_waiting
        builder = settings.history_builder()
        for row in rows_in_order(db, fits_since=math.inf):
            if type(row) is AttemptRow and row.status == "running" and not is_live:
                row = row._replace(status="interrupted", error="the search was killed")
            builder.add(row)
        fits = fit_summaries(db)
    open_jobs = builder.open_jobs.values()
    running = [Attempt(j.row, j.running, j.row.to_epoch) for j in open_jobs if j.running]
    attempts = [a for a in (*builder.history.attempts, *running) if a.job.is_charged]
    return Record(settings, builder.history, sorted(attempts, key=lambda a: a.row[:2]), fits)


@dataclass(frozen=True)
class Adviser:
    """An earlier search or a belief of the user's, and how far the search came to trust it."""

    name: str
    trials: int | None
    """It is None for a belief."""
    trust: float | None = None
    """It is None until a fit has weighed it against results."""
    correlation: float | None = None


def advisers(record: Record) -> list[Adviser]:
    """List the search's advisers, the most trusted first."""
    stored = record.settings.sources.values()
    trials = {source["name"]: source["trials"] for sources in stored for source in sources}
    weighed = record.latest_figure("advisers") or {}
    rows = [Adviser(name, trials.get(name), **weighed.get(name, {})) for name in trials | weighed]
    return sorted(rows, key=lambda row: -(row.trust or 0))

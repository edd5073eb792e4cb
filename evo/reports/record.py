"""All that a report draws on, as read in one snapshot: a History, and what the run stored."""

import math
import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evaluators.architectures import NOTATIONS
from evo.core.candidate import Attempt, Candidate
from evo.core.history import History, OpenJob
from evo.core.rows import CandidateAmendment, CandidateRow, JobRow
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import fit_summaries
from evo.store.replay import no_garbage_collection, rows_in_order, rows_since
from evo.store.settings import StoredSettings, read_scheduler_state, read_stored

_STEPS_OF_A_FIT = 1000


@dataclass(frozen=True)
class Record:
    settings: StoredSettings
    history: History
    running: list[Attempt]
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

    def gene_table(self, name: str) -> Mapping[str, Any]:
        """Return what the space says of a gene or of a list's item, which on a table is nothing."""
        genes = self.settings.genes
        return genes.get(name) or genes.get(name.rpartition("[")[0], {})

    def latest_figure(self, name: str) -> Any:
        """That part of the last fit's summary that has it, or None."""
        return next((fit[name] for fit in reversed(self.fits.values()) if name in fit), None)

    @cached_property
    def attempts(self) -> list[Attempt]:
        """List the ended and running attempts in order, without those of `confirm`."""
        attempts = [a for a in (*self.history.attempts, *self.running) if a.job.is_charged]
        return sorted(attempts, key=lambda attempt: attempt.row[:2])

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
    return Follower(directory).record


class Follower:
    """This reads a search's record, and then keeps it up to date at the cost of what is new."""

    record: Record
    is_live: bool

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._basis: object = None
        self._moment: object = None
        self._step = 0
        self.refresh()

    @property
    def open_jobs(self) -> Collection[OpenJob]:
        return self._builder.open_jobs.values()

    def refresh(self) -> list[Candidate] | None:
        """Read what is new, and return the candidates that it touches, or None if nothing is.

        Where a resume has rewritten the past, `record` gets a new history.
        """
        is_in_use = self._directory.is_in_use()
        with snapshot(self._directory) as db, no_garbage_collection():
            settings, state = read_stored(db), read_scheduler_state(db)
            self.is_live = is_in_use or settings.is_waiting
            if (moment := (settings, state, self.is_live)) == self._moment:
                return None
            config, inode = settings.config, self._directory.database.stat().st_ino
            basis = (inode, config.space, config.constraints, settings.identity, state.fits_since)
            is_continued, self._basis, self._moment = basis == self._basis, None, None
            touched = self._read_on(db) if is_continued else self._read_anew(db, settings)
            # A fit is stored as it ends, under the step at which it began.
            fits = fit_summaries(db, max(self._step - _STEPS_OF_A_FIT, 0) if is_continued else 0)
        known = self.record.fits if is_continued else {}
        fits = {name: fit for name, fit in known.items() if name not in fits} | fits
        self._step, self._moment = state.step, moment
        running = [(job, job.running) for job in self.open_jobs if job.running]
        # A resume ends these attempts in its own way, so all is then read again.
        self._basis = basis if self.is_live or not running else None
        for job, row in () if self.is_live else running:
            self._builder.add(row._replace(status="interrupted", error="the search was killed"))
            touched += job.candidates
        attempts = [Attempt(job.row, row, job.row.to_epoch) for job, row in running]
        self.record = Record(settings, self._builder.history, attempts * self.is_live, fits)
        return touched

    def _read_anew(self, db: sqlite3.Connection, settings: StoredSettings) -> list[Candidate]:
        self._builder = settings.history_builder()
        for row in rows_in_order(db, fits_since=math.inf):
            self._builder.add(row)
        return []

    def _read_on(self, db: sqlite3.Connection) -> list[Candidate]:
        builder, candidates = self._builder, self._builder.history.candidates
        touched = {candidate.id for job in self.open_jobs for candidate in job.candidates}
        open_jobs = {job.row.id: job.row for job in self.open_jobs}
        for row in rows_since(db, self._step, len(candidates), builder.jobs, open_jobs):
            if type(row) is CandidateRow:
                touched.add(row.id)
                if row.id < len(candidates):  # an Optuna trial may have named its genes since
                    row = CandidateAmendment(row.key, row.config, row.id)
            builder.add(row)
            if type(row) is JobRow:
                touched.update(candidate.id for candidate in builder.open_jobs[row.id].candidates)
        return [candidates[id_] for id_ in touched]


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

"""The rows and events that a search has made since they were last taken."""

import math
from copy import deepcopy
from typing import Any

from evo.core.events import EpochReported, Event, JobEnded, JobStarted
from evo.core.history import OpenJob
from evo.core.history_builder import HistoryBuilder
from evo.core.messages import JobUpdate, Reported
from evo.core.rows import AttemptRow, Row
from evo.strategies.base import Problem


class Journal:
    """Every change is a row written here, so the history and the database cannot part."""

    def __init__(self, builder: HistoryBuilder) -> None:
        self.builder = builder
        self.history = builder.history
        self.open_jobs = builder.open_jobs
        self.rows: list[Row] = []
        self.events: list[Event] = []
        self.step = 0
        """The step counts decisions and the ends of attempts, and so orders them."""

    def write(self, row: Row) -> None:
        self.rows.append(row)
        self.builder.add(row)


def events_of_start(job: OpenJob) -> list[Event]:
    if job.scoring or (row := job.running) is None:
        return []
    return [JobStarted(*_subject(job), row.from_epoch, row.to_epoch, job.row.replicate)]


def events_of_update(job: OpenJob, update: JobUpdate) -> list[Event]:
    if not isinstance(update, Reported):
        return []
    finite = {name: value for name, value in update.metrics.items() if math.isfinite(value)}
    return [EpochReported(*_subject(job), update.epoch, finite)] if finite else []


def events_of_end(job: OpenJob, row: AttemptRow, problem: Problem) -> list[Event]:
    if job.scoring:
        return []
    full = row.status == "done" and (bool(row.converged) or row.to_epoch == problem.full_epochs)
    spent = problem.budget.spent
    return [JobEnded(*_subject(job), row.status, row.to_epoch, row.value, full, row.error, spent)]


def _subject(job: OpenJob) -> tuple[int, str, dict[str, Any]]:
    return job.row.id, job.candidates[0].key, deepcopy(job.candidates[0].config)

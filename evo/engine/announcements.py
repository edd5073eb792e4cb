"""The events that a training gives rise to. Each has its own copy of the config."""

import math
from copy import deepcopy
from typing import Any

from evo.core.events import EpochReported, Event, JobEnded, JobStarted
from evo.core.messages import JobUpdate, Reported
from evo.core.open_job import OpenJob
from evo.core.rows import AttemptRow
from evo.strategies.base import Problem


def of_start(job: OpenJob) -> list[Event]:
    if job.scoring or (row := job.running) is None:
        return []
    return [JobStarted(*_subject(job), row.from_epoch, row.to_epoch, job.row.replicate)]


def of_update(job: OpenJob, update: JobUpdate) -> list[Event]:
    if not isinstance(update, Reported):
        return []
    finite = {name: value for name, value in update.metrics.items() if math.isfinite(value)}
    return [EpochReported(*_subject(job), update.epoch, finite)] if finite else []


def of_end(job: OpenJob, row: AttemptRow, problem: Problem) -> list[Event]:
    if job.scoring:
        return []
    full = row.status == "done" and (bool(row.converged) or row.to_epoch == problem.full_epochs)
    spent = problem.budget.spent
    return [JobEnded(*_subject(job), row.status, row.to_epoch, row.value, full, row.error, spent)]


def _subject(job: OpenJob) -> tuple[int, str, dict[str, Any]]:
    return job.row.id, job.candidates[0].key, deepcopy(job.candidates[0].config)

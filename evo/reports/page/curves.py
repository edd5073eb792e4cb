"""The learning curves that the report draws."""

import math
from collections import defaultdict

from evo.core.candidate import Candidate
from evo.reports.record import Record
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import reports_of

MOST_CURVES = 600
"""More would only blacken the chart."""

Curves = dict[Candidate, list[tuple[int, float]]]


def sample_curves(directory: RunDirectory, record: Record) -> Curves:
    """The metric by epoch, for the best and for candidates spread evenly over the search."""
    trained = [candidate for candidate in record.history.candidates if candidate.attempts]
    chosen = trained[:: math.ceil(len(trained) / MOST_CURVES) or 1]
    chosen += [record.best] if record.best else []
    owners = {attempt.job.id: candidate for candidate in chosen for attempt in candidate.attempts}
    values: dict[Candidate, dict[int, float]] = defaultdict(dict)
    with snapshot(directory) as db:
        for job, epoch, value in reports_of(db, record.metric, owners):
            values[owners[job]][epoch] = value
    return {candidate: sorted(curve.items()) for candidate, curve in values.items()}

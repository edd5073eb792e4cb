"""The learning curves that the report draws."""

import json
import math
from collections import defaultdict

from evo.reports.record import Entry, Record
from evo.store.database import snapshot
from evo.store.directory import RunDirectory

MOST_CURVES = 600
"""More would only blacken the chart."""

Curves = dict[Entry, list[tuple[int, float]]]


def sample_curves(directory: RunDirectory, record: Record) -> Curves:
    """The metric by epoch, for the best and for candidates spread evenly over the search."""
    trained = [entry for entry in record.entries if entry.attempts]
    chosen = trained[:: math.ceil(len(trained) / MOST_CURVES) or 1]
    chosen += [record.best] if record.best else []
    owners = {attempt.job.id: entry for entry in chosen for attempt in entry.attempts}
    values: dict[Entry, dict[int, float]] = defaultdict(dict)
    with snapshot(directory) as db:
        for job, epoch, value in db.execute(
            """SELECT job, epoch, value FROM metrics
            WHERE name = ? AND job IN (SELECT value FROM json_each(?)) ORDER BY job, attempt""",
            (record.metric, json.dumps(list(owners))),
        ):
            values[owners[job]][epoch] = value
    return {entry: sorted(curve.items()) for entry, curve in values.items()}

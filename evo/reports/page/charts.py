"""The numbers behind the charts, as JSON. The scripts beside this file draw them with Plotly."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from evo.core.candidate import Attempt, Candidate
from evo.core.objectives import thinned
from evo.reports.page.diagrams import traits
from evo.reports.record import Record
from evo.reports.wording import number, one_line
from evo.spaces import ARCH
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import reports_of

Json = dict[str, Any]

MOST_CURVES, MOST_POINTS = 300, 60
"""More would only blacken a chart."""
MOST_BARS = 1_500


def columns(record: Record, candidates: Sequence[Candidate], spent: Mapping[int, float]) -> Json:
    """Give these candidates as columns. The names that users chose come after a prefix.

    Args:
        record: The search.
        candidates: Those of its candidates that are new or have changed.
        spent: What the search had spent as each candidate's latest job ended, by id.
    """
    objectives = record.history.objectives
    named: dict[str, list[Any]] = defaultdict(lambda: [None] * len(candidates))
    for row, candidate in enumerate(candidates):
        for name, value in traits(record, candidate).items():
            named[f"gene:{name}"][row] = value if type(value) in (int, float) else _text(value)
        for rung, value in candidate.results.items() if len(record.history.rungs) > 1 else ():
            named[f"rung:{rung}"][row] = value
        figures = candidate.attributes
        if objectives.are_several:
            figures = {**figures, **objectives.values_of(candidate)}
        for name, value in figures.items():
            if math.isfinite(value) and name != objectives.metric:
                named[f"figure:{name}"][row] = value
        if record.space:
            named[f"text:{ARCH}"][row] = candidate.config[ARCH]
    return {
        "id": [candidate.id for candidate in candidates],
        "state": [candidate.state for candidate in candidates],
        "epoch": [candidate.epoch for candidate in candidates],
        "value": [candidate.value for candidate in candidates],
        "spent": [spent.get(candidate.id) for candidate in candidates],
        **named,
    }


def _text(value: object) -> str:
    return "None" if value is None else one_line(number(value))


def curves(directory: RunDirectory, record: Record) -> list[Json]:
    """Give the metric by epoch, for the best and for candidates spread evenly over the search."""
    if record.history.rungs[-1] == 1:
        return []
    trained = [candidate for candidate in record.history.candidates if candidate.attempts]
    chosen = [*thinned(trained, MOST_CURVES), *record.history.front[:1]]
    owners = {attempt.job.id: candidate for candidate in chosen for attempt in candidate.attempts}
    values: dict[Candidate, dict[int, float]] = defaultdict(dict)
    with snapshot(directory) as db:
        for job, epoch, value in reports_of(db, record.metric, owners):
            values[owners[job]][epoch] = value
    return [curve(candidate, points) for candidate, points in values.items()]


def curve(candidate: Candidate, points: Mapping[int, float]) -> Json:
    epochs = thinned(sorted(e for e, value in points.items() if math.isfinite(value)), MOST_POINTS)
    return {"id": candidate.id, "x": epochs, "y": [points[epoch] for epoch in epochs]}


def predicted_against_actual(record: Record) -> list[Json]:
    """Give, for each rung, what was expected there of those who were then fully trained."""
    last, by_rung = record.history.rungs[-1], defaultdict(list)
    for candidate, actual in record.by_rung[last].items():
        for rung, expected in candidate.predictions.items():
            if rung < last:
                by_rung[rung].append((candidate.id, expected, actual))
    return [
        {"name": f"at epoch {rung}" if rung else "untrained", "points": thinned(points, MOST_BARS)}
        for rung, points in sorted(by_rung.items())
    ]


def timeline(record: Record) -> Json:
    """Give a bar for each of the latest attempts: its worker, start, seconds and candidate."""
    bars, now = defaultdict(list), record.seconds
    for attempt in record.attempts[-MOST_BARS:]:
        if (row := attempt.row).worker >= 0:
            seconds = now - row.started_s if row.finished_s is None else row.seconds
            bars[_kind_of(attempt)].append(
                [row.worker, row.started_s, seconds, attempt.job.candidate]
            )
    kinds = [{"name": name, "bars": bars[epoch, name]} for epoch, name in sorted(bars)]
    return {"kinds": kinds, "left_out": max(len(record.attempts) - MOST_BARS, 0)}


def _kind_of(attempt: Attempt) -> tuple[float, str]:
    if attempt.row.status in ("failed", "abandoned"):
        return math.inf, attempt.row.status
    epoch = attempt.job.to_epoch
    return epoch, "proxies" if attempt.job.batch else f"to epoch {epoch}"

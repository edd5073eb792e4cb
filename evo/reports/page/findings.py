"""A search's ascent, its funnel and its failures."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from evo.core.candidate import Attempt
from evo.core.messages import Cause
from evo.reports.record import Record
from evo.reports.wording import headline


class Point(NamedTuple):
    cost: float
    value: float


@dataclass(frozen=True)
class Ascent:
    trainings: list[Point]
    """Each feasible full training, with all that had been spent when it ended."""
    bests: list[Point]
    spent: float


@dataclass(frozen=True)
class Rung:
    epoch: int
    """0 is the untrained rung."""
    count: int
    """Of those who came this far, whether or not they stopped here."""
    mae: float | None
    range: int | None


@dataclass(frozen=True)
class ErrorGroup:
    cause: str
    headline: str
    attempts: list[Attempt]


def ascent(record: Record) -> Ascent:
    spent, trainings, bests = 0.0, list[Point](), list[Point]()
    for attempt in sorted(record.attempts, key=lambda attempt: attempt.row.step or 0):
        spent += attempt.row.cost
        if attempt.job.candidate is None or attempt.row.value is None:
            continue
        candidate = record.history.candidates[attempt.job.candidate]
        if candidate.state == "full" and attempt is candidate.attempts[-1]:
            trainings.append(point := Point(spent, attempt.row.value))
            if not bests or record.history.objectives.is_better(point.value, bests[-1].value):
                bests.append(point)
    return Ascent(trainings, bests, spent)


def funnel(record: Record) -> list[Rung]:
    figures = {rung["epoch"]: rung for rung in record.latest_figure("rungs") or []}
    highest = [max(candidate.results, default=0) for candidate in record.history.candidates]
    counts = {epoch: sum(top >= epoch for top in highest) for epoch in (0, *record.by_rung)}
    return [
        Rung(epoch, count, figures.get(epoch, {}).get("mae"), figures.get(epoch, {}).get("range"))
        for epoch, count in counts.items()
    ]


def error_groups(record: Record, *statuses: str) -> list[ErrorGroup]:
    """Commonest first. Errors that differ only in their numbers are one, named by the latest."""
    groups: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in record.attempts:
        row = attempt.row
        if row.status in statuses and row.cause not in (None, Cause.STOPPED):
            pattern = re.sub(r"0x[0-9a-f]+|-?\d+(\.\d+)?(e[-+]?\d+)?", "#", headline(row.error))
            groups[str(row.cause), pattern].append(attempt)
    ranked = sorted(groups.items(), key=lambda item: -len(item[1]))
    return [ErrorGroup(cause, headline(of[-1].row.error), of) for (cause, _), of in ranked]

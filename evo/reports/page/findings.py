"""What the report finds in a search: its progress, its failures, and what goes with good results.

Results at different rungs cannot be compared, so each measure takes them from one rung.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evaluators.job import GRAPH
from evo.core.candidate import Attempt, Candidate
from evo.core.messages import Cause
from evo.reports.page.diagrams import traits
from evo.reports.record import Record
from evo.reports.wording import headline, number
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import reports_of
from fidelity.scores import quantiles, rank_correlation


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
    cutoff: float | None
    """The effective range ends at this predicted final value."""
    is_passed_over: bool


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
    passed_over = record.latest_figure("passed_over") or ()

    def rung(epoch: int, count: int) -> Rung:
        own = figures.get(epoch, {}).get
        return Rung(epoch, count, own("mae"), own("range"), own("cutoff"), epoch in passed_over)

    return [rung(epoch, count) for epoch, count in counts.items()]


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


ENOUGH_RESULTS = 40
FEWEST_RESULTS = 8
LEAST_SHARE = 0.05
FEWEST_IN_A_BIN = 4
BINS = 5
"""A number with more values than this is cut into ranges that hold equally many results."""


@dataclass(frozen=True)
class Effect:
    gene: str
    share: float
    """Of the variance in rank that it explains alone, beyond what chance would."""
    best: str
    """Its value, or range of values, with the best mean rank."""


@dataclass(frozen=True)
class Standing:
    proxy: str
    trust: float | None
    correlation: float | None


@dataclass(frozen=True)
class Measured:
    rung: int
    results: int
    rows: list[Effect] | list[Standing]


def gene_effects(record: Record) -> Measured:
    """A high rung holds only the search's favourites, which may differ by luck alone."""
    rungs = _evidence(record, record.history.candidates)
    for rung, candidates in rungs:
        ranks = quantiles(_goodness(record, candidates, rung))
        genes = [traits(record, candidate) for candidate in candidates]
        names = dict.fromkeys(name for own in genes for name in own)
        effects = [_effect(name, [own.get(name) for own in genes], ranks) for name in names]
        rows = sorted(filter(None, effects), key=lambda effect: -effect.share)
        if rows and rows[0].share >= LEAST_SHARE:
            return Measured(rung, len(candidates), rows)
    return Measured(rungs[0][0], len(rungs[0][1]), []) if rungs else Measured(0, 0, [])


def proxy_standings(record: Record) -> Measured:
    scored = [candidate for candidate in record.history.candidates if candidate.proxies]
    trust = record.latest_figure("trust") or {}
    rung, candidates = next(iter(_evidence(record, scored)), (0, []))
    goodness = _goodness(record, candidates, rung)
    rows = []
    names = set(trust).union(*(candidate.proxies or () for candidate in scored))
    for name in sorted(name for name in names if not name.startswith(GRAPH)):
        scores = np.array([(candidate.proxies or {}).get(name, np.nan) for candidate in candidates])
        is_known = np.isfinite(scores).sum() >= FEWEST_RESULTS
        correlation = rank_correlation(scores, goodness) if is_known else None
        rows.append(Standing(name, trust.get(name), correlation))
    rows.sort(key=lambda row: (-(row.trust or 0), -abs(row.correlation or 0)))
    return Measured(rung, len(candidates), rows)


def _evidence(record: Record, among: Sequence[Candidate]) -> list[tuple[int, list[Candidate]]]:
    """The highest rung with enough results comes first, or else the one with most."""
    rungs = {rung: [c for c in among if c in results] for rung, results in record.by_rung.items()}
    order = sorted(rungs, key=lambda rung: (min(len(rungs[rung]), ENOUGH_RESULTS), rung))
    return [(rung, rungs[rung]) for rung in reversed(order) if len(rungs[rung]) >= FEWEST_RESULTS]


def _goodness(record: Record, candidates: list[Candidate], rung: int) -> np.ndarray:
    return record.history.objectives.goodness(
        np.array([record.by_rung[rung][e] for e in candidates])
    )


def _effect(gene: str, values: list[Any], ranks: np.ndarray) -> Effect | None:
    groups: dict[str, list[float]] = defaultdict(list)
    for label, rank in zip(_labels(values), ranks - ranks.mean(), strict=True):
        groups[label].append(rank)
    if not 1 < len(groups) < len(ranks) or not ranks.var():
        return None
    within = sum(len(group) * np.var(group) for group in groups.values())
    share = 1 - within / (len(ranks) - len(groups)) / ranks.var(ddof=1)  # Kelley's epsilon squared
    # A value that was tried once or twice is drawn towards the mean, so that luck does not lead.
    best = max(groups, key=lambda label: sum(groups[label]) / (len(groups[label]) + 2))
    return Effect(gene, max(float(share), 0.0), best)


def _labels(values: list[Any]) -> list[str]:
    labels = ["absent" if value is None else number(value) for value in values]
    places = [place for place, value in enumerate(values) if type(value) in (int, float)]
    numbers = np.array([values[place] for place in places], dtype=float)
    if len(set(numbers)) > BINS:
        bins = (quantiles(numbers) * np.clip(len(numbers) // FEWEST_IN_A_BIN, 2, BINS)).astype(int)
        spans = {b: (numbers[bins == b].min(), numbers[bins == b].max()) for b in set(bins)}
        for place, bin_ in zip(places, bins, strict=True):
            labels[place] = " to ".join(
                dict.fromkeys(number(float(f"{end:.3g}")) for end in spans[bin_])
            )
    return labels

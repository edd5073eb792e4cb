"""What the report finds in a search: its ladder, its failures, and what goes with good results.

Results at different rungs cannot be compared, so each measure takes them from one rung.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from evaluators.job import GRAPH
from evaluators.trainer.review import ClassResult, Review
from evo.core.candidate import Attempt, Candidate
from evo.core.messages import Cause
from evo.core.objectives import thinned
from evo.reports.page.diagrams import traits
from evo.reports.record import Record
from evo.reports.wording import headline, number
from fidelity.scores import quantiles, rank_correlation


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


T = TypeVar("T")

ENOUGH_RESULTS = 40
FEWEST_RESULTS, MOST_RESULTS = 8, 3_000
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
class Measured(Generic[T]):
    rung: int
    results: int
    rows: list[T]


def gene_effects(record: Record) -> Measured[Effect]:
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


def proxy_standings(record: Record) -> Measured[Standing]:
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
    enough = [rung for rung in reversed(order) if len(rungs[rung]) >= FEWEST_RESULTS]
    return [(rung, thinned(rungs[rung], MOST_RESULTS)) for rung in enough]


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


MOST_CLASSES = 30


@dataclass(frozen=True)
class Mistakes:
    review: Review
    classes: list[ClassResult]
    """These classes are shown, and the one with the worst recall comes first."""
    matrix: dict[int, list[int]]
    """For each true class that is shown, how often each of them was predicted."""


def mistakes_in(review: Review) -> Mistakes:
    def recall(at: int) -> float:
        found = review.classes[at].recall
        return 2 if found is None else found

    worst = sorted(range(len(review.classes)), key=recall)[:MOST_CLASSES]
    counts = {(true, predicted): count for true, predicted, count in review.confusions}
    shown = sorted(worst) if counts else []
    return Mistakes(
        review,
        classes=[review.classes[at] for at in worst],
        matrix={true: [counts.get((true, other), 0) for other in shown] for true in shown},
    )

"""Advice on the space: the bounds that the leaders press on, and the genes that do not matter.

A model-based search drifts to the bounds of a gene that has no effect, so leaders at a bound prove
nothing. The results must also rise towards it, in a regression that allows for the other genes.
This reads a bounded sample and loads no numpy, so that `status` stays quick at any size.
"""

import math
import re
import sqlite3
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any

from evo.core.constraints import Constraints
from evo.core.objectives import thinned
from evo.reports.wording import number, one_line
from evo.store import queries
from evo.store.directory import RunDirectory
from evo.store.reading import read_trained
from evo.store.settings import StoredSettings

LEADERS = 5
NEAR = 0.2
"""A leader presses on a bound from within this share of the range."""
EVIDENT = 3.0
"""The rise towards a bound must be this many standard errors."""
FEWEST_RESULTS, FEWEST_TO_DISMISS, ENOUGH_RESULTS, MOST_RESULTS = 12, 30, 40, 400
MOST_COLUMNS = 180
MOST_NAMED = 8
NEGLIGIBLE = 0.35
"""A gene with no detectable effect does not matter if any is under this many deviations."""

_SHARE = re.compile(r"drop|momentum|decay|prob|frac|sample|smooth|ratio|share|beta|lambda|alpha")

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Pressure:
    """The leaders press on one bound of a gene."""

    gene: str
    side: str
    """The side is "low" or "high"."""
    bound: float
    wider: str
    """These are the gene's keys to try."""

    def __str__(self) -> str:
        side = "lower" if self.side == "low" else "upper"
        return (
            f"The leaders press on the {side} bound of {one_line(self.gene, 60)}, "
            f"{number(self.bound)}. If it can go further, resume with {self.wider}."
        )


@dataclass(frozen=True)
class GeneAdvice:
    pressures: tuple[Pressure, ...] = ()
    idle: tuple[str, ...] = ()
    """These genes made no difference to the metric among `results` results at the rung `epoch`."""
    results: int = 0
    epoch: int = 0

    def notes(self, metric: str) -> list[str]:
        names = ", ".join(one_line(name, 40) for name in self.idle[:MOST_NAMED])
        names += f" and {len(self.idle) - MOST_NAMED} more" if self.idle[MOST_NAMED:] else ""
        idle = (
            f"The {'genes' if self.idle[1:] else 'gene'} {names} made no visible difference to "
            f"{one_line(metric, 60)}, among {self.results:,} results at epoch {self.epoch}."
        )
        return [*map(str, self.pressures), *[idle] * bool(self.idle)]


def gene_advice(
    db: sqlite3.Connection, stored: StoredSettings, directory: RunDirectory
) -> GeneAdvice:
    """Advise on the user's own genes. A table's cannot be changed, so it gets no advice."""
    axes = [] if stored.is_table else [Axis(name, gene) for name, gene in stored.genes.items()]
    axes = [axis for axis in axes if axis.is_varied]
    if not axes:
        return GeneAdvice()
    goodness = stored.objectives.goodness
    by_rung = {
        rung: {candidate: goodness(value) for candidate, value in results.items()}
        for rung, results in queries.results_by_rung(db, stored.identity.epochs).items()
    }
    # The highest rung with enough results comes first, and then those with the most.
    rungs = sorted(by_rung, key=lambda r: (min(len(by_rung[r]), ENOUGH_RESULTS), r), reverse=True)
    fitted = {rung: pair for rung in rungs[:2] if (pair := _fits(db, axes, by_rung[rung]))}
    if not fitted:
        return GeneAdvice()
    fits = [fit for pair in fitted.values() for fit in pair]
    epoch, first = next(iter(fitted.items()))
    leaders = _leaders(db, stored, directory, by_rung)
    pressures = [it for axis in axes for it in _pressure(axis, leaders, fits)]
    idle = [
        axis.name
        for axis in axes
        if min(fit.largest_effect(axis) for fit in first) < NEGLIGIBLE
        and not any(fit.shows_an_effect(axis) for fit in fits)
        and all(it.gene != axis.name for it in pressures)
    ]
    return GeneAdvice(tuple(pressures), tuple(idle), first[0].rows, epoch)


class Axis:
    """This places one gene's values: in [0, 1] if they are ordered, and otherwise by choice."""

    def __init__(self, name: str, gene: Config) -> None:
        self.name, self.gene = name, gene
        self.choices: list[Any] = list(gene.get("choices", ()))
        self.is_ordered = all(type(choice) in (int, float) for choice in self.choices)
        if self.is_ordered and self.choices:
            self.choices.sort()
        ends = self.choices or [gene["low"], gene["high"]]
        self.low, self.high = ends[0], ends[-1]
        self.is_varied = self.low != self.high

    def values_in(self, config: Config) -> list[Any]:
        """Return the gene's value, or a list's active items, or nothing if it is inactive."""
        if self.name not in config:
            return []
        value = config[self.name]
        return [v for v in value if v is not None] if "repeat" in self.gene else [value]

    def unit(self, config: Config) -> float | None:
        numbers = [value for value in self.values_in(config) if type(value) in (int, float)]
        return statistics.fmean(map(self._place, numbers)) if numbers else None

    def columns(self, config: Config) -> list[float]:
        """Return a parabola's terms or a share for each choice, and whether the gene is active."""
        if self.is_ordered:
            unit = self.unit(config)
            return [0.0, 0.0, 0.0] if unit is None else [*_parabola(unit), 1.0]
        values = self.values_in(config)
        return [values.count(choice) / (len(values) or 1) for choice in self.choices]

    def _place(self, value: float) -> float:
        if self.choices:
            ranks = bisect_left(self.choices, value) + bisect_right(self.choices, value) - 1
            return ranks / 2 / (len(self.choices) - 1)
        scale = math.log if self.gene.get("log") else float
        if scale is math.log and value <= 0:
            return -1.0
        place = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return min(max(place, -1.0), 2.0)

    def widened(self, side: str) -> str | None:
        """Return the keys with that bound moved out by half the range, or None if it is final."""
        low, high, is_up = self.low, self.high, side == "high"
        bound, is_whole = high if is_up else low, type(low) is type(high) is int
        is_a_share = not is_whole and low >= 0 and _SHARE.search(self.name.lower())
        if (is_a_share and bound == int(is_up)) or (is_whole and not is_up and bound in (0, 1)):
            return None
        if self.choices:
            inner = self.choices[-2 if is_up else 1]
            new = bound * bound / inner if low > 0 else 2 * bound - inner
        elif self.gene.get("log"):
            new = bound * max(math.sqrt(high / low), 2) ** (1 if is_up else -1)
        else:
            new = bound + (high - low) / (2 if is_up else -2)
        if is_up and is_a_share and high < 1:
            new = min(new, (1 + high) / 2)
        if not is_up and low > 0 and new <= 0:
            new = low / 4
        step = self.gene.get("step") or is_whole
        if step:  # the earlier values must stay on the grid
            steps = max(math.floor(abs(new - bound) / step + 1e-9), 1)
            new = round(bound + steps * step * (1 if is_up else -1), 12)
        elif (short := float(f"{new:.2g}")) != bound and (short > bound) == is_up:
            new = short
        if low > 0 and new <= 0:
            return None
        if self.choices:
            return f"choices = {sorted([*self.choices, new])}"
        return f"low = {low if is_up else new}, high = {new if is_up else high}"


def _parabola(unit: float) -> list[float]:
    return [2 * unit - 1, (2 * unit - 1) ** 2]


def _step(start: float, end: float) -> list[float]:
    return [b - a for a, b in zip(_parabola(start), _parabola(end), strict=True)]


class _Design:
    """This holds all that a ridge regression on these configs needs, apart from their scores."""

    _RIDGE = 0.001

    def __init__(self, axes: Sequence[Axis], configs: Sequence[Config]) -> None:
        self.places: dict[str, range] = {}
        self.columns: list[list[float]] = []
        for axis in axes:
            own = [_centred(column) for column in zip(*map(axis.columns, configs), strict=True)]
            self.places[axis.name] = range(len(self.columns), len(self.columns) + len(own))
            self.columns += own
        gram = [[_dot(a, b) for b in self.columns] for a in self.columns]
        self.inverse = _inverse(gram, self._RIDGE)
        self.freedoms = {
            name: sum(_dot(self.inverse[place], gram[place]) for place in places)
            for name, places in self.places.items()
        }


class _Fit:
    """This is a regression of standardised scores on all genes, with no interactions."""

    def __init__(self, design: _Design, scores: Sequence[float]) -> None:
        self.rows, self._design, self._places = len(scores), design, design.places
        self._inverse, target = design.inverse, _centred(scores)
        deviation = math.sqrt(_dot(target, target) / (self.rows - 1))
        moments = [_dot(column, target) / deviation for column in design.columns]
        self._weights = [_dot(row, moments) for row in self._inverse]
        freedom = self.rows - 1 - sum(design.freedoms.values())
        residual = max(self.rows - 1 - _dot(self._weights, moments), 1e-9)
        self._noise = residual / freedom if freedom >= 4 else math.inf
        """This is the share of the variance that is left unexplained."""

    def rise(self, axis: Axis, start: float, end: float) -> float:
        """Return by how many standard errors results are better at `end` than at `start`."""
        places = self._places[axis.name][:2]
        steps = _step(start, end)
        spread = _form(self._inverse, places, steps) * self._noise
        return _dot(steps, [self._weights[place] for place in places]) / math.sqrt(spread)

    def shows_an_effect(self, axis: Axis) -> bool:
        """Say whether a Wald test finds the gene's terms, at about the 5% level."""
        places = self._places[axis.name]
        block = _inverse([[self._inverse[a][b] for b in places] for a in places], 0.0)
        weights, terms = (
            [self._weights[place] for place in places],
            self._design.freedoms[axis.name],
        )
        return _form(block, range(len(places)), weights) / self._noise > 2 * terms + 2

    def largest_effect(self, axis: Axis) -> float:
        """Return how far the gene may move a score, allowing for one standard error.

        Much that is unexplained may be genes that matter only together, so there is then no bound.
        """
        places = self._places[axis.name]
        if self.rows < FEWEST_TO_DISMISS or self._noise > 0.5:
            return math.inf
        contrasts = [[(at == one) - 1 / len(places) for at in places] for one in places]
        if axis.is_ordered:
            contrasts = [[*_step(*ends), 0.0] for ends in ((0.1, 0.5), (0.5, 0.9), (0.1, 0.9))]
        weights = [self._weights[place] for place in places]
        return max(
            abs(_dot(steps, weights)) + math.sqrt(_form(self._inverse, places, steps) * self._noise)
            for steps in contrasts
        )


def _fits(db: sqlite3.Connection, axes: Sequence[Axis], results: dict[int, float]) -> list[_Fit]:
    """Fit the results on two scales, or not at all if there are too few.

    Ranks show what matters among the good results. But where a search has long stayed at a bound,
    only the values show how much worse the few results far from it were.
    """
    sample = thinned(list(results), MOST_RESULTS)
    values = sorted(results[candidate] for candidate in sample)
    too_many = sum(len(axis.columns({})) for axis in axes) > MOST_COLUMNS
    if len(sample) < FEWEST_RESULTS or values[1] == values[-1] or too_many:
        return []
    design = _Design(axes, [queries.config_of(db, candidate) for candidate in sample])
    ranks = [bisect_left(values, results[c]) + bisect_right(values, results[c]) for c in sample]
    # The worst is drawn in, as one diverged loss would hide all else. Halves cannot overflow.
    floor, top = values[1] / 2, values[-1] / 2
    heights = [(max(results[c] / 2, floor) - floor) / (top - floor or 1) for c in sample]
    return [_Fit(design, scores) for scores in (ranks, heights) if len(set(scores)) > 1]


def _leaders(
    db: sqlite3.Connection,
    stored: StoredSettings,
    directory: RunDirectory,
    by_rung: Mapping[int, Mapping[int, float]],
) -> Sequence[Config]:
    """Return the configs of the best feasible candidates, the furthest trained first."""
    outside, ranked = queries.outsiders(db), dict[int, None]()
    for rung in sorted(by_rung, reverse=True):
        best_first = sorted(by_rung[rung], key=by_rung[rung].__getitem__, reverse=True)
        ranked |= dict.fromkeys([c for c in best_first if c not in outside][:MOST_RESULTS])
    if not (constraints := Constraints.of(stored.config.constraints)).limits:
        return [queries.config_of(db, candidate) for candidate in list(ranked)[:LEADERS]]
    return [
        it.config
        for it in read_trained(db, list(ranked)[:MOST_RESULTS], directory)
        if not constraints.unmet_by(queries.attributes_of(db, it.candidate) | it.metrics)
    ][:LEADERS]


def _pressure(axis: Axis, leaders: Sequence[Config], fits: Sequence[_Fit]) -> Iterator[Pressure]:
    units = [axis.unit(config) for config in leaders] if axis.is_ordered else []
    known = [unit for unit in units if unit is not None]
    # Of two values, the better is always at a bound.
    if len(known) < 3 or units[0] is None or len(axis.choices) == 2:
        return
    for side, end, bound in (("low", 0.0, axis.low), ("high", 1.0, axis.high)):
        gaps = [abs(unit - end) for unit in known]
        if max(gaps[0], statistics.median(gaps)) > NEAR:
            continue
        rises = any(
            fit.rise(axis, 0.5, end) > EVIDENT and fit.rise(axis, abs(end - NEAR), end) > 0
            for fit in fits
        )
        if rises and (wider := axis.widened(side)):
            yield Pressure(axis.name, side, bound, wider)


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return sum(map(mul, first, second), 0.0)


def _centred(values: Sequence[float]) -> list[float]:
    mean = statistics.fmean(values)
    return [value - mean for value in values]


def _form(matrix: list[list[float]], places: Sequence[int], vector: Sequence[float]) -> float:
    """Return the quadratic form of a vector, over those rows and columns of the matrix."""
    return _dot(vector, [_dot(vector, [matrix[a][b] for b in places]) for a in places])


def _inverse(matrix: list[list[float]], ridge: float) -> list[list[float]]:
    """Invert a positive definite matrix, with a ridge on its diagonal, by Gauss and Jordan."""
    size = len(matrix)
    rows = [[*row, *(float(a == b) for b in range(size))] for a, row in enumerate(matrix)]
    for at in range(size):
        rows[at][at] += ridge
    for at in range(size):
        pivot = rows[at] = [cell / rows[at][at] for cell in rows[at]]
        for other, row in enumerate(rows):
            if other != at and (factor := row[at]):
                rows[other] = [
                    cell - factor * below for cell, below in zip(row, pivot, strict=True)
                ]
    return [row[size:] for row in rows]

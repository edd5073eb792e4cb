"""The kinds of gene, the values that they take, and their encoding for surrogates.

A genome holds an allele for each gene: a choice's index, or a number itself. Values are plain JSON,
so that they survive the database unchanged.
"""

import copy
import itertools
import json
import math
import random
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from evaluators.errors import InputError, did_you_mean

MAX_NESTING = 16

as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode

_brief = reprlib.Repr()
shown = _brief.repr
"""This quotes a value briefly, for a message."""


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def token(value: Any) -> Hashable:
    """Return a key that is equal for equal values: 1 is 1.0, but not True."""
    return value if type(value) in (int, float, str) else (as_json(value),)


def plain(value: Any, nesting: int = 0) -> Any:
    """Return the value as JSON gives it back, with lists for tuples and Python's own numbers."""
    if nesting > MAX_NESTING:
        raise InputError(f"a value may be nested at most {MAX_NESTING} deep.")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item, nesting + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: plain(item, nesting + 1) for name, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a finite number. Use a name for it, such as '{value}'.")
    if value is None or isinstance(value, str | int | float):
        return json.loads(as_json(value))  # sheds subclasses, such as enums
    raise InputError(
        f"{shown(value)} cannot be stored. Use text, numbers, booleans, lists or tables, "
        "and map them to objects in your evaluator."
    )


Genome = list[Any]
"""This is an allele for each gene, or None where the gene is inactive."""

_FINEST_STEP, _COARSEST_STEP = 0.005, 0.3
"""A small step's deviation, as a share of the gene's range, is log-uniform between these.

Early in a search the coarse steps help, and late the fine ones.
"""
_RESET_RATE = 0.2
"""This says how often a step along an ordered gene goes anywhere instead."""
_ROUNDING = 1e-14
"""A computed float may miss a step by this share of the gene's bounds."""


class Gene(ABC):
    ordered: bool
    fixed: bool
    """This says whether it has a single value."""

    @property
    @abstractmethod
    def domain(self) -> Hashable:
        """This is equal for genes whose alleles may be swapped."""

    @abstractmethod
    def at(self, unit: float) -> Any:
        """Return the allele this far along [0, 1].

        A uniform `unit` gives the gene's own distribution.
        """

    @abstractmethod
    def scaled(self, allele: Any) -> float:
        """Return where an allele of an ordered gene lies in [0, 1]."""

    @abstractmethod
    def step(self, allele: Any, rng: random.Random) -> Any:
        """Return another allele, most often a near one. The gene must not be fixed."""

    @abstractmethod
    def alleles(self) -> Iterator[Any]:
        """Yield every allele."""

    @abstractmethod
    def allele(self, value: Any) -> Any:
        """Return the allele for a config's value, or InputError."""

    def value(self, allele: Any) -> Any:
        return allele

    def _unit_near(self, allele: Any, rng: random.Random) -> float:
        if rng.random() < _RESET_RATE:
            return rng.random()
        deviation = _FINEST_STEP * (_COARSEST_STEP / _FINEST_STEP) ** rng.random()
        unit = abs(self.scaled(allele) + rng.normalvariate(0, deviation)) % 2
        return min(unit, 2 - unit)  # reflected at both ends, so that they gather no mass

    def _whole_step(self, allele: int, low: int, high: int, rng: random.Random) -> int:
        moved: int = self.at(self._unit_near(allele, rng))
        if moved != allele:
            return moved
        return rng.choice([near for near in (allele - 1, allele + 1) if low <= near <= high])


class Choice(Gene):
    """This is one of some values. Numbers are ordered, and lie at equal distances by rank."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.ordered = set(map(type, values)) <= {int, float}
        self.values = sorted(values) if self.ordered else list(values)
        self.fixed = len(values) == 1
        tokens = self.values if self.ordered else map(token, self.values)
        self.indices: dict[Hashable, int] = dict(zip(tokens, itertools.count()))

    @property
    def domain(self) -> Hashable:
        return tuple(self.indices)

    def at(self, unit: float) -> int:
        return min(int(unit * len(self.values)), len(self.values) - 1)

    def scaled(self, allele: int) -> float:
        return allele / max(len(self.values) - 1, 1)

    def step(self, allele: int, rng: random.Random) -> int:
        if self.ordered and len(self.values) > 2:
            return self._whole_step(allele, 0, len(self.values) - 1, rng)
        return (allele + rng.randrange(1, len(self.values))) % len(self.values)

    def alleles(self) -> Iterator[int]:
        return iter(range(len(self.values)))

    def allele(self, value: Any) -> int:
        index = self.indices.get(token(value))
        if index is None:
            names = [choice for choice in self.values if isinstance(choice, str)]
            hint = did_you_mean(value, names) if isinstance(value, str) else ""
            raise InputError(f"{shown(value)} is not among the choices {shown(self.values)}.{hint}")
        return index

    def value(self, allele: int) -> Any:
        value = self.values[allele]
        return copy.deepcopy(value) if isinstance(value, list | dict) else value


class Interval(Gene):
    """This is a number between inclusive bounds, on a linear or a logarithmic scale."""

    ordered = True

    def __init__(self, low: float, high: float, log: bool = False) -> None:
        self.low, self.high, self.log = low, high, log
        self.fixed = low == high

    @property
    def domain(self) -> Hashable:
        return as_json([self.low, self.high, self.log])

    def scaled(self, allele: float) -> float:
        low, high, here = (math.log(x) if self.log else x for x in (self.low, self.high, allele))
        return (here - low) / (high - low) if high > low else 0.0

    def within(self, low: float, high: float) -> tuple[float, float] | None:
        """Return its least and greatest value within these bounds, if it has any."""
        low, high = max(low, self.low), min(high, self.high)
        return (low, high) if low <= high else None

    def _between(self, low: float, high: float, unit: float) -> float:
        if self.log:
            return math.exp(math.log(low) + unit * (math.log(high) - math.log(low)))
        return low + unit * (high - low)

    def _check(self, value: Any) -> None:
        if not (is_number(value) and self.low <= value <= self.high):
            raise InputError(f"{shown(value)} is not a number from {self.low} to {self.high}.")


class Integer(Interval):
    low: int
    high: int

    def at(self, unit: float) -> int:
        # Half a step beyond each bound gives the bounds their fair share.
        nearest = round(self._between(self.low - 0.5, self.high + 0.5, unit))
        return min(max(nearest, self.low), self.high)

    def step(self, allele: int, rng: random.Random) -> int:
        return self._whole_step(allele, self.low, self.high, rng)

    def alleles(self) -> Iterator[int]:
        return iter(range(self.low, self.high + 1))

    def within(self, low: float, high: float) -> tuple[float, float] | None:
        span = super().within(low, high)
        return span and super().within(math.ceil(span[0]), math.floor(span[1]))

    def allele(self, value: Any) -> int:
        self._check(value)
        if value != int(value):
            raise InputError(f"{value} is not a whole number, as both bounds are.")
        return int(value)


class Stepped(Interval):
    """This gene takes `low`, `low + step` and so on, exactly: three steps of 0.1 are 0.3."""

    def __init__(self, low: float, high: float, step: float, log: bool = False) -> None:
        self._kind = int if all(isinstance(n, int) for n in (low, high, step)) else float
        self._first, self._gap = Fraction(str(low)), Fraction(str(step))
        self._slack = Fraction(_ROUNDING * max(abs(low), abs(high))) / self._gap
        self._last = math.floor(self._steps_to(high) + self._slack)
        self.gap = step
        super().__init__(self._nth(0), self._nth(self._last), log)

    @property
    def domain(self) -> Hashable:
        return as_json([self.low, self.high, self.log, self.gap])

    def at(self, unit: float) -> float:
        # Half a step beyond each bound gives the bounds their fair share.
        below = min(self.gap, self.low) if self.log else self.gap
        point = self._between(self.low - below / 2, self.high + self.gap / 2, unit)
        return self._nth(min(max(round((point - self.low) / self.gap), 0), self._last))

    def step(self, allele: float, rng: random.Random) -> float:
        moved = self.at(self._unit_near(allele, rng))
        if moved != allele:
            return moved
        here = round(self._steps_to(allele))
        return self._nth(rng.choice([n for n in (here - 1, here + 1) if 0 <= n <= self._last]))

    def alleles(self) -> Iterator[float]:
        return map(self._nth, range(self._last + 1))

    def allele(self, value: Any) -> float:
        if is_number(value):
            steps = self._steps_to(value)
            nearest = round(steps)
            if 0 <= nearest <= self._last and abs(steps - nearest) <= self._slack:
                return self._nth(nearest)
        raise InputError(
            f"{shown(value)} is not a number from {self.low} to {self.high} in steps of {self.gap}."
        )

    def within(self, low: float, high: float) -> tuple[float, float] | None:
        if (span := super().within(low, high)) is None:
            return None
        first = math.ceil(self._steps_to(span[0]) - self._slack)
        last = math.floor(self._steps_to(span[1]) + self._slack)
        return (self._nth(first), self._nth(last)) if first <= last else None

    def _nth(self, steps: int) -> float:
        return self._kind(self._first + steps * self._gap)

    def _steps_to(self, value: float) -> Fraction:
        return (Fraction(str(value)) - self._first) / self._gap


class Real(Interval):
    def at(self, unit: float) -> float:
        return min(max(self._between(self.low, self.high, unit), self.low), self.high)

    def step(self, allele: float, rng: random.Random) -> float:
        return self.at(self._unit_near(allele, rng))

    def alleles(self) -> Iterator[float]:
        """Yield ever finer halvings of the range, until floating point has no more to give."""
        seen: set[float] = set()
        for halvings in itertools.count():
            before = len(seen)
            for index in range(2**halvings + 1):
                if (value := self.at(index / 2**halvings)) not in seen:
                    seen.add(value)
                    yield value
            if len(seen) == before:
                return

    def allele(self, value: Any) -> float:
        self._check(value)
        return float(value)


MOST_ONE_HOT = 200
"""Past this many choices, a column for each would cost surrogates memory and time by the square."""
_PRIME, _BLOCKS = 23, 8
"""Three digits in this base number 12,167 choices, which is more than a gene may have."""


class Encoding:
    """An unordered gene is one-hot, or all zero while inactive. An ordered one lies in [0, 1].

    An ordered gene that may be inactive has a second column that says whether it is active, and
    stands at a half while it is not. A gene with very many choices has a code of fixed width.
    """

    def __init__(self, genes: Sequence[Gene], optional: Sequence[bool]) -> None:
        flagged = [gene.ordered and maybe for gene, maybe in zip(genes, optional, strict=True)]
        widths = [_width(gene) + flag for gene, flag in zip(genes, flagged, strict=True)]
        *starts, self.width = itertools.accumulate(widths, initial=0)
        self.starts = starts
        """Each gene begins at this column."""
        coded = list(map(_is_coded, genes))
        self._columns = list(zip(genes, starts, flagged, coded, strict=True))

    def rows(self, genomes: Sequence[Sequence[Any]]) -> np.ndarray:
        rows = np.zeros((len(genomes), self.width))
        for row, genome in zip(rows, genomes, strict=True):
            for (gene, start, flagged, coded), allele in zip(self._columns, genome, strict=True):
                if gene.ordered:
                    row[start] = 0.5 if allele is None else gene.scaled(allele)
                    if flagged:
                        row[start + 1] = allele is not None
                elif allele is not None and coded:
                    row[start + _code(allele)] = 1 / _BLOCKS
                elif allele is not None:
                    row[start + allele] = 1
        return rows


def _is_coded(gene: Gene) -> bool:
    return isinstance(gene, Choice) and not gene.ordered and len(gene.values) > MOST_ONE_HOT


def _width(gene: Gene) -> int:
    if gene.ordered:
        return 1
    assert isinstance(gene, Choice)
    return _PRIME * _BLOCKS if _is_coded(gene) else len(gene.values)


def _code(choice: int) -> np.ndarray:
    """Return a choice's column in each block, by a Reed-Solomon code.

    The choice's digits are a quadratic, and two of those agree at two points at most. So any two
    choices are 1.5 to 2 apart, where one-hot ones are 2.
    """
    a, b, c = choice // _PRIME**2, choice // _PRIME % _PRIME, choice % _PRIME
    blocks = np.arange(_BLOCKS)
    return np.asarray(blocks * _PRIME + (a * blocks**2 + b * blocks + c) % _PRIME)

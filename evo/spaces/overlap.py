"""Configs from elsewhere in the terms of a space, as far as they overlap it."""

import bisect
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from evaluators.errors import InputError
from evaluators.tables.columns import canonical
from evo.spaces.builtin.family import Family
from evo.spaces.genes import Choice, Gene, Genome, Integer, Interval
from evo.spaces.genes.geneset import ARCH, GeneSet, item_name
from evo.spaces.genes.kinds import Encoding, is_number, token

FURTHEST = 1.0
"""A value counts as at most this many ranges beyond a bound."""


class Overlap:
    """This reads configs from another search, whose alleles may be None or out of range.

    Names match whatever their case, as those of a table's columns do.
    """

    def __init__(self, family: Family[Any] | None, own: GeneSet) -> None:
        self._family = family
        self._split = 0 if family is None else len(family.genes)
        self._genes = [*(family.genes if family else ()), *own.genes]
        self._encoding = Encoding(self._genes, [*[False] * self._split, *own.optional])
        self._places: dict[str, list[int]] = {}
        """This gives each gene's place in a genome, or those of a list's items."""
        places = {name: place for place, name in enumerate(own.names, self._split)}
        self._lists = {name for name in places if item_name(name, 0) in places}
        for name in own.names:
            items: list[int] = []
            while (item := item_name(name, len(items))) in places:
                items.append(places.pop(item))
            if name in places:
                self._places[name] = items or [places[name]]
        self._spellings = {canonical(name): name for name in self._places}

    @property
    def names(self) -> list[str]:
        return [*[ARCH] * (self._family is not None), *self._places]

    def genome(self, config: Mapping[str, Any]) -> Genome:
        genome: Genome = [None] * len(self._genes)
        if self._family is not None and ARCH in config:
            with suppress(InputError):  # it is of another space
                genome[: self._split] = self._family.genome(self._family.read(config[ARCH]))
        for given, value in config.items():
            name = given if given in self._places else self._spellings.get(canonical(given), "")
            places = self._places.get(name, [])
            is_list = name in self._lists and isinstance(value, list)
            for place, item in zip(
                places, value if is_list else [value] * len(places), strict=False
            ):
                genome[place] = loose_allele(self._genes[place], item)
        return genome

    def shares_with(self, configs: Iterable[Mapping[str, Any]]) -> bool:
        return any(says_anything(self.genome(config)) for config in configs)

    def encode(self, genomes: Sequence[Genome]) -> tuple[np.ndarray, np.ndarray]:
        """Return rows as `Space.encode` does, and a mask of the columns that any genome gives."""
        spoken = [any(g[place] is not None for g in genomes) for place in range(len(self._genes))]
        widths = np.diff([*self._encoding.starts, self._encoding.width])
        rows = self._encoding.rows(genomes).clip(-FURTHEST, 1 + FURTHEST)
        return rows, np.repeat(spoken, widths)

    def nearest(self, genome: Genome, otherwise: Genome) -> Genome:
        """Return the nearest true alleles, with those of `otherwise` where the genome has none."""
        return [
            other if allele is None else _nearest_allele(gene, allele)
            for gene, allele, other in zip(self._genes, genome, otherwise, strict=True)
        ]


def says_anything(genome: Genome) -> bool:
    return any(allele is not None for allele in genome)


def nearest_allele(gene: Gene, value: Any) -> Any:
    """Return the gene's own allele that is nearest to a value, or None if none is near."""
    allele = loose_allele(gene, value)
    return None if allele is None else _nearest_allele(gene, allele)


def loose_allele(gene: Gene, value: Any) -> Any:
    """Return where a value lies for a surrogate: maybe out of range, or None if nowhere."""
    if isinstance(gene, Choice) and token(value) in gene.indices:
        return gene.allele(value)
    if isinstance(gene, Choice) and not gene.ordered:  # in a CSV file, mixed choices are all text
        spellings = {_ungrouped(choice): at for at, choice in enumerate(gene.values)}
        spellings |= {str(choice): at for at, choice in enumerate(gene.values)}
        return spellings.get(str(value))
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if not (is_number(value) and math.isfinite(value)):
        return None
    if isinstance(gene, Choice):
        # Its neighbours alone, as a table's gene may have a million values.
        above = bisect.bisect(gene.values, value)
        around = range(max(above - 1, 0), min(above + 1, len(gene.values)))
        return float(np.interp(value, [gene.values[at] for at in around], around))
    assert isinstance(gene, Interval)
    return gene.low if gene.log and value <= 0 else value


def _ungrouped(choice: Any) -> str:
    """A choice such as "128,256" is read from a CSV file as a number with a thousands separator."""
    return re.sub(r"[,'\u2019\s]", "", str(choice))


def _nearest_allele(gene: Gene, allele: Any) -> Any:
    if not isinstance(gene, Interval):
        return round(allele)
    within = min(max(allele, gene.low), gene.high)
    try:
        return gene.allele(round(within) if isinstance(gene, Integer) else within)
    except InputError:  # between two steps
        return gene.at(gene.scaled(within))

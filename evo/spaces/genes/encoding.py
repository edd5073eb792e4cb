"""Genomes as rows of numbers, for surrogates. L1 between two rows is the genes' distance."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from evo.spaces.genes.kinds import Choice, Gene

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
        """Each gene's first column."""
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
    """A column in each block, by a Reed-Solomon code.

    The choice's digits are a quadratic, and two of those agree at two points at most. So any two
    choices are 1.5 to 2 apart, where one-hot ones are 2.
    """
    a, b, c = choice // _PRIME**2, choice // _PRIME % _PRIME, choice % _PRIME
    blocks = np.arange(_BLOCKS)
    return np.asarray(blocks * _PRIME + (a * blocks**2 + b * blocks + c) % _PRIME)

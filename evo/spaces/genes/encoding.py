"""Genomes as rows of numbers, for surrogates. L1 between two rows is the genes' distance."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from evo.spaces.genes.kinds import Gene


class Encoding:
    """An unordered gene is one-hot, or all zero while inactive. An ordered one lies in [0, 1].

    An ordered gene that may be inactive has a second column that says whether it is active, and
    stands at a half while it is not.
    """

    def __init__(self, genes: Sequence[Gene], optional: Sequence[bool]) -> None:
        flagged = [gene.ordered and maybe for gene, maybe in zip(genes, optional, strict=True)]
        widths = [gene.width + flag for gene, flag in zip(genes, flagged, strict=True)]
        *starts, self.width = itertools.accumulate(widths, initial=0)
        self._columns = list(zip(genes, starts, flagged, strict=True))

    def rows(self, genomes: Sequence[Sequence[Any]]) -> np.ndarray:
        rows = np.zeros((len(genomes), self.width))
        for row, genome in zip(rows, genomes, strict=True):
            for (gene, start, flagged), allele in zip(self._columns, genome, strict=True):
                if gene.ordered:
                    row[start] = 0.5 if allele is None else gene.scaled(allele)
                    if flagged:
                        row[start + 1] = allele is not None
                elif allele is not None:
                    row[start + allele] = 1
        return rows

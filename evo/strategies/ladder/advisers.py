"""What was known before the search began: earlier searches, and the user's beliefs."""

import functools
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evo.core.earlier_search import EarlierSearch
from evo.spaces.overlap import says_anything
from evo.strategies.base import Problem
from evo.strategies.breeding import Proposal
from evo.strategies.ladder import tuning
from fidelity.chain import priors
from fidelity.chain.precedents import Precedent
from fidelity.chain.trust import Panel

_REFERENCE = 64

_Scorer = Callable[[np.ndarray], np.ndarray]


class Advisers:
    """Each scores any candidate by its genes, and has some favourites. They never change.

    Genes come as the encoder gives them: the space's rows over `gene_unit`.
    """

    def __init__(self, problem: Problem, gene_unit: float) -> None:
        self._problem, self._space, self._unit = problem, problem.space, gene_unit
        self._sources = [s for s in problem.sources if self._space.overlap.shares_with(s.configs)]
        self._beliefs = {
            name: belief
            for name, belief in problem.beliefs.items()
            if self._space.overlap.shares_with([belief])
        }
        self.names = [*(source.name for source in self._sources), *self._beliefs]
        self.panels = [
            Panel(len(self._sources), priors.SOURCES),
            Panel(len(self._beliefs), priors.BELIEFS),
        ]

    def scores(self, genes: np.ndarray) -> np.ndarray:
        """A column for each of `names`. Higher is better."""
        scorers: list[_Scorer] = [*self._precedents, *self._nearness]
        columns = [score(genes) for score in scorers]
        return np.reshape(columns, (len(self.names), len(genes))).T

    @functools.cached_property
    def favourites(self) -> list[Proposal]:
        """Each adviser's first, then each one's second, and so on. Open genes are drawn."""
        space, rng = self._space, random.Random(f"{self._problem.seed}/favourites")
        lists: list[Sequence[Mapping[str, Any]]] = [
            *([belief] * tuning.FAVOURITES for belief in self._beliefs.values()),
            *(source.configs for source in self._sources),
        ]
        readable = (filter(says_anything, map(space.overlap.genome, configs)) for configs in lists)
        found: dict[str, Proposal] = {}
        for turn in itertools.islice(itertools.zip_longest(*readable), tuning.FAVOURITES):
            for genome in filter(None, turn):
                whole = space.overlap.nearest(genome, space.genome(space.sample(rng)))
                if (config := space.placer(found, rng)(whole)) is not None:
                    found.setdefault(space.identity(config), Proposal.of(config, space))
        return list(found.values())

    @functools.cached_property
    def _precedents(self) -> list[Precedent]:
        """They are slow to make, so the first fit does that, off the scheduler."""
        return list(map(self._precedent, self._sources))

    @functools.cached_property
    def _nearness(self) -> list[_Scorer]:
        return list(map(self._nearness_to, self._beliefs.values()))

    def _precedent(self, source: EarlierSearch) -> Precedent:
        genomes = list(map(self._space.overlap.genome, source.configs))
        kept = [at for at, genome in enumerate(genomes) if says_anything(genome)]
        rows, shared = self._space.overlap.encode([genomes[at] for at in kept])
        return Precedent(rows / self._unit, np.take(source.merits, kept), shared)

    def _nearness_to(self, belief: Mapping[str, Any]) -> _Scorer:
        """As a standard score among random candidates."""
        space, rng = self._space, random.Random(self._problem.seed)
        (point,), believed = space.overlap.encode([space.overlap.genome(belief)])

        def distances(rows: np.ndarray) -> np.ndarray:
            return np.asarray(np.linalg.norm((rows - point)[:, believed], axis=1))

        usual = distances(space.encode([space.sample(rng) for _ in range(_REFERENCE)]))
        middle, spread = usual.mean(), usual.std() or 1.0
        return lambda genes: (middle - distances(genes * self._unit)) / spread

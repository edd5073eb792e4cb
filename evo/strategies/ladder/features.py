"""What the models know of a candidate: its genes, its graph, its proxies and the advice on it."""

import functools
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evo.core.candidate import Candidate
from evo.core.history import EarlierSearch
from evo.spaces.overlap import says_anything
from evo.strategies.base import Problem
from evo.strategies.breeding import Proposal
from evo.strategies.ladder.config import LadderConfig
from evo.strategies.ladder.evidence import Evidence
from fidelity.chain import priors
from fidelity.chain.links import Rows
from fidelity.chain.regression import Points, mean_distance, plain_kernel
from fidelity.chain.side_models import EarlierSearchModel
from fidelity.chain.trust import Panel
from fidelity.gp import GaussianProcess
from fidelity.scores import normal_scores

MOST_CACHED = 4000

_Scorer = Callable[[np.ndarray], np.ndarray]


class Advisers:
    """Each adviser scores any candidate by its genes, and has some favourites. They never change.

    Genes come as the encoder gives them: the space's rows over `gene_unit`.
    """

    def __init__(self, problem: Problem, config: LadderConfig, gene_unit: float) -> None:
        self._config = config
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
        """Return a column of scores for each of `names`. Higher is better."""
        scorers: list[_Scorer] = [*self._source_models, *self._nearness]
        columns = [score(genes) for score in scorers]
        return np.reshape(columns, (len(self.names), len(genes))).T

    @functools.cached_property
    def favourites(self) -> list[Proposal]:
        """Return each adviser's first choice, then each one's second, and so on.

        Open genes are drawn.
        """
        space, rng = self._space, random.Random(f"{self._problem.seed}/favourites")
        lists: list[Sequence[Mapping[str, Any]]] = [
            *([belief] * self._config.elite for belief in self._beliefs.values()),
            *(source.configs for source in self._sources),
        ]
        readable = (filter(says_anything, map(space.overlap.genome, configs)) for configs in lists)
        found: dict[str, Proposal] = {}
        for turn in itertools.islice(itertools.zip_longest(*readable), self._config.elite):
            for genome in filter(None, turn):
                whole = space.overlap.nearest(genome, space.genome(space.sample(rng)))
                if (placed := space.placer(found, rng)(whole)) is not None:
                    found.setdefault(space.identity(placed), Proposal.of(placed, space))
        return list(found.values())

    @functools.cached_property
    def _source_models(self) -> list[EarlierSearchModel]:
        """Model the earlier searches. That is slow, so the first fit does it, off the scheduler."""
        return list(map(self._model_of, self._sources))

    @functools.cached_property
    def _nearness(self) -> list[_Scorer]:
        return list(map(self._nearness_to, self._beliefs.values()))

    def _model_of(self, source: EarlierSearch) -> EarlierSearchModel:
        genomes = list(map(self._space.overlap.genome, source.configs))
        kept = [at for at, genome in enumerate(genomes) if says_anything(genome)]
        rows, shared = self._space.overlap.encode([genomes[at] for at in kept])
        return EarlierSearchModel(rows / self._unit, np.take(source.merits, kept), shared)

    def _nearness_to(self, belief: Mapping[str, Any]) -> _Scorer:
        """Return a scorer of nearness to a belief, as a standard score among random candidates."""
        space, rng = self._space, random.Random(self._problem.seed)
        (point,), believed = space.overlap.encode([space.overlap.genome(belief)])

        def distances(rows: np.ndarray) -> np.ndarray:
            return np.asarray(np.linalg.norm((rows - point)[:, believed], axis=1))

        usual = distances(space.encode([space.sample(rng) for _ in range(self._config.sample)]))
        middle, spread = usual.mean(), usual.std() or 1.0
        return lambda genes: (middle - distances(genes * self._unit)) / spread


class Encoder:
    """This encodes genes and graphs, each scaled so that random pairs are 1 apart on average."""

    def __init__(self, problem: Problem, config: LadderConfig) -> None:
        self._space = space = problem.space
        self.config = config
        self._graphs = config.uses_graphs and space.has_graph
        self._cache: dict[str, np.ndarray] = {}
        rng = random.Random(problem.seed)
        genes, graph = self._raw([space.sample(rng) for _ in range(config.sample)])
        self.genes = genes.shape[1]
        self.gene_unit = np.sqrt(2 * genes.var(axis=0, ddof=1).sum()) or 1.0
        self._graph_unit = mean_distance(graph) or 1.0
        self._width = self.genes + graph.shape[1]

    def __call__(self, candidates: Sequence[Candidate | Proposal]) -> Points:
        if len(self._cache) > MOST_CACHED:
            self._cache = {c.key: self._cache[c.key] for c in candidates if c.key in self._cache}
        if new := [c for c in candidates if c.key not in self._cache]:
            genes, graph = self._raw([c.config for c in new])
            rows = np.hstack([genes / self.gene_unit, graph / self._graph_unit])
            self._cache.update((c.key, row.copy()) for c, row in zip(new, rows, strict=True))
        rows = np.array([self._cache[c.key] for c in candidates]).reshape(-1, self._width)
        return Points(rows[:, : self.genes], rows[:, self.genes :])

    def _raw(self, configs: Sequence[dict[str, object]]) -> tuple[np.ndarray, np.ndarray]:
        genes = self._space.encode(configs)
        return genes, self._space.graph_features(configs) if self._graphs else genes[:, :0]


class Features:
    """These are the rows of one fit.

    Whoever has no proxies yet is given those that its genes suggest.
    """

    def __init__(self, encoder: Encoder, advisers: Advisers, evidence: Evidence) -> None:
        self.encoder, self.advisers = encoder, advisers
        self._proxies = len(evidence.proxy_names)
        points = encoder(evidence.candidates)
        traced = evidence.traced if encoder.config.uses_graphs else evidence.traced[:, :0]
        scores = normal_scores(np.hstack([evidence.proxies, traced]), missing=np.nan)
        self._scores = scores.shape[1]
        scored = np.flatnonzero(np.isfinite(scores).any(axis=1))
        scored = scored[:: len(scored) // encoder.config.fit_rows + 1]
        self._guides, self._kernel = points[scored], plain_kernel(points)
        targets = np.nan_to_num(scores[scored])
        likeness = self._likeness(self._guides)
        process = GaussianProcess(likeness, priors.UPPER_NOISE, np.zeros(len(scored)))
        self._guess = process.solve(targets)
        self._traced_unit = mean_distance(targets[:, self._proxies :]) or 1.0
        self.known = self._rows(points, scores, evidence.values)

    def of(self, proposals: Sequence[Proposal]) -> Rows:
        return self.untrained(self.encoder(proposals))

    def untrained(self, points: Points) -> Rows:
        widths = self._scores, self.known.values.shape[1]
        return self._rows(points, *(np.full((len(points), width), np.nan) for width in widths))

    def _rows(self, points: Points, scores: np.ndarray, values: np.ndarray) -> Rows:
        if (lacking := np.isnan(scores).any(axis=1)).any():
            guesses = np.clip(self._likeness(points[lacking]) @ self._guess, -3, 3)
            scores[lacking] = np.where(np.isnan(scores[lacking]), guesses, scores[lacking])
        scores, traced = np.hsplit(scores, [self._proxies])
        graph = np.hstack([points.graph, traced / self._traced_unit])
        unit = np.sqrt(2 * max(scores.shape[1], 1))
        columns = np.hstack([points.columns, scores / unit])
        advice = np.hstack([scores, self.advisers.scores(points.columns)])
        return Rows(Points(columns, graph), advice, values)

    def _likeness(self, points: Points) -> np.ndarray:
        linear = 1 + points.columns @ self._guides.columns.T
        return np.asarray(linear + self._kernel(points, self._guides))

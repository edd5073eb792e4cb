"""Candidates as the arrays that the chain takes."""

import random
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist

from evo.core.candidate import Candidate
from evo.spaces import Space
from evo.strategies.breeding import Proposal
from evo.strategies.ladder.advisers import Advisers
from evo.strategies.ladder.evidence import Evidence
from fidelity.chain.kernel import Points
from fidelity.chain.links import Rows
from fidelity.chain.regression import plain_kernel
from fidelity.gp import GaussianProcess
from fidelity.scores import normal_scores

REFERENCE = 64
MOST_CACHED = 4000
MOST_GUIDES = 150
GUESS_NOISE = 0.1


class Encoder:
    """Genes and graphs, each scaled so that random pairs of candidates are 1 apart on average."""

    def __init__(self, space: Space, seed: int, graphs: bool) -> None:
        self._space = space
        self.wants_graphs = graphs
        self._graphs = graphs and space.has_graph
        self._cache: dict[str, np.ndarray] = {}
        rng = random.Random(seed)
        genes, graph = self._raw([space.sample(rng) for _ in range(REFERENCE)])
        self.genes = genes.shape[1]
        self.gene_unit = np.sqrt(pdist(genes, "sqeuclidean").mean()) or 1.0
        self._graph_unit = pdist(graph, "cityblock").mean() or 1.0
        self._ordered = np.array([len(set(column)) > 2 for column in genes.T], dtype=bool)
        offsets = self._offsets(genes)
        self._usual_offset, self._offset_unit = offsets.mean(), offsets.std() or 1.0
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

    def centrality(self, points: Points) -> np.ndarray:
        """How near the ordered genes lie to the middle of their ranges, as a standard score."""
        offsets = self._offsets(points.columns * self.gene_unit)
        return np.asarray((self._usual_offset - offsets) / self._offset_unit)

    def _offsets(self, genes: np.ndarray) -> np.ndarray:
        return np.asarray(((genes[:, self._ordered] - 0.5) ** 2).sum(axis=1))

    def _raw(self, configs: Sequence[dict[str, object]]) -> tuple[np.ndarray, np.ndarray]:
        genes = self._space.encode(configs)
        return genes, self._space.graph_features(configs) if self._graphs else genes[:, :0]


class Features:
    """The rows of one fit. Whoever has no proxies yet is given those that its genes suggest."""

    def __init__(self, encoder: Encoder, advisers: Advisers, evidence: Evidence) -> None:
        self.encoder, self.advisers = encoder, advisers
        self._proxies = len(evidence.proxy_names)
        points = encoder(evidence.candidates)
        traced = evidence.traced if encoder.wants_graphs else evidence.traced[:, :0]
        scores = normal_scores(np.hstack([evidence.proxies, traced]), missing=np.nan)
        self._scores = scores.shape[1]
        scored = np.flatnonzero(np.isfinite(scores).any(axis=1))
        scored = scored[:: len(scored) // MOST_GUIDES + 1]
        self._guides, self._kernel = points[scored], plain_kernel(points)
        targets = np.nan_to_num(scores[scored])
        process = GaussianProcess(self._likeness(self._guides), GUESS_NOISE, np.zeros(len(scored)))
        self._guess = process.solve(targets)
        apart = pdist(targets[:, self._proxies :], "cityblock")
        self._traced_unit = apart.mean() if apart.any() else 1.0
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
        return Rows(Points(columns, graph), advice, values, self.encoder.centrality(points))

    def _likeness(self, points: Points) -> np.ndarray:
        linear = 1 + points.columns @ self._guides.columns.T
        return np.asarray(linear + self._kernel(points, self._guides))

"""The models of one fit: their features, which rungs they trust, and what they predict."""

import functools
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import pdist

from evo.core.candidate import Candidate
from evo.core.history import EarlierSearch
from evo.spaces import Space
from evo.spaces.overlap import says_anything
from evo.strategies.base import Json, Problem
from evo.strategies.breeding import Proposal
from evo.strategies.ladder import config
from evo.strategies.ladder.evidence import Evidence, TreeTask
from evo.strategies.ladder.forecast import FitRequest, TreeWeight, TunedKernel
from fidelity.chain import priors
from fidelity.chain.links import Chain, LinkParameters, Rows
from fidelity.chain.projection import agreement, foresees_better, leaders_turn_back, projected
from fidelity.chain.regression import Kernel, Points, plain_kernel
from fidelity.chain.side_models import CostModel, EarlierSearchModel, ViabilityModel, earned_weight
from fidelity.chain.trust import Panel, Trust
from fidelity.gp import GaussianProcess
from fidelity.scores import normal_scores, rank_correlation

_REFERENCE = 64

_Scorer = Callable[[np.ndarray], np.ndarray]


class Advisers:
    """Each adviser scores any candidate by its genes, and has some favourites. They never change.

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
            *([belief] * config.FAVOURITES for belief in self._beliefs.values()),
            *(source.configs for source in self._sources),
        ]
        readable = (filter(says_anything, map(space.overlap.genome, configs)) for configs in lists)
        found: dict[str, Proposal] = {}
        for turn in itertools.islice(itertools.zip_longest(*readable), config.FAVOURITES):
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

        usual = distances(space.encode([space.sample(rng) for _ in range(_REFERENCE)]))
        middle, spread = usual.mean(), usual.std() or 1.0
        return lambda genes: (middle - distances(genes * self._unit)) / spread


REFERENCE = 64
MOST_CACHED = 4000
MOST_GUIDES = 150
GUESS_NOISE = 0.1


class Encoder:
    """This encodes genes and graphs, each scaled so that random pairs are 1 apart on average."""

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
        """Return how near the ordered genes lie to their ranges' middles, as a standard score."""
        offsets = self._offsets(points.columns * self.gene_unit)
        return np.asarray((self._usual_offset - offsets) / self._offset_unit)

    def _offsets(self, genes: np.ndarray) -> np.ndarray:
        return np.asarray(((genes[:, self._ordered] - 0.5) ** 2).sum(axis=1))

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


@dataclass(frozen=True)
class RungAssessment:
    values: np.ndarray
    """This is what the chain learns from: the evidence's values, or their projections."""
    turning: bool
    """This says whether early leaders turn back, so that a curve counts by where it is heading."""
    floor: int
    """This is the first rung at which stopping pays. Those below it mislead, or are too short."""


def assess_rungs(
    evidence: Evidence, rungs: tuple[int, ...], costs: np.ndarray, was_turning: bool, lowest: int
) -> RungAssessment:
    """Find the first useful rung, at least `lowest`. `costs` are from scratch to each rung."""
    values, turning = evidence.values, False
    if leaders_turn_back(values, evidence.falling):
        ahead = projected(values, evidence.slopes, rungs)
        # Once projections choose who climbs, the climbers are no fair test of them.
        if turning := was_turning or foresees_better(ahead, values):
            values = ahead
    # Where curves turn, the first rung has seen too little of them to say which will last.
    floor = max(int(turning and len(rungs) > 2), lowest)
    while floor < len(rungs) - 1 and _misleads(evidence, values, floor, costs):
        floor += 1
    return RungAssessment(values, bool(turning), floor)


def _misleads(evidence: Evidence, values: np.ndarray, level: int, costs: np.ndarray) -> bool:
    """The cheaper a rung is beside the next, the less it needs to agree with it to be of use.

    Only an audit sees those whom a rung would have held back. Without one, it takes far more.
    """
    here, above = values[:, level], values[:, level + 1]
    thrift = np.sqrt(costs[level] / costs[level + 1])
    if level == 0 and evidence.unselected is not None:
        above = np.where(evidence.unselected, above, np.nan)
        least = min(config.AUDITED_AGREEMENT * thrift, config.FIRST_AGREEMENT)
        return agreement(here, above, config.FIRST_AGREEMENT) < least
    return bool(agreement(here, above, config.LATER_AGREEMENT) < config.LEAST_AGREEMENT * thrift)


@dataclass(frozen=True)
class Prediction:
    """Scores are on the scale of the highest rung with results: about 0 ± 1, higher is better."""

    means: np.ndarray
    variances: np.ndarray
    chances: np.ndarray
    """These are the chances of neither failing nor breaking a constraint."""
    prices: np.ndarray
    """These are the prices of a full training, divided by the usual one."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.means[rows], self.variances[rows], self.chances[rows], self.prices[rows]
        )

    @property
    def worth(self) -> np.ndarray:
        return np.asarray(self.means + config.CAUTION * np.log(self.chances + 1e-12))

    @property
    def promise(self) -> np.ndarray:
        """Return the worth, less a penalty where the uncertainty is expensive to resolve."""
        excess = np.maximum(np.log(self.prices / config.DEAR), 0)
        return np.asarray(self.worth - config.THRIFT * excess * np.sqrt(self.variances))

    def bounds(self, optimism: float) -> np.ndarray:
        bounds: np.ndarray = self.promise + optimism * np.sqrt(self.variances)
        return bounds


class Surrogate:
    """This is the chain, NGBoost where it has earned a place, and viability once something has gone
    wrong.

    LinkParameters a kernel is the slow part, so each is kept until its model's data has grown.
    """

    def __init__(
        self, problem: Problem, features: Features, evidence: Evidence, request: FitRequest
    ) -> None:
        self._features, self._evidence = features, evidence
        memory = request["memory"]
        self.prices = self._fit_prices()
        # A job's overheads count only against the clock.
        power = self.prices.power if self.prices and request["timed"] else 1
        self.costs = np.array(problem.rung_costs) ** power
        is_priced = np.sum(evidence.prices > 0) >= config.FEWEST_PRICED
        first = self.prices.usual * self.costs[0] if self.prices and is_priced else np.inf
        is_short = memory.get("hurried") or bool(first < config.SHORTEST_JOB)
        self.is_hurried = request["timed"] and is_short
        self.too_short = int(self.is_hurried and len(problem.rungs) > 2)
        """This many rungs are passed over only because their jobs are too short."""
        self.assessment = assessment = assess_rungs(
            evidence, problem.rungs, self.costs, memory.get("turning", False), self.too_short
        )
        self.known = replace(features.known, values=assessment.values)
        is_same = (memory.get("floor"), memory.get("turning")) == (
            assessment.floor,
            assessment.turning,
        )
        self._earlier = memory.get("kernels", {}) if is_same else {}
        self.kernels: dict[str, TunedKernel] = {}
        self.chain = self.fit_chain(self.known)
        self._viability = self._fit_viability()
        self.tree_weight = memory.get("trees")
        # The trees know only the first rung's values as they were reported.
        is_plain = not (assessment.floor or assessment.turning)
        if evidence.tree_task and evidence.training[0].size and is_plain and not self.is_hurried:
            self.tree_weight = self._admit_trees(evidence.tree_task)

    def predict(self, rows: Rows) -> Prediction:
        posterior, points, ones = self.chain.predict(rows), rows.points, np.ones(len(rows.points))
        chances = self._viability.chances(points) if self._viability else ones
        prices = self.prices.of_full_training(points) / self.prices.usual if self.prices else ones
        return Prediction(posterior.means, posterior.variances, chances, prices)

    def standing_of_advisers(self) -> Json:
        """Return each adviser's earned trust, and its rank correlation with the results."""
        if not self.chain.links:
            return {}
        earned, values = self.chain.earned(), self.known.values[:, self.chain.links[0].rung]
        return {
            name: {
                "trust": round(float(earned[at]), 3),
                "correlation": round(rank_correlation(self.known.advice[:, at], values), 3),
            }
            for at, name in enumerate(
                self._features.advisers.names, len(self._evidence.proxy_names)
            )
        }

    def fit_chain(self, known: Rows, prefix: str = "") -> Chain:
        """Fit a chain, whose kernels are kept under names with that prefix."""
        reached = self._evidence.counts.reached
        kept = [self.kept(f"{prefix}{level}", results) for level, results in enumerate(reached)]
        training = [
            rows[:0]
            if level < self.assessment.floor
            else rows[~np.isnan(known.values[rows, level])]
            for level, rows in enumerate(self._evidence.training)
        ]
        advisers, proxies = self._features.advisers, len(self._evidence.proxy_names)
        trust = Trust.at_first([Panel(proxies, priors.PROXIES), *advisers.panels])
        chain = Chain(known, training, kept, trust)
        for link in chain.links:
            self.keep(f"{prefix}{link.rung}", link.tuning, reached[link.rung])
        return chain

    def _fit_prices(self) -> CostModel | None:
        """Fit the cost model, unless nothing has been paid, or every epoch is charged alike."""
        evidence = self._evidence
        rows = evidence.tried[evidence.prices[evidence.tried] > 0][-config.MOST_PRICED :]
        shares, prices = evidence.shares[rows], evidence.prices[rows]
        if np.allclose(shares, prices):
            return None
        return CostModel(self._features.known.points[rows], shares, prices)

    def _fit_viability(self) -> ViabilityModel | None:
        rows, results = self._evidence.tried, self._evidence.counts.tried
        viable = self._evidence.viable[rows]
        if viable.all():
            return None
        points = self._features.known.points[rows]
        kept = self.kept("viability", results)
        viability = ViabilityModel(points, viable, kept.kernel if kept else None)
        self.keep("viability", LinkParameters(viability.regression.kernel), results)
        return viability

    def _admit_trees(self, tree_task: TreeTask) -> TreeWeight:
        link, evidence, weight = self.chain.links[0], self._evidence, tree_task.weight
        encode = self._features.encoder
        if weight is None:
            held_out = set(tree_task.held_out)
            unseen = np.array([evidence.candidates[r] in held_out for r in evidence.training[0]])
            weight = earned_weight(link, unseen, lambda: tree_task.sample.trees(encode))
        if weight:
            link.consult(tree_task.sample.trees(encode), weight)
        return TreeWeight(results=tree_task.sample.results, weight=weight)

    def kept(self, name: str, results: int) -> LinkParameters | None:
        if (tuned := self._earlier.get(name)) is None:
            return None
        kernel = Kernel(np.array(tuned["logs"]))
        due = min(
            config.RETUNE_GROWTH * tuned["results"] + 1, tuned["results"] + config.LONGEST_UNTUNED
        )
        if results >= due or not kernel.suits(self._features.known.points):
            return None
        self.kernels[name] = tuned
        return LinkParameters(kernel, tuned["scale"])

    def keep(self, name: str, found: LinkParameters, results: int) -> None:
        logs = found.kernel.logs.tolist()
        self.kernels.setdefault(name, TunedKernel(results=results, logs=logs, scale=found.scale))

"""New candidates for one fit: bred, moved onto the limits, ranked, and kept apart or refined."""

import random
from collections.abc import Sequence

import numpy as np

from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder.acquisition import Acquisition, best_first
from evo.strategies.ladder.limits import Limits
from evo.strategies.ladder.model import Prediction, Surrogate
from fidelity.chain.proposals import ascend, spaced


class Proposer:
    def __init__(
        self, surrogate: Surrogate, acquisition: Acquisition, breeder: Breeder, rng: random.Random
    ) -> None:
        self._surrogate, self._acquisition = surrogate, acquisition
        self._breeder, self._rng = breeder, rng
        self._space, self._config = surrogate.problem.space, surrogate.config
        self._evidence, self._features = surrogate.evidence, surrogate.features
        self._limits = Limits(surrogate, breeder, rng)

    def predict(self, proposals: Sequence[Proposal]) -> Prediction:
        return self._acquisition.predict(self._features.of(proposals), proposals)

    def brood(self) -> list[Proposal]:
        """Breed new candidates, and return them most promising first."""
        evidence, config, breeder, rng = self._evidence, self._config, self._breeder, self._rng
        surrogate = self._surrogate
        is_informed = surrogate.chain.links or evidence.proxy_names
        rows = self._acquisition.parents() if is_informed else ()
        parents = [evidence.candidates[row].config for row in rows]
        favourites = breeder.untaken(self._features.advisers.favourites)
        if len(evidence.tried) < config.elite:
            parents = [*(p.config for p in self._ranked(favourites)[: config.elite]), *parents]
        count = max(config.brood, surrogate.request["starts"] // 2)
        # Short runs are too rough a guide for the last decimals of real genes to matter.
        has_reals, is_short = bool(self._space.real_columns()), len(surrogate.stops) > 1
        bred = [
            *breeder.offspring(parents, count, rng),
            *breeder.mutants(parents[: config.elite], count, rng, 2, drift=has_reals and is_short),
            *(breeder.blended(parents, count, rng, config.blend) if config.blend else ()),
            *breeder.random(count, rng),
        ]
        ranked = self._ranked([*favourites, *self._limits.applied(bred)])
        if has_reals and surrogate.chain.links and not is_short:
            ranked = self._ranked([*ranked, *self._refined(ranked[: config.refined])])
        return self._spaced(ranked) if has_reals and is_short and config.gap else ranked

    def explorers(self) -> list[Proposal]:
        count = self._surrogate.request["explorers"]
        return self._limits.onto(self._breeder.random(count, self._rng))

    def even_allocation(self) -> list[Proposal]:
        best = self._acquisition.parents()[:1] if self._limits else ()
        return self._limits.even_allocation([self._evidence.candidates[row].config for row in best])

    def _ranked(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        proposals = list({proposal.identity: proposal for proposal in proposals}.values())
        return [proposals[row] for row in best_first(self.predict(proposals).bounds)]

    def _spaced(self, ranked: list[Proposal]) -> list[Proposal]:
        """Left alone, the model spends short runs on near copies of the first rung's leader.

        Those say nothing new, and if that leader is only a quick starter, nobody else is left
        to promote.
        """
        evidence, config, request = self._evidence, self._config, self._surrogate.request
        started = self._surrogate.known.points[np.r_[evidence.tried, evidence.starting]]
        crowd, genes = config.brood, len(self._space.genes)
        narrowing = (crowd / max(evidence.counts.tried, crowd)) ** 0.5
        bounds = self.predict(ranked).bounds
        rows = spaced(
            self._features.encoder(ranked).columns,
            bounds >= bounds.max(initial=-np.inf) - config.dearest_gap,
            started.columns[:, : self._features.encoder.genes],
            gap=config.gap * crowd ** (-1 / genes) * narrowing,
            count=max(2 * request["starts"], request["to_score"]),
        )
        return [ranked[row] for row in rows] or ranked

    def _refined(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Move real genes to where the model likes them best."""
        if not proposals:
            return []
        features, encoder = self._features, self._features.encoder
        columns = {p: encoder.genes + at for p, at in self._space.real_columns().items()}
        weights = self._surrogate.chain.links[0].regression.kernel.logs
        places = sorted(columns, key=lambda p: -weights[columns[p]])[: self._config.most_columns]
        moving, points = [columns[place] for place in places], encoder(proposals)

        def score(units: np.ndarray) -> np.ndarray:
            variants = points[np.repeat(np.arange(len(points)), units.shape[1])]
            variants.columns[:, moving] = units.reshape(-1, len(moving)) / encoder.gene_unit
            prediction = self._acquisition.predict(features.untrained(variants))
            return prediction.bounds.reshape(units.shape[:2])

        units = np.clip(points.columns[:, moving] * encoder.gene_unit, 0, 1)
        shifts = np.zeros((len(proposals), len(self._space.genes)))
        shifts[:, places] = ascend(score, units) - units
        return self._limits.within(self._breeder.shifted(proposals, shifts, self._rng))

"""The models of one fit, and what they predict."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Problem
from evo.strategies.breeding import Proposal
from evo.strategies.ladder.config import LadderConfig
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.features import Features
from evo.strategies.ladder.forecast import FitRequest, TunedKernel
from fidelity.chain import priors
from fidelity.chain.links import Chain, LinkParameters, Rows
from fidelity.chain.projection import foresees_better, leaders_turn_back, projected
from fidelity.chain.ranges import RungErrors
from fidelity.chain.regression import Kernel
from fidelity.chain.side_models import ConstantModel, CostModel, SizeScale, ViabilityModel
from fidelity.chain.trust import Panel, Trust
from fidelity.scores import rank_correlation

Subjects = Sequence[Candidate | Proposal]


@dataclass(frozen=True)
class Prediction:
    """Scores are on the scale of the highest rung with results: about 0 ± 1, higher is better."""

    means: np.ndarray
    variances: np.ndarray
    chances: np.ndarray
    """These are the chances of neither failing nor breaking a constraint."""
    prices: np.ndarray
    """These are the prices of a full training, divided by the usual one."""
    worth: np.ndarray
    """This is the mean, less a penalty for the chance of not being viable."""
    bounds: np.ndarray
    """These are the values of the acquisition function."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, part.name)[rows] for part in fields(self)))


class Surrogate:
    """This is the chain with its errors, and the models of prices and of failures.

    Tuning a kernel is the slow part, so each is kept until its model's data has grown.
    """

    def __init__(
        self,
        problem: Problem,
        config: LadderConfig,
        features: Features,
        evidence: Evidence,
        request: FitRequest,
    ) -> None:
        self.problem, self.config, self.request = problem, config, request
        self.features, self.evidence, self.known = features, evidence, features.known
        self.kernels: dict[str, TunedKernel] = {}
        self.is_turning = self._project_curves()
        self.chain = self.fit_chain(self.known)
        self.errors = RungErrors.of(self.chain, len(problem.rungs))
        self.prices = self._fit_prices()
        self._viability = self._fit_viability()
        self.costs = np.array(problem.rung_costs)
        """These are the costs from scratch to each rung. Overheads count only against the clock."""
        overhead = 0.0
        if self.prices and request["timed"]:
            self.costs **= self.prices.power
            overhead = config.stop_seconds / self.prices.usual
        stops = self.errors.stops(self.costs.tolist(), config.least_saving, overhead)
        self.stops = tuple(s for s in stops if s or not (self.is_turning and len(self.costs) > 2))
        """These are the rungs at which stopping pays."""
        finals = self.known.values[evidence.viable, -1]
        finals = finals[np.isfinite(finals)]
        self.best_score = float(self.chain.scores(finals).max(initial=-np.inf))
        """This is the score of the best feasible candidate that is fully trained."""

    def predict(self, rows: Rows) -> Prediction:
        posterior, points, ones = self.chain.predict(rows), rows.points, np.ones(len(rows.points))
        chances = self._viability.chances(points) if self._viability else ones
        prices = self.prices.of_full_training(points) / self.prices.usual if self.prices else ones
        config = self.config
        worth = posterior.means + config.caution * np.log(chances + 1e-12)
        # The cheap get no bonus, as they are often the poor ones.
        optimism = config.optimism * (1 - config.thrift * np.log(np.maximum(prices, 1)))
        bounds = worth + optimism * np.sqrt(posterior.variances)
        return Prediction(posterior.means, posterior.variances, chances, prices, worth, bounds)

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
            for at, name in enumerate(self.features.advisers.names, len(self.evidence.proxy_names))
        }

    def fit_chain(self, known: Rows, prefix: str = "") -> Chain:
        """Fit a chain, whose kernels are kept under names with that prefix."""
        evidence, reached = self.evidence, self.evidence.counts.reached
        prefix += "heading, " * self.is_turning
        kept = [self._kept(f"{prefix}{level}", results) for level, results in enumerate(reached)]
        training = [
            rows[~np.isnan(known.values[rows, level])]
            for level, rows in enumerate(evidence.training)
        ]
        proxies = Panel(len(evidence.proxy_names), priors.PROXIES)
        trust = Trust.at_first([proxies, *self.features.advisers.panels])
        chain = Chain(known, training, kept, trust)
        for link in chain.links:
            self._keep(f"{prefix}{link.rung}", link.tuning, reached[link.rung])
        return chain

    def fit_constant(self, name: str, values: np.ndarray) -> tuple[SizeScale, ConstantModel | None]:
        """Model something that training does not change, from its value in each row, or NaN."""
        rows = np.flatnonzero(np.isfinite(values))
        if not len(rows):
            return SizeScale(np.ones(1)), None
        scale, counts = SizeScale(values[rows]), self.evidence.counts
        rows = rows[:: len(rows) // self.config.fit_rows + 1]
        name, seen = f"{name}, steady", counts.scored + counts.tried
        kept = self._kept(name, seen)
        scores = scale.scores(values[rows])
        model = ConstantModel(self.known.points[rows], scores, kept.kernel if kept else None)
        self._keep(name, LinkParameters(model.regression.kernel), seen)
        return scale, model

    def _project_curves(self) -> bool:
        """Where early leaders turn back, count each curve by where it is heading, and say so."""
        values, evidence = self.known.values, self.evidence
        if not (self.config.projects_curves and leaders_turn_back(values, evidence.falling)):
            return False
        ahead = projected(values, evidence.slopes, self.problem.rungs)
        # Once projections choose who climbs, the climbers are no fair test of them.
        if not (self.request["memory"].get("turning") or foresees_better(ahead, values)):
            return False
        if ahead.shape[1] > 2:  # The first rung has seen too little to say which curves will last.
            ahead[:, 0] = np.nan
        self.known = replace(self.known, values=ahead)
        return True

    def _fit_prices(self) -> CostModel | None:
        """Fit the cost model, unless nothing has been paid, or every epoch is charged alike."""
        evidence = self.evidence
        rows = evidence.tried[evidence.prices[evidence.tried] > 0][-self.config.sample :]
        shares, prices = evidence.shares[rows], evidence.prices[rows]
        if np.allclose(shares, prices):
            return None
        return CostModel(self.known.points[rows], shares, prices)

    def _fit_viability(self) -> ViabilityModel | None:
        rows, results = self.evidence.tried, self.evidence.counts.tried
        viable = self.evidence.viable[rows]
        if viable.all():
            return None
        kept = self._kept("viability", results)
        viability = ViabilityModel(self.known.points[rows], viable, kept.kernel if kept else None)
        self._keep("viability", LinkParameters(viability.regression.kernel), results)
        return viability

    def _kept(self, name: str, results: int) -> LinkParameters | None:
        if (tuned := self.request["memory"].get("kernels", {}).get(name)) is None:
            return None
        kernel, config = Kernel(np.array(tuned["logs"])), self.config
        # Once twice a sample's results have come, most of the rows are new.
        growth = min(config.retune_growth * tuned["results"] + 1, 2 * config.fit_rows)
        if results >= tuned["results"] + growth or not kernel.suits(self.known.points):
            return None
        self.kernels[name] = tuned
        return LinkParameters(kernel, tuned["scale"])

    def _keep(self, name: str, found: LinkParameters, results: int) -> None:
        logs = found.kernel.logs.tolist()
        self.kernels.setdefault(name, TunedKernel(results=results, logs=logs, scale=found.scale))

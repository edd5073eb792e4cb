"""The models of one fit, and what they make of a candidate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evo.strategies.base import Json, Problem
from evo.strategies.ladder import tuning
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.features import Features
from evo.strategies.ladder.forecast import FitRequest, TreeWeight, TunedKernel
from evo.strategies.ladder.tree_schedule import TreeTask
from evo.strategies.ladder.verdict import judge
from fidelity.chain import priors
from fidelity.chain.kernel import Kernel
from fidelity.chain.links import Chain, Rows, Tuning
from fidelity.chain.prices import Prices
from fidelity.chain.trees import earned_weight
from fidelity.chain.trust import Panel, Trust
from fidelity.chain.viability import Viability
from fidelity.scores import rank_correlation


@dataclass(frozen=True)
class Appraisal:
    """Scores are on the scale of the highest rung with results: about 0 ± 1, higher is better."""

    means: np.ndarray
    variances: np.ndarray
    chances: np.ndarray
    """Of neither failing nor breaking a constraint."""
    prices: np.ndarray
    """Of a full training, over the usual one."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.means[rows], self.variances[rows], self.chances[rows], self.prices[rows]
        )

    @property
    def worth(self) -> np.ndarray:
        return np.asarray(self.means + tuning.CAUTION * np.log(self.chances + 1e-12))

    @property
    def promise(self) -> np.ndarray:
        """Its worth, but a doubt that is dear to settle is less of a reason to try."""
        excess = np.maximum(np.log(self.prices / tuning.DEAR), 0)
        return np.asarray(self.worth - tuning.THRIFT * excess * np.sqrt(self.variances))

    def bounds(self, optimism: float) -> np.ndarray:
        bounds: np.ndarray = self.promise + optimism * np.sqrt(self.variances)
        return bounds


class Surrogate:
    """The chain, NGBoost where it has earned a place, and viability once something has gone wrong.

    Tuning a kernel is the slow part, so each is kept until its model's data has grown.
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
        is_priced = np.sum(evidence.prices > 0) >= tuning.FEWEST_PRICED
        first = self.prices.usual * self.costs[0] if self.prices and is_priced else np.inf
        is_short = memory.get("hurried") or bool(first < tuning.SHORTEST_JOB)
        self.is_hurried = request["timed"] and is_short
        self.too_short = int(self.is_hurried and len(problem.rungs) > 2)
        """How many rungs are passed over for that alone."""
        self.verdict = verdict = judge(
            evidence, problem.rungs, self.costs, memory.get("turning", False), self.too_short
        )
        self.known = replace(features.known, values=verdict.values)
        is_same = (memory.get("floor"), memory.get("turning")) == (verdict.floor, verdict.turning)
        self._earlier = memory.get("kernels", {}) if is_same else {}
        self.kernels: dict[str, TunedKernel] = {}
        self.chain = self.fit_chain(self.known)
        self._viability = self._fit_viability()
        self.tree_weight = memory.get("trees")
        # The trees know only the first rung's values as they were reported.
        is_plain = not (verdict.floor or verdict.turning)
        if evidence.tree_task and evidence.training[0].size and is_plain and not self.is_hurried:
            self.tree_weight = self._admit_trees(evidence.tree_task)

    def appraise(self, rows: Rows) -> Appraisal:
        outlook, points, ones = self.chain.predict(rows), rows.points, np.ones(len(rows.points))
        chances = self._viability.chances(points) if self._viability else ones
        prices = self.prices.of_full_training(points) / self.prices.usual if self.prices else ones
        return Appraisal(outlook.means, outlook.variances, chances, prices)

    def standing_of_advisers(self) -> Json:
        """The trust that each has earned, and how it ranks the results of the fullest rung."""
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
        """Its kernels are kept under names with that prefix."""
        reached = self._evidence.counts.reached
        kept = [self.kept(f"{prefix}{level}", results) for level, results in enumerate(reached)]
        training = [
            rows[:0] if level < self.verdict.floor else rows[~np.isnan(known.values[rows, level])]
            for level, rows in enumerate(self._evidence.training)
        ]
        advisers, proxies = self._features.advisers, len(self._evidence.proxy_names)
        trust = Trust.at_first([Panel(proxies, priors.PROXIES), *advisers.panels])
        chain = Chain(known, training, kept, trust)
        for link in chain.links:
            self.keep(f"{prefix}{link.rung}", link.tuning, reached[link.rung])
        return chain

    def _fit_prices(self) -> Prices | None:
        """None while nothing has been paid, and where every epoch is charged alike."""
        evidence = self._evidence
        rows = evidence.tried[evidence.prices[evidence.tried] > 0][-tuning.MOST_PRICED :]
        shares, prices = evidence.shares[rows], evidence.prices[rows]
        if np.allclose(shares, prices):
            return None
        return Prices(self._features.known.points[rows], shares, prices)

    def _fit_viability(self) -> Viability | None:
        rows, results = self._evidence.tried, self._evidence.counts.tried
        viable = self._evidence.viable[rows]
        if viable.all():
            return None
        points = self._features.known.points[rows]
        kept = self.kept("viability", results)
        viability = Viability(points, viable, kept.kernel if kept else None)
        self.keep("viability", Tuning(viability.regression.kernel), results)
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

    def kept(self, name: str, results: int) -> Tuning | None:
        if (tuned := self._earlier.get(name)) is None:
            return None
        kernel = Kernel(np.array(tuned["logs"]))
        due = min(
            tuning.RETUNE_GROWTH * tuned["results"] + 1, tuned["results"] + tuning.LONGEST_UNTUNED
        )
        if results >= due or not kernel.suits(self._features.known.points):
            return None
        self.kernels[name] = tuned
        return Tuning(kernel, tuned["scale"])

    def keep(self, name: str, found: Tuning, results: int) -> None:
        logs = found.kernel.logs.tolist()
        self.kernels.setdefault(name, TunedKernel(results=results, logs=logs, scale=found.scale))

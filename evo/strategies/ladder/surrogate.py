"""The models of one fit, and what they make of a candidate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evo.strategies.ladder import tuning
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.features import Features
from evo.strategies.ladder.forecast import FitMemory, TreeWeight, TunedKernel
from evo.strategies.ladder.tree_schedule import TreeTask
from fidelity.chain.kernel import Kernel
from fidelity.chain.links import Chain, Rows
from fidelity.chain.trees import earned_weight
from fidelity.chain.viability import Viability


@dataclass(frozen=True)
class Appraisal:
    """Scores are on the scale of the highest rung with results: about 0 ± 1, higher is better."""

    means: np.ndarray
    variances: np.ndarray
    chances: np.ndarray
    """Of neither failing nor breaking a constraint."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.means[rows], self.variances[rows], self.chances[rows])

    @property
    def promise(self) -> np.ndarray:
        promise: np.ndarray = self.means + tuning.CAUTION * np.log(self.chances + 1e-12)
        return promise

    def bounds(self, optimism: float) -> np.ndarray:
        bounds: np.ndarray = self.promise + optimism * np.sqrt(self.variances)
        return bounds


class Surrogate:
    """The chain, NGBoost where it has earned a place, and viability once something has gone wrong.

    Tuning a kernel is the slow part, so each is kept until its model's data has grown.
    """

    def __init__(self, features: Features, evidence: Evidence, memory: FitMemory) -> None:
        self._features, self._evidence = features, evidence
        self._earlier = memory.get("kernels", {})
        self.kernels: dict[str, TunedKernel] = {}
        self.chain = self._fit_chain()
        self._viability = self._fit_viability()
        self.tree_weight = memory.get("trees")
        if evidence.tree_task and evidence.training[0].size:
            self.tree_weight = self._admit_trees(evidence.tree_task)

    def appraise(self, rows: Rows) -> Appraisal:
        outlook = self.chain.predict(rows)
        viability = self._viability
        chances = viability.chances(rows.points) if viability else np.ones(len(rows.points))
        return Appraisal(outlook.means, outlook.variances, chances)

    def _fit_chain(self) -> Chain:
        reached = self._evidence.counts.reached
        kept = [self._kept(str(level), results) for level, results in enumerate(reached)]
        skipped = self._evidence.errors.skipped
        training = [
            rows[:0] if level in skipped else rows
            for level, rows in enumerate(self._evidence.training)
        ]
        chain = Chain(self._features.known, training, kept)
        for link in chain.links:
            self._keep(str(link.rung), link.regression.kernel, reached[link.rung])
        return chain

    def _fit_viability(self) -> Viability | None:
        rows, results = self._evidence.tried, self._evidence.counts.tried
        viable = self._evidence.viable[rows]
        if viable.all():
            return None
        points = self._features.known.points[rows]
        viability = Viability(points, viable, self._kept("viability", results))
        self._keep("viability", viability.regression.kernel, results)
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

    def _kept(self, name: str, results: int) -> Kernel | None:
        if (tuned := self._earlier.get(name)) is None:
            return None
        kernel = Kernel(np.array(tuned["logs"]))
        due = min(
            tuning.RETUNE_GROWTH * tuned["results"] + 1, tuned["results"] + tuning.LONGEST_UNTUNED
        )
        if results >= due or not kernel.suits(self._features.known.points):
            return None
        self.kernels[name] = tuned
        return kernel

    def _keep(self, name: str, kernel: Kernel, results: int) -> None:
        self.kernels.setdefault(name, TunedKernel(results=results, logs=kernel.logs.tolist()))

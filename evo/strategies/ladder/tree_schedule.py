"""NGBoost's chance to join in. It learns from the many results that the bounded chain forgets.

It is slow, so it is tried only when the first rung's results have multiplied, and is kept only
while it helps to predict the latest ones, which it has not seen.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.ladder import tuning
from evo.strategies.ladder.forecast import TreeWeight
from evo.strategies.ladder.rung_index import RungIndex, evenly
from fidelity.chain.kernel import Points
from fidelity.chain.trees import Trees


class TreeSample:
    """What the trees learn from: a sample of the first rung's first `results`, bar the latest."""

    def __init__(self, index: RungIndex, results: int) -> None:
        self.results = results
        sample = evenly(
            index.rungs[0].reached, tuning.MOST_TREE_ROWS, first=results - tuning.HELD_OUT
        )
        self._candidates = sample
        self._values = np.array([index.values(candidate)[0] for candidate in sample])
        self._trees: Trees | None = None

    def trees(self, encode: Callable[[list[Candidate]], Points]) -> Trees:
        if self._trees is None:
            self._trees = Trees(encode(self._candidates).columns, self._values)
        return self._trees


@dataclass(frozen=True)
class TreeTask:
    sample: TreeSample
    held_out: list[Candidate]
    weight: float | None
    """What the trees have earned; None if that is to be measured now."""


class TreeSchedule:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._sample: TreeSample | None = None

    def tree_task(self, last: TreeWeight | None) -> TreeTask | None:
        """The trees' part in the next fit, if they have one."""
        reached = self._index.rungs[0].reached
        if len(reached) >= (
            tuning.TREE_TRIAL_GROWTH * last["results"] if last else tuning.FIRST_TREE_TRIAL
        ):
            return TreeTask(self._sample_of(len(reached)), reached[-tuning.HELD_OUT :], None)
        if last and last["weight"] and last["results"] <= len(reached):
            return TreeTask(self._sample_of(last["results"]), [], last["weight"])
        return None

    def _sample_of(self, results: int) -> TreeSample:
        if self._sample is None or self._sample.results != results:
            self._sample = TreeSample(self._index, results)
        return self._sample

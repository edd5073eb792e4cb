"""Where candidates' learning curves are heading at each rung."""

from collections.abc import Sequence

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.ladder.rung_index import RungIndex
from fidelity.chain.projection import Heading, heading


class Headings:
    """Remembers those of its last call, since most candidates are in many fits in a row."""

    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._known: dict[tuple[int, int], Heading] = {}

    def __call__(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """Their slopes, and whether they are falling, by candidate and rung."""
        problem = self._index.problem
        found = np.zeros((len(candidates), len(problem.rungs), 2))
        earlier, self._known = self._known, {}
        # A candidate that counts at its best epoch loses nothing by turning back.
        if len(problem.rungs) > 1 and problem.objectives.score == "last":
            for row, candidate in enumerate(candidates):
                for level in range(self._index.level(candidate) + 1):
                    key = candidate.id, level
                    self._known[key] = earlier.get(key) or self._at(candidate, problem.rungs[level])
                    found[row, level] = self._known[key]
        return found[..., 0], found[..., 1] > 0

    def _at(self, candidate: Candidate, epoch: int) -> Heading:
        if epoch > candidate.epoch:
            return Heading()  # it converged before that
        objectives = self._index.problem.objectives
        return heading(candidate.curves[objectives.metric], epoch, objectives.goodness(1.0))

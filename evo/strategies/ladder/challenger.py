"""NGBoost's chance to join in. It learns from the many results that the bounded chain forgets.

It is slow, so it is tried only when the first rung's results have multiplied, and is kept only
while it helps to predict the latest ones, which it has not seen.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evo.strategies.history import Candidate
from evo.strategies.ladder.forecast import Trial
from evo.strategies.ladder.ledger import Ledger, evenly
from fidelity.chain.kernel import Points
from fidelity.chain.trees import Trees

FIRST_TRIAL = 600
TRIAL_GROWTH = 3
MOST_ROWS = 1000
HELD_OUT = 50


class Lessons:
    """What the trees learn from: a sample of the first rung's first `results`, bar the latest."""

    def __init__(self, ledger: Ledger, results: int) -> None:
        self.results = results
        sample = evenly(ledger.rungs[0].reached, MOST_ROWS, first=results - HELD_OUT)
        self._candidates = sample
        self._values = np.array([ledger.values(candidate)[0] for candidate in sample])
        self._trees: Trees | None = None

    def trees(self, encode: Callable[[list[Candidate]], Points]) -> Trees:
        if self._trees is None:
            self._trees = Trees(encode(self._candidates).columns, self._values)
        return self._trees


@dataclass(frozen=True)
class Contest:
    lessons: Lessons
    held_out: list[Candidate]
    weight: float | None
    """What the trees have earned; None if that is to be measured now."""


class Challenger:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lessons: Lessons | None = None

    def contest(self, last: Trial | None) -> Contest | None:
        """The trees' part in the next fit, if they have one."""
        reached = self._ledger.rungs[0].reached
        if len(reached) >= (TRIAL_GROWTH * last["results"] if last else FIRST_TRIAL):
            return Contest(self._lessons_from(len(reached)), reached[-HELD_OUT:], None)
        if last and last["weight"] and last["results"] <= len(reached):
            return Contest(self._lessons_from(last["results"]), [], last["weight"])
        return None

    def _lessons_from(self, results: int) -> Lessons:
        if self._lessons is None or self._lessons.results != results:
            self._lessons = Lessons(self._ledger, results)
        return self._lessons

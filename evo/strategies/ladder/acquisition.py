"""What makes a candidate promising. With several objectives, `front/` stands in for this."""

import random
from collections.abc import Callable, Sequence

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.breeding import Proposal
from evo.strategies.ladder import tuning
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.features import Features
from evo.strategies.ladder.surrogate import Appraisal, Surrogate
from fidelity.chain.batch import spread_out
from fidelity.chain.links import Rows

Subjects = Sequence[Candidate | Proposal]


class Acquisition:
    """Ranks by the optimistic final score."""

    needs_scoring = False
    """Whether scoring jobs are of use even if no proxy is."""

    def __init__(
        self, surrogate: Surrogate, features: Features, evidence: Evidence, rng: random.Random
    ) -> None:
        self._surrogate, self._features = surrogate, features
        self._evidence, self._rng = evidence, rng
        self.known = self._appraise_the_known()
        """A row for each of the evidence's."""

    def appraise(self, rows: Rows, subjects: Subjects = ()) -> Appraisal:
        """Of those that would be started. A point of no candidate's has no subject."""
        return self._surrogate.appraise(rows)

    def parents(self) -> np.ndarray:
        """The rows to breed from, best first."""
        order = best_first(self.known.worth)
        return np.asarray(order[self._evidence.viable[order]][: tuning.PARENTS])

    def ranked(self, rows: np.ndarray, optimism: float) -> np.ndarray:
        """These rows of the evidence, most promising first."""
        return rows.take(best_first(self.known[rows].bounds(optimism)))

    def batch(self, rows: Rows, appraisal: Appraisal, pending: int, count: int) -> np.ndarray:
        """Which of these to start, in order. The first `pending` are in training already."""
        covariance, noise = self._surrogate.chain.first_covariance(rows)
        return spread_out(
            appraisal.promise,
            appraisal.variances,
            covariance,
            noise=noise,
            pending=pending,
            count=count,
            optimism=tuning.START_OPTIMISM,
        )

    def _appraise_the_known(self) -> Appraisal:
        return self._surrogate.appraise(self._surrogate.known)


Acquire = Callable[[Surrogate, Features, Evidence, random.Random], Acquisition]


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")

"""The warm start: score a large sample, then fully train the best by the proxies' vote."""

import numpy as np

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Action, Problem, Score, Train, Turn, Wait
from evo.strategies.breeding import Breeder
from evo.strategies.mpenas.supply import Supply, scoring_batch
from evo.strategies.mpenas.surrogates import labelled, proxy_matrix, proxy_names, reported
from fidelity.scores import rank_correlation
from fidelity.voting import vote

_SAMPLES_A_MEMBER = 30
_SHARE_OF_SCORES = 0.75  # The generations need the rest.
_RESULTS_TO_LEARN_A_SIGN = 4
_MOST_SPENT_ON_RESTARTS = 0.5
_PUBLISHED_PROXIES = frozenset(
    {"epe_nas", "fisher", "flops", "grad_norm", "grasp", "jacov", "l2_norm", "logsynflow"}
    | {"nwot", "params", "plain", "snip", "synflow", "zen"}
)
"""Higher is better for these. The sign of any other proxy is learnt from the first results."""


class WarmStart:
    """Keeps no state: where it stands can be read from the history."""

    def __init__(self, problem: Problem, history: History, supply: Supply, size: int) -> None:
        self._problem = problem
        self._history = history
        self._supply = supply
        self._size = size
        self._newcomers = Breeder(problem.space, history.identities)
        self._ballot: tuple[int, list[int]] | None = None
        self._elected: list[Candidate] = []

    def decide(self, turn: Turn) -> Action | None:
        """The next step, or None once evolution can begin."""
        labels = labelled(self._history)
        targets = [c.target for c in self._history.in_flight.values() if c.target]
        # Spare workers go further down the vote until there is something to learn from.
        if len(labels) + len(targets) < self._size or 2 * len(labels) < self._size:
            return self._sample(turn) or self._train(labels, turn)
        if any(target < self._problem.full_epochs for target in targets):
            return Wait("the warm start's last candidates are still climbing")
        return None

    def _sample(self, turn: Turn) -> Score | None:
        if not self._problem.has_proxies:
            return None
        sampled = len(self._history.candidates)
        affordable = int(_SHARE_OF_SCORES * (sampled + self._problem.budget.affordable_scores))
        missing = min(_SAMPLES_A_MEMBER * self._size, affordable) - sampled
        count = min(missing, scoring_batch(self._problem.budget))
        proposals = self._newcomers.random(count, turn.rng) if count > 0 else []
        return Score([turn.enrol(proposal) for proposal in proposals]) if proposals else None

    def _train(self, labels: list[Candidate], turn: Turn) -> Action:
        paused = (result.candidate for result in self._history.results if result.outcome == "done")
        candidate = next((c for c in paused if c.trainable), None)
        why = "The warm start trains all its candidates fully."
        if candidate is None:
            candidate = next((c for c in self._vote(labels) if c.trainable), None)
            why = "Warm start: first in the proxies' vote among the untrained."
        if candidate is None and all(c.target for c in self._history.in_flight.values()):
            candidate = next(iter(self._supply.random(1, turn)), None)
            why = "Warm start: drawn at random."
        if candidate is None:
            return Wait("no candidate is ready to be trained")
        return Train(candidate, self._next_stop(candidate, labels), {"why": why})

    def _vote(self, labels: list[Candidate]) -> list[Candidate]:
        scored = self._history.scored
        pool = scored[-_SAMPLES_A_MEMBER * self._size :]  # A resume may have lowered the size.
        names = proxy_names(pool)
        signs = [self._sign(name, labels) for name in names]
        if self._ballot != (len(scored), signs):
            self._ballot = (len(scored), signs)
            scores = (proxy_matrix(pool, names) * signs)[:, np.flatnonzero(signs)]
            self._elected = [pool[row] for row in vote(scores)]
        return self._elected

    def _sign(self, proxy: str, labels: list[Candidate]) -> int:
        """Which way a proxy votes; 0 while it abstains."""
        if proxy in _PUBLISHED_PROXIES:
            return 1
        scored = [label for label in labels if proxy in (label.proxies or ())]
        if len(scored) < _RESULTS_TO_LEARN_A_SIGN:
            return 0
        values = np.array([label.value for label in scored], dtype=float)
        goodness = self._problem.objectives.goodness(values)
        return int(np.sign(rank_correlation(proxy_matrix(scored, [proxy]), goodness)))

    def _next_stop(self, candidate: Candidate, labels: list[Candidate]) -> int:
        """Full training, unless that would leave the rungs' surrogates nothing to learn from.

        Some evaluators report only a job's last epoch, so their curves need a stop at each rung.
        """
        problem = self._problem
        stops = problem.rungs[:-1]
        if not self._history.resumes:
            wasted = np.cumsum(problem.rung_costs)
            stops = stops[: np.count_nonzero(wasted <= _MOST_SPENT_ON_RESTARTS)]
        silent = (
            rung
            for rung in stops
            if rung > candidate.epoch
            and not all(reported(c, rung, problem.objectives.metric) for c in labels)
        )
        return next(silent, problem.full_epochs)

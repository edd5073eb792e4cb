"""HOTNAS (Yang, Liu and Xu, 2023), reconstructed from its supplement.

It is Bayesian optimisation of full trainings, with a Gaussian process on the HOTNN distance. See
docs/how-it-works/papers.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from random import Random

import numpy as np

from evo.spaces import ARCH, Config, DistanceSettings, Space
from evo.strategies.base import Action, Fit, Json, Strategy, Train, Turn, Wait
from evo.strategies.breeding import Proposal
from fidelity.distance_regression import (
    Hyperparameters,
    Pick,
    choose_by_bound,
    choose_hyperparameters,
    confidence,
)
from fidelity.scores import normal_scores

_MODEL = "shortlist"
_RANDOM_STARTS = 20
_PARENTS = 5
_POOL = 100
_MOST_ROWS = 200
_GROWTH_BEFORE_TUNING = 1.2


@dataclass(frozen=True)
class Shortlist:
    """This is what to train next: one pick for each worker that was idle."""

    picks: Sequence[tuple[Proposal, Pick]]
    alpha: float
    hyperparameters: Hyperparameters
    tuned_on: int
    """This says how many results there were when the hyperparameters were chosen."""

    @property
    def summary(self) -> Json:
        return {**asdict(self.hyperparameters), "tuned_on": self.tuned_on}


class Hotnas(Strategy):
    """The state "serves" is the number of results when the shortlist was first drawn on."""

    Options = DistanceSettings
    options: DistanceSettings

    @property
    def _random_starts(self) -> int:
        return int(np.clip(self.problem.budget.total / 5, 2, _RANDOM_STARTS))

    def decide(self, turn: Turn) -> Action:
        if not self._has_enough_results():
            return self._start_at_random(turn)
        if _MODEL in turn.fitting:
            return Wait("the Gaussian process is choosing")
        shortlist: Shortlist | None = self.models.get(_MODEL)
        if shortlist is None:
            return Fit(_MODEL)
        results = len(self.history.results)
        # Results that came during the fit do not outdate it, or quick jobs would starve workers.
        if self.state.setdefault("serves", results) == results and (
            action := self._draw_on(shortlist, turn)
        ):
            return action
        self.state = {}
        still_tuned = results < _GROWTH_BEFORE_TUNING * shortlist.tuned_on
        return Fit(_MODEL, shortlist.summary if still_tuned else {})

    def fitter(self, fit: Fit, rng: Random) -> Callable[[], Shortlist]:
        results = len(self.history.results)
        seen, targets = self._training_set()
        pending = [candidate.config for candidate in self.history.in_flight.values()]
        idle = max(1, self.problem.workers - len(pending))
        known = seen + pending[-_MOST_ROWS:]
        alpha = confidence(max(0, results - self._random_starts))

        def shortlist() -> Shortlist:
            distance = _Distance(self.problem.space, self.options, known)
            if fit.settings:
                tuning = Hyperparameters(fit.settings["length"], fit.settings["noise"])
            else:
                tuning = choose_hyperparameters(distance.known[: len(seen), : len(seen)], targets)
            proposals = self.breeder.mutants(seen[:_PARENTS], _POOL + idle - 1, rng)
            pool = [proposal.config for proposal in proposals]
            choices = choose_by_bound(
                distance.known,
                targets,
                distance(pool, known),
                lambda row: distance(pool, [pool[row]]),
                tuning,
                alpha,
            )
            picks = [(proposals[choice.row], choice) for choice in islice(choices, idle)]
            return Shortlist(picks, alpha, tuning, fit.settings.get("tuned_on", results))

        return shortlist

    def _has_enough_results(self) -> bool:
        """Say whether the random starts are under way, and at least half of them have succeeded."""
        successes = (r for r in self.history.results if r.full and r.candidate.feasible)
        count = len(list(islice(successes, self._random_starts)))
        under_way = count + len(self.history.in_flight)
        return under_way >= self._random_starts and 2 * count >= self._random_starts

    def _start_at_random(self, turn: Turn) -> Action:
        for proposal in self.breeder.random(1, turn.rng):
            return Train(turn.enrol(proposal), self.problem.full_epochs, {"why": "A random start."})
        return Wait("every candidate has been tried")

    def _draw_on(self, shortlist: Shortlist, turn: Turn) -> Action | None:
        if not shortlist.picks:
            return Wait("every candidate has been tried")
        for proposal, choice in shortlist.picks:
            if proposal.identity not in self.history.identities:
                reasons = {
                    "why": "The highest confidence bound among mutants of the best.",
                    "mean_score": choice.mean,
                    "deviation": choice.deviation,
                    "alpha": shortlist.alpha,
                }
                return Train(turn.enrol(proposal), self.problem.full_epochs, reasons)
        return None

    def _training_set(self) -> tuple[list[Config], np.ndarray]:
        """Return the best and the latest configs with their normal scores, best first.

        Whatever failed or broke a constraint ties for last, as evidence against its neighbours.
        """
        ended = [r for r in self.history.results if r.full or r.outcome != "done"]
        sound = (r.full and (r.candidate.feasible or r.candidate.outside) for r in ended)
        values = np.where(list(map(bool, sound)), np.array([r.value for r in ended], float), np.nan)
        ranked = np.nan_to_num(self.problem.objectives.goodness(values), nan=-np.finfo(float).max)
        rows = np.argsort(-ranked, kind="stable")
        if len(rows) > _MOST_ROWS:
            best, rest = np.split(rows, [_MOST_ROWS // 2])
            rows = np.append(best, np.sort(rest)[-_MOST_ROWS // 2 :])
        return [ended[row].candidate.config for row in rows], normal_scores(ranked[rows])


class _Distance:
    """This adds HOTNN and the distance of users' genes, each over its mean among the `known`."""

    def __init__(self, space: Space, settings: DistanceSettings, known: list[Config]) -> None:
        self._space = space
        self._settings = settings
        parts = self._parts(known, known)
        self._scales = [part.mean() or 1.0 for part in parts]
        self.known = self._sum(parts)

    def __call__(self, first: list[Config], second: list[Config]) -> np.ndarray:
        return self._sum(self._parts(first, second))

    def _sum(self, parts: list[np.ndarray]) -> np.ndarray:
        total: np.ndarray = np.tensordot(np.reciprocal(self._scales), parts, axes=1)
        return total

    def _parts(self, first: list[Config], second: list[Config]) -> list[np.ndarray]:
        from scipy.spatial.distance import cdist

        # With one architecture put in all of them, only the other genes differ.
        same = {ARCH: second[0][ARCH]} if self._space.has_graph else {}
        a, b = (self._space.encode([config | same for config in side]) for side in (first, second))
        return [
            self._space.graph_distances(first, second, self._settings),
            cdist(a, b, "cityblock"),
        ]

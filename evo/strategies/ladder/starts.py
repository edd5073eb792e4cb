"""New candidates: which are scored by the proxies, and which get their first training."""

import math
from collections.abc import Sequence

from evo.strategies.base import Score, Train, Turn
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder import tuning
from evo.strategies.ladder.advisers import Advisers
from evo.strategies.ladder.deadline import Deadline
from evo.strategies.ladder.forecast import Forecast, Prospect
from evo.strategies.ladder.rung_index import RungIndex


class Starter:
    def __init__(
        self,
        index: RungIndex,
        breeder: Breeder,
        advisers: Advisers,
        deadline: Deadline,
        has_proxies: bool,
    ) -> None:
        self._deadline = deadline
        self._index = index
        self._history = index.history
        self._budget = index.problem.budget
        self._breeder = breeder
        self._advisers = advisers
        self._has_proxies = has_proxies

    def can_score(self) -> bool:
        return self._has_proxies and self._budget.affordable_scores > 0

    def scores_earned(self, results: int, forecast: Forecast) -> int:
        """How many offspring to score for so many new results.

        Where the allowance is scarce it is spread over the search, and kept from useless proxies.
        """
        if not (results and self.can_score()):
            return 0
        wanted = max(tuning.SCORES_PER_RESULT * results, tuning.FEWEST_SCORES)
        affordable = self._budget.affordable_scores
        if affordable >= tuning.SURVEY:
            return wanted
        to_come = max(self._deadline.trainings_left(forecast) / forecast.costs[forecast.floor], 1)
        share = math.ceil(tuning.SCORING_HASTE * affordable * results / to_come)
        return min(wanted, max(share, tuning.SCARCE_SCORES)) if forecast.trusts_proxies else 0

    def is_untried(self, prospect: Prospect, floor: int) -> bool:
        subject = prospect.subject
        if isinstance(subject, Proposal):
            return subject.identity not in self._history.identities
        return subject.trainable and self._index.level(subject) < floor

    def explorers_among(self, starts: int, floor: int) -> int:
        """How many of the next `starts` should be drawn from the whole space.

        A model fed only on its own choices never learns that a proxy, or a plateau, misled it.
        They begin anew when the first stop moves up, since the rung below chose all the others.
        """
        index = self._index
        started = len(index.starting(0)) + sum(rung.entered for rung in index.rungs[floor:])
        early = tuning.EARLY_EXPLORERS_WITH_PROXIES if self._has_proxies else tuning.EARLY_EXPLORERS
        if self._advisers.names:
            early = tuning.EARLY_EXPLORERS_WITH_ADVICE
        return _explorers(started + starts, early) - _explorers(started, early)

    def survey(self, turn: Turn) -> Score | None:
        """This worker's share of the first sample: the favourites of advisers, then at random."""
        history = self._history
        if len(history.scored) >= tuning.SURVEY or not self.can_score():
            return None
        scoring = sum(candidate.target == 0 for candidate in history.in_flight.values())
        taken, affordable = len(history.scored) + scoring, self._budget.affordable_scores
        # The rest of the allowance is for offspring, which are the ones that get trained.
        size = min(
            max(tuning.SURVEY_SHARE * (taken + affordable), tuning.LEAST_SURVEY), tuning.SURVEY
        )
        count = min(int(size) - taken, math.ceil(size / self._index.problem.workers), affordable)
        if count <= 0:
            return None
        favourites = self._breeder.untaken(self._advisers.favourites)[:count]
        return _score(turn, favourites or self._breeder.random(count, turn.rng))

    def score(self, turn: Turn, forecast: Forecast) -> Score | None:
        fresh = [p for p in forecast.to_score if p.identity not in self._history.identities]
        return _score(turn, fresh[: self._budget.affordable_scores])

    def explore(self, turn: Turn, forecast: Forecast) -> Train | None:
        if not self.explorers_among(1, forecast.floor):
            return None
        epoch = self._index.problem.rungs[forecast.floor]
        return self._first_untried(turn, forecast, forecast.explorers, epoch, "a look elsewhere")

    def start(self, turn: Turn, forecast: Forecast, epoch: int) -> Train | None:
        """The most promising new candidate. None if there are no more."""
        why = "the most promising untrained candidate"
        # Those who have the time to finish come first.
        starts = sorted(forecast.starts, key=lambda p: not self._deadline.allows(p, forecast))
        return self._first_untried(turn, forecast, starts, epoch, why) or self._guess(turn, epoch)

    def _first_untried(
        self, turn: Turn, forecast: Forecast, prospects: Sequence[Prospect], epoch: int, why: str
    ) -> Train | None:
        for prospect in (p for p in prospects if self.is_untried(p, forecast.floor)):
            subject = prospect.subject
            candidate = turn.enrol(subject) if isinstance(subject, Proposal) else subject
            if prospect.expected is not None and not candidate.epoch:
                turn.predict(candidate, 0, prospect.expected)
            return Train(candidate, epoch, {"why": why})
        return None

    def _guess(self, turn: Turn, epoch: int) -> Train | None:
        """Rather than wait for a fit, try what is advised, or a neighbour of the best so far."""
        is_opening = not self._history.results
        for proposal in self._breeder.untaken(self._advisers.favourites if is_opening else ()):
            return Train(turn.enrol(proposal), epoch, {"why": "it was advised"})
        parents = [self._history.best.config] if self._history.best else []
        for proposal in self._breeder.mutants(parents, 1, turn.rng):
            return Train(turn.enrol(proposal), epoch, {"why": "the models were being fitted"})
        return None


def _explorers(starts: int, early: int) -> int:
    return int(early * math.log1p(starts / early) + tuning.LASTING_EXPLORERS * starts)


def _score(turn: Turn, proposals: Sequence[Proposal]) -> Score | None:
    return Score([turn.enrol(proposal) for proposal in proposals]) if proposals else None

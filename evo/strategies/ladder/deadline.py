"""What can still be trained to the end before the time is up."""

import math

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Problem
from evo.strategies.ladder import tuning
from evo.strategies.ladder.forecast import Forecast, Prospect


class Deadline:
    def __init__(self, problem: Problem, history: History) -> None:
        self._problem, self._history = problem, history

    @property
    def is_set(self) -> bool:
        return math.isfinite(self._problem.budget.seconds_left)

    def allows(self, prospect: Prospect, forecast: Forecast) -> bool:
        """Whether it would finish its training in time."""
        if forecast.seconds is None or prospect.price is None:
            return True
        subject = prospect.subject
        done = subject.epoch if isinstance(subject, Candidate) and self._history.resumes else 0
        share = 1 - done / self._problem.full_epochs
        return bool(prospect.price * share**forecast.power <= self._problem.budget.seconds_left)

    def is_near(self, forecast: Forecast) -> bool:
        """Whether one more round of short jobs could leave no time to finish the leaders."""
        if forecast.seconds is None:
            return False
        leaders = [prospect for s in forecast.standings for _, prospect in s.prospects[:1]]
        leader = max(leaders, key=lambda prospect: prospect.bound, default=None)
        seconds = max(forecast.seconds, leader.price or 0 if leader else 0)
        return self._problem.budget.seconds_left <= tuning.END_GAME_MARGIN * seconds

    def trainings_left(self, forecast: Forecast) -> float:
        """How many more full trainings the budget and the time both allow."""
        budget = self._problem.budget
        if forecast.seconds is None:
            return budget.remaining
        return min(budget.remaining, self._problem.workers * budget.seconds_left / forecast.seconds)

    def trainings_in_all(self, forecast: Forecast) -> float:
        """How many the whole search will come to."""
        budget = self._problem.budget
        if forecast.seconds is None:
            return budget.total
        return min(budget.total, budget.spent + self.trainings_left(forecast))

    def repeats_left(self, forecast: Forecast) -> float:
        """The same, but none once a training from scratch would not end in time."""
        is_late = (forecast.seconds or 0) > self._problem.budget.seconds_left
        return 0 if is_late else self.trainings_left(forecast)

"""How much of each kind of work is due: scores, explorers, repeats, the end game and fits."""

import math

from evo.core.budget import UNTIMED_SCORES
from evo.core.candidate import Candidate
from evo.strategies.ladder.evidence import RungIndex
from evo.strategies.ladder.forecast import FitRequest, Forecast, Prospect


class Pacing:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._problem, self._history, self._config = index.problem, index.history, index.config
        self._budget = index.problem.budget

    def survey_batch(self) -> int:
        """Return how many of the first sample one worker is to score now."""
        history, config = self._history, self._config
        if len(history.scored) >= config.survey or not (affordable := self._affordable_scores()):
            return 0
        taken = len(history.scored) + sum(c.target == 0 for c in history.in_flight.values())
        # The rest of the allowance is for offspring, which are the ones that get trained.
        size = min(max(config.survey_share * (taken + affordable), UNTIMED_SCORES), config.survey)
        return max(min(int(size) - taken, math.ceil(size / self._problem.workers), affordable), 0)

    def explorers_among(self, starts: int) -> int:
        """Return how many of the next `starts` should be drawn from the whole space.

        Those are the 2nd, 4th, 8th and so on. A model that is fed only on its own choices never
        learns that a proxy, some advice or a plateau misled it.
        """
        if not self._config.explores:
            return 0
        started = len(self._index.starting(0)) + len(self._index.tried)
        return (started + starts).bit_length() - max(started.bit_length(), 1)

    def repeats_allowed(self, forecast: Forecast) -> int:
        """Return how many repeats the search may have in all. There are none until near its end."""
        problem, config, left = self._problem, self._config, self._trainings_left(forecast)
        allowed = int(min(config.most_repeats, config.repeat_share * (self._budget.spent + left)))
        has_time = (forecast.seconds or 0) <= self._budget.seconds_left
        is_due = has_time and 1 <= left <= config.end_game_trainings * allowed
        # A front has no one winner to be in doubt of.
        return allowed * (is_due and problem.can_repeat and not problem.objectives.are_several)

    def is_end_game(self, forecast: Forecast) -> bool:
        """Say whether too little is left for a new candidate to climb all the rungs."""
        config, budget = self._config, self._budget
        trainings = max(config.end_game_trainings, self._problem.workers / 2)
        reserve = max(min(config.end_game_share * budget.total, trainings), 1)
        return budget.remaining <= reserve or self.is_deadline_near(forecast)

    def is_deadline_near(self, forecast: Forecast) -> bool:
        """Say whether one more round of short jobs could leave no time to finish the leader."""
        if forecast.seconds is None:
            return False
        leaders = [prospect for rung in forecast.standings for prospect in rung.prospects[:1]]
        leader = max(leaders, key=lambda prospect: prospect.bound, default=None)
        seconds = max(forecast.seconds, leader.price or 0 if leader else 0)
        return self._budget.seconds_left <= self._config.end_game_margin * seconds

    def has_time_for(self, prospect: Prospect, forecast: Forecast) -> bool:
        """Say whether the candidate would finish its training before the deadline."""
        if forecast.seconds is None or prospect.price is None:
            return True
        subject = prospect.subject
        done = subject.epoch if isinstance(subject, Candidate) and self._history.resumes else 0
        share = 1 - done / self._problem.full_epochs
        return bool(prospect.price * share**forecast.power <= self._budget.seconds_left)

    def is_fit_due(self, last: Forecast, is_ending: bool) -> bool:
        now, then = self._index.counts(), last.counts
        untried = (self._index.is_untried(p.subject, last.stops[0]) for p in last.starts)
        if last.starts and not any(untried):
            return True
        if now.scored > then.scored and self._interval(now.results) <= 2:
            return True
        # Full trainings are few, and each says much, so they are counted apart.
        finals = now.reached[-1] - then.reached[-1]
        if len(now.reached) > 1 and finals >= self._interval(then.reached[-1]):
            return True
        return now.results - then.results >= self._results_between_fits(is_ending)

    def is_fit_worth_waiting_for(self, last: Forecast) -> bool:
        """Early on each result changes the next choice, and a fit takes only milliseconds."""
        history, config = self._history, self._config
        has_evidence = bool(history.results or history.scored)
        is_small = self._problem.workers <= config.workers_per_result
        is_quick = (last.seconds or math.inf) * last.costs[last.stops[0]] < config.stop_seconds
        is_early = len(history.results) <= config.patient_results
        return has_evidence and is_small and is_early and not is_quick

    def request(self, last: Forecast) -> FitRequest:
        history, config = self._history, self._config
        news = len(history.results) - last.counts.results
        training = sum(bool(candidate.target) for candidate in history.in_flight.values())
        idle = min(max(self._problem.workers - training, 1), config.sample)
        # Quick jobs outrun the fits, so allow for as many again as came in during the last one.
        starts = 2 * (max(self._results_between_fits(), min(news, config.sample)) + 2) + idle
        return FitRequest(
            starts=starts,
            explorers=self.explorers_among(starts),
            # Only results earn scores, or free proxies would be scored and fitted without end.
            to_score=min(config.scores_per_result * news, self._affordable_scores()),
            scored_only=self._affordable_scores() > 0,
            timed=math.isfinite(self._budget.seconds_left),
            memory=last.memory,
        )

    def _affordable_scores(self) -> int:
        has_proxies = self._problem.has_proxies and self._config.uses_proxies
        return self._budget.affordable_scores if has_proxies else 0

    def _trainings_left(self, forecast: Forecast) -> float:
        """Return how many more full trainings the budget and the time both allow."""
        budget = self._budget
        if forecast.seconds is None:
            return budget.remaining
        return min(budget.remaining, self._problem.workers * budget.seconds_left / forecast.seconds)

    def _results_between_fits(self, is_ending: bool = False) -> int:
        usual = 1 if is_ending else self._interval(len(self._history.results))
        return max(usual, self._problem.workers // self._config.workers_per_result)

    def _interval(self, results: int) -> int:
        return min(1 + int(self._config.refit_growth * results), self._config.longest_interval)

"""When to fit again, and how much to ask of the fit."""

from evo.strategies.ladder import tuning
from evo.strategies.ladder.deadline import Deadline
from evo.strategies.ladder.forecast import FitRequest, Forecast
from evo.strategies.ladder.rung_index import RungIndex
from evo.strategies.ladder.starts import Starter


class FitSchedule:
    def __init__(self, index: RungIndex, starter: Starter, deadline: Deadline) -> None:
        self._deadline = deadline
        self._index = index
        self._starter = starter

    def is_stale(self, forecast: Forecast | None, ending: bool) -> bool:
        if forecast is None:
            return True
        now, then = self._index.counts(), forecast.counts
        untried = (self._starter.is_untried(start, forecast.floor) for start in forecast.starts)
        if forecast.starts and not any(untried):
            return True
        if now.scored > then.scored and now.results <= tuning.EARLY_RESULTS:
            return True
        # Full trainings are few, and each says much, so they are counted apart.
        finals = now.reached[-1] - then.reached[-1]
        if len(now.reached) > 1 and finals >= _interval(then.reached[-1]):
            return True
        return now.results - then.results >= self._results_between_fits(ending)

    def is_worth_waiting_for(self, last: Forecast) -> bool:
        """Early on each result changes the next choice, and a fit takes only milliseconds."""
        index = self._index
        is_small = index.problem.workers <= tuning.WORKERS_PER_RESULT
        if not (is_small and len(index.history.results) <= tuning.PATIENT_RESULTS):
            return False
        if self._deadline.is_set:
            return (last.seconds or 0) * last.costs[last.floor] >= tuning.PATIENT_SECONDS
        return True

    def request(self, last: Forecast, audited: int) -> FitRequest:
        index = self._index
        news = len(index.history.results) - last.counts.results
        training = sum(bool(candidate.target) for candidate in index.history.in_flight.values())
        idle = min(max(index.problem.workers - training, 1), tuning.MOST_IDLE)
        # Quick jobs outrun the fits, so allow for as many again as came in during the last one.
        starts = (
            2 * max(self._results_between_fits(), min(news, tuning.MOST_IDLE)) + idle + tuning.SPARE
        )
        return FitRequest(
            starts=starts,
            explorers=self._starter.explorers_among(starts, last.floor),
            # Only results earn scores, or free proxies would be scored and fitted without end.
            to_score=self._starter.scores_earned(news, last),
            scored_only=self._starter.can_score() and last.trusts_proxies,
            audited=audited,
            timed=self._deadline.is_set,
            memory=last.memory,
        )

    def _results_between_fits(self, ending: bool = False) -> int:
        usual = 1 if ending else _interval(len(self._index.history.results))
        return max(usual, self._index.problem.workers // tuning.WORKERS_PER_RESULT)


def _interval(results: int) -> int:
    return min(1 + results // tuning.GROWTH_DIVISOR, tuning.LONGEST_INTERVAL)

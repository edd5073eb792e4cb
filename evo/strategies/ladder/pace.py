"""When to fit again, and how much to ask of the fit."""

from evo.strategies.base import Turn
from evo.strategies.ladder.forecast import Forecast, Memory, Request
from evo.strategies.ladder.intake import Intake
from evo.strategies.ladder.ledger import Ledger

GROWTH_DIVISOR = 20
"""A fit is due once the results have grown by this fraction, so early ones all get their own."""
LONGEST_INTERVAL = 24
WORKERS_PER_RESULT = 8
"""Many workers report in bursts, which need not be fitted result by result."""
MOST_IDLE = 64
SPARE = 4
SCORES_PER_RESULT = 4
FEWEST_SCORES = 12
EARLY_RESULTS = 40
"""Up to here, new proxy scores are reason enough for a fit."""


class Pace:
    def __init__(self, ledger: Ledger, intake: Intake) -> None:
        self._ledger = ledger
        self._intake = intake

    def is_stale(self, forecast: Forecast | None, ending: bool) -> bool:
        if forecast is None:
            return True
        now, then = self._ledger.progress(), forecast.progress
        if forecast.starts and not any(map(self._intake.is_untried, forecast.starts)):
            return True
        if now.scored > then.scored and now.results <= EARLY_RESULTS:
            return True
        # Full trainings are few, and each says much, so they are counted apart.
        finals = now.reached[-1] - then.reached[-1]
        if len(now.reached) > 1 and finals >= _interval(then.reached[-1]):
            return True
        return now.results - then.results >= self._results_between_fits(ending)

    def request(self, turn: Turn, last: Forecast | None) -> Request:
        ledger = self._ledger
        news = len(ledger.history.results) - (last.progress.results if last else 0)
        training = sum(bool(candidate.target) for candidate in ledger.history.in_flight.values())
        idle = min(max(ledger.problem.workers - training, 1), MOST_IDLE)
        # Quick jobs outrun the fits, so allow for as many again as came in during the last one.
        starts = 2 * max(self._results_between_fits(), min(news, MOST_IDLE)) + idle + SPARE
        scoring = self._intake.can_score(turn)
        return Request(
            starts=starts,
            explorers=self._intake.explorers_among(starts),
            # Only results earn scores, or free proxies would be scored and fitted without end.
            to_score=max(SCORES_PER_RESULT * news, FEWEST_SCORES) if scoring and news else 0,
            scored_only=scoring,
            memory=last.memory if last else Memory(),
        )

    def _results_between_fits(self, ending: bool = False) -> int:
        usual = 1 if ending else _interval(len(self._ledger.history.results))
        return max(usual, self._ledger.problem.workers // WORKERS_PER_RESULT)


def _interval(results: int) -> int:
    return min(1 + results // GROWTH_DIVISOR, LONGEST_INTERVAL)

"""Which paused candidate is trained further, and how far."""

from collections.abc import Iterable, Iterator

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Train, Turn, Wait
from evo.strategies.ladder import tuning
from evo.strategies.ladder.forecast import Forecast, Prospect
from evo.strategies.ladder.rung_index import RungIndex


class Promoter:
    def __init__(self, index: RungIndex, uses_ranges: bool) -> None:
        self._index = index
        self._problem = index.problem
        self._uses_ranges = uses_ranges

    def promote(self, turn: Turn, forecast: Forecast) -> Train | None:
        """From the top down, the best within its rung's effective range, if the cap allows."""
        rungs, standings = self._index.rungs, forecast.standings
        if len(rungs[0].reached) < tuning.FEWEST_RESULTS:
            return None
        promoted, costs = self._index.promoted(), self._problem.rung_costs
        for level, standing in reversed(list(enumerate(standings))):
            target = level + 1
            while target < len(standings) and standings[target].skipped:
                target += 1
            cap = rungs[level].stopped * (costs[level] / costs[target]) ** tuning.ETA_POWER
            if promoted[level] + 1 > cap:
                continue
            allowed = standing.in_range if self._uses_ranges else standing.prospects
            for candidate, _ in self._still_paused(allowed, level):
                why = "the most promising within its rung's effective range"
                return self._climb(turn, forecast, candidate, target, why)
        return None

    def is_end_game(self) -> bool:
        """Whether too little of the budget is left for a new candidate to climb all the rungs."""
        problem = self._problem
        reserve = min(
            tuning.END_GAME_SHARE * problem.budget.total,
            max(tuning.END_GAME_TRAININGS, problem.workers / 2),
        )
        return problem.budget.remaining <= max(reserve, 1)

    def finish(self, turn: Turn, forecast: Forecast) -> Train | Wait | None:
        """Train the best paused candidate fully."""
        index = self._index
        starting = index.starting()
        short = sum(candidate.target != self._problem.full_epochs for candidate in starting)
        if short > len(index.tried):
            return Wait("the last of the budget is kept for the best of the short runs")
        if candidate := self._most_promising(forecast):
            why = "the most promising as the budget ends"
            return self._climb(turn, forecast, candidate, len(index.rungs) - 1, why)
        return None

    def leftover(self, turn: Turn, forecast: Forecast) -> Train | None:
        """Once nothing new can be bred, whoever can still be trained."""
        index = self._index
        anyone = (candidate for candidate in index.history.candidates if candidate.trainable)
        if candidate := self._most_promising(forecast) or next(anyone, None):
            why = "no new candidate is left"
            return self._climb(turn, forecast, candidate, index.level(candidate) + 1, why)
        return None

    def _most_promising(self, forecast: Forecast) -> Candidate | None:
        """By the forecast, or by the results themselves while it lags behind them."""
        firsts = [
            entry
            for level, standing in enumerate(forecast.standings)
            if (entry := next(self._still_paused(standing.prospects, level), None))
        ]
        if firsts:
            return max(firsts, key=lambda entry: entry[1].bound)[0]
        index = self._index
        leaders = (c for rung in reversed(index.rungs) for c in index.leaders(rung))
        return next((candidate for candidate in leaders if candidate.trainable), None)

    def _still_paused(
        self, entries: Iterable[tuple[Candidate, Prospect]], level: int
    ) -> Iterator[tuple[Candidate, Prospect]]:
        return ((c, p) for c, p in entries if c.trainable and self._index.level(c) == level)

    def _climb(
        self, turn: Turn, forecast: Forecast, candidate: Candidate, target: int, why: str
    ) -> Train:
        rungs, level = self._problem.rungs, self._index.level(candidate)
        reasons: Json = {"why": why}
        if level >= 0:
            standing = forecast.standings[level]
            reasons |= {
                "rung": rungs[level],
                "value": candidate.value,
                "mae": standing.mae,
                "range": len(standing.in_range),
                "paused": len(standing.prospects),
            }
            if prospect := next((p for c, p in standing.prospects if c is candidate), None):
                reasons |= {
                    "predicted": prospect.expected,
                    "deviation": prospect.deviation,
                    "viable": round(prospect.chance, 3),
                }
                if prospect.expected is not None:
                    turn.predict(candidate, rungs[level], prospect.expected)
        return Train(candidate, rungs[target], reasons)

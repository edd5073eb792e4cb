"""Which paused candidate is trained further, and how far."""

from collections.abc import Iterator

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Train, Turn, Wait
from evo.strategies.breeding import Proposal
from evo.strategies.ladder import tuning
from evo.strategies.ladder.deadline import Deadline
from evo.strategies.ladder.forecast import Forecast, Prospect
from evo.strategies.ladder.rung_index import RungIndex


class Promoter:
    def __init__(self, index: RungIndex, deadline: Deadline) -> None:
        self._index = index
        self._problem = index.problem
        self._deadline = deadline

    def audited(self, forecast: Forecast) -> int:
        """How many of the first results climb the first rung whatever they are.

        Were only leaders promoted, nothing would show that a late starter beats them.
        """
        costs = self._problem.rung_costs
        if len(costs) < 3 or costs[1] > tuning.DEAREST_AUDIT * costs[0]:
            return 0
        total = self._deadline.trainings_in_all(forecast)
        count = int(min(tuning.AUDITED, tuning.AUDIT_SHARE * total / costs[1]))
        return count if count >= tuning.FEWEST_AUDITED else 0

    def audit(self, turn: Turn, forecast: Forecast) -> Train | None:
        for candidate in self._index.rungs[0].reached[: self.audited(forecast)]:
            if candidate.trainable and self._index.level(candidate) == 0:
                why = "to see whether the first rung misleads"
                return self._climb(turn, forecast, candidate, 1, why)
        return None

    def unjudged(self, turn: Turn, forecast: Forecast, candidate: Candidate) -> Train | None:
        """A stop-or-go training that goes on from its rung whatever its result there."""
        level = self._index.level(candidate)
        if level < forecast.floor:
            return self._climb(turn, forecast, candidate, forecast.floor, "its rung is passed over")
        if level == 0 and candidate in self._index.rungs[0].reached[: self.audited(forecast)]:
            why = "to see whether the first rung misleads"
            return self._climb(turn, forecast, candidate, 1, why)
        return None

    def promote(self, turn: Turn, forecast: Forecast) -> Train | None:
        """From the top down, the most promising at its rung, if that rung's cap allows."""
        rungs, standings = self._index.rungs, forecast.standings
        costs, floor = forecast.costs, forecast.floor
        fewest = tuning.FEWEST_RESULTS - tuning.RESULTS_SPARED * forecast.credence
        if self._deadline.is_set:
            total = self._deadline.trainings_in_all(forecast)
            fewest = min(fewest, tuning.FEWEST_A_TRAINING * total)
        if len(rungs[floor].reached) < fewest * (costs[0] / costs[floor]) ** 0.5:
            return None
        # Those whom only the audit brought up use no rung's promotions, and earn none.
        first = rungs[0].reached[: self.audited(forecast)]
        audited = sum(candidate.epoch > self._problem.rungs[0] for candidate in first)
        unearned = audited * (1 - (costs[0] / costs[1]) ** tuning.ETA_POWER) if audited else 0
        promoted: list[float] = [*self._index.promoted()]
        stopped = [float(rung.stopped) for rung in rungs]
        if unearned and floor == 0:
            promoted[0] -= unearned
            stopped[1] -= unearned
        for level in reversed(range(floor, len(standings))):
            cap = stopped[level] * (costs[level] / costs[level + 1]) ** tuning.ETA_POWER
            if promoted[level] + 1 > cap + tuning.HEAD_START * forecast.credence:
                continue
            for candidate, _ in self._available(forecast, level):
                why = "the most promising at its rung"
                return self._climb(turn, forecast, candidate, level + 1, why)
        return None

    def is_end_game(self, forecast: Forecast) -> bool:
        """Whether too little is left for a new candidate to climb all the rungs."""
        problem = self._problem
        reserve = min(
            tuning.END_GAME_SHARE * problem.budget.total,
            max(tuning.END_GAME_TRAININGS, problem.workers / 2),
        )
        return problem.budget.remaining <= max(reserve, 1) or self._deadline.is_near(forecast)

    def finish(self, turn: Turn, forecast: Forecast) -> Train | Wait | None:
        """Train the best paused candidate fully, unless a new one promises more in the time."""
        index = self._index
        starting = index.starting(0)
        short = sum(candidate.target != self._problem.full_epochs for candidate in starting)
        if short > len(index.tried) and not self._deadline.is_near(forecast):
            return Wait("the last of the budget is kept for the best of the short runs")
        if self._deadline.is_set and self._newcomer_leads(forecast):
            return None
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

    def _newcomer_leads(self, forecast: Forecast) -> bool:
        """The end game of a short search outlasts its few good paused candidates."""
        taken = self._index.history.identities
        newcomers = [
            prospect.bound
            for prospect in forecast.starts
            if isinstance(prospect.subject, Proposal)
            and prospect.subject.identity not in taken
            and self._deadline.allows(prospect, forecast)
        ]
        paused = [prospect.bound for _, prospect in self._firsts(forecast)]
        return bool(newcomers and paused and max(newcomers) > max(paused))

    def _firsts(self, forecast: Forecast) -> list[tuple[Candidate, Prospect]]:
        levels = range(len(forecast.standings))
        return [entry for at in levels if (entry := next(self._available(forecast, at), None))]

    def _most_promising(self, forecast: Forecast) -> Candidate | None:
        """By the forecast, or by the results themselves while it lags behind them."""
        if firsts := self._firsts(forecast):
            return max(firsts, key=lambda entry: entry[1].bound)[0]
        index = self._index
        leaders = (c for rung in reversed(index.rungs) for c in index.leaders(rung))
        return next((candidate for candidate in leaders if candidate.trainable), None)

    def _available(self, forecast: Forecast, level: int) -> Iterator[tuple[Candidate, Prospect]]:
        """Those still paused at a rung, most promising first, who have the time to finish."""
        return (
            (candidate, prospect)
            for candidate, prospect in forecast.standings[level].prospects
            if candidate.trainable
            and self._index.level(candidate) == level
            and self._deadline.allows(prospect, forecast)
        )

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

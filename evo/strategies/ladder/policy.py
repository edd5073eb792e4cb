"""The rules that turn a forecast into an idle worker's job. None lets the next rule try."""

from collections.abc import Iterable, Iterator, Sequence

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Repeat, Score, Train, Turn, Wait
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder.evidence import RungIndex
from evo.strategies.ladder.features import Advisers
from evo.strategies.ladder.forecast import Forecast, Prospect
from evo.strategies.ladder.pacing import Pacing
from evo.strategies.recommendation import worth_repeating


class Policy:
    def __init__(
        self, index: RungIndex, pacing: Pacing, breeder: Breeder, advisers: Advisers
    ) -> None:
        self._index, self._pacing = index, pacing
        self._problem, self._history, self._config = index.problem, index.history, index.config
        self._breeder, self._advisers = breeder, advisers
        self._top = len(index.rungs) - 1
        self._doubtful: list[Candidate] = []
        self._judged_after = 0, 0

    def survey(self, turn: Turn) -> Score | None:
        """Score this worker's share of the first sample: the advisers' favourites, then any."""
        if not (count := self._pacing.survey_batch()):
            return None
        favourites = self._breeder.untaken(self._advisers.favourites)[:count]
        return _score(turn, favourites or self._breeder.random(count, turn.rng))

    def repeat(self, turn: Turn, forecast: Forecast) -> Repeat | None:
        """Repeat a finalist near the end, when few newcomers can take the lead."""
        finished, allowed = self._index.rungs[-1].reached, self._pacing.repeats_allowed(forecast)
        if not allowed:
            return None
        begun = sum(candidate.last_replicate for candidate in finished)
        results = sum(len(candidate.replicates) for candidate in finished)
        # The first repeat shows whether what looked like noise is any.
        if begun >= allowed or (begun and not results):
            return None
        if self._judged_after != (len(finished), results):
            self._judged_after = len(finished), results
            self._doubtful = worth_repeating(self._history)
        for candidate in self._doubtful:
            if self._problem.may_repeat(candidate) and not candidate.repeating:
                return Repeat(candidate, {"why": "noise leaves the winner in doubt"})
        return None

    def promote(self, turn: Turn, forecast: Forecast) -> Train | None:
        """Send on the most promising candidate in an effective range, from the top rung down."""
        index, config, problem = self._index, self._config, self._problem
        if problem.budget.spent < config.opening * problem.workers * len(problem.objectives.names):
            return None
        first, costs = forecast.stops[0], forecast.costs
        for level in reversed(range(forecast.stops[0], self._top)):
            stop = forecast.stop_after(level)
            share = (costs[first] / costs[stop]) ** config.eta_power
            sent, allowed = index.sent_to(stop), share * len(index.rungs[first].reached)
            paused = [*self._paused(forecast, [level])] if sent < round(allowed) else []
            for prospect in (prospect for prospect in paused if prospect.is_in_range):
                why = "the most promising in its rung's effective range"
                return self._train(turn, forecast, prospect, stop, why)
            if paused and sent < int(config.least_climbers * allowed):
                why = "the most promising, as its rung's range has long been empty"
                return self._train(turn, forecast, paused[0], stop, why)
        return None

    def score(self, turn: Turn, forecast: Forecast) -> Score | None:
        fresh = self._breeder.untaken(forecast.to_score)
        return _score(turn, fresh[: self._problem.budget.affordable_scores])

    def start(self, turn: Turn, forecast: Forecast) -> Train | None:
        """Start an explorer if one is due, and else the most promising new candidate."""
        stop = forecast.stops[0]
        knows_nothing = not (self._history.candidates or self._advisers.names)
        if knows_nothing and self._config.starts_in_the_middle:
            for proposal in self._breeder.central(turn.rng):
                reasons: Json = {"why": "the middle of the space"}
                return Train(turn.enrol(proposal), self._problem.rungs[stop], reasons)
        for prospect in self._untried(forecast, forecast.even):
            return self._train(turn, forecast, prospect, self._top, "the even allocation")
        if self._pacing.explorers_among(1):
            for prospect in self._untried(forecast, forecast.explorers):
                return self._train(turn, forecast, prospect, stop, "a look elsewhere")
        for prospect in self._untried(forecast, forecast.starts):
            why = "the most promising untrained candidate"
            return self._train(turn, forecast, prospect, stop, why)
        return self._guess(turn, stop)

    def finish(self, turn: Turn, forecast: Forecast) -> Train | Wait | None:
        """Train the most promising candidate fully, whether it is paused or new."""
        index = self._index
        short = sum(c.target != self._problem.full_epochs for c in index.starting(0))
        if short > len(index.tried) and not self._pacing.is_deadline_near(forecast):
            return Wait("the last of the budget is kept for the best of the short runs")
        why = "the most promising as the budget ends"
        paused = [*self._paused(forecast)]
        # While the forecast lags behind the results, those choose.
        for candidate in () if paused else index.trainable_leaders():
            reasons = {"why": why, "rung": candidate.epoch, "value": candidate.value}
            return Train(candidate, self._problem.full_epochs, reasons)
        new = self._untried(forecast, forecast.starts)
        if best := _most_promising([*paused, *(new if forecast.seconds or not paused else ())]):
            return self._train(turn, forecast, best, self._top, why)
        return self._guess(turn, self._top)

    def leftover(self, turn: Turn, forecast: Forecast) -> Train | None:
        """Train whoever can still be trained, once nothing new can be bred."""
        best = _most_promising(self._paused(forecast))
        for candidate in [best.subject] if best else self._history.candidates:
            if isinstance(candidate, Candidate) and candidate.trainable:
                stop = forecast.stop_after(self._index.level(candidate))
                why = "no new candidate is left"
                return Train(candidate, self._problem.rungs[stop], {"why": why})
        return None

    def _paused(self, forecast: Forecast, levels: Sequence[int] = ()) -> Iterator[Prospect]:
        """Yield those who are still paused at the rungs, by default all, and can finish in time."""
        for level in levels or range(self._top):
            for prospect in forecast.standings[level].prospects:
                candidate = prospect.subject
                assert isinstance(candidate, Candidate)
                is_paused = candidate.trainable and self._index.level(candidate) == level
                if is_paused and self._pacing.has_time_for(prospect, forecast):
                    yield prospect

    def _untried(self, forecast: Forecast, prospects: Sequence[Prospect]) -> list[Prospect]:
        """Return those that have not started: the ones that can finish in time, if any can."""
        untried = [p for p in prospects if self._index.is_untried(p.subject, forecast.stops[0])]
        return [p for p in untried if self._pacing.has_time_for(p, forecast)] or untried

    def _guess(self, turn: Turn, stop: int) -> Train | None:
        """Rather than wait for a fit, try what is advised, or a neighbour of the best so far."""
        epoch, best = self._problem.rungs[stop], self._history.best
        advised = () if self._history.results else self._advisers.favourites
        for proposal in self._breeder.untaken(advised):
            return Train(turn.enrol(proposal), epoch, {"why": "it was advised"})
        for proposal in self._breeder.mutants([best.config] if best else [], 1, turn.rng):
            return Train(turn.enrol(proposal), epoch, {"why": "the models were being fitted"})
        return None

    def _train(
        self, turn: Turn, forecast: Forecast, prospect: Prospect, stop: int, why: str
    ) -> Train:
        """Record the prediction and the reasons, for the report."""
        subject, rungs = prospect.subject, self._problem.rungs
        candidate = turn.enrol(subject) if isinstance(subject, Proposal) else subject
        level = self._index.level(candidate)
        reasons: Json = {"why": why}
        if prospect.expected is not None:
            turn.predict(candidate, rungs[level] if level >= 0 else 0, prospect.expected)
        if level >= 0:
            standing = forecast.standings[level]
            reasons |= {
                "rung": rungs[level],
                "value": candidate.value,
                "predicted": prospect.expected,
                "deviation": prospect.deviation,
                "viable": round(prospect.chance, 3),
                "mae": standing.mae,
                "cutoff": standing.cutoff,
                "range": standing.in_range,
                "paused": len(standing.prospects),
            }
        return Train(candidate, rungs[stop], reasons)


def _most_promising(prospects: Iterable[Prospect]) -> Prospect | None:
    return max(prospects, key=lambda prospect: prospect.bound, default=None)


def _score(turn: Turn, proposals: Sequence[Proposal]) -> Score | None:
    return Score([turn.enrol(proposal) for proposal in proposals]) if proposals else None

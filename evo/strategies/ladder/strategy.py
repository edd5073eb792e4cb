"""The order in which an idle worker's options are weighed."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Action, Fit, Problem, Strategy, Train, Turn, Wait
from evo.strategies.ladder.acquisition import Acquire, Acquisition, Forecaster
from evo.strategies.ladder.evidence import EvidenceSampler, RungIndex
from evo.strategies.ladder.forecast import FitRequest, Forecast
from evo.strategies.ladder.front import FrontGain, FrontIndex, MeasureSampler
from evo.strategies.ladder.model import Advisers, Encoder
from evo.strategies.ladder.policy import Deadline, FitSchedule, Promoter, Repeater, Starter

FORECAST = "forecast"


@dataclass(frozen=True)
class Mechanisms:
    """This is what the ablation benchmark switches off, in a subclass."""

    proxies: bool = True
    graphs: bool = True


class Ladder(Strategy):
    """The ladder keeps no `state`: all that lasts is in the history and the latest forecast."""

    mechanisms: ClassVar[Mechanisms] = Mechanisms()
    outlives_failed_fits = True
    takes_several_objectives = True
    version = 2

    def __init__(self, problem: Problem, history: History, options: Any) -> None:
        super().__init__(problem, history, options)
        uses = self.mechanisms
        has_front = problem.objectives.are_several
        self._index = index = (FrontIndex if has_front else RungIndex)(problem, history)
        self._measures = MeasureSampler(index) if has_front else None
        self._sampler = EvidenceSampler(index)
        self._encoder = Encoder(problem.space, problem.seed, uses.graphs)
        self._advisers = advisers = Advisers(problem, self._encoder.gene_unit)
        self._deadline = deadline = Deadline(problem, history)
        has_proxies = problem.has_proxies and uses.proxies
        self._starter = Starter(index, self.breeder, advisers, deadline, has_proxies)
        self._promoter = Promoter(index, deadline)
        self._repeater = Repeater(index)
        self._fit_schedule = FitSchedule(index, self._starter, deadline)

    def decide(self, turn: Turn) -> Action:
        self._index.update()
        latest: Forecast | None = self.models.get(FORECAST)
        forecast, fits = latest or Forecast.blank(self.problem), self._fit_schedule
        ending = self._promoter.is_end_game(forecast)
        if not ending and (survey := self._starter.survey(turn)):
            return survey
        if fits.is_stale(latest, ending):
            if FORECAST not in turn.fitting:
                audited = self._promoter.audited(forecast)
                return Fit(FORECAST, dict(fits.request(forecast, audited)))
            if FORECAST in turn.awaited and fits.is_worth_waiting_for(forecast):
                return Wait("the models are being fitted")
        return (
            self._repeater.repeat(self._deadline.repeats_left(forecast))
            or (self._finish if ending else self._advance)(turn, forecast)
            or self._promoter.leftover(turn, forecast)
            or Wait("every candidate has been tried")
        )

    def go_on(self, candidate: Candidate, turn: Turn) -> Train | None:
        self._index.update()
        forecast = self.models.get(FORECAST) or Forecast.blank(self.problem)
        return self._promoter.unjudged(turn, forecast, candidate) or super().go_on(candidate, turn)

    def fitter(self, fit: Fit, rng: random.Random) -> Callable[[], Forecast]:
        self._index.update()
        request: FitRequest = fit.settings  # type: ignore[assignment]
        evidence = self._sampler.gather(request, rng)
        acquire: Acquire = Acquisition
        if self._measures:
            acquire = partial(FrontGain, self._measures.gather(evidence))
        return lambda: Forecaster(
            self.problem,
            self.breeder,
            self._encoder,
            self._advisers,
            evidence,
            request,
            rng,
            acquire,
        ).forecast()

    def _advance(self, turn: Turn, forecast: Forecast) -> Action | None:
        return (
            self._promoter.audit(turn, forecast)
            or self._promoter.promote(turn, forecast)
            or self._starter.score(turn, forecast)
            or self._starter.explore(turn, forecast)
            or self._starter.start(turn, forecast, self.problem.rungs[forecast.floor])
        )

    def _finish(self, turn: Turn, forecast: Forecast) -> Action | None:
        return self._promoter.finish(turn, forecast) or self._starter.start(
            turn, forecast, self.problem.full_epochs
        )

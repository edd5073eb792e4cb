"""The order in which an idle worker's options are weighed."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Action, Fit, Problem, Strategy, Train, Turn, Wait
from evo.strategies.ladder.acquisition import Acquire, Acquisition
from evo.strategies.ladder.config import LadderConfig
from evo.strategies.ladder.evidence import EvidenceSampler, RungIndex
from evo.strategies.ladder.features import Advisers, Encoder, Features
from evo.strategies.ladder.forecast import FitRequest, Forecast
from evo.strategies.ladder.forecaster import Forecaster
from evo.strategies.ladder.front import FrontGain, FrontIndex, MeasureSampler
from evo.strategies.ladder.model import Surrogate
from evo.strategies.ladder.pacing import Pacing
from evo.strategies.ladder.policy import Policy

FORECAST = "forecast"


class Ladder(Strategy):
    """The ladder keeps no `state`: all that lasts is in the history and the latest forecast."""

    config: ClassVar[LadderConfig] = LadderConfig()
    outlives_failed_fits = True
    takes_several_objectives = True
    version = 3

    def __init__(self, problem: Problem, history: History, options: Any) -> None:
        super().__init__(problem, history, options)
        config, has_front = self.config, problem.objectives.are_several
        self._index = index = (FrontIndex if has_front else RungIndex)(problem, history, config)
        self._measures = MeasureSampler(index) if has_front else None
        self._sampler = EvidenceSampler(index)
        self._encoder = Encoder(problem, config)
        self._advisers = Advisers(problem, config, self._encoder.gene_unit)
        self._pacing = Pacing(index)
        self._policy = Policy(index, self._pacing, self.breeder, self._advisers)

    def decide(self, turn: Turn) -> Action:
        self._index.update()
        policy, pacing, forecast = self._policy, self._pacing, self._forecast()
        is_ending = pacing.is_end_game(forecast)
        if not is_ending and (survey := policy.survey(turn)):
            return survey
        if self._is_fit_due(forecast, is_ending):
            if FORECAST not in turn.fitting:
                return Fit(FORECAST, dict(pacing.request(forecast)))
            if FORECAST in turn.awaited and pacing.is_fit_worth_waiting_for(forecast):
                return Wait("the models are being fitted")
        usual = (policy.promote, policy.score, policy.start)
        rules = (policy.finish,) if is_ending else usual
        actions = (rule(turn, forecast) for rule in (policy.repeat, *rules, policy.leftover))
        return next(filter(None, actions), Wait("every candidate has been tried"))

    def go_on(self, candidate: Candidate, turn: Turn) -> Train | None:
        self._index.update()
        forecast, level = self._forecast(), self._index.level(candidate)
        if level in forecast.stops:
            return super().go_on(candidate, turn)
        epoch = self.problem.rungs[forecast.stop_after(level)]
        return Train(candidate, epoch, {"why": "its rung is passed over"})

    def fitter(self, fit: Fit, rng: random.Random) -> Callable[[], Forecast]:
        self._index.update()
        request: FitRequest = fit.settings  # type: ignore[assignment]
        evidence = self._sampler.gather(request, rng)
        acquire: Acquire = Acquisition
        if self._measures:
            acquire = partial(FrontGain, self._measures.gather(evidence))

        def forecast() -> Forecast:
            features = Features(self._encoder, self._advisers, evidence)
            surrogate = Surrogate(self.problem, self.config, features, evidence, request)
            return Forecaster(surrogate, acquire(surrogate, rng), self.breeder, rng).forecast()

        return forecast

    def _is_fit_due(self, forecast: Forecast, is_ending: bool) -> bool:
        if FORECAST in self.models:
            return self._pacing.is_fit_due(forecast, is_ending)
        # With nothing to learn from, the first fit only loads SciPy, so all workers start first.
        history = self.history
        is_the_last = len(history.in_flight) + 1 >= self.problem.workers
        return bool(is_the_last or history.results or history.scored or self._advisers.names)

    def _forecast(self) -> Forecast:
        return self.models.get(FORECAST) or Forecast.blank(self.problem)

"""The order in which an idle worker's options are weighed."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from evo.core.history import History
from evo.strategies.base import Action, Fit, Problem, Strategy, Turn, Wait
from evo.strategies.ladder.evidence import EvidenceSampler
from evo.strategies.ladder.features import Encoder
from evo.strategies.ladder.fit_schedule import FitSchedule
from evo.strategies.ladder.forecast import FitRequest, Forecast
from evo.strategies.ladder.forecaster import Forecaster
from evo.strategies.ladder.promotion import Promoter
from evo.strategies.ladder.rung_index import RungIndex
from evo.strategies.ladder.starts import Starter

FORECAST = "forecast"


@dataclass(frozen=True)
class Mechanisms:
    """What the ablation benchmark switches off, in a subclass."""

    proxies: bool = True
    graphs: bool = True
    curves: bool = True
    ranges: bool = True


class Ladder(Strategy):
    """It keeps no `state`: all that lasts is in the history and the latest forecast."""

    mechanisms: ClassVar[Mechanisms] = Mechanisms()
    outlives_failed_fits = True

    def __init__(self, problem: Problem, history: History, options: Any) -> None:
        super().__init__(problem, history, options)
        uses = self.mechanisms
        self._index = index = RungIndex(problem, history)
        self._sampler = EvidenceSampler(index, uses.curves)
        self._encoder = Encoder(problem.space, problem.seed, uses.graphs)
        self._starter = Starter(index, self.breeder, problem.has_proxies and uses.proxies)
        self._promoter = Promoter(index, uses.ranges)
        self._fit_schedule = FitSchedule(index, self._starter)

    def decide(self, turn: Turn) -> Action:
        self._index.update()
        forecast: Forecast | None = self.models.get(FORECAST)
        ending = self._promoter.is_end_game()
        if not ending and (survey := self._starter.survey(turn)):
            return survey
        if FORECAST not in turn.fitting and self._fit_schedule.is_stale(forecast, ending):
            return Fit(FORECAST, dict(self._fit_schedule.request(forecast)))
        forecast = forecast or Forecast.blank(self.problem)
        action = self._finish(turn, forecast) if ending else self._advance(turn, forecast)
        return (
            action
            or self._promoter.leftover(turn, forecast)
            or Wait("every candidate has been tried")
        )

    def fitter(self, fit: Fit, rng: random.Random) -> Callable[[], Forecast]:
        self._index.update()
        request: FitRequest = fit.settings  # type: ignore[assignment]
        evidence = self._sampler.gather(request["memory"], rng)
        return lambda: Forecaster(
            self.problem, self.breeder, self._encoder, evidence, request, rng
        ).forecast()

    def _advance(self, turn: Turn, forecast: Forecast) -> Action | None:
        return (
            self._promoter.promote(turn, forecast)
            or self._starter.score(turn, forecast)
            or self._starter.explore(turn, forecast)
            or self._starter.start(turn, forecast, self.problem.rungs[0])
        )

    def _finish(self, turn: Turn, forecast: Forecast) -> Action | None:
        return self._promoter.finish(turn, forecast) or self._starter.start(
            turn, forecast, self.problem.full_epochs
        )

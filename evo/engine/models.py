"""A strategy's models: the fits under way, the latest good ones, and those that have failed."""

import json
import random
from functools import partial
from typing import Any

from evo.core.rows import FitRow
from evo.engine.protocol import FitFailed, Fitted, StartFit
from evo.strategies.base import Fit, Strategy


class Models:
    def __init__(self, strategy: Strategy) -> None:
        self.under_way: frozenset[str] = frozenset()
        self.failures = 0
        self._strategy = strategy
        self._latest: dict[str, Any] = {}
        self._failed_at: dict[str, int] = {}
        strategy.models = self._latest

    @property
    def unavailable(self) -> frozenset[str]:
        """A fit that failed would fail again, until there is a new result."""
        results = len(self._strategy.history.results)
        return self.under_way.union(name for name, at in self._failed_at.items() if at == results)

    def start(self, row: FitRow) -> StartFit:
        rng = random.Random(f"{self._strategy.problem.seed}/{row.step}/fit")
        self.under_way |= {row.name}
        try:
            return StartFit(
                row, self._strategy.fitter(Fit(row.name, json.loads(row.settings)), rng)
            )
        except Exception as error:
            return StartFit(row, partial(_raise, error))

    def finish(self, outcome: Fitted | FitFailed) -> None:
        self.under_way -= {outcome.row.name}
        if isinstance(outcome, Fitted):
            self._latest[outcome.row.name] = outcome.model
        else:
            self.failures += 1
            self._failed_at[outcome.row.name] = len(self._strategy.history.results)


def _raise(error: Exception) -> Any:
    raise error

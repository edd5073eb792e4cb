"""What the two boosting libraries share."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from evaluators.errors import ContractError
from evaluators.hooks.course import Course

_SECONDS_BETWEEN_SAVES = 5.0


class Rounds(Course):
    """Writing all the trees costs more than a round does, so not every report is saved."""

    _next_save: float | None = None

    def after_round(
        self, position: int, metrics: Mapping[str, float], write: Callable[[Path], object]
    ) -> None:
        if not metrics:
            raise ContractError(
                "the training evaluates nothing, so there is no metric to report: give it "
                "validation data, in valid_sets, evals or eval_set."
            )
        self._next_save = self._next_save or time.monotonic() + _SECONDS_BETWEEN_SAVES
        if self.is_due(position):
            self.report(position, metrics)
            if self.is_over or time.monotonic() > self._next_save:
                self.save(write)
                self._next_save = None

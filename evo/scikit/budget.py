"""Hold a search to its budget, where candidates take larger shares than they are charged for."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from evo.api import search
from evo.config.sections import Duration
from evo.core.errors import StopSearch
from evo.core.events import EpochReported, Event, JobEnded
from evo.reports.run import Run, load
from evo.scikit.folds import RUNG, CrossValidation, reported_name


def search_within(
    folds: CrossValidation,
    folder: Path,
    budget: float | None,
    duration: float | str | None,
    callbacks: list[Callable[[Event], None]],
    **settings: Any,
) -> Run:
    """Whenever the uncharged fits come to half of what was left, it goes on with less."""
    began, left = time.monotonic(), duration
    while True:
        meter = _Meter(folds, folder, budget)
        run = search(
            {"genes": folds.parameters.genes},
            folds,
            dir=folder,
            budget=meter.budget,
            time=left,
            callbacks=[*callbacks, meter],
            **settings,
        )
        if duration is not None:
            left = TypeAdapter(Duration).validate_python(duration) - (time.monotonic() - began)
        if not meter.has_stopped or (isinstance(left, float) and left <= 0):
            return run


class _Meter:
    def __init__(self, folds: CrossValidation, folder: Path, budget: float | None) -> None:
        self._folds, self.budget = folds, budget
        self._uncharged, self._allowed = 0.0, float("inf")
        self.has_stopped = False
        if budget is None:
            return
        spent = 0.0
        if (folder / "search.db").exists():
            run = load(folder)
            spent, earlier = run.spent, 0.0
            if spent:
                earlier = sum(self._of(row["epoch"], row) for row in run.curves.to_dict("records"))
            if earlier:  # a search without a best keeps enough for one full training
                budget = self.budget = max(budget - earlier, spent + (run.best is None))
        self._allowed = max(0.5, (budget - spent) / 2)

    def __call__(self, event: Event) -> None:
        if isinstance(event, EpochReported):
            self._uncharged += self._of(event.epoch, event.metrics)
        elif isinstance(event, JobEnded) and self._uncharged >= self._allowed:
            self.has_stopped = True
            raise StopSearch("The budget is being divided anew.")

    def _of(self, epoch: int, metrics: Mapping[Any, Any]) -> float:
        """A candidate that is refused by every fit has cost next to nothing."""
        splits = range(len(self._folds.splits))
        is_refused = all(metrics.get(reported_name(n, "failed")) == 1 for n in splits)
        rung = metrics.get(RUNG, epoch)
        return (
            (rung - epoch) / self._folds.resource.epochs if rung > epoch and not is_refused else 0
        )

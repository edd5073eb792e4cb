"""One trial, as the search hears of it: the genes that it met, its steps, and its result."""

import logging
from typing import Any, Literal

from evaluators.errors import Diverged
from evaluators.job import UNKNOWN_EPOCHS, Job, Met, Stopped, announce, spec_of

logger = logging.getLogger("evoladder.job")


class Climb:
    """Step s is epoch s + 1, and the returned value is the last epoch's.

    Reports are passed on only when the objective asks whether to prune, as one that never asks
    must never be stopped.
    """

    def __init__(self, job: Job) -> None:
        self.ending: Stopped | Diverged | None = None
        """What ended it at a rung."""
        self._job = job
        self._genes: dict[str, dict[str, Any]] = {}
        self._config: dict[str, Any] = {}
        self._early: int | None = None  # how many genes it had met when it first asked
        self._unsent: list[tuple[int, float]] = []
        self._reached = 0

    def meet(self, name: str, gene: dict[str, Any], value: Any) -> None:
        self._genes[name], self._config[name] = gene, value

    def reach(self, epoch: int, value: float) -> None:
        if epoch > self._reached:  # Optuna, too, keeps the first report of a step
            self._reached = epoch
            self._unsent.append((epoch, value))

    def is_over(self) -> bool:
        job = self._job
        if self._unsent and self._early is None:
            self._early = len(self._genes)
            self.announce("training")
        unsent, self._unsent = self._unsent, []
        try:
            for epoch, value in unsent:
                if self.ending is None and epoch < job.full_epochs:
                    job.report(epoch, {spec_of(job).metric: value})
        except (Stopped, Diverged) as ending:
            self.ending = ending
        return self.ending is not None

    def conclude(self, results: dict[str, Any]) -> None:
        job, has_steps = self._job, self._early is not None
        is_measuring = job.full_epochs == UNKNOWN_EPOCHS
        last = self._reached if has_steps else 1 if is_measuring else job.full_epochs
        self.announce("returned", last if is_measuring else None)
        if last > job.full_epochs == 1:
            logger.warning(
                "This trial could have been pruned, but the first to finish had no steps. To "
                "prune, start anew with `epochs`, the number of steps of a whole trial."
            )
        if last < job.full_epochs:
            job.finish()
        job.report(min(last, job.full_epochs), results)

    def announce(
        self, stage: Literal["training", "returned", "failed"], epochs: int | None = None
    ) -> None:
        late = () if self._early is None else tuple(self._genes)[self._early :]
        announce(self._job, Met(dict(self._genes), dict(self._config), late, stage, epochs))

"""One trial, as the search hears of it: the genes that it met, its steps, and its result."""

import logging
import math
from itertools import pairwise
from statistics import fmean
from typing import Literal

from evaluators.errors import Pruned
from evaluators.integrations.optuna.records import KnownTrials, Record
from evaluators.job import UNKNOWN_EPOCHS, Job, Stopped, Suggestions, announce, spec_of

logger = logging.getLogger("evoladder.job")


class Climb:
    """Step s is epoch s + 1, and the returned value is the last epoch's.

    Steps that come in no order are test problems, as for Optuna's Wilcoxon pruner. An epoch is then
    a count of problems, and its value an estimate of the mean over all of them.

    Reports are passed on only when the objective asks whether to prune, as one that never asks
    must never be stopped.
    """

    def __init__(self, job: Job, record: Record, known: KnownTrials, may_prune: bool) -> None:
        self.ending: Stopped | Pruned | None = None
        """What ended it at a rung."""
        self._job, self._record, self._known, self._may_prune = job, record, known, may_prune
        self._early: int | None = None  # how many genes it had met when it first asked
        self._asked = 0  # how many reports it had made when it last asked
        self._judged = 0  # how many of them have been passed on, or passed over
        self._epoch = 0  # the last that was passed on
        self._rises = True

    def is_over(self) -> bool:
        steps = self._record.steps
        if len(steps) > self._asked and self._may_prune:
            is_first = self._early is None
            if is_first:
                self._early = len(self._record.genes)
                self.announce("training")
            self._rises &= all(
                a < b for (a, _), (b, _) in pairwise(steps[max(self._asked, 1) - 1 :])
            )
            self._asked = len(steps)
            if is_first or not (self._known.reference or self._is_regular() or self._is_measuring):
                self._known.update(self._job)
            # Until a whole trial has been seen, irregular steps may be either kind.
            if self._known.reference or self._is_regular():
                self._pass_on()
        return self.ending is not None

    def conclude(self, results: dict[str, float], is_finite: bool) -> None:
        job, has_steps = self._job, self._early is not None
        if self._is_measuring and has_steps:
            self._pass_on()
        last = self.last_epoch if has_steps else job.full_epochs
        # A trial that gives up at once says nothing of how long the others are.
        shows_the_length = self._is_measuring and (has_steps or is_finite)
        if shows_the_length and not has_steps:
            last = 1
        self.announce("returned", last if shows_the_length else None)
        if job.full_epochs == 1 and has_steps and len(self._record.steps) > 1:
            logger.warning(
                "This trial could have been pruned, but the first to finish had no steps. To "
                "prune, start anew with `epochs`, the number of steps of a whole trial."
            )
        if last < job.full_epochs:
            job.finish()
        job.report(last, results)

    @property
    def last_epoch(self) -> int:
        steps, longest = self._record.steps, min(self._job.full_epochs, UNKNOWN_EPOCHS - 1)
        last = self._epoch_of(len(steps)) if self._is_shuffled else max(steps)[0] + 1
        return min(max(last, self._epoch), longest)

    @property
    def went_on(self) -> bool:
        """Whether it has trained to its end, although it was told to stop."""
        is_whole = self.last_epoch == self._job.full_epochs
        return is_whole or len(self._record.steps) > self._asked

    def announce(
        self, stage: Literal["training", "returned", "failed"], epochs: int | None = None
    ) -> None:
        genes, config = dict(self._record.genes), dict(self._record.config)
        late = () if self._early is None else tuple(genes)[self._early :]
        announce(self._job, Suggestions(genes, config, late, stage, epochs))

    @property
    def _is_measuring(self) -> bool:
        return self._job.full_epochs == UNKNOWN_EPOCHS

    @property
    def _is_shuffled(self) -> bool:
        return self._known.are_shuffled or not self._rises

    def _is_regular(self) -> bool:
        """Whether the steps so far count up from 0, or are three or more at equal distances."""
        steps = self._record.steps
        first, last, gaps = steps[0][0], steps[-1][0], len(steps) - 1
        is_even = gaps > 1 and last - first == gaps * (steps[1][0] - first)
        return self._rises and (last == gaps or is_even)

    def _epoch_of(self, problems: int) -> int:
        if self._is_measuring or not self._known.reference:
            return problems
        return math.ceil(problems * self._job.full_epochs / len(self._known.reference))

    def _pass_on(self) -> None:
        job, steps = self._job, self._record.steps
        while self.ending is None and self._judged < len(steps):
            step, value = steps[self._judged]
            self._judged += 1
            epoch = self._epoch_of(self._judged) if self._is_shuffled else step + 1
            if epoch >= job.full_epochs - self._is_measuring:
                continue
            if not math.isfinite(value):
                self._prune_if_diverged(step, value)
                continue
            value = self._estimate(self._judged) if self._is_shuffled else value
            if epoch > self._epoch and math.isfinite(value):
                self._epoch = epoch
                try:
                    job.report(epoch, {spec_of(job).metric: value})
                except Stopped as ending:
                    self.ending = ending

    def _prune_if_diverged(self, step: int, value: float) -> None:
        """A metric may be undefined at first in every trial, and one bad step may be a fluke."""
        before = self._record.steps[max(self._judged - 2, 0)][1]
        if step in self._known.reference and not math.isfinite(before):
            self.ending = Pruned(f"it reported {value} at step {step}")

    def _estimate(self, count: int) -> float:
        """Comparing it with one whole trial, problem by problem, cancels their difficulty."""
        steps, reference = self._record.steps, self._known.reference
        if not reference:
            return fmean(value for _, value in steps)  # it is that whole trial
        gaps = [value - reference[step] for step, value in steps[:count] if step in reference]
        return fmean(reference.values()) + sum(gaps) / len(gaps) if gaps else math.nan

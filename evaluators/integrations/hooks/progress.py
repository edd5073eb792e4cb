"""Track where a job lies in the training that a library is set up for, and whether it may pause.

The library's length is the user's to set, and its schedules follow from it. The search's epochs
are equal shares of that length, so the two need not count alike.
"""

import json
import logging
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evaluators.errors import ContractError
from evaluators.job import (
    Job,
    as_number,
    go_on_in_place,
    is_stopped,
    reported_epochs,
    stop_if_asked,
    wants_checkpoint,
)

RESUME = "resume.json"
"""This file holds what the library's own checkpoint lacks. Only a checkpoint with it is resumed."""

logger = logging.getLogger("evoladder.job")

Write = Callable[[Path], object]

_SECONDS_BETWEEN_SAVES = 5.0  # writing all the trees costs more than a round does

Curves = Mapping[str, Mapping[str, list[float]]]
"""Each data set maps to its metrics, round by round."""


class Progress:
    """This maps a job's epochs to positions, which count the library's epochs, steps or rounds.

    Attributes:
        resumed: what was saved beside the library's checkpoint, or None if the training starts.
        is_in_place: whether the training goes on in place, and so is never resumed.
    """

    def __init__(self, job: Job, obstacle: str, seconds_between_saves: float = 0) -> None:
        """`obstacle` names what a pause might change in this call, if anything."""
        self._job = job
        self._seconds_between_saves = seconds_between_saves
        self._saved_at = time.monotonic()
        self._length = 0
        self._has_reported = False
        self.is_in_place = False
        self.resumed: dict[str, Any] | None = None
        if obstacle:
            self.stay_in_place(obstacle)
        elif job.checkpoint and (job.checkpoint / RESUME).exists():
            self.resumed = json.loads((job.checkpoint / RESUME).read_text())
        elif job.checkpoint:
            self.stay_in_place("a checkpoint that does not hold all of its state")

    def stay_in_place(self, obstacle: str) -> None:
        """Give up the checkpoint, and pausing. It must come before the first report."""
        logger.info("The training goes on in place rather than pause, because of %s.", obstacle)
        go_on_in_place(self._job)
        self.is_in_place, self.resumed = True, None
        if self._length:
            self._lay_out()

    @property
    def is_undecided(self) -> bool:
        """Whether the training may yet turn to going on in place, at no loss."""
        return not (self.is_in_place or self._has_reported or self.resumed is not None)

    def begin(self, length: int, unit: str) -> None:
        job = self._job
        if length * job.report_every < job.full_epochs:
            raise ContractError(
                f"the training is set up for {length} {unit}, too few for a search of "
                f"{job.full_epochs} epochs. Lower search.epochs to {length}, or train for "
                f"job.full_epochs {unit}."
            )
        if length != self._length:
            self._length = length
            self._lay_out()

    @property
    def is_over(self) -> bool:
        """Whether the library's call is to be cut short here, for a pause or a stop."""
        return is_stopped(self._job) or self._reported >= self._positions[-1]

    def is_due(self, position: int) -> bool:
        """Whether to report this position. The end of the training is left to `conclude`."""
        is_new = bisect_right(self._positions, position) > self._passed
        return is_new and position < self._length and not self.is_over

    def pauses_at(self, position: int) -> bool:
        return self._positions[-1] <= position < self._length

    def reports_only_at_multiples_of(self, period: int) -> bool:
        """Whether every report, and so every pause, falls on a multiple of `period`."""
        full = self._job.full_epochs
        epochs = reported_epochs(range(1, full + 1), self._job.report_every)[:-1]
        return all(epoch * self._length // full % period == 0 for epoch in epochs)

    def reach(
        self,
        position: int,
        metrics: Mapping[str, Any],
        write: Write,
        extra_state: Callable[[], Mapping[str, Any] | None],
    ) -> None:
        """Report a position on the way, and save it if it may be resumed or be the result.

        `extra_state` gives what resuming needs beside the files of `write`, or None if the training
        has come to hold state that neither has.
        """
        self._report(position, metrics)
        is_time = time.monotonic() >= self._saved_at + self._seconds_between_saves
        if wants_checkpoint(self._job) or (is_time and not self.is_in_place and not self.is_over):
            self._save(write, None if self.is_in_place else extra_state())
        elif self.is_in_place and not self.is_over:
            stop_if_asked(self._job)

    def conclude(self, position: int, metrics: Mapping[str, Any], write: Write) -> None:
        """Report and save the model that the library's call has ended on, unless it was cut."""
        if position < self._length:
            self._job.finish()  # first, or the report would ask for a verdict
        self._report(min(position, self._positions[-1]), metrics)
        self._save(write, None)

    def _lay_out(self) -> None:
        job = self._job
        self._epochs = list(job.reports)
        self._positions = [epoch * self._length // job.full_epochs for epoch in self._epochs]
        self.start = self._reported = (job.epochs[0] - 1) * self._length // job.full_epochs

    def _report(self, position: int, metrics: Mapping[str, Any]) -> None:
        """Report for the last epoch that the position has reached, or else for the next one."""
        reached = bisect_right(self._positions, position)
        is_new = reached > self._passed or position == self._length
        index = reached - 1 if is_new else bisect_left(self._positions, position)
        self._reported, self._has_reported = self._positions[index], True
        self._job.report(self._epochs[index], numbers_in(metrics))

    def _save(self, write: Write, extra_state: Mapping[str, Any] | None) -> None:
        with self._job.save() as folder:
            write(folder)
            if extra_state is not None:
                (folder / RESUME).write_text(as_json(extra_state))
        self._saved_at = time.monotonic()

    @property
    def _passed(self) -> int:
        return bisect_right(self._positions, self._reported)


def as_json(value: object) -> str:
    return json.dumps(value, default=lambda array: array.tolist())


def numbers_in(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Keep the metrics that are numbers, as libraries also log lists and text."""
    numbers = {}
    for name, value in metrics.items():
        with suppress(ContractError):
            numbers[name] = as_number(name, value)
    return numbers


@contextmanager
def patched(owner: object, **attributes: object) -> Iterator[None]:
    """Set attributes only within a block, as the user's objects may serve the next job too."""
    before = {name: value for name, value in vars(owner).items() if name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(before)


class BoostingProgress(Progress):
    """This is the progress in rounds that LightGBM and XGBoost share."""

    def __init__(self, job: Job, obstacle: str) -> None:
        super().__init__(job, obstacle, _SECONDS_BETWEEN_SAVES)

    def whole(self, curves: Curves) -> Curves:
        """Return this job's curves, after those of the jobs before it."""
        earlier = self.resumed["curves"] if self.resumed else {}
        return {
            data: {
                name: earlier.get(data, {}).get(name, []) + curve for name, curve in some.items()
            }
            for data, some in curves.items()
        }

    def complete(self, curves: Any) -> None:
        """Put the earlier jobs' rounds into a record that the library has filled."""
        for data, some in self.whole(curves).items():
            curves[data].update(some)

    def after_round(self, done: int, curves: Curves, write: Write, data: Callable[[], Any]) -> bool:
        """Whether to end the call, which after a resume is set up for more rounds than are left.

        `data` gives the digest by which the next job can tell that it has the same data.
        """
        metrics = metrics_at(curves, -1)
        if self.is_due(position := self.start + done):
            self.reach(
                position, metrics, write, lambda: {"curves": self.whole(curves), "data": data()}
            )
        return self.is_over or (self.resumed is not None and position == self._length)


def metrics_at(curves: Curves, index: int) -> dict[str, float]:
    if not curves:
        raise ContractError(
            "the training evaluates nothing, so there is no metric to report: give it "
            "validation data, in valid_sets, evals or eval_set."
        )
    return {f"{data}_{name}": c[index] for data, some in curves.items() for name, c in some.items()}


def obstacle_in_params(
    params: Mapping[str, Any], harmless: frozenset[str], only: Mapping[str, tuple[Any, ...]]
) -> str:
    """Name a parameter that is neither harmless at any value, nor at one of its `only` values."""
    for name, value in params.items():
        if value is not None and name not in harmless and value not in only.get(name, ()):
            return f"{name} = {value!r:.40}"
    return ""

"""Where a job lies on the training that a library is set up for.

The library's length is the user's to set, and its schedules follow from it. The search's epochs
are equal shares of that length, so the two need not count alike.
"""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evaluators.errors import ContractError
from evaluators.job import Job, as_number

logger = logging.getLogger("evoladder.job")


class Course:
    """A position counts the library's epochs, steps or rounds that are done."""

    def __init__(self, job: Job, length: int, unit: str, cannot_resume: str = "") -> None:
        """`cannot_resume` says why, if so. Only a full training is then saved."""
        if length * job.report_every < job.full_epochs:
            raise ContractError(
                f"the training is set up for {length} {unit}, too few for a search of "
                f"{job.full_epochs} epochs. Lower search.epochs to {length}, or train for "
                f"job.full_epochs {unit}."
            )
        if cannot_resume and job.epochs[-1] < job.full_epochs:
            logger.warning(
                f"{cannot_resume}, so a promoted candidate trains from its start. With "
                "stop_or_go = true under [search], it goes on in place."
            )
        self._job = job
        self._length = length
        self._can_resume = not cannot_resume
        self._epochs = list(job.reports)
        self._positions = [epoch * length // job.full_epochs for epoch in self._epochs]
        self.start = self.reported = (job.epochs[0] - 1) * length // job.full_epochs
        self.end = self._positions[-1]

    @property
    def is_over(self) -> bool:
        return self.reported >= self.end

    def is_due(self, position: int) -> bool:
        return bisect_right(self._positions, position) > self._passed

    def report(self, position: int, metrics: Mapping[str, Any]) -> None:
        """For the last epoch that the position has reached, or else for the next one."""
        reached = bisect_right(self._positions, position) - 1
        index = reached if self.is_due(position) else bisect_left(self._positions, position)
        self.reported = self._positions[index]
        self._job.report(self._epochs[index], _numbers(metrics))

    def save(self, write: Callable[[Path], object]) -> None:
        if self._can_resume or self.reported == self._length:
            with self._job.save() as folder:
                write(folder)

    def converge(
        self, position: int, metrics: Mapping[str, Any], write: Callable[[Path], object]
    ) -> None:
        """The library's own early stopping has ended the training."""
        self.report(position, metrics)
        self._job.finish()
        with self._job.save() as folder:
            write(folder)

    @property
    def _passed(self) -> int:
        return bisect_right(self._positions, self.reported)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Libraries also log lists and text."""
    numbers = {}
    for name, value in metrics.items():
        with suppress(ContractError):
            numbers[name] = as_number(name, value)
    return numbers


@contextmanager
def changed(owner: object, **attributes: object) -> Iterator[None]:
    """The user's objects may serve the next job too, so they get their own settings back."""
    before = {name: getattr(owner, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)

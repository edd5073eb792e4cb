"""Sort the numbers that an unedited script gives, line by line, into a job's reports."""

import logging
import time
from collections.abc import Iterable

from evaluators.errors import Diverged
from evaluators.job import Job
from evaluators.scripts.printed import Record

logger = logging.getLogger("evoladder.job")

_LINGER_SECONDS = 0.5
"""How long a report waits for the metrics that follow the search metric."""
_COUNTERS = ("epoch", "step")


class Epochs:
    """An epoch lasts until its counter moves or, with none, until a metric comes a second time.

    The training's last epoch is held until the script exits, as its exit status counts too.
    """

    def __init__(self, job: Job, metric: str, counter: str | None, counts_from: int) -> None:
        self._job = job
        self._metric = metric
        self._counter = counter = counter if job.full_epochs > 1 else None
        self._shift = 1 - counts_from
        self._epoch = 0 if counter else self._after(0)
        self._values: Record = {}
        self._due: float | None = None
        self._last: tuple[int, Record] | None = None
        self._surplus = 0
        self.has_metric = False

    @property
    def is_over(self) -> bool:
        """Whether the script has done all that the job wants, and is not about to end itself."""
        end = self._job.epochs[-1]
        if end < self._job.full_epochs:
            return self._last is not None and self._last[0] >= end
        return self._surplus > 1  # one more may be a closing summary

    def take(self, record: Record) -> None:
        values = {n: v for n, v in record.items() if n not in (self._counter, *_COUNTERS)}
        if self._counter is None:
            if self._metric in self._values and not values.keys().isdisjoint(self._values):
                self._move_to(self._after(self._epoch))
        elif (count := record.get(self._counter)) is not None and count.is_integer():
            self._move_to(max(int(count) + self._shift, self._epoch))
        elif count is not None:
            return  # within an epoch
        self._values |= values
        if self._metric in values:
            self.has_metric = True
            self._surplus += self._epoch > self._job.full_epochs
        if values and self._metric in self._values:
            self._due = self._due or time.monotonic() + _LINGER_SECONDS

    def tick(self, expected: Iterable[str]) -> None:
        """Report the epoch if it has all that is expected, or has waited long enough."""
        if self._due:
            missing = set(expected) - {*self._values, self._counter, *_COUNTERS}
            if not missing or time.monotonic() > self._due:
                self._send()

    def end(self, has_lost_the_metric: bool) -> bool:
        """Once the script has ended well, or is over. Says whether anything was reported."""
        self._send()
        if self._last is None:
            return False
        epoch, values = self._last
        full = self._job.full_epochs
        if epoch == full:
            self._job.report(epoch, values)
        elif epoch < self._job.epochs[-1]:
            if has_lost_the_metric:
                raise Diverged(f"{self._metric} has no value in the rows after epoch {epoch}")
            logger.warning(
                "A script ended before the search's last epoch, so it counts as converged. If it "
                "does not stop early by design, pass it {epochs}, or check `counts_from`."
            )
            self._job.finish()
        if self._surplus > 1:
            logger.warning(
                f"The script went on past epoch {full}, and was ended. Pass it {{epochs}}, or "
                f"make sure that {self._metric} is read only once an epoch."
            )
        return True

    def _after(self, epoch: int) -> int:
        full, step = self._job.full_epochs, self._job.report_every
        if full == 1:
            return 1  # there is no curve, and the last value counts
        return min(epoch + step, full) if epoch < full else epoch + 1

    def _move_to(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._send()
            self._epoch, self._values = epoch, {}

    def _send(self) -> None:
        is_news, self._due = self._due is not None, None
        epochs, step = self._job.epochs, self._job.report_every
        before = self._last[0] if self._last else epochs[0] - 1
        epoch = min(self._epoch, epochs[-1])
        is_due = epoch // step > before // step or before < epoch == epochs[-1]
        if is_news and (is_due or (self._last and self._epoch == before)):
            self._last = epoch, self._values
            if epoch < self._job.full_epochs:
                self._job.report(epoch, self._values)

"""Sort the numbers that an unedited script gives, line by line, into a job's reports."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from evaluators.errors import SetupError
from evaluators.integrations.scripts.printed import SUMMARY_WORDS, Record
from evaluators.job import Job, spec_of

_LINGER_SECONDS = 0.5
"""How long a report waits for the metrics that follow the search metric."""
_COUNTERS = ("epoch", "step")
_SAME_WITHIN = 1e-3

Label = frozenset[str]


@dataclass(frozen=True)
class Counting:
    metric: str
    counter: str | None
    counts_from: Literal[0, 1]
    ends_with_summary: bool


class Epochs:
    """An epoch lasts until its counter moves or, with none, until a metric comes a second time.

    The training's last epoch is held until the script exits, as its exit status counts too.
    Raises SetupError where the values cannot be those of the search's epochs.
    """

    def __init__(self, job: Job, counting: Counting) -> None:
        self._job = job
        self._metric = counting.metric
        self._counter = counting.counter if job.full_epochs > 1 else None
        self._shift = 1 - counting.counts_from
        self._expects_a_summary = counting.ends_with_summary
        self._epoch = 0 if self._counter else self._after(0)
        self._count = 0  # the counter goes on after the last epoch, where `_epoch` stays
        self._values: Record = {}
        self._due: float | None = None
        self._latest: tuple[int, Record] = (0, {})  # the last epoch that has the search metric
        self._reported: dict[int, Record] = {}
        self._seen: list[float] = []
        self._labels: dict[Label, None] = {}
        self._stranger: Label | None = None
        self._has_summed_up = False

    @property
    def has_metric(self) -> bool:
        return bool(self._seen)

    @property
    def reached(self) -> int:
        """The last of the job's epochs that has a value, or 0."""
        return min(self._latest[0], self._job.epochs[-1])

    @property
    def is_over(self) -> bool:
        """Whether a job that is no full training has all that it wants."""
        return self._job.epochs[-1] in self._reported.keys() - {self._job.full_epochs}

    @property
    def best(self) -> int:
        """The first epoch with the best value."""
        return max(self._reported, key=self._goodness)

    @property
    def ends_at_its_best(self) -> bool:
        last, limits = self._reported[self.reached], spec_of(self._job).limits
        is_feasible = all(low <= last.get(n, low) <= high for n, (low, high) in limits.items())
        return is_feasible and self.best == self.reached

    def take(self, record: Record, label: Label = frozenset()) -> None:
        """`label` is that of the line, if it holds the search metric."""
        values = {n: v for n, v in record.items() if n not in (self._counter, *_COUNTERS)}
        if self._counter and (count := record.get(self._counter)) is not None:
            if not count.is_integer():
                return  # within an epoch
            self._count = max(int(count) + self._shift, self._count)
        is_past_the_end = self._has_ended and not (self._counter and self._count == self._epoch)
        value = values.get(self._metric)
        if value is not None and self._is_no_epochs(value, label, is_past_the_end):
            is_past_the_end, value = True, None
        if is_past_the_end:
            self._latest[1].update(values | self._latest[1])
            return
        if self._counter:
            self._move_to(self._count)
        elif self._metric in self._values and not values.keys().isdisjoint(self._values):
            self._move_to(self._after(self._epoch))
        self._values |= values
        if value is not None:
            self._seen.append(value)
            self._labels[label] = None
            self._latest = self._epoch, self._values
        if values and self._metric in self._values:
            self._due = self._due or time.monotonic() + _LINGER_SECONDS

    def tick(self, expected: Iterable[str]) -> None:
        """Report the epoch if it has all that is expected, or has waited long enough."""
        if self._due:
            missing = set(expected) - {*self._values, self._counter, *_COUNTERS}
            if not missing or time.monotonic() > self._due:
                self._send()

    def end(self) -> None:
        """Report the epoch reached, with whatever followed it, as a test score may."""
        self._reported[self.reached] = values = self._values | self._latest[1]
        self._job.report(self.reached, values)

    @property
    def _has_ended(self) -> bool:
        return 1 < self._job.full_epochs <= self._latest[0]

    def _is_no_epochs(self, value: float, label: Label, is_past_the_end: bool) -> bool:
        """Whether a value of the search metric is a summary's, or a test's."""
        if not self._seen or self._job.full_epochs == 1:
            return False
        first, is_new = next(iter(self._labels)), label not in self._labels
        is_second = bool(self._counter) and self._count == self._latest[0]
        if (label - first) & SUMMARY_WORDS or (is_new and (is_past_the_end or is_second)):
            self._stranger = self._stranger if self._repeats(value) else label
            return True
        if self._stranger is not None:
            kinds = " and ".join(repr(" ".join(sorted(one))) for one in (first, self._stranger))
            raise SetupError(
                f"The pattern for {self._metric} matches two kinds of line, with the words "
                f"{kinds}. Make it match only the one that is meant."
            )
        if is_past_the_end:
            if self._has_summed_up or not (self._expects_a_summary or self._repeats(value)):
                raise SetupError(self._on_surplus())
            self._has_summed_up = True
        return is_past_the_end

    def _repeats(self, value: float) -> bool:
        """Whether it is the last or the best value again."""
        telling = (self._seen[-1], min(self._seen), max(self._seen))
        return math.isnan(value) or any(
            math.isclose(value, seen, rel_tol=_SAME_WITHIN) for seen in telling
        )

    def _on_surplus(self) -> str:
        full = self._job.full_epochs
        remedies = [
            f"If it trains for longer than {full} epochs, pass it {{epochs}} or set search.epochs.",
            "If it counts from 1, remove counts_from."
            if self._shift
            else "If it evaluates before training too, or several times an epoch, name its own "
            "count as `counter`.",
            f"If other lines give {self._metric} too, make the pattern match one line an epoch.",
        ]
        if not self._has_summed_up:
            remedies.append("If that was one closing summary, set ends_with_summary = true.")
        lead = f"The script gave another {self._metric} after the one of epoch {full}, its last."
        return "\n  ".join([lead, *remedies])

    def _goodness(self, epoch: int) -> float:
        goodness = spec_of(self._job).goodness(self._metric, self._reported[epoch][self._metric])
        return -math.inf if math.isnan(goodness) else goodness

    def _after(self, epoch: int) -> int:
        return min(epoch + self._job.report_every, self._job.full_epochs)

    def _move_to(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._send()
            self._epoch, self._values = epoch, {}

    def _send(self) -> None:
        is_news, self._due = self._due is not None, None
        epochs, step = self._job.epochs, self._job.report_every
        before = next(reversed(self._reported), epochs[0] - 1)
        epoch = min(self._epoch, epochs[-1])
        is_due = epoch // step > before // step or before < epoch == epochs[-1]
        if is_news and (is_due or self._epoch in self._reported):
            self._reported[epoch] = self._values
            if epoch < self._job.full_epochs:
                self._job.report(epoch, self._values)

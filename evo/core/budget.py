"""What work costs, and what is left, in full trainings and in seconds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

from evo.core.history import OpenJob
from evo.core.rows import AttemptRow

# By default proxies stay under a fifth of all work: under a quarter of the training, with a margin.
PROXY_RATIO = 0.22
UNTIMED_SCORES = 16
UNBOUNDED = 1_000_000


@dataclass
class Usage:
    """This is the work done so far, by finished attempts."""

    training_cost: float = 0.0
    training_seconds: float = 0.0
    scoring_cost: float = 0.0
    scoring_seconds: float = 0.0
    scored: int = 0
    fastest_unit_seconds: float = math.inf
    """This is the best pace seen, since a worker's first jobs also pay for its warm-up."""
    done_cost: float = 0.0
    done_seconds: float = 0.0
    """The two `done_` sums are over the trainings that ended well."""

    @property
    def spent(self) -> float:
        return self.training_cost + self.scoring_cost

    def add(self, job: OpenJob, row: AttemptRow) -> None:
        if job.scoring:
            self.scoring_cost += row.cost
            self.scoring_seconds += row.seconds
            self.scored += len(job.candidates)
            return
        self.training_cost += row.cost
        self.training_seconds += row.seconds
        if row.status == "done" and row.cost:
            self.done_cost += row.cost
            self.done_seconds += row.seconds
            self.fastest_unit_seconds = min(self.fastest_unit_seconds, row.seconds / row.cost)


class Pricing(Protocol):
    @property
    def resumes_freely(self) -> bool:
        """Say whether training goes on where it stopped with no checkpoint, as on most tables."""

    def training(self, key: str, from_epoch: int, to_epoch: int) -> float: ...

    def scoring(self, keys: Sequence[str]) -> float: ...

    def time_spent(self, usage: Usage, seconds: float) -> float:
        """Return what a job that failed after so long has cost at least, whatever it reported."""

    def affordable_scores(self, usage: Usage, budget: float, ratio: float) -> int: ...


@dataclass
class EpochPricing:
    """Real training costs its share of the epochs; proxies cost nothing, but are timed."""

    full_epochs: int
    worker_seconds: float = math.inf
    """The time limit allows the workers this many seconds in all."""
    resumes_freely: bool = False

    def training(self, key: str, from_epoch: int, to_epoch: int) -> float:
        return (to_epoch - from_epoch) / self.full_epochs

    def scoring(self, keys: Sequence[str]) -> float:
        return 0.0

    def time_spent(self, usage: Usage, seconds: float) -> float:
        return seconds * usage.done_cost / usage.done_seconds if usage.done_seconds else 0.0

    def affordable_scores(self, usage: Usage, budget: float, ratio: float) -> int:
        if not usage.scoring_seconds:
            return UNTIMED_SCORES
        ahead = max(budget - usage.spent, 0) * usage.fastest_unit_seconds
        ahead = min(ahead, self.worker_seconds / 2) if math.isfinite(ahead) else 0
        allowance = ratio * (usage.training_seconds + ahead) - usage.scoring_seconds
        return min(int(allowance * max(usage.scored, 1) / usage.scoring_seconds), UNBOUNDED)


@dataclass
class Clock:
    """The search's own clock counts seconds, and stands still between invocations."""

    now: float = 0.0
    deadline: float = math.inf


@dataclass(frozen=True)
class Budget:
    """The budget is read-only, and always up to date. A cost of 1 is one full training."""

    total: float
    """The total is infinite where only time bounds the search. An order may change it."""
    _pricing: Pricing
    _usage: Usage
    _open_jobs: Mapping[int, OpenJob]
    _clock: Clock
    _proxy_ratio: float = PROXY_RATIO
    _seconds_kept: float = 0.0

    def ending_earlier(self, seconds: float) -> Self:
        """Return a view of this budget whose time is up that much sooner."""
        return replace(self, _seconds_kept=seconds)

    @property
    def spent(self) -> float:
        return self._usage.spent

    @property
    def remaining(self) -> float:
        """Return what is neither spent nor in flight."""
        jobs = self._open_jobs.values()
        in_flight = math.fsum(self._owed(job) for job in jobs if job.row.is_charged)
        return self.total - self.spent - in_flight

    @property
    def seconds_left(self) -> float:
        """Return the seconds left, which are infinite without a time limit or on a table."""
        return max(self._clock.deadline - self._clock.now - self._seconds_kept, 0.0)

    @property
    def affordable_scores(self) -> int:
        """Return how many more candidates may be scored, within `search.proxy_ratio`.

        On real workers it is small until the first trainings have been timed, and then grows.
        """
        in_flight = sum(len(job.candidates) for job in self._open_jobs.values() if job.scoring)
        affordable = self._pricing.affordable_scores(self._usage, self.total, self._proxy_ratio)
        return max(affordable - in_flight, 0)

    def _owed(self, job: OpenJob) -> float:
        if job.price is None:
            job.price = price_of(job, self._pricing)
        return max(job.price - job.paid, 0.0)


def price_of(job: OpenJob, pricing: Pricing) -> float:
    if job.scoring:
        return pricing.scoring([candidate.key for candidate in job.candidates])
    return pricing.training(job.candidates[0].key, job.row.from_epoch, job.row.to_epoch)

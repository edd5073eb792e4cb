"""What work costs, in full trainings, and how much scoring of proxies is affordable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

# Proxies stay under a fifth of all work: under a quarter of the training, with a margin.
SCORING_PER_TRAINING = 0.22
UNTIMED_SCORES = 16
UNBOUNDED = 1_000_000


@dataclass
class Usage:
    """The work done so far, by finished attempts."""

    training_cost: float = 0.0
    training_seconds: float = 0.0
    scoring_cost: float = 0.0
    scoring_seconds: float = 0.0
    scored: int = 0
    fastest_unit_seconds: float = math.inf
    """The best pace seen, since a worker's first jobs also pay for its warm-up."""

    @property
    def spent(self) -> float:
        return self.training_cost + self.scoring_cost


class Pricing(Protocol):
    @property
    def resumes_freely(self) -> bool:
        """Whether training goes on where it stopped with no checkpoint, as on most tables."""

    def training(self, key: str, from_epoch: int, to_epoch: int) -> float: ...

    def scoring(self, keys: Sequence[str]) -> float: ...

    def affordable_scores(self, usage: Usage, budget: float) -> int: ...


@dataclass(frozen=True)
class EpochPricing:
    """Real training costs its share of the epochs; proxies cost nothing, but are timed."""

    full_epochs: int
    worker_seconds: float = math.inf
    """The most that the time limit allows."""
    resumes_freely: bool = False

    def training(self, key: str, from_epoch: int, to_epoch: int) -> float:
        return (to_epoch - from_epoch) / self.full_epochs

    def scoring(self, keys: Sequence[str]) -> float:
        return 0.0

    def affordable_scores(self, usage: Usage, budget: float) -> int:
        if not usage.scoring_seconds:
            return UNTIMED_SCORES
        ahead = max(budget - usage.spent, 0) * usage.fastest_unit_seconds
        ahead = min(ahead, self.worker_seconds / 2) if math.isfinite(ahead) else 0
        allowance = SCORING_PER_TRAINING * (usage.training_seconds + ahead) - usage.scoring_seconds
        return min(int(allowance * max(usage.scored, 1) / usage.scoring_seconds), UNBOUNDED)

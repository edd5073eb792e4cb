"""What a search tells its callbacks, once it is on disk. `key` names the candidate."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class JobStarted:
    """An attempt has started to train the epochs after `from_epoch`, up to `to_epoch`."""

    job: int
    key: str
    config: dict[str, Any]
    from_epoch: int
    to_epoch: int
    replicate: int


@dataclass(frozen=True)
class EpochReported:
    job: int
    key: str
    config: dict[str, Any]
    epoch: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class JobEnded:
    job: int
    key: str
    config: dict[str, Any]
    status: str
    """The status is "done", "failed", "rejected", "interrupted" or "abandoned" (by an order)."""
    epoch: int
    value: float | None
    full: bool
    """This says whether the job ended a full training."""
    error: str | None
    spent: float
    """The whole search has spent this much, in full trainings."""


@dataclass(frozen=True)
class NewBest:
    key: str
    config: dict[str, Any]
    value: float
    spent: float


@dataclass(frozen=True)
class Warned:
    """Something has gone wrong, and the search goes on. It is also logged."""

    message: str


@dataclass(frozen=True)
class SearchEnded:
    state: str
    """The state is "finished", "interrupted" or "failed"."""
    message: str


Event = JobStarted | EpochReported | JobEnded | NewBest | Warned | SearchEnded

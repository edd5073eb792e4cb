"""What a worker is told, and what it says. Workers import this, so it stays light."""

from dataclasses import dataclass, field
from enum import StrEnum

from evaluators.job import JobSpec
from evo.core.constraints import Constraints


class Cause(StrEnum):
    """Why an attempt ended without its result."""

    ERROR = "error"
    MEMORY = "memory"
    TIMEOUT = "timeout"
    DIED = "died"
    STOPPED = "stopped"
    LOST = "lost"
    DISK = "disk"
    CHECKPOINT = "checkpoint"
    INFEASIBLE = "infeasible"


@dataclass(frozen=True)
class Ready:
    """A worker has loaded the evaluator."""

    has_proxies: bool
    is_async: bool
    data: str
    pid: int = field(compare=False)
    account: str = field(default="", compare=False)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """Its folder, under the run's `checkpoints/`."""
    epoch: int
    size: int
    digest: str


@dataclass(frozen=True)
class Assignment:
    """One attempt at a job: the training of one candidate, or the scoring of several."""

    job: int
    attempt: int
    specs: tuple[JobSpec, ...]
    scoring: bool
    checkpoint: Checkpoint | None
    measure: bool
    """Whether the candidates' attributes are still to be found."""
    constraints: Constraints


@dataclass(frozen=True)
class Measured:
    key: str
    attributes: dict[str, float]


@dataclass(frozen=True)
class Scored:
    key: str
    proxies: dict[str, float]


@dataclass(frozen=True)
class Reported:
    epoch: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Converged:
    pass


@dataclass(frozen=True)
class Saved:
    """The checkpoint is whole, and on the coordinator's disk by the time the scheduler hears."""

    checkpoint: Checkpoint


@dataclass(frozen=True)
class Ended:
    cause: Cause | None = None
    error: str | None = None


JobUpdate = Measured | Scored | Reported | Converged | Saved

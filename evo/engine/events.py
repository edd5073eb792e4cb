"""What the scheduler is told, and what it asks for in return."""

from collections.abc import Callable
from dataclasses import dataclass

from evo.backends.messages import Assignment, Ended, Progress
from evo.store.rows import FitRow
from evo.strategies.base import Model


@dataclass(frozen=True, slots=True)
class WorkerIdle:
    worker: int
    device: str
    """Workers with the same one share its memory."""


@dataclass(frozen=True, slots=True)
class WorkerAway:
    """It can take no job for now: it is starting, or waits for resources."""

    worker: int
    activity: str


@dataclass(frozen=True, slots=True)
class JobSaid:
    job: int
    attempt: int
    message: Progress | Ended


@dataclass(frozen=True, slots=True)
class Fitted:
    row: FitRow
    model: Model


@dataclass(frozen=True, slots=True)
class Stop:
    reason: str
    failed: bool = False
    blames_jobs: bool = False


Event = WorkerIdle | WorkerAway | JobSaid | Fitted | Stop


@dataclass(frozen=True, slots=True)
class Dispatch:
    worker: int
    assignment: Assignment


@dataclass(frozen=True, slots=True)
class StartFit:
    row: FitRow
    compute: Callable[[], Model]


Instruction = Dispatch | StartFit

"""All that passes the scheduler's door: what it is told, and what it asks for in return."""

import json
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from evo.core.errors import MachineFault, SearchFailed, with_remedy
from evo.core.messages import Assignment, Cause, Ended, JobUpdate, Reply
from evo.core.rows import FitRow
from evo.strategies.base import Model
from evo.strategies.breeding import Proposal


class State(StrEnum):
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    FINISHED = "finished"
    FAILED = "failed"


@dataclass(frozen=True)
class Ending:
    state: State
    message: str
    blames_jobs: bool = False
    """This says whether it failed because its jobs did, so that a resume should try them again."""
    fault: Cause | None = None
    """This is the cause, where the search failed because of the machine."""

    def error(self) -> SearchFailed:
        return MachineFault(self.message, self.fault) if self.fault else SearchFailed(self.message)


@dataclass(frozen=True, slots=True)
class TimeLimit:
    """This invocation will be stopped after so many more seconds."""

    seconds: float


@dataclass(frozen=True, slots=True)
class NewLimits:
    """An order has changed some of these. A budget or a time that is not given is infinite."""

    budget: float
    seconds: float
    workers: int
    target: float | None
    patience: float | None


@dataclass(frozen=True, slots=True)
class StopJob:
    """Give up this open job for good, and blame nobody."""

    job: int


@dataclass(frozen=True, slots=True)
class WorkerIdle:
    worker: int
    device: str
    """Workers with the same device share its memory."""


@dataclass(frozen=True, slots=True)
class WorkerAway:
    """The worker can take no job for now: it is starting, or waits for resources."""

    worker: int
    activity: str


@dataclass(frozen=True, slots=True)
class DeviceUnusable:
    """A worker could not start on this device, and will not try again."""

    worker: int
    device: str
    why: str


@dataclass(frozen=True, slots=True)
class WorkersGone:
    """Every running attempt is over, as after a crash of the whole search."""

    why: str | None = None


@dataclass(frozen=True, slots=True)
class JobSaid:
    job: int
    attempt: int
    message: JobUpdate | Ended


@dataclass(frozen=True, slots=True)
class Fitted:
    row: FitRow
    model: Model


@dataclass(frozen=True, slots=True)
class FitFailed:
    row: FitRow
    error: str


@dataclass(frozen=True, slots=True)
class Request:
    """This is a candidate of the user's, to be trained fully.

    One that is told again counts once.
    """

    name: str
    proposal: Proposal


@dataclass(frozen=True, slots=True)
class Stop:
    """Start nothing more, and end like this once the running jobs have."""

    reason: str
    state: State = State.INTERRUPTED
    blames_jobs: bool = False
    at_once: bool = False
    """Leave the running jobs as they are, for the next invocation to take up."""
    fault: Cause | None = None

    @classmethod
    def for_fault(cls, what: str | None, cause: Cause) -> "Stop":
        return cls(with_remedy(what, cause), State.FAILED, fault=cause)


Input = (
    TimeLimit
    | NewLimits
    | StopJob
    | WorkerIdle
    | WorkerAway
    | DeviceUnusable
    | WorkersGone
    | JobSaid
    | Fitted
    | FitFailed
    | Request
    | Stop
)


@dataclass(frozen=True, slots=True)
class Dispatch:
    worker: int
    assignment: Assignment
    started_s: float
    replicate: int = 0
    first_job: int = 0
    """The worker was given this job, which differs only if the training went on in place."""


@dataclass(frozen=True, slots=True)
class Answer:
    """This answers a worker whose job waits at a rung, or for news of its study."""

    worker: int
    verdict: Reply
    goes_on_as: Dispatch | None = None


@dataclass(frozen=True, slots=True)
class Kill:
    """End the attempt that this worker was given, which the user has stopped."""

    worker: int
    job: int
    attempt: int


@dataclass(frozen=True, slots=True)
class StartFit:
    row: FitRow
    compute: Callable[[], Model]

    def run(self) -> Fitted | FitFailed:
        """Do the slow part of the fit, in any thread. Pass the result to the scheduler."""
        try:
            model = self.compute()
            summary = json.dumps(dict(getattr(model, "summary", {})))
        except Exception as error:
            return FitFailed(self.row, strategy_traceback(error))
        return Fitted(self.row._replace(summary=summary), model)


Instruction = Dispatch | Answer | StartFit


def strategy_traceback(error: Exception) -> str:
    """Format a strategy's error without the engine's own frames."""
    report, engine = traceback.TracebackException.from_exception(error), os.path.dirname(__file__)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(engine)]
    return "".join(report.format()).strip()

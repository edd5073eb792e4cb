"""What a worker is told, and what it says. Workers import this, so it stays light."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from evaluators.job import JobSpec, StudyNews, StudyQuery, Suggestions
from evo.core.constraints import Constraints

if TYPE_CHECKING:
    from evaluators.fingerprint import Fingerprint

STARTING = "starting"
"""This says what a worker does until it has loaded the evaluator."""


class Cause(StrEnum):
    """This says why an attempt ended without its result."""

    ERROR = "error"
    MEMORY = "memory"
    TIMEOUT = "timeout"
    DIED = "died"
    STOPPED = "stopped"
    LOST = "lost"
    DISK = "disk"
    CHECKPOINT = "checkpoint"
    INFEASIBLE = "infeasible"
    DIRECTORY = "directory"
    HANDLES = "handles"
    DEVICE = "device"
    KERNEL = "kernel"
    """A GPU gave an error, which is the candidate's unless another GPU runs it well."""
    CANCELLED = "cancelled"
    PRUNED = "pruned"
    INFINITE = "infinite"
    """An objective was infinitely bad, which is a poor result and no mistake of code."""
    SETUP = "setup"
    """The evaluator does not fit the search's settings."""
    ORDER = "order"
    """The user has stopped this very job."""


@dataclass(frozen=True)
class Ready:
    """A worker has loaded the evaluator."""

    has_proxies: bool
    is_async: bool
    data: str
    pid: int = field(compare=False)
    made_of: "Fingerprint" = field(compare=False)
    account: str = field(default="", compare=False)
    left_out: Mapping[str, Sequence[Any]] = field(default_factory=dict, compare=False)
    facts: Mapping[str, str] = field(default_factory=dict)
    settled: Mapping[str, float] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """This is the name of its folder, under the run's `checkpoints/`."""
    epoch: int
    size: int
    digest: str


@dataclass(frozen=True)
class Assignment:
    """This is one attempt at a job: the training of one candidate, or the scoring of several."""

    job: int
    attempt: int
    specs: tuple[JobSpec, ...]
    scoring: bool
    checkpoint: Checkpoint | None
    measure: bool
    """This says whether the candidates' attributes are still to be found."""
    constraints: Constraints
    owner: tuple[int, int] = (0, 0)
    """This says whose notes and files the job leaves: a candidate's id, and a replicate."""


@dataclass(frozen=True)
class Reply:
    """This is the answer to a `Question`."""

    job: int
    attempt: int
    to_epoch: int | None
    """The job goes on to this rung, or stops if it is None."""
    news: StudyNews | None = None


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
    """The metrics are as they were reported, finite or not."""


@dataclass(frozen=True)
class Converged:
    pass


@dataclass(frozen=True)
class InPlace:
    """The job cannot pause. It starts from epoch 1, and is stop-or-go."""


@dataclass(frozen=True)
class AtRung:
    """A stop-or-go job has reported its rung, and waits for a `Reply`."""

    epoch: int
    """The job has really got this far, which may be past the rung."""


@dataclass(frozen=True)
class Consulted:
    """An Optuna trial waits for news of its study."""

    owner: tuple[int, int]
    query: StudyQuery


Question = AtRung | Consulted


@dataclass(frozen=True)
class Noted:
    owner: tuple[int, int]
    notes: dict[str, str]
    """Each note is JSON."""


@dataclass(frozen=True)
class Attached:
    """Files wait in a draft, for whoever holds the run directory. The scheduler never hears."""

    draft: str
    """The draft is a folder under the run's `checkpoints/`."""


@dataclass(frozen=True)
class Saved:
    """The checkpoint is whole, and on the coordinator's disk by the time the scheduler hears."""

    checkpoint: Checkpoint


@dataclass(frozen=True)
class Ended:
    cause: Cause | None = None
    error: str | None = None


@dataclass(frozen=True)
class Logged:
    """A worker has logged a record or a warning. It is for the user, and not for the scheduler."""

    fields: dict[str, Any]
    handlers_of: str | None = None
    """The handlers of this logger are to have the record. It is None where no logger has any."""
    warning_kinds: tuple[str, ...] = ()
    """These are a warning's class and its bases, as "module:name"."""


JobUpdate = (
    Measured
    | Suggestions
    | Scored
    | Reported
    | Converged
    | InPlace
    | Question
    | Noted
    | Attached
    | Saved
    | Logged
)

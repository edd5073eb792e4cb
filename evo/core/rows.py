"""The database's rows. Their fields are the columns of `store/schema.sql`, in order."""

from typing import NamedTuple


class Setting(NamedTuple):
    name: str
    value: str


class CandidateRow(NamedTuple):
    id: int
    key: str
    config: str
    parents: str
    step: int
    outside: str | None = None
    """This says why it is no longer in the space, which a resume has changed."""


class CandidateAmendment(NamedTuple):
    """This is the config that its first job really used."""

    key: str
    config: str
    id: int


class JobRow(NamedTuple):
    id: int
    candidate: int | None
    batch: str | None
    replicate: int
    seed: int | None
    from_epoch: int
    to_epoch: int
    reasons: str | None
    step: int
    repeat: bool = False
    """This says whether a replicate is the strategy's own, and not one of `confirm`'s."""

    @property
    def is_charged(self) -> bool:
        return self.repeat or not self.replicate


class AttemptRow(NamedTuple):
    job: int
    attempt: int
    worker: int
    from_epoch: int
    to_epoch: int
    started_s: float
    status: str = "running"
    converged: bool = False
    value: float | None = None
    cost: float = 0.0
    finished_s: float | None = None
    cause: str | None = None
    error: str | None = None
    retried: bool = False
    step: int | None = None
    in_place: bool = False
    """This says whether its training said that it cannot pause."""

    @property
    def seconds(self) -> float:
        return 0.0 if self.finished_s is None else self.finished_s - self.started_s


class MetricRow(NamedTuple):
    job: int
    attempt: int
    epoch: int
    name: str
    value: float | None
    """SQLite keeps infinities, and gives None for a NaN."""


class ProxyRow(NamedTuple):
    candidate: int
    name: str
    value: float


class AttributeRow(NamedTuple):
    candidate: int
    name: str
    value: float


class NoteRow(NamedTuple):
    candidate: int
    replicate: int
    name: str
    value: str


class PredictionRow(NamedTuple):
    step: int
    candidate: int
    rung: int
    value: float


class FitRow(NamedTuple):
    step: int
    name: str
    results: int
    settings: str
    summary: str


class CheckpointRow(NamedTuple):
    name: str
    job: int
    epoch: int
    size: int
    digest: str
    damaged: bool = False


class CheckpointRemoval(NamedTuple):
    name: str


class RequestRow(NamedTuple):
    """This is a candidate of the user's own, from `start` or `evoladder add`."""

    name: str
    candidate: int
    step: int = 0
    """The candidate was asked for at this step. A failure before that is tried again."""


class OrderRow(NamedTuple):
    name: str
    kind: str
    details: str
    given_at: float
    clock_s: float
    refusal: str | None
    """This says why the order was not carried out, and is None if it was."""


class WorkerRow(NamedTuple):
    worker: int
    activity: str


Row = (
    Setting
    | CandidateRow
    | CandidateAmendment
    | JobRow
    | AttemptRow
    | MetricRow
    | ProxyRow
    | AttributeRow
    | NoteRow
    | PredictionRow
    | FitRow
    | CheckpointRow
    | CheckpointRemoval
    | RequestRow
    | OrderRow
    | WorkerRow
)

"""A candidate, with all that has become of it, in containers that strategies cannot change."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar

from evo.core.rows import AttemptRow, JobRow

# Their owner writes to them through the base class, as in `list.append(results, result)`.

K = TypeVar("K")
V = TypeVar("V")


def _refuse(self: object, *arguments: Any, **keywords: Any) -> NoReturn:
    raise TypeError("the history is read-only: change a copy, such as list(...) or dict(...)")


class ReadOnlyList(list[V]):
    __slots__ = ()
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[K, V]):
    __slots__ = ()
    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


Curves = Mapping[str, Mapping[int, float]]
"""These are reported values, by metric and then by rising epoch."""

_NOTHING: Mapping[Any, Any] = ReadOnlyDict()


class Outcome(NamedTuple):
    """This is what a training achieved. Its checkpoint is the one that was saved at `epoch`."""

    epoch: int
    metrics: Mapping[str, float]
    """These are the metrics at that epoch. All but the search metric may be infinite or NaN."""
    complete: bool
    """This says whether the training reached its last epoch, or converged."""


class Attempt(NamedTuple):
    """This is one try at a job."""

    job: JobRow
    row: AttemptRow
    rung: int
    """The attempt counts at this rung: its job's, or the last if its training converged."""

    @property
    def reasons(self) -> dict[str, Any]:
        return json.loads(self.job.reasons) if self.job.reasons else {}


def _nothing() -> Mapping[Any, Any]:
    return _NOTHING


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """A candidate is one config, with its results.

    It is read-only, and is kept up to date in place.
    """

    id: int
    """This is the candidate's index in `History.candidates`."""
    key: str
    config: dict[str, Any]
    proxies: Mapping[str, float] | None = None
    """These are its proxy scores, or None until it is scored. A proxy that failed is absent."""
    attributes: Mapping[str, float] = field(default_factory=_nothing)
    curves: Mapping[str, Mapping[int, float]] = field(default_factory=_nothing)
    """These are its finite reports from finished jobs, by metric and then by epoch.

    Any epoch but a job's last may be absent.
    """
    reports: Curves = field(default_factory=_nothing, repr=False)
    """These are its curves with the infinities and NaNs that `curves` leaves out."""
    outcome: Outcome | None = None
    """This is what its training has achieved so far."""
    predictions: Mapping[int, float] = field(default_factory=_nothing)
    """These are the latest prediction of its final value that was recorded at each rung."""
    replicates: Mapping[int, float] = field(default_factory=_nothing)
    """These are the results of its full trainings with fresh seeds, by replicate number."""
    replicate_values: Mapping[int, Mapping[str, float]] = field(default_factory=_nothing)
    """These are the values of every objective in those trainings, by replicate number."""
    replicate_breaches: Mapping[int, str] = field(default_factory=_nothing)
    """This says how each replicate that breaks a constraint does so, by replicate number."""
    epoch: int = 0
    """Its last successful job ended at this epoch, which is 0 before any."""
    value: float | None = None
    """This is the search metric of its outcome, or None before any."""
    full: bool = False
    """This says whether it was trained to the last rung, or converged at an epoch before it."""
    failed: bool = False
    abandoned: bool = False
    """This says whether the user stopped its last job. That is no result, and no failure."""
    dropped: bool = False
    """This says whether its stop-or-go training ended at a rung.

    Any more training would start again from its last save.
    """
    breach: str | None = None
    """This says how it is known to break a constraint or leave the space, and is None if not."""
    outside: str | None = None
    """This says why a changed space no longer has it. Its results still hold as evidence."""
    target: int | None = None
    """Its job in flight is bound for this epoch.

    It is 0 while it is scored, and None with no job.
    """
    last_replicate: int = 0
    """This is the number of the last replicate that was started, however that ended."""
    repeating: int = 0
    """This many of its `Repeat`s are in flight."""
    parents: tuple[int, ...] = ()
    attempts: tuple[Attempt, ...] = field(default=(), repr=False)
    """These are the attempts at training it, in order, without replicates."""

    @property
    def feasible(self) -> bool:
        return self.breach is None

    @property
    def trainable(self) -> bool:
        """This says whether a job may be started for it now, and would train no epoch twice."""
        return self.unfinished and not self.dropped

    @property
    def unfinished(self) -> bool:
        has_ended = self.full or self.failed or self.abandoned
        return self.target is None and self.breach is None and not has_ended

    @property
    def results(self) -> dict[int, float]:
        """This gives its value at each rung where one of its jobs ended."""
        return {rung: row.value for _, row, rung in self.attempts if row.value is not None}

    @property
    def cost(self) -> float:
        return sum((attempt.row.cost for attempt in self.attempts), 0.0)

    @property
    def state(self) -> str:
        last = self.attempts[-1].row.status if self.attempts else None
        if last in ("running", "interrupted", "failed", "abandoned"):
            return last
        if self.breach:
            return "outside" if self.outside else "infeasible"
        return "full" if self.full else "stopped" if self.epoch else "untrained"

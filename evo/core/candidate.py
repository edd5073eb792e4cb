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
"""Reported values, by metric and then by rising epoch."""

_NOTHING: Mapping[Any, Any] = ReadOnlyDict()


class Outcome(NamedTuple):
    """What a training achieved. Its checkpoint is the one that was saved at `epoch`."""

    epoch: int
    metrics: Mapping[str, float]
    """They may be infinite or NaN, except for the search metric."""
    complete: bool
    """Whether the training reached its last epoch, or converged."""


class Attempt(NamedTuple):
    """One try at a job."""

    job: JobRow
    row: AttemptRow
    rung: int
    """The one that it counts at: its job's, or the last if its training converged."""

    @property
    def reasons(self) -> dict[str, Any]:
        return json.loads(self.job.reasons) if self.job.reasons else {}


def _nothing() -> Mapping[Any, Any]:
    return _NOTHING


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """Read-only. It is brought up to date in place, as its jobs start and end."""

    id: int
    """Its index in `History.candidates`."""
    key: str
    config: dict[str, Any]
    proxies: Mapping[str, float] | None = None
    """None until scored. A proxy that failed is absent."""
    attributes: Mapping[str, float] = field(default_factory=_nothing)
    curves: Mapping[str, Mapping[int, float]] = field(default_factory=_nothing)
    """Metric, then epoch, from finished jobs. Any epoch but a job's last may be absent."""
    reports: Curves = field(default_factory=_nothing, repr=False)
    """The same, with the infinities and NaNs that `curves` leaves out."""
    outcome: Outcome | None = None
    """What its training has achieved so far."""
    predictions: Mapping[int, float] = field(default_factory=_nothing)
    """The latest prediction of its final value that was recorded at each rung."""
    replicates: Mapping[int, float] = field(default_factory=_nothing)
    """The results of its full trainings with fresh seeds, by number."""
    replicate_values: Mapping[int, Mapping[str, float]] = field(default_factory=_nothing)
    """The same, with every objective by name."""
    replicate_breaches: Mapping[int, str] = field(default_factory=_nothing)
    """How those of them that break a constraint do so."""
    epoch: int = 0
    """Where its last successful job ended."""
    value: float | None = None
    """The search metric of its outcome."""
    full: bool = False
    """Trained to the last rung, or converged at any epoch before it."""
    failed: bool = False
    dropped: bool = False
    """Its stop-or-go training ended at a rung, so any more would start again from its last save."""
    breach: str | None = None
    """How it is known to break a constraint."""
    target: int | None = None
    """The epoch that its job in flight is bound for; 0 while its proxies are being scored."""
    last_replicate: int = 0
    """The number of the last that was started, however it ended."""
    repeating: int = 0
    """How many of its `Repeat`s are in flight."""
    parents: tuple[int, ...] = ()
    attempts: tuple[Attempt, ...] = field(default=(), repr=False)
    """Its trainings, in order, without replicates."""

    @property
    def feasible(self) -> bool:
        return self.breach is None

    @property
    def trainable(self) -> bool:
        """Whether a job may be started for it now, and would train nothing twice by the way."""
        return self.unfinished and not self.dropped

    @property
    def unfinished(self) -> bool:
        return self.target is None and self.breach is None and not (self.full or self.failed)

    @property
    def results(self) -> dict[int, float]:
        """Its value at each rung where a job of its ended."""
        return {rung: row.value for _, row, rung in self.attempts if row.value is not None}

    @property
    def cost(self) -> float:
        return sum((attempt.row.cost for attempt in self.attempts), 0.0)

    @property
    def state(self) -> str:
        last = self.attempts[-1].row.status if self.attempts else None
        if last in ("running", "interrupted", "failed"):
            return last
        if self.breach:
            return "infeasible"
        return "full" if self.full else "stopped" if self.epoch else "untrained"

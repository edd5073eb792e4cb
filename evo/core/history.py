"""What has happened in a search, its open jobs, and the earlier searches that it knows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evo.core.candidate import Attempt, Candidate, Curves, ReadOnlyDict, ReadOnlyList
from evo.core.messages import Checkpoint
from evo.core.objectives import Objectives, thinned
from evo.core.outcome import until
from evo.core.rows import AttemptRow, JobRow

FINALISTS = 3


class Result(NamedTuple):
    """The end of one training job."""

    candidate: Candidate
    outcome: str
    """"done", "failed", or "rejected": it broke a constraint before any training, at no cost."""
    epoch: int
    """The rung that the job was bound for."""
    value: float | None
    full: bool
    from_epoch: int = 0
    seconds: float = 0.0
    """That its last attempt took, from `from_epoch` on. On a table they are the recorded ones."""


@dataclass(frozen=True, eq=False)
class History:
    """Read-only, and brought up to date in place. A resume rebuilds it in the original order."""

    objectives: Objectives
    rungs: tuple[int, ...]
    candidates: Sequence[Candidate] = field(default_factory=ReadOnlyList)
    by_key: Mapping[str, Candidate] = field(default_factory=ReadOnlyDict)
    identities: Mapping[str, Candidate] = field(default_factory=ReadOnlyDict)
    """The first candidate of each identity, which those that are the same network share."""
    results: Sequence[Result] = field(default_factory=ReadOnlyList)
    """In the order in which they arrived."""
    scored: Sequence[Candidate] = field(default_factory=ReadOnlyList)
    """In the order in which their proxies arrived."""
    in_flight: Mapping[int, Candidate] = field(default_factory=ReadOnlyDict)
    """The candidates being trained or scored, by id, oldest first."""
    attempts: Sequence[Attempt] = field(default_factory=ReadOnlyList)
    """Of every kind of job, in the order in which they ended."""
    best: Candidate | None = None
    """The best feasible one that is fully trained, by the first objective."""
    front: Sequence[Candidate] = field(default_factory=ReadOnlyList)
    """The feasible, fully trained ones that no other matches in every objective; `best` first."""
    resumes: bool = True
    """Whether promotions go on from a checkpoint, as far as has been seen, or start again."""
    stop_or_go: bool = False
    """Whether trainings cannot pause: at each rung they go on in place, or end for good."""

    def ranking(self) -> list[Candidate]:
        """The feasible, fully trained candidates, best first. Of equals, the earlier leads."""
        full = [r.candidate for r in self.results if r.full and r.candidate.feasible]
        return self.objectives.best_first(full, lambda candidate: candidate.value)

    def finalists(self, count: int | None) -> list[Candidate]:
        """The best few; with several objectives, the front, or so many from end to end of it."""
        if self.objectives.are_several:
            return thinned(self.front, count or len(self.front))
        return self.ranking()[: count or FINALISTS]


@dataclass(eq=False, slots=True)
class OpenJob:
    row: JobRow
    candidates: list[Candidate]
    paid_to: int
    """No epoch up to this one is charged again."""
    paid: float = 0.0
    price: float | None = None
    """Of all of it, once the budget has asked."""
    attempts: int = 0
    deaths: int = 0
    running: AttemptRow | None = None
    reached: int = 0
    """The last epoch that the running attempt reported, or started from."""
    checkpoint: Checkpoint | None = None
    """The one that the running attempt started from."""
    first_attempt: tuple[int, int] | None = None
    """The job and attempt that its worker was given, if this one goes on in place from those."""
    alone_on: str | None = None
    """The device that it must have to itself, after running out of memory there."""
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """What its attempts have reported, finite or not, by metric and epoch."""

    @property
    def scoring(self) -> bool:
        return self.row.batch is not None

    @property
    def owner(self) -> tuple[int, int]:
        """Whose checkpoints it reads and writes: a candidate's id, and a replicate."""
        return self.candidates[0].id, self.row.replicate

    def whole_curves(self, last: int) -> Curves:
        """With those of the candidate's earlier jobs. Any of them may have been past `last`."""
        whole = {} if self.row.replicate else dict(self.candidates[0].reports)
        for name in sorted(self.curves):
            points = {**whole[name], **self.curves[name]} if name in whole else self.curves[name]
            whole[name] = ReadOnlyDict(sorted(points.items()) if len(points) > 1 else points)
        return until(whole, last)


@dataclass(frozen=True)
class EarlierSearch:
    name: str
    trials: int
    """How many it had, of which `configs` may be a sample."""
    configs: list[dict[str, Any]]
    """Best first, as that search spelt them. They may lie outside this search's space."""
    merits: list[float]
    """Each one's standing among all the trials, as a normal score. Higher is better."""

    @property
    def genes(self) -> list[str]:
        return sorted({name for config in self.configs for name in config})

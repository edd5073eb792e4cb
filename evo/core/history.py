"""What has happened in a search. The engine, strategies, reports and frames all read this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evo.core.candidate import Attempt, Candidate
from evo.core.front import thinned
from evo.core.objectives import Objectives
from evo.core.readonly import ReadOnlyDict, ReadOnlyList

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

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
    """This is the end of one training job."""

    candidate: Candidate
    outcome: str
    """It is "done", "failed", or "rejected" if a constraint was broken before any training."""
    epoch: int
    """This is the rung that the job was bound for."""
    value: float | None
    full: bool
    from_epoch: int = 0
    seconds: float = 0.0
    """The last attempt took this long, from `from_epoch` on. A table gives its recorded seconds."""


@dataclass(frozen=True, eq=False)
class History:
    """The history is all that has happened in a search.

    It is read-only, and is kept up to date in place. A resume rebuilds it in the original order.
    """

    objectives: Objectives
    rungs: tuple[int, ...]
    candidates: Sequence[Candidate] = field(default_factory=ReadOnlyList)
    by_key: Mapping[str, Candidate] = field(default_factory=ReadOnlyDict)
    identities: Mapping[str, Candidate] = field(default_factory=ReadOnlyDict)
    """This gives the first candidate of each identity. Configs of one network share an identity."""
    results: Sequence[Result] = field(default_factory=ReadOnlyList)
    """These are the ends of all training jobs, in the order in which they arrived."""
    scored: Sequence[Candidate] = field(default_factory=ReadOnlyList)
    """These candidates have been scored, in the order in which their proxies arrived."""
    in_flight: Mapping[int, Candidate] = field(default_factory=ReadOnlyDict)
    """These are the candidates being trained or scored, by id, oldest first."""
    attempts: Sequence[Attempt] = field(default_factory=ReadOnlyList)
    """These are the attempts at every kind of job, in the order in which they ended."""
    best: Candidate | None = None
    """This is the best feasible, fully trained candidate by the first objective, or None."""
    front: Sequence[Candidate] = field(default_factory=ReadOnlyList)
    """This is the Pareto front of the feasible, fully trained candidates, with `best` first."""
    resumes: bool = True
    """This says whether promotions have so far gone on from a checkpoint, or started again."""
    stop_or_go: bool = False
    """This says whether trainings cannot pause, and so go on in place or end at each rung."""

    def ranking(self) -> list[Candidate]:
        """Return the feasible, fully trained candidates, best first.

        Of equals, the earlier leads.
        """
        full = [r.candidate for r in self.results if r.full and r.candidate.feasible]
        return self.objectives.best_first(full, lambda candidate: candidate.value)

    def finalists(self, count: int | None) -> list[Candidate]:
        """Return the best `count` candidates or, with several objectives, so many on the front."""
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
    """This is the whole job's price, once the budget has asked for it."""
    attempts: int = 0
    deaths: int = 0
    running: AttemptRow | None = None
    reached: int = 0
    """This is the last epoch that the running attempt reported, or started from."""
    checkpoint: Checkpoint | None = None
    """The running attempt started from this checkpoint."""
    first_attempt: tuple[int, int] | None = None
    """If this job goes on in place, these are the job and attempt that its worker was given."""
    alone_on: str | None = None
    """This is the device that it must have to itself, after running out of memory there."""
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """This holds what the job's attempts have reported, finite or not, by metric and epoch."""

    @property
    def scoring(self) -> bool:
        return self.row.batch is not None

    @property
    def owner(self) -> tuple[int, int]:
        """Return whose checkpoints it reads and writes: a candidate's id, and a replicate."""
        return self.candidates[0].id, self.row.replicate

    def whole_curves(self, last: int) -> Curves:
        """Return the candidate's curves from this job and earlier ones, up to epoch `last`."""
        whole = {} if self.row.replicate else dict(self.candidates[0].reports)
        for name in sorted(self.curves):
            points = {**whole[name], **self.curves[name]} if name in whole else self.curves[name]
            whole[name] = ReadOnlyDict(sorted(points.items()) if len(points) > 1 else points)
        return until(whole, last)


@dataclass(frozen=True)
class EarlierSearch:
    name: str
    trials: int
    """The search had this many trials, of which `configs` may be a sample."""
    configs: list[dict[str, Any]]
    """The configs come best first, as that search spelt them, and may lie outside this space."""
    merits: list[float]
    """Each config's merit is its rank among all the trials, as a normal score. Higher is better."""

    @property
    def genes(self) -> list[str]:
        return sorted({name for config in self.configs for name in config})

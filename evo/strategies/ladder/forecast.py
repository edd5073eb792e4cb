"""What a fit is asked for, and what it publishes. A decision is only a look-up in the latter."""

from dataclasses import dataclass, field
from typing import Self, TypedDict

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Problem
from evo.strategies.breeding import Proposal


class TunedKernel(TypedDict):
    results: int
    """This says how many its model had seen when it was tuned."""
    logs: list[float]
    scale: str


class FitMemory(TypedDict, total=False):
    """One fit hands this to the next. It is stored, so that a resume can repeat the last fit."""

    kernels: dict[str, TunedKernel]
    turning: bool
    """This says whether curves counted by where they are heading."""
    shortlist: list[int]
    """These are the ids of the best untrained candidates among the first `scored`."""
    scored: int


class FitRequest(TypedDict):
    starts: int
    explorers: int
    to_score: int
    scored_only: bool
    """This says whether to start only candidates that have proxies, while there are enough."""
    timed: bool
    """This says whether time bounds the search, so that jobs are priced in seconds."""
    memory: FitMemory


@dataclass(frozen=True)
class Counts:
    """This says how far a search has got."""

    results: int = 0
    tried: int = 0
    scored: int = 0
    reached: tuple[int, ...] = ()
    """This says how many have reached each rung."""


@dataclass(frozen=True)
class Prospect:
    subject: Candidate | Proposal
    bound: float
    """This is the optimistic score by which it is ranked."""
    chance: float
    """This is the chance that it neither fails nor breaks a constraint."""
    expected: float | None
    """This is its predicted final value in the metric's units, once something is fully trained."""
    deviation: float | None
    price: float | None
    """This is the price of training it fully from scratch, if that has been learnt."""
    is_in_range: bool = True
    """This says whether it lies within its rung's effective range, and so may yet win."""


@dataclass(frozen=True)
class RungForecast:
    prospects: list[Prospect] = field(default_factory=list)
    """These candidates are paused at the rung, and the most promising comes first."""
    mae: float | None = None
    """This is the error of a final value that is predicted from here, in the metric's units."""
    cutoff: float | None = None
    """The effective range ends at this predicted final value."""

    @property
    def in_range(self) -> int:
        return sum(prospect.is_in_range for prospect in self.prospects)


@dataclass(frozen=True)
class Forecast:
    standings: list[RungForecast]
    """Each rung but the last has its paused candidates here."""
    costs: tuple[float, ...]
    """These are the costs of training from scratch to each rung, as shares of a full training."""
    stops: tuple[int, ...]
    """These are the rungs at which trainings pause, with the last. The others are passed over."""
    seconds: float | None = None
    """A full training usually takes this long. It is given where time bounds the search."""
    power: float = 1.0
    """A job's price grows with its epochs to this power."""
    starts: list[Prospect] = field(default_factory=list)
    explorers: list[Prospect] = field(default_factory=list)
    even: list[Prospect] = field(default_factory=list)
    """Under a limit, this is the even allocation, until it has been tried."""
    to_score: list[Proposal] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    memory: FitMemory = field(default_factory=lambda: FitMemory())
    summary: Json = field(default_factory=dict)

    @classmethod
    def blank(cls, problem: Problem) -> Self:
        """Return what decisions go by while the first fit is running."""
        standings = [RungForecast() for _ in problem.rungs[:-1]]
        return cls(standings, problem.rung_costs, tuple(range(len(problem.rungs))))

    def stop_after(self, level: int) -> int:
        """Return the next stop above a rung. An untrained candidate is at -1."""
        return next(stop for stop in self.stops if stop > level)

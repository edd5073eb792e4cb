"""What a fit is asked for, and what it publishes. A decision is only a look-up in the latter."""

from dataclasses import dataclass, field
from typing import Self, TypedDict

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Problem
from evo.strategies.breeding import Proposal


class TunedKernel(TypedDict):
    results: int
    """How many its model had seen when it was tuned."""
    logs: list[float]
    scale: str


class TreeWeight(TypedDict):
    results: int
    """How many the first rung had when NGBoost was last tried."""
    weight: float
    """The share of that rung's prediction that it earned."""


class FitMemory(TypedDict, total=False):
    """What one fit hands to the next. It is stored, so that a resume can repeat the last fit."""

    kernels: dict[str, TunedKernel]
    floor: int
    turning: bool
    """The assessment under which those were tuned."""
    hurried: bool
    """Whether first jobs have proved very short, against the clock."""
    trees: TreeWeight
    shortlist: list[int]
    """The ids of the best untrained candidates among the first `scored` that were scored."""
    scored: int


class FitRequest(TypedDict):
    starts: int
    explorers: int
    to_score: int
    scored_only: bool
    """Whether to start only candidates that have proxies, while there are enough."""
    audited: int
    """How many of the first results climb the first rung whatever they are."""
    timed: bool
    """Whether time bounds the search, so that jobs are priced in seconds."""
    memory: FitMemory


@dataclass(frozen=True)
class Counts:
    """How far a search has got."""

    results: int = 0
    tried: int = 0
    scored: int = 0
    reached: tuple[int, ...] = ()
    """How many have reached each rung."""


@dataclass(frozen=True)
class Prospect:
    subject: Candidate | Proposal
    bound: float
    """The optimistic score by which it is ranked."""
    chance: float
    """Of neither failing nor breaking a constraint."""
    expected: float | None
    """Its final value in the metric's units; unknown until something is fully trained."""
    deviation: float | None
    price: float | None
    """Of training it fully from scratch, if that has been learnt."""


@dataclass(frozen=True)
class RungForecast:
    """The candidates paused at one rung, most promising first."""

    prospects: list[tuple[Candidate, Prospect]] = field(default_factory=list)
    mae: float | None = None


@dataclass(frozen=True)
class Forecast:
    standings: list[RungForecast]
    """One for each rung but the last."""
    costs: tuple[float, ...]
    """Of training from scratch to each rung, as shares of a full training."""
    floor: int = 0
    """The rung at which new candidates first stop."""
    seconds: float | None = None
    """That a full training usually takes, where time bounds the search."""
    power: float = 1.0
    """A job's price grows with its epochs to this power."""
    starts: list[Prospect] = field(default_factory=list)
    explorers: list[Prospect] = field(default_factory=list)
    to_score: list[Proposal] = field(default_factory=list)
    trusts_proxies: bool = True
    credence: float = 0.0
    """How far earlier searches are believed, from 0 to 1."""
    counts: Counts = field(default_factory=Counts)
    memory: FitMemory = field(default_factory=lambda: FitMemory())
    summary: Json = field(default_factory=dict)

    @classmethod
    def blank(cls, problem: Problem) -> Self:
        """What decisions go by while the first fit is running."""
        return cls([RungForecast() for _ in problem.rungs[:-1]], problem.rung_costs)

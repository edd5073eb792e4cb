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


class TreeWeight(TypedDict):
    results: int
    """This says how many the first rung had when NGBoost was last tried."""
    weight: float
    """This is the share of that rung's prediction that it earned."""


class FitMemory(TypedDict, total=False):
    """This is what one fit hands to the next.

    It is stored, so that a resume can repeat the last fit.
    """

    kernels: dict[str, TunedKernel]
    floor: int
    turning: bool
    """With `floor`, this is the assessment of the rungs under which the kernels were tuned."""
    hurried: bool
    """This says whether first jobs have proved very short, against the clock."""
    trees: TreeWeight
    shortlist: list[int]
    """These are the ids of the best untrained candidates among the first `scored` that were scored.
    """
    scored: int


class FitRequest(TypedDict):
    starts: int
    explorers: int
    to_score: int
    scored_only: bool
    """This says whether to start only candidates that have proxies, while there are enough."""
    audited: int
    """This says how many of the first results climb the first rung whatever they are."""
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


@dataclass(frozen=True)
class RungForecast:
    """These are the candidates paused at one rung, most promising first."""

    prospects: list[tuple[Candidate, Prospect]] = field(default_factory=list)
    mae: float | None = None


@dataclass(frozen=True)
class Forecast:
    standings: list[RungForecast]
    """Each rung but the last has its paused candidates here."""
    costs: tuple[float, ...]
    """These are the costs of training from scratch to each rung, as shares of a full training."""
    floor: int = 0
    """This is the rung at which new candidates first stop."""
    seconds: float | None = None
    """A full training usually takes this long. It is given where time bounds the search."""
    power: float = 1.0
    """A job's price grows with its epochs to this power."""
    starts: list[Prospect] = field(default_factory=list)
    explorers: list[Prospect] = field(default_factory=list)
    to_score: list[Proposal] = field(default_factory=list)
    trusts_proxies: bool = True
    credence: float = 0.0
    """This says how far earlier searches are believed, from 0 to 1."""
    counts: Counts = field(default_factory=Counts)
    memory: FitMemory = field(default_factory=lambda: FitMemory())
    summary: Json = field(default_factory=dict)

    @classmethod
    def blank(cls, problem: Problem) -> Self:
        """Return what decisions go by while the first fit is running."""
        return cls([RungForecast() for _ in problem.rungs[:-1]], problem.rung_costs)

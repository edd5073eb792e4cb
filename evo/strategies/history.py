"""All that a strategy knows of its search. The scheduler writes it; strategies only read.

A resumed search rebuilds it from the database, in the original order.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["done", "failed", "rejected"]


@dataclass(eq=False, slots=True)
class Candidate:
    id: int
    """Its index in `History.candidates`."""
    key: str
    config: dict[str, Any]
    proxies: dict[str, float] | None = None
    """None until scored. A proxy that failed is absent."""
    attributes: dict[str, float] = field(default_factory=dict)
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    """Metric, then epoch, from finished jobs. Any epoch but a job's last may be absent."""
    predictions: dict[int, float] = field(default_factory=dict)
    """The latest prediction of its final value that was recorded at each rung."""
    epoch: int = 0
    """Where its last successful job ended."""
    value: float | None = None
    """The search metric at that epoch."""
    full: bool = False
    """Trained to the last rung, or converged at any epoch before it."""
    failed: bool = False
    feasible: bool = True
    """False once an attribute or its latest report is known to break a constraint."""
    target: int | None = None
    """The epoch that its job in flight is bound for; 0 while its proxies are being scored."""

    @property
    def trainable(self) -> bool:
        """Whether a job may be started for it now."""
        return self.target is None and self.feasible and not (self.full or self.failed)


@dataclass(frozen=True, slots=True)
class Result:
    """The end of one training job."""

    candidate: Candidate
    outcome: Outcome
    """Rejected: it broke a constraint before any training, at no cost."""
    epoch: int
    """The rung that the job was bound for."""
    value: float | None
    full: bool


@dataclass
class History:
    candidates: list[Candidate] = field(default_factory=list)
    by_key: dict[str, Candidate] = field(default_factory=dict)
    identities: set[str] = field(default_factory=set)
    """Of every candidate, for membership tests: a set's order differs between processes."""
    results: list[Result] = field(default_factory=list)
    """Append-only."""
    scored: list[Candidate] = field(default_factory=list)
    """Append-only, in the order in which their proxies arrived."""
    in_flight: dict[int, Candidate] = field(default_factory=dict)
    """The candidates being trained or scored, by id, oldest first."""
    best: Candidate | None = None
    """The best feasible one that is fully trained."""
    resumes: bool = True
    """Whether promotions go on from a checkpoint, as far as has been seen, or start again."""

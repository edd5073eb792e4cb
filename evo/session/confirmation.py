"""Retrain the best candidates with fresh seeds, since the best of many is partly luck."""

import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.core.objectives import deviation


@dataclass(frozen=True)
class Confirmed:
    key: str
    config: dict[str, Any]
    searched: float
    """The value that the search saw. It is no part of the mean, as it won by it."""
    values: tuple[float, ...]
    """One for each fresh seed that did not fail."""
    objectives: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """The same for every objective, by name. An attribute keeps the value that it has."""
    breaches: tuple[str, ...] = ()
    """How each fresh seed that breaks a constraint does so."""

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        return deviation(self.values) if len(self.values) > 1 else None


class Confirmation(NamedTuple):
    top: int | None
    seeds: int

    def results(self, history: History) -> list[Confirmed]:
        return [
            Confirmed(
                candidate.key,
                dict(candidate.config),
                candidate.value or 0.0,
                tuple(value for n, value in candidate.replicates.items() if n <= self.seeds),
                {name: self._fresh(candidate, name) for name in history.objectives.names},
                tuple(why for n, why in candidate.replicate_breaches.items() if n <= self.seeds),
            )
            for candidate in history.finalists(self.top)
        ]

    def _fresh(self, candidate: Candidate, name: str) -> tuple[float, ...]:
        seeds = candidate.replicate_values.items()
        return tuple(values[name] for n, values in seeds if n <= self.seeds and name in values)

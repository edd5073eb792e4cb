"""What is feasible, and when that is known."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from evo.core.candidate import Candidate


@dataclass(frozen=True)
class Constraints:
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest feasible value of each attribute or metric."""

    @classmethod
    def of(cls, bounds: Mapping[str, Mapping[str, float | None]]) -> Self:
        """From the config's [constraints] table."""

        def end(given: float | None, otherwise: float) -> float:
            return otherwise if given is None else given

        return cls(
            {
                name: (end(bound.get("min"), -math.inf), end(bound.get("max"), math.inf))
                for name, bound in bounds.items()
            }
        )

    def broken_by(self, values: Mapping[str, float]) -> str | None:
        """Describe the first limit that a known value breaks."""
        for name, (low, high) in self.limits.items():
            value = values.get(name, math.nan)
            if value < low:
                return f"{name} is {value:g}, under its limit of {low:g}"
            if value > high:
                return f"{name} is {value:g}, over its limit of {high:g}"
        return None

    def unmeasured(self, candidate: Candidate) -> list[str]:
        """The bounded names that are neither its attributes nor its metrics."""
        return [
            n for n in self.limits if n not in candidate.attributes and n not in candidate.curves
        ]

    def breach(self, candidate: Candidate) -> str | None:
        """Why it is infeasible, by what is known of it now."""
        latest = {name: curve[max(curve)] for name, curve in candidate.curves.items()}
        unproven = (f"{n} was never reported" for n in self.unmeasured(candidate) if candidate.full)
        return self.broken_by({**candidate.attributes, **latest}) or next(unproven, None)

"""What is feasible, and when that is known."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from operator import sub
from typing import Self

from evo.core.candidate import Candidate

FLAT_CURVES_OF_A_CONSTANT = 3
MARGIN = 2
"""A curve may yet move this many times as far as any has."""


@dataclass(frozen=True)
class Constraints:
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """This is the lowest and highest feasible value of each attribute or metric."""

    @classmethod
    def of(cls, bounds: Mapping[str, Mapping[str, float | None]]) -> Self:
        """Read the config's [constraints] table."""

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

    def unmet_by(self, values: Mapping[str, float]) -> str | None:
        """Describe the first limit that is not shown to hold, for a training that has ended."""
        unproven = (
            f"{name} has no value at the epoch that counts"
            for name in self.limits
            if math.isnan(values.get(name, math.nan))
        )
        return self.broken_by(values) or next(unproven, None)

    def unmeasured(self, candidate: Candidate) -> list[str]:
        """Return the bounded names that are neither the candidate's attributes nor its metrics."""
        return [
            n for n in self.limits if n not in candidate.attributes and n not in candidate.reports
        ]


class FeasibilityJudge:
    """A candidate is ruled out early only if more training cannot meet the constraint.

    An accuracy that is too low at epoch 1 says nothing, and a latency that is too high says all.
    Which kind a metric is, is learnt from how far the curves so far have moved.
    """

    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self._rises = dict.fromkeys(constraints.limits, 0.0)
        self._falls = dict.fromkeys(constraints.limits, 0.0)
        self._curves_seen = Counter[str]()
        self._seen_whole: set[str] = set()

    def breach(self, candidate: Candidate) -> str | None:
        """Return why the candidate is infeasible, by all that is known now."""
        constraints, known = self._constraints, dict(candidate.attributes)
        metrics = candidate.outcome.metrics if candidate.outcome else {}
        for name in constraints.limits:
            if values := list(candidate.curves.get(name, {}).values()):
                self._learn(name, values, candidate.full)
                if self._is_past_mending(name, values[-1]):
                    known[name] = values[-1]
        unmet = constraints.unmet_by({**candidate.attributes, **metrics})
        if candidate.full:
            return next(
                (f"{n} was never reported" for n in constraints.unmeasured(candidate)), unmet
            )
        # Where the best epoch counts, a feasible one stays so whatever the later ones do.
        return unmet and constraints.broken_by(known)

    def _learn(self, name: str, values: list[float], is_whole: bool) -> None:
        if len(values) < 2:
            return
        self._curves_seen[name] += 1
        self._seen_whole |= {name} if is_whole else set()
        self._rises[name] = max(self._rises[name], *map(sub, values, accumulate(values, min)))
        self._falls[name] = max(self._falls[name], *map(sub, accumulate(values, max), values))

    def _is_past_mending(self, name: str, value: float) -> bool:
        rise, fall = self._rises[name], self._falls[name]
        is_constant = not (rise or fall) and self._curves_seen[name] >= FLAT_CURVES_OF_A_CONSTANT
        low, high = self._constraints.limits[name]
        is_far = value + MARGIN * rise < low or value - MARGIN * fall > high
        return is_far and (is_constant or name in self._seen_whole)

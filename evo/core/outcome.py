"""What a training achieved: the epoch that counts, and every metric at that epoch.

Constraints, the front, `best`, `export`, `confirm` and the choice of checkpoints all read this, and
none picks an epoch for itself.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from evo.core.candidate import Curves, Outcome, ReadOnlyDict
from evo.core.objectives import Objectives

Limits = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Scoring:
    """This is the rule by which a search turns curves into an outcome."""

    objectives: Objectives
    limits: Limits
    rungs: Collection[int]

    def outcome(self, curves: Curves, reached: int, complete: bool = False) -> Outcome:
        """Return the outcome of a training whose curves end at the epoch `reached`."""
        if self.objectives.score == "last":
            latest = ReadOnlyDict(
                (name, curve[reached if reached in curve else max(curve)])
                for name, curve in curves.items()
            )
            return Outcome(reached, latest, complete)
        lasting = {
            name: curve[max(curve)]
            for name, curve in curves.items()
            if self._holds_throughout(name, curve, reached)
        }
        epoch = self._best_epoch(curves, lasting, reached)
        there = {name: curve[epoch] for name, curve in curves.items() if epoch in curve}
        return Outcome(epoch, ReadOnlyDict(sorted((lasting | there).items())), complete)

    def _holds_throughout(self, name: str, curve: Mapping[int, float], reached: int) -> bool:
        """Say whether a metric describes the whole training, as a latency does, and not one epoch.

        That is taken of a constant, and of one that comes only where a job ends. It is never taken
        under a constraint, which must be shown to hold for the very model that is handed over.
        """
        if name == self.objectives.metric or name in self.limits:
            return False
        return len(set(curve.values())) == 1 or all(e == reached or e in self.rungs for e in curve)

    def _best_epoch(self, curves: Curves, lasting: Mapping[str, float], reached: int) -> int:
        """Return the best epoch that has every objective and meets every constraint, if any does.

        The other objectives settle a tie, and after them the earlier epoch wins.
        """
        objectives = self.objectives
        names = {*objectives.names, *self.limits} & curves.keys()

        def merit(epoch: int) -> tuple[bool, tuple[float, ...]]:
            there = {name: curves[name].get(epoch, lasting.get(name, math.nan)) for name in names}
            point = tuple(-math.inf if math.isnan(x) else x for x in objectives.point(there))
            return all(self._allows(name, value) for name, value in there.items()), point

        curve = finite(curves.get(objectives.metric, {}))
        if len(names) == 1 and not self.limits:  # the usual case, in a tenth of the time
            return objectives.scored_epoch(curve, reached)
        return max(curve, key=merit, default=reached)

    def _allows(self, name: str, value: float) -> bool:
        low, high = self.limits.get(name, (-math.inf, math.inf))
        return low <= value <= high and (math.isfinite(value) or name not in self.objectives.names)


def finite(curve: Mapping[int, float]) -> Mapping[int, float]:
    """Return the curve without its infinities and NaNs. It is the same object if it has none."""
    if all(map(math.isfinite, curve.values())):
        return curve
    return ReadOnlyDict((epoch, value) for epoch, value in curve.items() if math.isfinite(value))


def until(curves: Curves, last: int) -> Curves:
    """Return the curves up to an epoch, without those that begin after it."""
    cut = {
        name: curve
        if max(curve) <= last
        else ReadOnlyDict(p for p in curve.items() if p[0] <= last)
        for name, curve in curves.items()
    }
    return ReadOnlyDict((name, curve) for name, curve in cut.items() if curve)

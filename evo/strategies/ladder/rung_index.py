"""An index of the history by rung, so that no decision has to read all of it."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from evo.core.candidate import Candidate
from evo.core.history import History, Result
from evo.strategies.base import Problem
from evo.strategies.ladder import tuning
from evo.strategies.ladder.forecast import Counts
from fidelity.scores import HUGE


def evenly(
    candidates: Sequence[Candidate], count: int, first: int | None = None
) -> list[Candidate]:
    """At most `count` of them, at even steps through all, or through the `first` so many."""
    total = len(candidates) if first is None else first
    count = min(count, total)
    return [candidates[step * total // count] for step in range(count)]


@dataclass
class Rung:
    reached: list[Candidate] = field(default_factory=list)
    """All who came this far, whether or not they stopped here, in order of arrival."""
    podium: list[tuple[float, int]] = field(default_factory=list)
    """The loss and id of the best few feasible ones who stopped here, best first."""
    stopped: int = 0
    entered: int = 0
    """Those whose first job was bound for this rung."""
    left: int = 0
    """Of those who stopped here, how many have since ended another job."""


class RungIndex:
    """A function of the history alone, however seldom it is brought up to date."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history
        self.rungs = [Rung() for _ in problem.rungs]
        self.tried: list[Candidate] = []
        """Everyone with a result of any kind, in order of their first."""
        self._levels: dict[int, int] = {}
        self._read = 0

    def update(self) -> None:
        for result in self.history.results[self._read :]:
            self._enter(result)
        self._read = len(self.history.results)

    def level(self, candidate: Candidate) -> int:
        """The index of the highest rung that it has reached; -1 if none."""
        return self._levels.get(candidate.id, -1)

    def level_at(self, epoch: int) -> int:
        return bisect.bisect_right(self.problem.rungs, epoch) - 1

    def values(self, candidate: Candidate) -> list[float]:
        """Its metric at each rung, signed so that higher is better; NaN where unknown."""
        problem = self.problem
        values = [math.nan] * len(problem.rungs)
        if candidate.value is not None:
            curve = candidate.curves.get(problem.objectives.metric, {})
            for level, epoch in enumerate(problem.rungs[: self.level(candidate) + 1]):
                # A run that converged early keeps its last value at every rung after that.
                value = candidate.value
                if epoch < candidate.epoch:
                    value = curve.get(problem.objectives.scored_epoch(curve, epoch), math.nan)
                values[level] = min(max(problem.objectives.goodness(value), -HUGE), HUGE)
        return values

    def leaders(self, rung: Rung) -> list[Candidate]:
        return [self.history.candidates[number] for _, number in rung.podium]

    def starting(self, floor: int) -> list[Candidate]:
        """Those in training that have not yet reached the rung `floor`."""
        return [c for c in self.history.in_flight.values() if c.target and self.level(c) < floor]

    def promoted(self) -> list[int]:
        """For each rung, how many have been sent on from it, counting those still in flight."""
        counts = [rung.left for rung in self.rungs]
        for candidate in self.history.in_flight.values():
            if (level := self.level(candidate)) >= 0:
                counts[level] += 1
        return counts

    def counts(self) -> Counts:
        reached = tuple(len(rung.reached) for rung in self.rungs)
        return Counts(self._read, len(self.tried), len(self.history.scored), reached)

    def _enter(self, result: Result) -> None:
        candidate = result.candidate
        if candidate.id not in self._levels:
            self.tried.append(candidate)
            self.rungs[self.level_at(result.epoch)].entered += 1
        before = self._levels.setdefault(candidate.id, -1)
        if before >= 0:
            self.rungs[before].left += 1
        if result.value is None or result.outcome != "done":
            return
        epoch = self.problem.full_epochs if result.full else result.epoch
        level = self._levels[candidate.id] = self.level_at(epoch)
        if level <= before:
            return
        for passed in self.rungs[before + 1 : level + 1]:
            passed.reached.append(candidate)
        rung = self.rungs[level]
        rung.stopped += 1
        if self._was_feasible(result):
            self._place(rung, result)

    def _place(self, rung: Rung, result: Result) -> None:
        loss = -self.problem.objectives.goodness(result.value or 0.0)
        bisect.insort(rung.podium, (loss, result.candidate.id))
        del rung.podium[tuning.LEADERS :]

    @staticmethod
    def _was_feasible(result: Result) -> bool:
        """When the result arrived: a candidate that was trained again must have been."""
        candidate = result.candidate
        trained_again = candidate.failed or candidate.epoch > result.epoch
        return candidate.feasible or trained_again

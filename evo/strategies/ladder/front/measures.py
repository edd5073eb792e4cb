"""What one fit sees of every objective, copied so that the search can go on."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.breeding import Proposal
from evo.strategies.ladder import tuning
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.rung_index import RungIndex
from fidelity.scores import HUGE


@dataclass(frozen=True)
class Measure:
    """One objective, for each row of the evidence. Higher is better, and NaN is unknown."""

    name: str
    values: np.ndarray
    """As reported, a column a rung."""
    attributes: np.ndarray
    front: np.ndarray
    """Of each member of the front."""
    look_up: Callable[[str], float] | None
    """Gives it for any key, where a table has it beforehand."""
    usual: np.ndarray | None
    """Such a table's values, at random."""

    @property
    def is_attribute(self) -> bool:
        return self.look_up is not None or bool(np.isfinite(self.attributes).any())


@dataclass(frozen=True)
class Measures:
    objectives: list[Measure]
    strangers: list[Proposal]
    """Random candidates, which show what range the objectives have."""
    finishing: np.ndarray
    """The rows that are on their way to the last epoch."""


class MeasureSampler:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        problem, rng = index.problem, random.Random(index.problem.seed)
        space, objectives = problem.space, problem.objectives
        self._strangers = [Proposal.of(space.sample(rng), space) for _ in range(tuning.RANGERS)]
        signs = objectives.point(dict.fromkeys(objectives.names, 1.0))
        self._signs = dict(zip(objectives.names, signs, strict=True))
        keys = [space.key(space.sample(rng)) for _ in range(tuning.LOOKED_UP * bool(problem.known))]
        self._usual = {
            name: self._signed(name, [*map(value, keys)]) for name, value in problem.known.items()
        }

    def gather(self, evidence: Evidence) -> Measures:
        problem, candidates = self._index.problem, evidence.candidates
        objectives = problem.objectives
        points = np.reshape(
            [self._by_rung(candidate) for candidate in candidates],
            (len(candidates), len(problem.rungs), len(objectives.names)),
        ).clip(-HUGE, HUGE)
        front = [objectives.values_of(member) for member in self._index.history.front]
        measures = [
            Measure(
                name,
                points[:, :, column],
                self._signed(name, [c.attributes.get(name, math.nan) for c in candidates]),
                self._signed(name, [values[name] for values in front]),
                self._look_up(name),
                self._usual.get(name),
            )
            for column, name in enumerate(objectives.names)
        ]
        finishing = [candidate.target == problem.full_epochs for candidate in candidates]
        return Measures(measures, self._strangers, np.flatnonzero(finishing))

    def _by_rung(self, candidate: Candidate) -> list[tuple[float, ...]]:
        rungs, objectives = self._index.problem.rungs, self._index.problem.objectives
        reached = rungs[: self._index.level(candidate) + 1]
        unknown = [(math.nan,) * len(self._signs)] * (len(rungs) - len(reached))
        return [*(objectives.point_at(candidate, epoch) for epoch in reached), *unknown]

    def _signed(self, name: str, values: Sequence[float]) -> np.ndarray:
        return np.asarray(self._signs[name] * np.array(values, dtype=float).clip(-HUGE, HUGE))

    def _look_up(self, name: str) -> Callable[[str], float] | None:
        value, sign = self._index.problem.known.get(name), self._signs[name]
        return None if value is None else lambda key: sign * value(key)

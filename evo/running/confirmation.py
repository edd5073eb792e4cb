"""Retrain the best candidates with fresh seeds, since the best of many is partly luck."""

import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from evaluators.errors import InputError
from evo.engine.planner import Replicate
from evo.engine.scheduler import Scheduler
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.strategies.history import Candidate


@dataclass(frozen=True)
class Confirmed:
    key: str
    config: dict[str, Any]
    searched: float
    """The value that the search saw. It is no part of the mean, as it won by it."""
    values: tuple[float, ...]
    """One for each fresh seed that did not fail."""

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None


@dataclass
class Confirmation:
    top: int
    seeds: int
    _chosen: list[Candidate] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.top < 1 or self.seeds < 1:
            raise InputError("top and seeds must each be at least 1")

    def take_over(self, scheduler: Scheduler, directory: RunDirectory) -> None:
        """Have a restored scheduler run the missing replicates, and leave the search as it is."""
        ledger = scheduler.ledger
        # In the order of their results, so that a tie is broken as the search broke it.
        full = [r.candidate for r in ledger.history.results if r.full and r.candidate.feasible]
        if not full:
            raise InputError(f"{directory.path} has no feasible, fully trained candidate")
        full.sort(key=lambda c: -ledger.problem.sign * (c.value or 0.0))
        self._chosen = full[: self.top]
        ledger.open = {id_: job for id_, job in ledger.open.items() if job.row.replicate}
        under_way = {job.owner for job in ledger.open.values()}
        scheduler.planner.replicates = deque(
            Replicate(candidate, number)
            for candidate, done in zip(self._chosen, self._values(directory), strict=True)
            for number in range(1, self.seeds + 1)
            if number not in done and (candidate.id, number) not in under_way
        )

    def results(self, directory: RunDirectory) -> list[Confirmed]:
        return [
            Confirmed(c.key, c.config, c.value or 0.0, tuple(values.values()))
            for c, values in zip(self._chosen, self._values(directory), strict=True)
        ]

    def _values(self, directory: RunDirectory) -> list[dict[int, float]]:
        query = """SELECT replicate, value FROM trainings WHERE candidate = ? AND status = 'done'
            AND replicate BETWEEN 1 AND ? ORDER BY replicate"""
        with snapshot(directory) as db:
            return [dict(db.execute(query, (c.id, self.seeds))) for c in self._chosen]

"""The accounts of a search: candidates, open jobs and cost, as a function of its rows.

A live search and a resumed one pass the same rows to the same methods, so they cannot disagree.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from evo.backends.messages import Cause, Checkpoint
from evo.constraints import Limits, broken_limit
from evo.engine.pricing import Pricing, Usage
from evo.store.rows import AttemptRow, CandidateRow, JobRow
from evo.strategies.base import Problem
from evo.strategies.history import Candidate, History, Outcome, Result

OUTCOMES: dict[str, Outcome] = {"done": "done", "failed": "failed", "rejected": "rejected"}


@dataclass(eq=False, slots=True)
class OpenJob:
    """A job with no result yet. It is running, or waits for its next attempt."""

    row: JobRow
    candidates: list[Candidate]
    owed: float
    """What is left to pay, if it runs to its end."""
    paid_to: int
    """No epoch up to this one is charged again."""
    attempts: int = 0
    deaths: int = 0
    running: AttemptRow | None = None
    reached: int = 0
    """The last epoch that the running attempt reported, or started from."""
    checkpoint: Checkpoint | None = None
    """The one that the running attempt started from."""
    alone_on: str | None = None
    """The device that it must have to itself, after running out of memory there."""
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    attributes: dict[int, dict[str, float]] = field(default_factory=dict)
    proxies: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def scoring(self) -> bool:
        return self.row.batch is not None

    @property
    def owner(self) -> tuple[int, int]:
        return self.candidates[0].id, self.row.replicate


class Ledger:
    def __init__(self, problem: Problem, pricing: Pricing, limits: Limits) -> None:
        self.problem = problem
        self.pricing = pricing
        self.limits = limits
        self.history = History()
        self.usage = Usage()
        self.open: dict[int, OpenJob] = {}
        self.jobs = 0
        self.step = 0
        """Counts decisions and the ends of attempts, and so orders them."""

    @property
    def remaining(self) -> float:
        in_flight = math.fsum(job.owed for job in self.open.values() if not job.row.replicate)
        return self.problem.budget - self.usage.spent - in_flight

    def add_candidate(self, row: CandidateRow, identity: str | None = None) -> Candidate:
        candidate = Candidate(row.id, row.key, json.loads(row.config))
        self.history.candidates.append(candidate)
        self.history.by_key[row.key] = candidate
        self.history.identities.add(identity or self.problem.space.identity(candidate.config))
        return candidate

    def add_job(self, row: JobRow) -> OpenJob:
        ids = json.loads(row.batch or "[]") if row.candidate is None else [row.candidate]
        candidates = [self.history.candidates[id_] for id_ in ids]
        if row.batch is None:
            price = self.pricing.training(candidates[0].key, row.from_epoch, row.to_epoch)
        else:
            price = self.pricing.scoring([candidate.key for candidate in candidates])
        job = self.open[row.id] = OpenJob(row, candidates, owed=price, paid_to=row.from_epoch)
        self.jobs = row.id
        if not row.replicate:
            for candidate in candidates:
                candidate.target = row.to_epoch
                self.history.in_flight[candidate.id] = candidate
        return job

    def start_attempt(self, row: AttemptRow) -> None:
        job = self.open[row.job]
        job.running, job.attempts, job.reached = row, row.attempt, row.from_epoch

    def end_attempt(self, row: AttemptRow) -> None:
        job = self.open[row.job]
        job.running, job.attempts = None, row.attempt
        job.deaths += row.cause == Cause.DIED and row.status == "interrupted"
        job.owed = max(job.owed - row.cost, 0.0)
        job.paid_to = max(job.paid_to, row.to_epoch)
        if not job.row.replicate:
            self._count_usage(job, row)
        if row.status in OUTCOMES and not row.retried:
            del self.open[row.job]
            if not job.row.replicate:
                self._close(job, row)

    def unmeasured(self, candidate: Candidate) -> list[str]:
        """The bounded names that are neither its attributes nor its metrics."""
        return [
            n for n in self.limits if n not in candidate.attributes and n not in candidate.curves
        ]

    def _is_feasible(self, candidate: Candidate) -> bool:
        if not self.limits:
            return True
        latest = {name: curve[max(curve)] for name, curve in candidate.curves.items()}
        is_unproven = candidate.full and self.unmeasured(candidate)
        return not (is_unproven or broken_limit(self.limits, candidate.attributes | latest))

    def _count_usage(self, job: OpenJob, row: AttemptRow) -> None:
        usage = self.usage
        seconds = (row.finished_s or 0.0) - row.started_s
        if job.scoring:
            usage.scoring_cost += row.cost
            usage.scoring_seconds += seconds
            usage.scored += len(job.candidates)
            return
        usage.training_cost += row.cost
        usage.training_seconds += seconds
        if row.status == "done" and row.cost:
            usage.fastest_unit_seconds = min(usage.fastest_unit_seconds, seconds / row.cost)

    def _close(self, job: OpenJob, row: AttemptRow) -> None:
        for candidate in job.candidates:
            candidate.target = None
            del self.history.in_flight[candidate.id]
            if candidate.id in job.attributes:
                candidate.attributes = _without_test_values(job.attributes[candidate.id])
            if job.scoring:
                candidate.proxies = _without_test_values(job.proxies.get(candidate.id, {}))
                candidate.feasible = self._is_feasible(candidate)
                self.history.scored.append(candidate)
        if not job.scoring:
            self._add_result(job, row)

    def _add_result(self, job: OpenJob, row: AttemptRow) -> None:
        history, candidate = self.history, job.candidates[0]
        done = row.status == "done"
        if done:
            self._extend_curves(candidate, job.metrics, row.to_epoch)
            candidate.epoch, candidate.value = row.to_epoch, row.value
            candidate.full = bool(row.converged) or row.to_epoch == self.problem.full_epochs
        candidate.feasible = self._is_feasible(candidate)
        candidate.failed = row.status == "failed"
        history.results.append(
            Result(candidate, OUTCOMES[row.status], job.row.to_epoch, row.value, candidate.full)
        )
        if candidate.full and candidate.feasible and self._beats_best(candidate):
            history.best = candidate

    def _beats_best(self, candidate: Candidate) -> bool:
        best = self.history.best
        if best is None:
            return True
        assert candidate.value is not None and best.value is not None
        return self.problem.sign * (candidate.value - best.value) > 0

    @staticmethod
    def _extend_curves(
        candidate: Candidate, metrics: Mapping[int, Mapping[str, float]], last: int
    ) -> None:
        for epoch in sorted(metrics):
            if epoch > last:
                break  # an interrupted attempt got further than the one that converged
            for name, value in sorted(metrics[epoch].items()):
                if not name.startswith("test_"):
                    candidate.curves.setdefault(name, {})[epoch] = value


def _without_test_values(values: Mapping[str, float]) -> dict[str, float]:
    """Sorted, because the database does not keep the order in which they arrived."""
    return {name: values[name] for name in sorted(values) if not name.startswith("test_")}

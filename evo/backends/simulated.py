"""A table as the evaluator: jobs are looked up, and take their recorded time on a virtual clock."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from evaluators.tables import Lookup
from evo.core.budget import UNBOUNDED, Usage
from evo.core.messages import AtRung, Cause, Ended, JobUpdate, Measured, Reported, Scored
from evo.core.rows import AttemptRow
from evo.engine.protocol import Answer, Dispatch, JobSaid, StartFit, WorkerAway, WorkerIdle
from evo.engine.scheduler import Scheduler
from evo.spaces import TableSpace

# Without a budget, proxies are allowed as if at least this much training were to come.
ASSUMED_TRAINING = 20


@dataclass(frozen=True)
class Benchmark:
    """This is a table with its space, which also prices work by the recorded seconds."""

    space: TableSpace
    lookup: Lookup
    resumes_freely: bool

    def training(self, key: str, from_epoch: int, to_epoch: int) -> float:
        seconds = self.lookup.seconds(self.space.row(key), from_epoch, to_epoch)
        return seconds / self.lookup.unit_seconds

    def replicates(self, key: str) -> int:
        return len(self.lookup.table.replicates_of(self.space.row(key)))

    def known(self) -> dict[str, Callable[[str], float]]:
        def value(name: str, key: str) -> float:
            return float(self.lookup.known[name][self.space.row(key)])

        return {name: partial(value, name) for name in self.lookup.known}

    def scoring(self, keys: Sequence[str]) -> float:
        seconds = sum(self.lookup.scores(self.space.row(key))[1] for key in keys)
        return seconds / self.lookup.unit_seconds

    def time_spent(self, usage: Usage, seconds: float) -> float:
        return 0.0  # the table says in which epoch it failed

    def affordable_scores(self, usage: Usage, budget: float, ratio: float) -> int:
        price = self.lookup.mean_proxy_seconds / self.lookup.unit_seconds
        training = 0.8 * budget if budget < math.inf else max(usage.training_cost, ASSUMED_TRAINING)
        allowance = ratio * training - usage.scoring_cost
        return min(int(allowance / price), UNBOUNDED) if price else UNBOUNDED


class Simulation:
    """This drives a scheduler, new or restored.

    Fits take no time, and ties end in the jobs' order.
    """

    def __init__(self, scheduler: Scheduler, benchmark: Benchmark, now: float = 0.0) -> None:
        self.scheduler = scheduler
        self.now = now
        self._benchmark = benchmark
        self._due: list[tuple[float, int, AttemptEnd]] = []
        self._workers = 0
        for dispatch in scheduler.running():
            self._look_up(dispatch)
        self.staff()

    def staff(self) -> None:
        """Add workers or dismiss idle ones, until there are as many as the problem now has."""
        had, self._workers = self._workers, self.scheduler.problem.workers
        if had != self._workers:
            busy = {end.worker for _, _, end in self._due}
            for worker in set(range(had, self._workers)) - busy:
                self.scheduler.handle(WorkerIdle(worker, "table"), self.now)
            for worker in set(range(self._workers, had)) - busy:
                self.scheduler.handle(WorkerAway(worker, ""), self.now)

    def run(self) -> list[AttemptRow]:
        """Run to the end with no database, and give the finished attempts in order."""
        finished: list[AttemptRow] = []
        while self.step():
            rows = self.scheduler.take_rows()
            finished += (row for row in rows if isinstance(row, AttemptRow) and row.step)
        return finished

    def step(self, until: float = math.inf) -> bool:
        """Make one decision, or finish a job that is due by `until`.

        Return False if there is neither.
        """
        scheduler = self.scheduler
        instruction = scheduler.next_instruction(self.now)
        if isinstance(instruction, StartFit):
            scheduler.handle(instruction.run(), self.now)
        elif isinstance(instruction, Dispatch):
            self._look_up(instruction)
        elif self._due and self._due[0][0] <= until:
            self.now, job, end = heapq.heappop(self._due)
            for message in end.messages:
                scheduler.handle(JobSaid(job, end.attempt, message), self.now)
            if isinstance(end.messages[-1], AtRung):
                self._follow(scheduler.take_answer())
            else:
                self._free(end.worker)
        else:
            return False
        return True

    def _follow(self, answer: Answer | None) -> None:
        assert answer is not None
        if answer.goes_on_as:
            self._look_up(answer.goes_on_as)
        else:
            stopped = JobSaid(answer.verdict.job, answer.verdict.attempt, Ended(Cause.STOPPED))
            self.scheduler.handle(stopped, self.now)
            self._free(answer.worker)

    def _free(self, worker: int) -> None:
        if worker < self.scheduler.problem.workers:
            self.scheduler.handle(WorkerIdle(worker, "table"), self.now)

    def _look_up(self, dispatch: Dispatch) -> None:
        """Put the attempt's end on the clock."""
        assignment, lookup = dispatch.assignment, self._benchmark.lookup
        messages: list[JobUpdate | Ended] = []
        seconds = 0.0
        ended: AtRung | Ended = Ended()
        for spec in assignment.specs:
            row = self._benchmark.space.row(spec.key)
            if assignment.measure:
                messages.append(Measured(spec.key, lookup.attributes(row)))
            if assignment.scoring:
                proxies, scoring_seconds = lookup.scores(row)
                messages.append(Scored(spec.key, proxies))
                seconds += scoring_seconds
                continue
            run = lookup.train(row, spec.from_epoch, spec.to_epoch, dispatch.replicate)
            messages.extend(Reported(*report) for report in run.metrics.items())
            seconds = run.seconds
            if run.failed:
                messages.append(Reported(run.reached - 1, {}))
                ended = Ended(Cause.ERROR, f"the table has no value at epoch {run.reached}")
            elif spec.stop_or_go and spec.to_epoch < spec.full_epochs:
                ended = AtRung(spec.to_epoch)
        end = AttemptEnd(assignment.attempt, dispatch.worker, [*messages, ended])
        heapq.heappush(self._due, (dispatch.started_s + seconds, assignment.job, end))


@dataclass(frozen=True)
class AttemptEnd:
    attempt: int
    worker: int
    messages: list[JobUpdate | Ended]

"""The life of an attempt: its start, its progress, and how it ended."""

import hashlib
from collections import deque
from dataclasses import dataclass, replace

from evaluators.job import FOLD, JobSpec
from evo.core.budget import Pricing, price_of
from evo.core.candidate import Candidate
from evo.core.constraints import Constraints
from evo.core.history import OpenJob
from evo.core.messages import (
    Assignment,
    Cause,
    Converged,
    Ended,
    InPlace,
    JobUpdate,
    Measured,
    Reply,
    Reported,
    Saved,
    Scored,
)
from evo.core.rows import AttemptRow, AttributeRow, CheckpointRow, MetricRow, ProxyRow
from evo.engine.journal import Journal
from evo.engine.protocol import Answer, Dispatch, JobSaid, Kill
from evo.engine.retention import KeptCheckpoints
from evo.strategies.base import Problem

# An attempt's status by what ended it. An interrupted job gets a new attempt.
STATUS = {
    None: "done",
    Cause.ERROR: "failed",
    Cause.MEMORY: "failed",
    Cause.TIMEOUT: "failed",
    Cause.DIED: "failed",
    Cause.KERNEL: "failed",
    Cause.PRUNED: "failed",
    Cause.INFINITE: "failed",
    Cause.INFEASIBLE: "rejected",
    Cause.ORDER: "abandoned",
    Cause.STOPPED: "interrupted",
    Cause.LOST: "interrupted",
    Cause.DISK: "interrupted",
    Cause.CHECKPOINT: "interrupted",
    Cause.DIRECTORY: "interrupted",
    Cause.HANDLES: "interrupted",
    Cause.DEVICE: "interrupted",
    Cause.CANCELLED: "interrupted",
    Cause.SETUP: "interrupted",
}


def job_seed(search_seed: int, key: str, replicate: int) -> int:
    """Derive a job's seed. It has 31 bits, which every library takes."""
    digest = hashlib.sha256(f"{search_seed}/{replicate}/{key}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


@dataclass
class Attempts:
    problem: Problem
    pricing: Pricing
    journal: Journal
    checkpoints: KeptCheckpoints

    def resume_epoch(self, candidate: Candidate, replicate: int) -> int:
        if self.pricing.resumes_freely or self.problem.has_folds:
            return 0 if replicate else candidate.epoch
        checkpoint = self.checkpoints.latest((candidate.id, replicate))
        return checkpoint.epoch if checkpoint else 0

    def start(self, job: OpenJob, worker: int, now: float) -> None:
        self.shorten(job)
        from_epoch = 0
        if not job.scoring:
            # An attempt that saved its last epoch, but never returned, has no result to show.
            self.checkpoints.remove_from(job.owner, job.row.to_epoch)
            job.checkpoint = self.checkpoints.latest(job.owner)
            from_epoch = self.resume_epoch(job.candidates[0], job.row.replicate)
            if self.problem.has_folds:  # A fold that was reported is done, with no checkpoint.
                reported = job.curves.get(self.problem.objectives.metric, ())
                from_epoch = max([from_epoch, *(n for n in reported if n < job.row.to_epoch)])
        row = AttemptRow(job.row.id, job.attempts + 1, worker, from_epoch, job.row.to_epoch, now)
        self.journal.write(row)

    def shorten(self, job: OpenJob) -> None:
        """Cut short a job that was decided on before the length of a full training was known."""
        if job.row.to_epoch > (last := self.problem.full_epochs):
            self.journal.write(job.row._replace(to_epoch=last))
            if job.running:
                self.journal.write(job.running._replace(to_epoch=last))

    def start_in_place(self, job: OpenJob, worker: int, now: float) -> None:
        row, before = job.row, job.candidates[0].attempts[-1].row
        attempt = AttemptRow(row.id, 1, worker, row.from_epoch, row.to_epoch, now)
        self.journal.write(attempt._replace(in_place=before.in_place))

    def assignment(self, job: OpenJob, enforce_constraints: bool) -> Assignment:
        attempt = job.running
        assert attempt is not None
        specs = tuple(self._spec(job, attempt, candidate) for candidate in job.candidates)
        first, constraints = job.candidates[0], self.journal.builder.constraints
        return Assignment(
            attempt.job,
            attempt.attempt,
            specs,
            job.scoring,
            job.checkpoint,
            measure=job.scoring or not first.attributes or bool(constraints.unmeasured(first)),
            constraints=constraints if enforce_constraints else Constraints(),
            owner=job.owner,
        )

    def _spec(self, job: OpenJob, attempt: AttemptRow, candidate: Candidate) -> JobSpec:
        problem, objectives, builder = self.problem, self.problem.objectives, self.journal.builder
        spec = JobSpec(
            candidate.key,
            dict(candidate.config),
            job.row.seed or job_seed(problem.seed, candidate.key, job.row.replicate),
            objectives.metric,
            attempt.from_epoch,
            attempt.to_epoch,
            problem.full_epochs,
            report_every=problem.report_every,
            stop_or_go=self.journal.history.stop_or_go and not job.scoring,
            number=candidate.id,
            directions=objectives.directions,
            score=objectives.score,
            limits=builder.constraints.limits,
        )
        if problem.has_folds:
            curves, done = job.whole_curves(spec.from_epoch), spec.from_epoch
            means = {name: curve[done] for name, curve in curves.items() if done in curve}
            means |= (builder.test_means or {}).get((*job.owner, done), {})
            of_one_fold = {FOLD + name for name in means}
            means = {name: mean for name, mean in means.items() if name not in of_one_fold}
            spec = replace(spec, has_folds=True, means=means)
        if objectives.are_several:
            so_far = builder.outcome_so_far(job, spec.from_epoch)
            earlier = tuple(objectives.values_among(so_far.metrics, {}))
            spec = replace(spec, objectives=objectives.names, reported_earlier=earlier)
        return spec.given(builder.attributes_of(candidate)) if spec.selecting[1:] else spec

    def advance(self, job: OpenJob, update: JobUpdate) -> None:
        attempt, write, by_key = job.running, self.journal.write, self.journal.history.by_key
        assert attempt is not None
        match update:
            case Reported(epoch, metrics):
                job.reached = epoch  # even if it had no number
                for name, value in self._with_the_first_objective(job, metrics).items():
                    write(MetricRow(attempt.job, attempt.attempt, epoch, name, value))
            case Saved(saved):
                row = CheckpointRow(saved.name, attempt.job, saved.epoch, saved.size, saved.digest)
                self.checkpoints.add(job, row)
            case Converged():
                write(attempt._replace(converged=True))
            case InPlace():
                self.checkpoints.remove(job.owner)
                job.checkpoint, job.reached = None, 0
                write(attempt._replace(from_epoch=0, in_place=True))
            case Measured(key, attributes):
                for name, value in attributes.items():
                    write(AttributeRow(by_key[key].id, name, value))
            case Scored(key, proxies):
                for name, value in proxies.items():
                    write(ProxyRow(by_key[key].id, name, value))

    def end(self, job: OpenJob, ended: Ended, now: float, forgiven: bool) -> AttemptRow:
        """Close the running attempt. A forgiven failure is an interruption."""
        attempt = job.running
        assert attempt is not None
        status = STATUS[ended.cause]
        if status == "failed" and forgiven:
            status = "interrupted"
        # A failure also pays for the epoch that it failed in.
        unreported = self.problem.report_every if status == "failed" else 0
        reached = min(job.reached + unreported, attempt.to_epoch)
        cost = self._cost(job, reached)
        if status == "failed":
            # It may have trained for long without a report.
            timed = self.pricing.time_spent(self.journal.builder.usage, now - attempt.started_s)
            cost = max(cost, min(timed, price_of(job, self.pricing) - job.paid))
        self.journal.step += 1
        row = attempt._replace(
            to_epoch=reached,
            status=status,
            value=self._value(job) if status == "done" and not job.scoring else None,
            cost=cost,
            finished_s=now,
            cause=ended.cause,
            error=ended.error,
            step=self.journal.step,
        )
        self.journal.write(row)
        if not job.scoring:
            self._tidy_checkpoints(job, row)
        return row

    def _with_the_first_objective(
        self, job: OpenJob, metrics: dict[str, float]
    ) -> dict[str, float]:
        """A job's value is a reported one, so an attribute that leads is stored as if reported."""
        objectives = self.problem.objectives
        if not objectives.are_several or not metrics:
            return metrics
        value = self.journal.builder.attributes_of(job.candidates[0]).get(objectives.metric)
        return metrics if value is None else {objectives.metric: value} | metrics

    def _value(self, job: OpenJob) -> float | None:
        metric = self.problem.objectives.metric
        if self.problem.objectives.score == "last":  # spares merging the curves
            return job.curves.get(metric, {}).get(job.reached)
        return self.journal.builder.outcome_so_far(job, job.reached).metrics.get(metric)

    def _cost(self, job: OpenJob, reached: int) -> float:
        if job.scoring:
            return max(price_of(job, self.pricing) - job.paid, 0.0)
        if reached <= job.paid_to:
            return 0.0
        return self.pricing.training(job.candidates[0].key, job.paid_to, reached)

    def _tidy_checkpoints(self, job: OpenJob, row: AttemptRow) -> None:
        if row.cause == Cause.CHECKPOINT:
            self.checkpoints.set_aside_latest(job.owner)
        if row.status == "interrupted":
            if row.converged:  # from there the next attempt would train on, past its end
                self.checkpoints.remove_from(job.owner, job.reached)
            return
        if job.row.replicate:
            if row.status == "done":
                self.checkpoints.settle(job)
            else:
                self.checkpoints.remove(job.owner)
            return
        candidate = job.candidates[0]
        if row.status in ("abandoned", "rejected"):  # what it saved has no result to go with it
            self.checkpoints.remove_from(job.owner, candidate.epoch + 1)
            return
        self.checkpoints.settle(job)
        if row.status == "done" and not (candidate.full or row.in_place):
            self.journal.builder.note_resumes(self.resume_epoch(candidate, 0) > 0)


# The worker goes on speaking in the name of the attempt that it was first given.


class TrainingsInPlace:
    def __init__(self) -> None:
        self.answers: deque[Answer] = deque()
        """These answers are yet to be carried out."""
        self._going_on: dict[tuple[int, int], OpenJob] = {}
        self._stopped: dict[tuple[int, int], int] = {}  # with the worker of each

    @property
    def are_unwinding(self) -> bool:
        """Say whether a job that was told to stop has yet to return. It may still leave notes."""
        return bool(self._stopped)

    def job_of(self, said: JobSaid) -> OpenJob | None:
        return self._going_on.get((said.job, said.attempt))

    def worker_of_the_stopped(self, said: JobSaid) -> int | None:
        return self._stopped.get((said.job, said.attempt))

    def go_on(self, said: JobSaid, job: OpenJob, dispatch: Dispatch) -> None:
        assert job.first_attempt is not None
        self._going_on[job.first_attempt] = job
        verdict = Reply(said.job, said.attempt, job.row.to_epoch)
        self.answers.append(Answer(dispatch.worker, verdict, dispatch))

    def stop(self, said: JobSaid, worker: int) -> None:
        self._stopped[said.job, said.attempt] = worker
        self.answers.append(Answer(worker, Reply(said.job, said.attempt, None)))

    def kill(self, job: OpenJob) -> Kill:
        assert job.running is not None
        given = job.first_attempt or (job.running.job, job.running.attempt)
        self._stopped[given] = job.running.worker
        return Kill(job.running.worker, *given)

    def note_end(self, job: OpenJob) -> None:
        if job.first_attempt:
            self._going_on.pop(job.first_attempt, None)
            job.first_attempt = None

    def note_return(self, said: JobSaid) -> None:
        self._stopped.pop((said.job, said.attempt), None)

    def note_all_gone(self) -> None:
        self._stopped.clear()

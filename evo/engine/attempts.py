"""The life of an attempt: its start, its progress, and the verdict on how it ended."""

import hashlib
from dataclasses import dataclass

from evaluators.job import JobSpec
from evo.backends.messages import (
    Assignment,
    Cause,
    Converged,
    Ended,
    Measured,
    Progress,
    Reported,
    Saved,
    Scored,
)
from evo.engine.ledger import Ledger, OpenJob
from evo.engine.shelf import Shelf
from evo.store.rows import AttemptRow, AttributeRow, CheckpointRow, MetricRow, ProxyRow, Row
from evo.strategies.history import Candidate

# An attempt's status by what ended it. An interrupted job gets a new attempt.
STATUS = {
    None: "done",
    Cause.ERROR: "failed",
    Cause.MEMORY: "failed",
    Cause.TIMEOUT: "failed",
    Cause.DIED: "failed",
    Cause.INFEASIBLE: "rejected",
    Cause.STOPPED: "interrupted",
    Cause.LOST: "interrupted",
    Cause.DISK: "interrupted",
    Cause.CHECKPOINT: "interrupted",
}
CUT_SHORT = (Cause.DIED, Cause.STOPPED, Cause.LOST)


def job_seed(search_seed: int, key: str, replicate: int) -> int:
    """31 bits, which every library takes as a seed."""
    digest = hashlib.sha256(f"{search_seed}/{replicate}/{key}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


@dataclass
class Attempts:
    ledger: Ledger
    shelf: Shelf
    rows: list[Row]

    def resume_epoch(self, candidate: Candidate, replicate: int) -> int:
        if self.ledger.pricing.resumes_freely:
            return candidate.epoch
        checkpoint = self.shelf.latest((candidate.id, replicate))
        return checkpoint.epoch if checkpoint else 0

    def start(self, job: OpenJob, worker: int, now: float) -> None:
        from_epoch = 0
        if not job.scoring:
            latest = self.shelf.latest(job.owner)
            if latest and latest.epoch >= job.row.to_epoch:
                self.shelf.remove(job.owner)  # a failed job saved its last epoch, and is retried
            job.checkpoint = self.shelf.latest(job.owner)
            from_epoch = self.resume_epoch(job.candidates[0], job.row.replicate)
        row = AttemptRow(job.row.id, job.attempts + 1, worker, from_epoch, job.row.to_epoch, now)
        self.rows.append(row)
        self.ledger.start_attempt(row)

    def assignment(self, job: OpenJob, enforce_limits: bool) -> Assignment:
        problem, attempt = self.ledger.problem, job.running
        assert attempt is not None
        specs = tuple(
            JobSpec(
                candidate.key,
                candidate.config,
                job.row.seed or job_seed(problem.seed, candidate.key, job.row.replicate),
                problem.metric,
                attempt.from_epoch,
                attempt.to_epoch,
                problem.full_epochs,
            )
            for candidate in job.candidates
        )
        first = job.candidates[0]
        return Assignment(
            attempt.job,
            attempt.attempt,
            specs,
            job.scoring,
            job.checkpoint,
            measure=job.scoring or not first.attributes or bool(self.ledger.unmeasured(first)),
            limits=self.ledger.limits if enforce_limits else {},
        )

    def advance(self, job: OpenJob, progress: Progress) -> None:
        attempt = job.running
        assert attempt is not None
        match progress:
            case Reported(epoch, metrics):
                job.reached = epoch
                job.metrics.setdefault(epoch, {}).update(metrics)
                self.rows.extend(
                    MetricRow(attempt.job, attempt.attempt, epoch, name, value)
                    for name, value in metrics.items()
                )
            case Saved(saved):
                row = CheckpointRow(saved.name, attempt.job, saved.epoch, saved.size, saved.digest)
                self.shelf.add(job.owner, row, in_use=job.checkpoint)
            case Converged():
                job.running = attempt._replace(converged=True)
                self.rows.append(job.running)
            case Measured(key, attributes):
                id_ = self.ledger.history.by_key[key].id
                job.attributes[id_] = attributes
                self.rows.extend(AttributeRow(id_, *item) for item in attributes.items())
            case Scored(key, proxies):
                id_ = self.ledger.history.by_key[key].id
                job.proxies[id_] = proxies
                self.rows.extend(ProxyRow(id_, *item) for item in proxies.items())

    def end(self, job: OpenJob, ended: Ended, now: float, forgiven: bool) -> AttemptRow:
        """Close the running attempt. A forgiven failure is an interruption."""
        attempt = job.running
        assert attempt is not None
        if ended.cause in CUT_SHORT and not job.scoring and self._saved_its_end(job):
            ended = Ended()
        status = STATUS[ended.cause]
        if status == "failed" and forgiven:
            status = "interrupted"
        # A failure also pays for the epoch that it failed in.
        reached = min(job.reached + (status == "failed"), attempt.to_epoch)
        self.ledger.step += 1
        row = attempt._replace(
            to_epoch=reached,
            status=status,
            value=self._value(job) if status == "done" else None,
            cost=self._cost(job, reached),
            finished_s=now,
            cause=ended.cause,
            error=ended.error,
            step=self.ledger.step,
        )
        self.rows.append(row)
        self.ledger.end_attempt(row)
        if not job.scoring:
            self._tidy_checkpoints(job, row)
        return row

    def _saved_its_end(self, job: OpenJob) -> bool:
        assert job.running is not None
        latest = self.shelf.latest(job.owner)
        at_end = job.reached == job.running.to_epoch or job.running.converged
        saved = latest is not None and latest.epoch == job.reached
        return at_end and saved and self._value(job) is not None

    def _value(self, job: OpenJob) -> float | None:
        return job.metrics.get(job.reached, {}).get(self.ledger.problem.metric)

    def _cost(self, job: OpenJob, reached: int) -> float:
        if job.scoring:
            return job.owed
        if reached <= job.paid_to:
            return 0.0
        return self.ledger.pricing.training(job.candidates[0].key, job.paid_to, reached)

    def _tidy_checkpoints(self, job: OpenJob, row: AttemptRow) -> None:
        if row.cause == Cause.CHECKPOINT:
            self.shelf.set_aside_latest(job.owner)
        if row.status == "interrupted":
            return
        if job.row.replicate:
            self.shelf.remove(job.owner)
            return
        self.shelf.keep_latest(job.owner)
        candidate = job.candidates[0]
        if row.status == "done" and not candidate.full:
            self.ledger.history.resumes = self.resume_epoch(candidate, 0) > 0

"""Stop-or-go trainings: one call of the evaluator, which the history knows as a job for each rung.

The worker goes on speaking in the name of the attempt that it was first given.
"""

from collections import deque

from evo.core.messages import Reply
from evo.core.open_job import OpenJob
from evo.engine.protocol import Answer, Dispatch, JobSaid


class TrainingsInPlace:
    def __init__(self) -> None:
        self.answers: deque[Answer] = deque()
        """Those that are yet to be carried out."""
        self._going_on: dict[tuple[int, int], OpenJob] = {}
        self._stopped: dict[tuple[int, int], int] = {}  # with the worker of each

    @property
    def are_unwinding(self) -> bool:
        """Whether one that was told to stop has yet to return. It may still leave notes."""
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

    def note_end(self, job: OpenJob) -> None:
        if job.first_attempt:
            self._going_on.pop(job.first_attempt, None)
            job.first_attempt = None

    def note_return(self, said: JobSaid) -> None:
        self._stopped.pop((said.job, said.attempt), None)

    def note_all_gone(self) -> None:
        self._stopped.clear()

"""A worker: it owns one slot of a backend, and outlives any process in it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from evaluators.errors import InputError
from evo.backends.base import Slot
from evo.core.messages import Assignment, Cause, Ended, JobUpdate, Ready
from evo.engine.protocol import Input, JobSaid, State, Stop, WorkerAway, WorkerIdle
from evo.store.checkpoints import CheckpointFolders


@dataclass(frozen=True)
class Crew:
    """What all workers share."""

    ready: Ready
    timeout: float | None
    checkpoints: CheckpointFolders
    tell: Callable[[Input], None]
    stopping: anyio.Event

    async def work(
        self, number: int, slot: Slot, mailbox: MemoryObjectReceiveStream[Assignment]
    ) -> None:
        try:
            while not self.stopping.is_set():
                async with anyio.create_task_group() as idle:
                    idle.start_soon(self._stay_ready, number, slot)
                    assignment = await mailbox.receive()
                    idle.cancel_scope.cancel()
                await self._attempt(number, slot, assignment)
        except* InputError as errors:
            self.tell(Stop(f"A new worker did not start: {errors.exceptions[0]}", State.FAILED))
        finally:
            mailbox.close()
            with anyio.CancelScope(shield=True):
                await slot.aclose()

    async def _stay_ready(self, number: int, slot: Slot) -> None:
        while True:
            await self._prepare(number, slot)
            self.tell(WorkerIdle(number, slot.device))
            await slot.until_lost()

    async def _prepare(self, number: int, slot: Slot) -> None:
        ready = await slot.prepare(lambda activity: self.tell(WorkerAway(number, activity)))
        if ready != self.ready:
            raise InputError("its evaluator or its data differs from the first worker's")

    async def _attempt(self, number: int, slot: Slot, assignment: Assignment) -> None:
        def emit(message: JobUpdate | Ended) -> None:
            self.tell(JobSaid(assignment.job, assignment.attempt, message))

        ended = Ended(Cause.STOPPED)
        try:
            if slot.is_lost:  # the job must not wait with it for another machine
                ended = Ended(Cause.LOST, "the worker's node was lost")
                return
            await self._prepare(number, slot)  # it may have died while idle, through no job's fault
            slot.log.begin()
            if not self.stopping.is_set():
                with anyio.move_on_after(self.timeout or math.inf) as clock:
                    ended = await slot.run(assignment, emit, self.stopping)
                if clock.cancelled_caught:
                    overdue = f"the job passed its timeout of {self.timeout:g} s"
                    ended = Ended(Cause.TIMEOUT, slot.log.with_tail(overdue))
        finally:
            self.checkpoints.discard_drafts(assignment.job, assignment.attempt)
            emit(ended)

"""A worker: it owns one slot of a backend, and outlives any process in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from evaluators.errors import InputError
from evaluators.fingerprint.record import differing, listed
from evo.backends.base import Slot
from evo.backends.devices import UnusableGpu
from evo.backends.faults import fault_of_the_disk, shortage_in
from evo.backends.relay import Relay
from evo.core.faults import MachineFault
from evo.core.messages import Assignment, Attached, Cause, Ended, JobUpdate, Logged, Ready
from evo.engine.protocol import DeviceUnusable, Input, JobSaid, State, Stop, WorkerAway, WorkerIdle
from evo.session.actors.awake import AwakeClock
from evo.store.checkpoints import CheckpointFolders


def stop_for_edits(edits: list[str]) -> Stop:
    return Stop(
        f"The evaluator changed during the search: {', '.join(listed(edits))}. No job was started "
        "with that. Change it back and resume, or resume with --keep-results (keep_results=True) "
        "if the results so far still hold.",
        State.FAILED,
    )


class _Edited(Exception):
    """A job would run other code, or read other data, than the earlier ones did."""


@dataclass(frozen=True)
class Crew:
    """What all workers share."""

    ready: Ready
    timeout: float | None
    checkpoints: CheckpointFolders
    tell: Callable[[Input], None]
    stopping: anyio.Event
    clock: AwakeClock
    relay: Relay
    edits: Callable[[], list[str]] = list
    """What has been edited, of the files that jobs read."""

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
        except* UnusableGpu as errors:
            self.tell(DeviceUnusable(number, slot.device, f"{errors.exceptions[0]}."))
        except* _Edited as errors:
            self.tell(stop_for_edits(list(errors.exceptions[0].args)))
        except* (InputError, MachineFault, OSError) as errors:
            self.tell(self._stop_for(errors.exceptions[0]))
        finally:
            mailbox.close()
            with anyio.CancelScope(shield=True):
                await slot.aclose()

    def _stop_for(self, error: BaseException) -> Stop:
        if isinstance(error, MachineFault):
            return Stop(str(error), State.FAILED, fault=error.cause)
        fault = shortage_in(error) or fault_of_the_disk(self.checkpoints)
        if fault and fault.cause:
            return Stop.for_fault(fault.error, fault.cause)
        return Stop(f"A new worker did not start: {error}", State.FAILED)

    async def _stay_ready(self, number: int, slot: Slot) -> None:
        while True:
            await self._prepare(number, slot)
            self.tell(WorkerIdle(number, slot.device))
            await slot.until_lost()

    async def _prepare(self, number: int, slot: Slot) -> None:
        ready = await slot.prepare(lambda activity: self.tell(WorkerAway(number, activity)))
        first = self.ready
        for name in differing(first.facts, ready.facts):
            raise InputError(
                f"{name} is {ready.facts[name]}, and for the first {first.facts[name]}"
            )
        edits = ready.made_of.edits_since(first.made_of)
        if edits := edits + (["its data"] if ready.data != first.data else []):
            raise _Edited(*edits)
        if replace(ready, facts=first.facts) != first:
            raise InputError("its evaluator differs from the first worker's")

    async def _attempt(self, number: int, slot: Slot, assignment: Assignment) -> None:
        def emit(message: JobUpdate | Ended) -> None:
            if isinstance(message, Logged):
                self.relay.pass_on(message)
            elif isinstance(message, Attached):
                self.checkpoints.attach(message.draft, assignment.owner)
            else:
                self.tell(JobSaid(assignment.job, assignment.attempt, message))

        ended = Ended(Cause.STOPPED)
        try:
            if slot.is_lost:  # the job must not wait with it for another machine
                ended = Ended(Cause.LOST, "the worker's node was lost")
                return
            await self._prepare(number, slot)  # it may have died while idle, through no job's fault
            if edits := self.edits():
                raise _Edited(*edits)
            slot.log.begin()
            if not self.stopping.is_set():
                ended = await self._run_in_time(slot, assignment, emit)
            if ended.cause in (Cause.DIED, Cause.TIMEOUT, Cause.CHECKPOINT):
                ended = fault_of_the_disk(self.checkpoints) or ended
        finally:
            self.checkpoints.discard_drafts(assignment.job, assignment.attempt)
            emit(ended)

    async def _run_in_time(
        self, slot: Slot, assignment: Assignment, emit: Callable[[JobUpdate], None]
    ) -> Ended:
        if not self.timeout:
            return await slot.run(assignment, emit, self.stopping)
        ended = None
        async with anyio.create_task_group() as timer:
            with anyio.CancelScope() as job:
                timer.start_soon(self._cancel_after, self.timeout, job)
                ended = await slot.run(assignment, emit, self.stopping)
            timer.cancel_scope.cancel()
        overdue = f"the job passed its timeout of {self.timeout:g} s"
        return ended or Ended(Cause.TIMEOUT, slot.log.with_tail(overdue))

    async def _cancel_after(self, seconds: float, scope: anyio.CancelScope) -> None:
        await self.clock.sleep(seconds)
        scope.cancel()

"""The scheduler's actor, for real workers: it starts the other actors, and routes between them."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream

from evo.backends.base import Backend, Slot
from evo.backends.relay import Relay
from evo.config.sections import SearchSettings
from evo.core.messages import Assignment, Ended, Ready, Saved
from evo.engine.protocol import (
    Answer,
    Dispatch,
    Ending,
    Input,
    Instruction,
    JobSaid,
    StartFit,
    Stop,
    TimeLimit,
    WorkersGone,
)
from evo.engine.scheduler import Scheduler
from evo.session.actors.awake import AwakeClock
from evo.session.actors.control import Control
from evo.session.actors.modeller import fit_models
from evo.session.actors.steering import Steering
from evo.session.actors.worker import Crew

TICK_SECONDS = 0.1
SHORTEST_PAUSE_SHOWN = 2.0

logger = logging.getLogger("evoladder")

Commit = Callable[[Callable[[], None]], None]
"""Commit the scheduler's rows, and then call back."""


@dataclass(frozen=True)
class Workforce:
    """An open backend, whose first slot has shown that the evaluator loads."""

    backend: Backend
    first_slot: Slot
    ready: Ready
    edits: Callable[[], list[str]] = list
    """What has been edited, of the files that jobs read."""


@dataclass(frozen=True)
class Committed:
    instructions: list[Instruction]


class Tick:
    pass


Message = Input | Committed | Tick


class Mailbox:
    """Unlike an anyio stream, it loses no message to a `Task.cancel` that comes with it."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._has_mail = anyio.Event()

    def post(self, message: Message) -> None:
        self._messages.append(message)
        self._has_mail.set()

    async def receive(self) -> list[Message]:
        await self._has_mail.wait()
        return self.take()

    def take(self) -> list[Message]:
        messages, self._messages, self._has_mail = self._messages, [], anyio.Event()
        return messages


class Coordinator:
    def __init__(
        self,
        workforce: Workforce,
        settings: SearchSettings,
        control: Control,
        steering: Steering,
        logs: Path,
    ) -> None:
        self._workforce = workforce
        self._settings = settings
        self._control = control
        self._steering = steering
        self._logs = logs
        self._mailbox = Mailbox()
        self._to_modeller, self._fits = anyio.create_memory_object_stream[StartFit](math.inf)
        self._to_workers: list[MemoryObjectSendStream[Assignment]] = []
        self._slots: list[Slot] = []
        self._stopping = anyio.Event()
        self._grace_ends = math.inf
        self._clock = AwakeClock()
        self._origin = 0.0
        self._relay = Relay()
        self._is_abandoned = False

    @property
    def now(self) -> float:
        return self._origin + self._clock.now()

    def abandon(self, stop: Stop) -> None:
        """Stop without waiting for the jobs to save."""
        self._is_abandoned = True
        self._mailbox.post(stop)

    async def drive(self, scheduler: Scheduler, clock: float, commit: Commit) -> Ending:
        self._origin = clock
        scheduler.handle(TimeLimit(self._control.seconds_left), clock)
        try:
            with self._clock.running(), self._relay.watching_this_process():
                async with anyio.create_task_group() as actors:
                    actors.start_soon(self._tick)
                    actors.start_soon(fit_models, self._fits, self._mailbox.post)
                    actors.start_soon(self._hire, actors)
                    await self._schedule(scheduler, commit)
                    actors.cancel_scope.cancel()
        finally:
            self._wind_up(scheduler, commit)
        ending = scheduler.ending()
        assert ending is not None
        return ending

    async def _schedule(self, scheduler: Scheduler, commit: Commit) -> None:
        while True:
            messages = await self._mailbox.receive()
            now = self.now
            if reason := self._control.reason_to_stop():
                scheduler.handle(Stop(reason), now)
            self._steering.steer(scheduler, now)
            for message in messages:
                self._receive(message, scheduler, now)
            instructions = list(iter(lambda: scheduler.next_instruction(self.now), None))
            # Reports wait for the next commit, so that they never delay one that a job waits for.
            if instructions or (scheduler.has_rows and any(map(_is_pressing, messages))):
                commit(partial(self._mailbox.post, Committed(instructions)))
            if scheduler.ending() or self._grace_is_over(scheduler):
                return

    def _receive(self, message: Message, scheduler: Scheduler, now: float) -> None:
        if isinstance(message, Committed):
            for instruction in message.instructions:
                self._carry_out(instruction)
        elif not isinstance(message, Tick):
            scheduler.handle(message, now)

    def _carry_out(self, instruction: Instruction) -> None:
        if isinstance(instruction, Dispatch):
            self._to_workers[instruction.worker].send_nowait(instruction.assignment)
        elif isinstance(instruction, Answer):
            self._slots[instruction.worker].answer(instruction.verdict)
        else:
            self._to_modeller.send_nowait(instruction)

    def _grace_is_over(self, scheduler: Scheduler) -> bool:
        if scheduler.is_stopping and not self._stopping.is_set():
            self._stopping.set()
            self._grace_ends = self.now + self._settings.grace
            if self._control.signal:
                grace = self._settings.grace
                logger.warning(f"Stopping: jobs have {grace:g} s to save. Again to stop at once.")
        is_urgent = self._control.is_urgent or self._is_abandoned
        return (scheduler.is_stopping and is_urgent) or self.now >= self._grace_ends

    def _wind_up(self, scheduler: Scheduler, commit: Commit) -> None:
        """Keep all that the workers said before they ended, however the search did."""
        last_words = [m for m in self._mailbox.take() if isinstance(m, JobSaid)]
        if last_words or not scheduler.ending():
            scheduler.handle(Stop("Cancelled."), self.now)
        for message in last_words:
            scheduler.handle(message, self.now)
        scheduler.handle(WorkersGone(), self.now)
        commit(lambda: None)
        for to_worker in self._to_workers:
            to_worker.close()
        self._to_modeller.close()
        self._fits.close()

    async def _tick(self) -> None:
        while True:
            await anyio.sleep(TICK_SECONDS)
            if pause := self._clock.take_pause():
                self._mailbox.post(TimeLimit(self._control.seconds_left))
            if pause >= SHORTEST_PAUSE_SHOWN:
                logger.warning(
                    f"The search was suspended for {pause:.0f} s. No job is charged for that, "
                    "and it counts towards no timeout."
                )
            self._mailbox.post(Tick())

    async def _hire(self, actors: TaskGroup) -> None:
        backend, ready = self._workforce.backend, self._workforce.ready
        checkpoints = backend.setup.checkpoints
        timeout, tell = self._settings.timeout, self._mailbox.post
        shared = (self._stopping, self._clock, self._relay, self._workforce.edits)
        crew = Crew(ready, timeout, checkpoints, tell, *shared)
        while True:
            number = len(self._to_workers)
            if number >= backend.workers:
                await backend.room_for_another(number)
            slot = backend.new_slot(number) if number else self._workforce.first_slot
            slot.log.attach(self._logs / f"worker-{number}.log")
            to_worker, mailbox = anyio.create_memory_object_stream[Assignment](1)
            self._to_workers.append(to_worker)
            self._slots.append(slot)
            actors.start_soon(crew.work, number, slot, mailbox)


def _is_pressing(message: Message) -> bool:
    said = message.message if isinstance(message, JobSaid) else None
    return isinstance(message, Tick) or isinstance(said, Saved | Ended)

"""The scheduler's actor for real workers. It starts the other actors, and routes between them.

Each actor owns its state, and talks to the others only through mailboxes.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream

from evo.backends.base import Slot
from evo.backends.logs import Relay
from evo.core.messages import Assignment, Ended, Saved
from evo.engine.protocol import (
    Answer,
    Dispatch,
    Ending,
    Input,
    Instruction,
    JobSaid,
    Kill,
    StartFit,
    WorkerAway,
    WorkerIdle,
)
from evo.session.session import Session
from evo.session.workers import AwakeClock, Crew, Workforce

TICK_SECONDS = 0.1
SHORTEST_PAUSE_SHOWN = 2.0

logger = logging.getLogger("evoladder")

Commit = Callable[[Callable[[], None]], None]
"""Commit the scheduler's rows, and then call back."""


@dataclass(frozen=True)
class Committed:
    instructions: list[Instruction | Kill]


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
    """Carries out each of the scheduler's instructions once the rows behind it are on disk."""

    def __init__(self, session: Session, workforce: Workforce) -> None:
        self._session, self._scheduler, self._workforce = session, session.scheduler, workforce
        self._settings, self._control = session.invocation.config.search, session.invocation.control
        self._mailbox = Mailbox()
        self._to_modeller, self._fits = anyio.create_memory_object_stream[StartFit](math.inf)
        self._to_workers: dict[int, MemoryObjectSendStream[Assignment]] = {}
        self._slots: dict[int, Slot] = {}
        self._stopping = anyio.Event()
        self._grace_ends = math.inf
        self._clock = AwakeClock()
        self._relay = Relay()
        backend = workforce.backend
        self._crew = Crew(
            workforce.ready,
            self._settings.timeout,
            backend.setup.checkpoints,
            self._mailbox.post,
            self._stopping,
            self._clock,
            self._relay,
            edits=list if backend.sends_its_files else session.edits,
        )

    @property
    def now(self) -> float:
        return self._session.began + self._clock.now()

    async def drive(self, commit: Commit) -> Ending:
        self._session.tell_time_left(self._session.began)
        try:
            with self._clock.running(), self._relay.watching_this_process():
                async with anyio.create_task_group() as actors:
                    actors.start_soon(self._tick)
                    actors.start_soon(self._fit_models)
                    actors.start_soon(self._grow_with_the_cluster)
                    self._staff(actors)
                    await self._schedule(commit, actors)
                    actors.cancel_scope.cancel()
        finally:
            self._wind_up(commit)
        ending = self._scheduler.ending()
        assert ending is not None
        return ending

    async def _schedule(self, commit: Commit, actors: TaskGroup) -> None:
        scheduler = self._scheduler
        while True:
            messages = await self._mailbox.receive()
            now = self.now
            self._session.steer(now)
            for message in messages:
                if isinstance(message, Committed):
                    for instruction in message.instructions:
                        self._carry_out(instruction)
                elif not (isinstance(message, Tick) or self._is_from_the_dismissed(message)):
                    scheduler.handle(message, now)
            self._staff(actors)
            instructions: list[Instruction | Kill] = [
                *scheduler.take_kills(),
                *iter(lambda: scheduler.next_instruction(self.now), None),
            ]
            # Reports wait for the next commit, so that they never delay one that a job waits for.
            if instructions or (self._session.has_rows and any(map(_is_pressing, messages))):
                commit(partial(self._mailbox.post, Committed(instructions)))
            if scheduler.ending() or self._grace_is_over():
                return

    def _carry_out(self, instruction: Instruction | Kill) -> None:
        if isinstance(instruction, Dispatch):
            self._crew.expect(instruction.assignment)
            self._to_workers[instruction.worker].send_nowait(instruction.assignment)
        elif isinstance(instruction, Answer):
            self._slots[instruction.worker].answer(instruction.verdict)
        elif isinstance(instruction, Kill):
            self._crew.kill(instruction.job, instruction.attempt)
        else:
            self._to_modeller.send_nowait(instruction)

    def _grace_is_over(self) -> bool:
        is_stopping = self._scheduler.is_stopping
        if is_stopping and not self._stopping.is_set():
            self._stopping.set()
            self._grace_ends = self.now + self._settings.grace
            if self._control.signal:
                grace = self._settings.grace
                logger.warning(f"Stopping: jobs have {grace:g} s to save. Again to stop at once.")
        is_urgent = self._control.is_urgent or self._session.loss is not None
        return (is_stopping and is_urgent) or self.now >= self._grace_ends

    def _wind_up(self, commit: Commit) -> None:
        """Keep all that the workers said before they ended, however the search did."""
        last_words = [m for m in self._mailbox.take() if isinstance(m, JobSaid)]
        try:
            self._session.wind_up(self.now, "Cancelled.", last_words)
        finally:
            commit(lambda: None)
        for to_worker in self._to_workers.values():
            to_worker.close()
        self._to_modeller.close()
        self._fits.close()

    async def _fit_models(self) -> None:
        """Fit surrogates off the event loop, one at a time."""
        async for fit in self._fits:
            self._mailbox.post(await anyio.to_thread.run_sync(fit.run, abandon_on_cancel=True))

    async def _tick(self) -> None:
        while True:
            await anyio.sleep(TICK_SECONDS)
            if pause := self._clock.take_pause():
                self._session.tell_time_left(self.now)
            if pause >= SHORTEST_PAUSE_SHOWN:
                logger.warning(
                    f"The search was suspended for {pause:.0f} s. No job is charged for that, "
                    "and it counts towards no timeout."
                )
            self._mailbox.post(Tick())

    @property
    def _ordered_workers(self) -> int | None:
        return self._session.invocation.config.search.workers

    async def _grow_with_the_cluster(self) -> None:
        backend = self._workforce.backend
        while not self._ordered_workers:
            await backend.room_for_another(backend.workers)
            backend.workers += not self._ordered_workers

    def _staff(self, actors: TaskGroup) -> None:
        """Hire the workers that are lacking. One too many is dismissed once its job has ended."""
        backend = self._workforce.backend
        if (wanted := self._ordered_workers or backend.workers) != backend.workers:
            backend.workers = wanted
            for slot in self._slots.values():
                slot.share_machine(wanted)
        if len(self._slots) == wanted == max(self._slots, default=-1) + 1:
            return
        for number in [n for n in self._scheduler.idle_workers if n >= wanted]:
            self._scheduler.handle(WorkerAway(number, ""), self.now)
            self._to_workers.pop(number).close()
            del self._slots[number]
        for number in (n for n in range(wanted) if n not in self._slots):
            slot = backend.new_slot(number) if number else self._workforce.first_slot
            slot.log.attach(self._session.directory.logs / f"worker-{number}.log")
            self._to_workers[number], mailbox = anyio.create_memory_object_stream[Assignment](1)
            self._slots[number] = slot
            actors.start_soon(self._crew.work, number, slot, mailbox)

    def _is_from_the_dismissed(self, message: Input) -> bool:
        return isinstance(message, WorkerIdle | WorkerAway) and message.worker not in self._slots


def _is_pressing(message: Message) -> bool:
    said = message.message if isinstance(message, JobSaid) else None
    return isinstance(message, Tick) or isinstance(said, Saved | Ended)

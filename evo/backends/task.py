"""`async def` evaluators, as tasks in the search's own event loop."""

import asyncio
import math
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, chdir, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import greenback

from evaluators.errors import ContractError, InputError
from evo.backends.base import Backend, Slot
from evo.backends.devices import load_in_this_process
from evo.backends.runner import JobChannel, Runner
from evo.core.messages import Assignment, Checkpoint, Ended, JobUpdate, Question, Ready, Reply
from evo.store.checkpoints import CheckpointFolders

MOST_UNFLUSHED_SAVES = 16
DEFAULT_WORKERS = 4

T = TypeVar("T")


class TaskBackend(Backend):
    runs_in_this_process = True

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.workers = self.setup.workers or DEFAULT_WORKERS
        with chdir(self.setup.folder):
            self._runner = load_in_this_process(
                partial(Runner, self.setup.evaluator), self.setup.devices
            )
            self._home = Path.cwd()
            if not self._runner.ready.is_async:
                raise InputError(
                    "the task backend needs an `async def` evaluator, as a plain one would block "
                    "the search. Remove search.backend."
                )
            yield

    def new_slot(self, number: int) -> Slot:
        return TaskSlot(self._runner, self.setup.checkpoints, self._home)


class TaskSlot(Slot):
    device = "cpu"

    def __init__(self, runner: Runner, checkpoints: CheckpointFolders, home: Path) -> None:
        super().__init__()
        self._runner = runner
        self._checkpoints = checkpoints
        self._home = home

    async def prepare(self, announce: Callable[[str], None]) -> Ready:
        return self._runner.ready

    async def run(
        self, assignment: Assignment, emit: Callable[[JobUpdate], None], stopping: anyio.Event
    ) -> Ended:
        channel = _UnblockingChannel(
            assignment, self._checkpoints, emit, stopping.is_set, self.next_reply
        )
        with suppress(OSError):
            os.chdir(self._home)
        try:
            # The portal lets `job.report`, a plain call, wait without stalling the event loop.
            ended = await greenback.with_portal_run(self._runner.run, channel)
        except asyncio.CancelledError as error:
            if anyio.current_effective_deadline() == -math.inf:
                raise  # the search's own, for a timeout or a stop
            while (task := asyncio.current_task()) and task.uncancel():
                pass  # the evaluator may have cancelled the task that it ran in
            ended = channel.ending_of(error)
        finally:
            channel.close()
            self.answer(Reply(assignment.job, assignment.attempt, None))  # a thread may wait
            with anyio.CancelScope(shield=True):
                failure = await channel.flushed()
        return channel.ending_of(failure) if failure else ended

    async def aclose(self) -> None:
        """A task leaves nothing behind."""


class _UnblockingChannel(JobChannel):
    """This channel hashes and flushes checkpoints in a thread. Any thread may use it, in order."""

    def __init__(
        self,
        assignment: Assignment,
        folders: CheckpointFolders,
        emit: Callable[[JobUpdate], None],
        stop_requested: Callable[[], bool],
        next_reply: Callable[[Assignment], Future[Reply]],
    ) -> None:
        loop, unsent = asyncio.get_running_loop(), deque[JobUpdate]()

        def emit_all() -> None:
            while unsent:
                emit(unsent.popleft())

        def send(update: JobUpdate) -> None:
            unsent.append(update)
            if threading.current_thread() is self._loops_thread:
                emit_all()
            else:
                loop.call_soon_threadsafe(emit_all)

        super().__init__(assignment, folders, send, stop_requested, self._ask)
        self._next_reply = next_reply
        self._loops_thread = threading.current_thread()
        self._thread = ThreadPoolExecutor(1)  # it starts with the first save
        self._last_step: Future[None] | None = None
        self._unflushed: deque[Future[None]] = deque()
        self._failure: Exception | None = None

    async def is_intact(self, checkpoint: Checkpoint) -> bool:
        return await anyio.to_thread.run_sync(self.folders.is_intact, checkpoint)

    def saved(self, epoch: int, folder: Path) -> None:
        self._while_open(partial(self._save_later, epoch, folder))

    async def flushed(self) -> Exception | None:
        """Wait until all that was said has been passed on, and give what stopped a save."""
        if self._last_step:
            await asyncio.wrap_future(self._last_step)
        self._thread.shutdown(wait=False)
        await asyncio.sleep(0)
        return self._failure

    def say(self, update: JobUpdate) -> None:
        self._while_open(partial(self._say_in_turn, update))

    def _ask(self, question: Question) -> Reply:
        if self._last_step:
            self._wait_for(self._last_step)  # were a save to fail, the question would be dropped
        reply = self._next_reply(self.assignment)
        self._say_in_turn(question)
        return self._wait_for(reply)

    def _wait_for(self, future: Future[T]) -> T:
        if threading.current_thread() is not self._loops_thread:
            return future.result()
        if not greenback.has_portal():
            raise ContractError(
                "a stop-or-go job must report from the evaluator's own task or from a thread, "
                "not from a task that it started"
            )
        return greenback.await_(asyncio.shield(asyncio.wrap_future(future)))

    def _say_in_turn(self, update: JobUpdate) -> None:
        if self._last_step:
            self._later(partial(self.send, update))
        else:
            self.send(update)

    def _save_later(self, epoch: int, folder: Path) -> None:
        self._unflushed.append(self._later(partial(self._publish, epoch, folder)))
        if len(self._unflushed) > MOST_UNFLUSHED_SAVES:
            self._unflushed.popleft().result()  # or drafts would fill the disk

    def _later(self, step: Callable[[], None]) -> Future[None]:
        if self._failure:
            raise self._failure
        self._last_step = self._thread.submit(self._unless_failed, step)
        return self._last_step

    def _unless_failed(self, step: Callable[[], None]) -> None:
        try:
            if not self._failure:
                step()
        except Exception as error:
            self._failure = error

"""`async def` evaluators, as tasks in the search's own event loop."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, chdir

import anyio

from evaluators.errors import InputError
from evo.backends.base import Backend, Slot
from evo.backends.runner import JobChannel, Runner
from evo.core.messages import Assignment, Ended, JobUpdate, Ready
from evo.store.checkpoints import CheckpointFolders

DEFAULT_WORKERS = 4


class TaskBackend(Backend):
    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.workers = self.setup.workers or DEFAULT_WORKERS
        with chdir(self.setup.folder):
            self._runner = Runner(self.setup.evaluator, "cpu")
            if not self._runner.ready.is_async:
                raise InputError(
                    "the task backend needs an `async def` evaluator, as a plain one would block "
                    "the search. Remove search.backend."
                )
            yield

    def new_slot(self, number: int) -> Slot:
        return TaskSlot(self._runner, self.setup.checkpoints)


class TaskSlot(Slot):
    device = "cpu"

    def __init__(self, runner: Runner, checkpoints: CheckpointFolders) -> None:
        super().__init__()
        self._runner = runner
        self._checkpoints = checkpoints

    async def prepare(self, announce: Callable[[str], None]) -> Ready:
        return self._runner.ready

    async def run(
        self, assignment: Assignment, emit: Callable[[JobUpdate], None], stopping: anyio.Event
    ) -> Ended:
        return await self._runner.run(
            JobChannel(assignment, self._checkpoints, emit, stopping.is_set)
        )

    async def aclose(self) -> None:
        """A task leaves nothing behind."""

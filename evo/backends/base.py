"""What the engine needs of a backend: slots, each of which runs one job at a time."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import anyio

from evaluators.settings import Section
from evo.backends.devices import Devices, UnusableGpu
from evo.backends.logs import WorkerLog
from evo.backends.runner import EvaluatorSpec
from evo.core.messages import Assignment, Ended, JobUpdate, Ready, Reply
from evo.store.checkpoints import CheckpointFolders


@dataclass(frozen=True)
class WorkerSetup:
    """This says where and how a search's jobs run."""

    evaluator: EvaluatorSpec
    folder: Path
    """This is the evaluator's working directory."""
    checkpoints: CheckpointFolders
    workers: int | None
    """None leaves the number to the backend."""
    recycle_jobs: int | None
    recycle_memory: int | None
    options: Any
    devices: Devices = None
    gpus_per_job: int = 1
    settled: dict[str, float] = field(default_factory=dict)
    """This is `Context.settled`. All slots share it, and the first worker to be ready fills it."""


class Slot(ABC):
    device: str
    """Slots with the same device share its memory. It is read after `prepare`."""

    def __init__(self) -> None:
        self.log = WorkerLog()
        self._awaited: dict[tuple[int, int], Future[Reply]] = {}

    def next_reply(self, assignment: Assignment) -> Future[Reply]:
        """Return a future for the reply to a `Question`.

        Call this before passing the question on.
        """
        future = Future[Reply]()
        self._awaited = {(assignment.job, assignment.attempt): future}
        return future

    def answer(self, reply: Reply) -> None:
        """Deliver a reply to the job that waits for it, or drop it if that attempt has ended."""
        with suppress(KeyError, InvalidStateError):
            self._awaited.pop((reply.job, reply.attempt)).set_result(reply)

    @abstractmethod
    async def prepare(self, announce: Callable[[str], None]) -> Ready:
        """Have a worker with the evaluator loaded: keep a sound one, replace a dead or spent one.

        Whatever takes time is announced first. Raises InputError if the evaluator does not load,
        and UnusableGpu or MachineFault where that is not its fault.
        """

    @abstractmethod
    async def run(
        self, assignment: Assignment, emit: Callable[[JobUpdate], None], stopping: anyio.Event
    ) -> Ended:
        """Run one attempt, and pass on a stop request. Cancelling it kills the job for real."""

    def share_machine(self, workers: int) -> None:  # noqa: B027
        """Hear that the search now has this many workers."""

    @property
    def is_lost(self) -> bool:
        """Say whether it has no machine, so that `prepare` may wait for one without end."""
        return False

    async def until_lost(self) -> None:
        """Return once the slot has no machine."""
        await anyio.sleep_forever()

    @abstractmethod
    async def aclose(self) -> None:
        """End the worker. It is called under a shield; twice is harmless."""


class Backend(ABC):
    Options: ClassVar[type[Section]] = Section
    """This is the model of the backend's [options.<name>] table."""
    runs_in_this_process: ClassVar[bool] = False
    sends_its_files = False
    """This says whether workers have a copy of the evaluator's folder, which no edit reaches."""
    workers: int
    """This says how many slots there are. It is first read once the first slot is prepared."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.setup = setup

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Hold whatever the slots share. This must not touch the run directory."""
        yield

    @abstractmethod
    def new_slot(self, number: int) -> Slot: ...

    async def do_without(self, unusable: UnusableGpu) -> None:
        """Give the next first slot another device than the last had, or raise MachineFault."""
        raise unusable.as_a_fault()

    async def room_for_another(self, slots: int) -> None:
        """Return when there is room for more than this many slots, as on a cluster that grew."""
        await anyio.sleep_forever()

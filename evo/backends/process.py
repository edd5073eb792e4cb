"""The default backend: one lasting child process a slot."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import anyio
import cloudpickle
import psutil
from anyio.abc import TaskGroup

from evaluators.errors import InputError
from evo.backends.base import Backend, Slot, WorkerSetup
from evo.backends.devices import usable_cores, visible_gpus
from evo.backends.recycling import RecyclePolicy
from evo.backends.runner import EvaluatorSpec
from evo.backends.worker_process import EXIT_SECONDS, WorkerDied, WorkerProcess
from evo.core.messages import Assignment, Cause, Ended, JobUpdate, Ready
from evo.store.checkpoints import CheckpointFolders

MOST_DEFAULT_CPU_WORKERS = 4
STARTS = 4
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class PackedSetup:
    """A setup as a worker process is given it. It unpickles without any code of the user's."""

    evaluator: bytes
    folder: Path
    import_path: list[Path]
    checkpoints: CheckpointFolders
    recycle_jobs: int | None
    recycle_memory: int | None

    @classmethod
    def of(cls, setup: WorkerSetup) -> Self:
        return cls(
            pack(setup.evaluator),
            setup.folder,
            import_path(),
            setup.checkpoints,
            setup.recycle_jobs,
            setup.recycle_memory,
        )


def import_path() -> list[Path]:
    return [Path(os.path.abspath(entry)) for entry in sys.path]


def pack(spec: EvaluatorSpec) -> bytes:
    try:
        return bytes(cloudpickle.dumps(spec))
    except Exception as error:
        raise InputError(
            f"the evaluator cannot be sent to a worker ({error}). "
            "Open files, locks and connections inside it, not around it."
        ) from None


class ProcessBackend(Backend):
    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._packed = PackedSetup.of(self.setup)
        self._gpus = visible_gpus()
        by_default = len(self._gpus) or min(usable_cores(), MOST_DEFAULT_CPU_WORKERS)
        self.workers = self.setup.workers or by_default
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def new_slot(self, number: int) -> Slot:
        gpu = self._gpus[number % len(self._gpus)] if self._gpus else None
        return ProcessSlot(self._packed, gpu, self.workers, self._tasks)


class ProcessSlot(Slot):
    def __init__(
        self, packed: PackedSetup, gpu: str | None, workers: int, tasks: TaskGroup
    ) -> None:
        super().__init__()
        self.device = "cpu" if gpu is None else f"gpu {gpu}"
        self._packed = packed
        self._gpu = gpu
        self._workers = workers
        self._tasks = tasks
        self._child: WorkerProcess | None = None
        self._ready: Ready | None = None
        self._must_be_replaced = False

    @property
    def is_sound(self) -> bool:
        return self._child is not None and self._child.is_alive and not self._must_be_replaced

    async def prepare(self, announce: Callable[[str], None]) -> Ready:
        if self._ready and self.is_sound:
            return self._ready
        announce("starting")
        for _ in range(STARTS):
            try:
                return await self._start()
            except WorkerDied as death:
                failure = f"the evaluator does not load: {death}"
        raise InputError(self.log.with_tail(failure))

    async def run(
        self, assignment: Assignment, emit: Callable[[JobUpdate], None], stopping: anyio.Event
    ) -> Ended:
        child = self._child
        assert child is not None
        try:
            await child.send(assignment)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_pass_on_stop, child, stopping)
                ended = await self._listen(child, emit)
                tasks.cancel_scope.cancel()
        except BaseException:
            await child.end(patience=0)
            raise
        # A CUDA error leaves its process unusable for every later job.
        self._must_be_replaced = "CUDA error" in (ended.error or "")
        with suppress(psutil.Error):
            self._must_be_replaced |= self._recycling.is_due_after_job(
                self._process.memory_info().rss
            )
        return ended

    async def aclose(self) -> None:
        if self._child is not None:
            await self._child.end(patience=EXIT_SECONDS if self._ready else 0)
        self._child = self._ready = None

    async def _start(self) -> Ready:
        await self.aclose()
        packed = self._packed
        child = await WorkerProcess.start(
            packed.folder, self._environment(), self._tasks, self.log.write
        )
        self._child = child
        path = [str(entry) for entry in packed.import_path]
        device = "cpu" if self._gpu is None else "cuda"
        await child.send((path, packed.evaluator, packed.checkpoints, device))
        answer: Ready | InputError = await child.receive()
        if isinstance(answer, InputError):
            raise answer
        try:
            self._process = psutil.Process(answer.pid)
        except psutil.NoSuchProcess:
            raise WorkerDied("the worker was killed") from None
        share = psutil.virtual_memory().total / self._workers
        self._recycling = RecyclePolicy(packed.recycle_jobs, packed.recycle_memory, share)
        self._ready, self._must_be_replaced = answer, False
        return answer

    def _environment(self) -> dict[str, str]:
        environment = {"PYTHONFAULTHANDLER": "1", **os.environ}
        if not any(name in environment for name in THREAD_VARIABLES):
            threads = max(usable_cores() // self._workers, 1)
            environment |= dict.fromkeys(THREAD_VARIABLES, str(threads))
        if self._gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = self._gpu
        return environment

    async def _listen(self, child: WorkerProcess, emit: Callable[[JobUpdate], None]) -> Ended:
        try:
            while not isinstance(message := await child.receive(), Ended):
                emit(message)
        except WorkerDied as death:
            return Ended(Cause.DIED, self.log.with_tail(str(death)))
        return message


async def _pass_on_stop(child: WorkerProcess, stopping: anyio.Event) -> None:
    await stopping.wait()
    await child.send(None)

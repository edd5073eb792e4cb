"""The default backend, in which each slot has one lasting child process."""

import asyncio
import logging
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import anyio
import psutil
from anyio.abc import Process, TaskGroup, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from evaluators.errors import InputError
from evo.backends import devices
from evo.backends.base import Backend, Slot, WorkerSetup
from evo.backends.devices import UnusableGpu, usable_cores, usable_memory
from evo.backends.packing import PackedEvaluator
from evo.backends.script import ScriptState
from evo.backends.template import ForkedProcess, Template
from evo.backends.worker import LoadRequest, WorkerEnvironment
from evo.core.errors import MachineFault, with_remedy
from evo.core.messages import STARTING, Assignment, Cause, Ended, JobUpdate, Question, Ready
from evo.store.checkpoints import CheckpointFolders

MEMORY_SHARE = 0.8


@dataclass
class RecyclePolicy:
    most_jobs: int | None
    most_memory: float | None
    share_of_memory: float
    """This is the machine's memory, divided among its workers."""
    jobs: int = 0

    def is_due_after_job(self, memory: int) -> bool:
        self.jobs += 1
        if self.most_memory is None:
            # What the first job needs is no leak, even where it is more than a fair share.
            self.most_memory = max(MEMORY_SHARE * self.share_of_memory, 2 * memory)
        return self.jobs == self.most_jobs or memory > self.most_memory


# The packages are imported before the user's folders, which could shadow them, are on the path.
_MAIN = """
import sys
sys.path.insert(0, sys.argv.pop())
channel = int(sys.argv.pop())
from evo.backends.guardian import fork_worker
fork_worker(channel)
from evo.backends.worker import Worker
worker = Worker(channel)
del sys, channel, fork_worker, Worker  # this namespace is for the classes of the user's script
globals().pop("worker").serve()
"""
_PACKAGES = str(Path(__file__).parents[2])
_LENGTH = struct.Struct("!i")  # the framing of multiprocessing's Connection, at the other end
EXIT_SECONDS = 5


class WorkerDied(Exception):
    pass


class WorkerProcess:
    """Messages have a socket to themselves, so nothing that the evaluator prints can harm them."""

    def __init__(
        self, process: Process | ForkedProcess, channel: UNIXSocketStream, lifeline: int
    ) -> None:
        self._process = process
        self._channel = channel
        self._incoming = BufferedByteReceiveStream(channel)
        self._lifeline: int | None = lifeline
        self._output_ended = anyio.Event()

    @classmethod
    async def start(
        cls,
        folder: Path,
        environment: Mapping[str, str],
        tasks: TaskGroup,
        on_output: Callable[[bytes], None],
        template: Template | None,
    ) -> Self:
        with ExitStack() as on_failure, ExitStack() as childs_ends:
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            childs_ends.enter_context(theirs)
            stdin, lifeline = _pipe(reading=childs_ends, writing=on_failure)
            output, stdout = _pipe(reading=on_failure, writing=childs_ends)
            ends = (theirs.fileno(), stdin, stdout)
            forked = await template.start(ends, folder, environment) if template else None
            with anyio.CancelScope(shield=True):
                process = forked or await anyio.open_process(
                    [sys.executable, "-P", "-u", "-c", _MAIN, str(theirs.fileno()), _PACKAGES],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=subprocess.STDOUT,
                    cwd=folder,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C reaches only the coordinator
                )
                child = cls(process, await UNIXSocketStream.from_socket(ours), lifeline)
            on_failure.pop_all()
        tasks.start_soon(child._copy_output, output, on_output)
        return child

    @property
    def is_forked(self) -> bool:
        return isinstance(self._process, ForkedProcess)

    @property
    def is_alive(self) -> bool:
        return self._lifeline is not None and self._process.returncode is None

    async def send(self, message: object) -> None:
        """Send a message. If the worker is dead, the next `receive` says so."""
        payload = pickle.dumps(message)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._channel.send(_LENGTH.pack(len(payload)) + payload)

    async def receive(self) -> Any:
        """Wait for a message, or raise WorkerDied once the worker and its descendants are gone."""
        try:
            (length,) = _LENGTH.unpack(await self._incoming.receive_exactly(_LENGTH.size))
            return pickle.loads(await self._incoming.receive_exactly(length))
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self.end(patience=EXIT_SECONDS)
            raise WorkerDied(_cause_of_death(self._process.returncode or 0)) from None

    async def end(self, patience: float) -> None:
        """Give the worker so many seconds to leave, then kill it. A second call is harmless."""
        if self._lifeline is None:
            return
        lifeline, self._lifeline = self._lifeline, None
        try:
            with anyio.move_on_after(patience, shield=True):
                await self._channel.aclose()
                await self._process.wait()
        finally:
            os.close(lifeline)
        with anyio.move_on_after(EXIT_SECONDS, shield=True):
            await self._process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # in case the guardian was killed
        with anyio.move_on_after(1, shield=True):
            await self._output_ended.wait()

    async def _copy_output(self, descriptor: int, on_output: Callable[[bytes], None]) -> None:
        try:
            while True:
                await anyio.wait_readable(descriptor)
                if not (output := os.read(descriptor, 1 << 16)):
                    return
                on_output(output)
        finally:
            anyio.notify_closing(descriptor)
            os.close(descriptor)
            self._output_ended.set()


def _pipe(reading: ExitStack, writing: ExitStack) -> tuple[int, int]:
    """Open a pipe, each of whose ends is closed by its own stack."""
    ends = os.pipe()
    for stack, end in zip((reading, writing), ends, strict=True):
        stack.callback(os.close, end)
    return ends


def _cause_of_death(code: int) -> str:
    number = -code if code < 0 else code - 128
    if number not in set(signal.Signals):
        return f"the worker exited with status {code}"
    hint = ", perhaps for lack of memory" if number == signal.SIGKILL else ""
    return f"the worker was killed by {signal.Signals(number).name}{hint}"


MOST_DEFAULT_CPU_WORKERS = 4
STARTS = 4
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# After these, no later job could work in the same process.
SPOILING_CAUSES = (Cause.DEVICE, Cause.KERNEL, Cause.HANDLES)

logger = logging.getLogger("evoladder")


@dataclass(frozen=True)
class PackedSetup:
    """This is a setup as a worker process is given it.

    It unpickles without any code of the user's.
    """

    evaluator: PackedEvaluator
    script: ScriptState
    folder: Path
    import_path: list[Path]
    checkpoints: CheckpointFolders
    recycle_jobs: int | None
    recycle_memory: int | None
    device: str | None
    """This says what jobs are told, where that is not to follow from their GPUs."""
    hides_gpus: bool
    settled: dict[str, float]

    @classmethod
    def of(cls, setup: WorkerSetup) -> Self:
        return cls(
            PackedEvaluator.of(setup.evaluator),
            ScriptState.of_this_process(),
            setup.folder,
            import_path(),
            setup.checkpoints,
            setup.recycle_jobs,
            setup.recycle_memory,
            device=None,
            hides_gpus=setup.devices == "cpu",
            settled=setup.settled,
        )


def import_path() -> list[Path]:
    return [Path(os.path.abspath(entry)) for entry in sys.path]


class ProcessBackend(Backend):
    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._packed = PackedSetup.of(self.setup)
        self._template = template = Template.fork(self._packed.evaluator.modules)
        with closing(template) if template else nullcontext():
            async with self._with_early_slots():
                yield

    @asynccontextmanager
    async def _with_early_slots(self) -> AsyncIterator[None]:
        setup = self.setup
        self._gpus = devices.chosen_gpus(setup.devices, setup.gpus_per_job)
        self._unusable: list[str] = []
        if setup.devices is None and (
            note := devices.note_on_unused_devices(self._gpus, setup.gpus_per_job)
        ):
            logger.warning(note)
        self._count_workers()
        self._early: dict[int, ProcessSlot] = {}
        async with anyio.create_task_group() as self._tasks:
            try:
                for number in range(1, min(self.workers, usable_cores())):
                    self._early[number] = slot = self._slot(number)
                    with suppress(OSError):  # it will meet that again, where it can be reported
                        await slot.start_early()
                yield
            finally:
                await self._dismiss_early_slots()
            self._tasks.cancel_scope.cancel()

    def new_slot(self, number: int) -> Slot:
        return self._early.pop(number, None) or self._slot(number)

    def _slot(self, number: int) -> "ProcessSlot":
        gpus = self._gpus[number % len(self._gpus)] if self._gpus else None
        return ProcessSlot(self._packed, gpus, self.workers, self._tasks, self._template)

    async def _dismiss_early_slots(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._early:
                await self._early.popitem()[1].aclose()

    async def do_without(self, unusable: UnusableGpu) -> None:
        await self._dismiss_early_slots()  # they were dealt their GPUs before this was known
        first, *others = self._gpus
        if others and not unusable.nor_any_other:
            logger.warning(f"GPU {first} is not used, as {unusable.reason}.")
            self._gpus, self._unusable = others, [*self._unusable, first]
        else:
            devices.settle_for_the_cpu(unusable, self.setup.devices)
            # Each worker still sees only its own, for whatever other library can use it.
            self._gpus, self._packed = (
                self._unusable + self._gpus,
                replace(self._packed, device="cpu"),
            )
        self._count_workers()

    def _count_workers(self) -> None:
        by_default = len(self._gpus) or min(usable_cores(), MOST_DEFAULT_CPU_WORKERS)
        self.workers = self.setup.workers or by_default


class ProcessSlot(Slot):
    def __init__(
        self,
        packed: PackedSetup,
        gpu: str | None,
        workers: int,
        tasks: TaskGroup,
        template: Template | None = None,
    ) -> None:
        super().__init__()
        self._job_device = packed.device or ("cpu" if gpu is None else "cuda")
        self.device = "cpu" if self._job_device == "cpu" else f"gpu {gpu}"
        self._packed = packed
        self._gpu = gpu
        self._workers = workers
        self._threads = self._threads_given = _threads_of_each(workers)
        self._tasks, self._template = tasks, template
        self._child: WorkerProcess | None = None
        self._ready: Ready | None = None
        self._must_be_replaced = False
        self._awaits_load_request = False

    @property
    def is_sound(self) -> bool:
        is_alive = self._child is not None and self._child.is_alive
        return is_alive and not self._must_be_replaced and self._threads_given == self._threads

    def share_machine(self, workers: int) -> None:
        """A worker with another share of the cores is replaced before its next job."""
        self._workers, self._threads = workers, _threads_of_each(workers)

    async def start_early(self) -> None:
        """Have a worker import the evaluator's libraries, while another loads it for real."""
        await self._spawn(self._packed.evaluator.modules)
        self._awaits_load_request = True

    async def prepare(self, announce: Callable[[str], None]) -> Ready:
        if self._ready and self.is_sound:
            return self._ready
        announce(STARTING)
        failure = "the evaluator does not load"
        for _ in range(STARTS):
            try:
                return await self._start()
            except WorkerDied as death:
                failure = f"the evaluator does not load: {death}"
                self._do_without_the_template()
            except InputError:
                # A library may refuse what the user's modules register with it a second time.
                is_forked = self._child is not None and self._child.is_forked
                if not (is_forked and self._template and self._template.imports_again):
                    raise
                self._do_without_the_template()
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
                ended = await self._listen(child, assignment, emit)
                tasks.cancel_scope.cancel()
        except BaseException:
            await child.end(patience=0)
            raise
        self._must_be_replaced = ended.cause in SPOILING_CAUSES
        if ended.cause == Cause.HANDLES and self._recycling.jobs:  # earlier jobs may have leaked
            ended = Ended(Cause.LOST, f"{ended.error} The worker was replaced.")
        with suppress(psutil.Error):
            memory = self._process.memory_info()
            own = memory.rss - getattr(memory, "shared", 0)  # mapped images are no leak
            self._must_be_replaced |= self._recycling.is_due_after_job(own)
        return ended

    async def aclose(self) -> None:
        if self._child is not None:
            await self._child.end(patience=EXIT_SECONDS if self._ready else 0)
        self._child = self._ready = None

    def _do_without_the_template(self) -> None:
        if self._template:
            self._template.close()

    async def _spawn(self, head_start: tuple[str, ...] = ()) -> WorkerProcess:
        await self.aclose()
        packed, self._threads_given = self._packed, self._threads
        child = await WorkerProcess.start(
            packed.folder, self._environment(), self._tasks, self.log.write, self._template
        )
        self._child = child
        path = [str(entry) for entry in packed.import_path]
        await child.send(WorkerEnvironment(path, packed.script, head_start))
        return child

    async def _start(self) -> Ready:
        early, self._awaits_load_request = self._child if self._awaits_load_request else None, False
        child, packed = early or await self._spawn(), self._packed
        await child.send(
            LoadRequest(packed.evaluator, packed.checkpoints, self._job_device, packed.settled)
        )
        answer: Ready | InputError | UnusableGpu | Ended = await child.receive()
        if isinstance(answer, Ended):
            assert answer.cause is not None
            raise MachineFault(with_remedy(answer.error, answer.cause), answer.cause)
        if not isinstance(answer, Ready):
            raise answer
        packed.evaluator.settings.refuse_if_lacking(answer.made_of)
        packed.settled.update(
            answer.settled
        )  # on a Ray node it is a copy, for this slot's restarts
        try:
            self._process = psutil.Process(answer.pid)
        except psutil.NoSuchProcess:
            raise WorkerDied("the worker was killed") from None
        share = usable_memory() / self._workers
        self._recycling = RecyclePolicy(packed.recycle_jobs, packed.recycle_memory, share)
        self._ready, self._must_be_replaced = answer, False
        return answer

    def _environment(self) -> dict[str, str]:
        environment = {"PYTHONFAULTHANDLER": "1", **os.environ}
        if self._threads:
            environment |= dict.fromkeys(THREAD_VARIABLES, str(self._threads))
        if self._gpu is not None:
            environment |= devices.gpu_environment(self._gpu)
        elif self._packed.hides_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        return environment

    async def _listen(
        self, child: WorkerProcess, assignment: Assignment, emit: Callable[[JobUpdate], None]
    ) -> Ended:
        try:
            while not isinstance(message := await child.receive(), Ended):
                reply = self.next_reply(assignment) if isinstance(message, Question) else None
                emit(message)
                if reply:
                    await child.send(await asyncio.wrap_future(reply))
        except WorkerDied as death:
            return Ended(Cause.DIED, self.log.with_tail(str(death)))
        return message


def _threads_of_each(workers: int) -> int | None:
    """Return a worker's share of the cores, or None where the user has set the threads."""
    is_set = any(name in os.environ for name in THREAD_VARIABLES)
    return None if is_set else max(usable_cores() // workers, 1)


async def _pass_on_stop(child: WorkerProcess, stopping: anyio.Event) -> None:
    await stopping.wait()
    await child.send(None)

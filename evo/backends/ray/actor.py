"""The actor on a node, which holds a process slot and that slot's files."""

import asyncio
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import ray

from evaluators.errors import InputError
from evo.backends.devices import UnusableGpu
from evo.backends.logs import WorkerLog
from evo.backends.process import PackedSetup, ProcessSlot, import_path
from evo.backends.ray.cluster import live_nodes
from evo.backends.ray.options import SlotResources
from evo.backends.ray.transfer import Parcel, parcels_of, unpack
from evo.core.errors import MachineFault
from evo.core.messages import Assignment, Attached, Cause, Ended, JobUpdate, Ready, Reply, Saved
from evo.store.checkpoints import CheckpointFolders


class Outbox:
    """A job that saves faster than the network carries neither waits nor fills the disk.

    A checkpoint that is not yet on its way is dropped for the next, as the coordinator would
    keep only that one anyway.
    """

    def __init__(self, checkpoints: CheckpointFolders) -> None:
        self.parcels: Iterator[Parcel] = iter(())
        self._checkpoints = checkpoints
        self._messages: deque[JobUpdate | Ended] = deque()
        self._arrived = asyncio.Event()
        self._waiting: Saved | None = None
        self._on_its_way: Saved | None = None

    def put(self, message: JobUpdate | Ended) -> None:
        if isinstance(message, Saved):
            if self._waiting:
                self._messages.remove(self._waiting)
                self._checkpoints.remove([self._waiting.checkpoint.name])
            self._waiting = message
        self._messages.append(message)
        self._arrived.set()

    async def take(self) -> list[JobUpdate | Ended]:
        """Wait for messages. Any `parcels` of the last one are there until the next call."""
        if self._on_its_way:
            self._checkpoints.remove([self._on_its_way.checkpoint.name])
            self._on_its_way = None
        while not self._messages:
            self._arrived.clear()
            await self._arrived.wait()
        taken = []
        while self._messages and not self._on_its_way:
            taken.append(message := self._messages.popleft())
            if isinstance(message, Saved):
                self._waiting, self._on_its_way = None, message
                self.parcels = parcels_of(self._checkpoints.root / message.checkpoint.name)
            elif isinstance(message, Attached):
                self.parcels = parcels_of(self._checkpoints.root / message.draft)
                break
            elif isinstance(message, Ended):
                self._checkpoints.sweep(committed=())
        return taken


UNSENT_OUTPUT_BYTES = 1_000_000
# It waits for its standard input to close, and then a moment for the worker to be killed.
_JANITOR = 'trap "" HUP INT TERM USR1; read _; sleep 1; rm -rf "$0"'


@dataclass(frozen=True)
class Placement:
    node: str
    address: str
    device: str


class NodeActor:
    """The coordinator calls this actor's methods, which run side by side in one event loop."""

    async def open(
        self, packed: PackedSetup, files: list[Parcel] | None, resources: SlotResources
    ) -> Placement:
        home = self._make_home()
        self._checkpoints = CheckpointFolders(home / "checkpoints")
        self._checkpoints.root.mkdir()
        folder = packed.folder if files is None else _unpacked(files, home / "project")
        path = [*(folder / entry for entry in packed.import_path), *import_path()]
        packed = replace(packed, folder=folder, import_path=path, checkpoints=self._checkpoints)
        node = ray.get_runtime_context().get_node_id()
        neighbours = max(resources.slots_on(live_nodes()[node]), 1)
        gpus = ",".join(map(str, ray.get_gpu_ids())) or None
        self._outbox = Outbox(self._checkpoints)
        self._log = _ForwardedLog()
        opened = asyncio.Event()
        self._life = asyncio.create_task(self._live(opened))
        await opened.wait()
        self._slot = ProcessSlot(packed, gpus, neighbours, self._tasks)
        self._slot.log = self._log
        return Placement(node, _own_address(), f"{self._slot.device} of {node}")

    async def is_sound(self) -> bool:
        return self._slot.is_sound

    async def prepare(self) -> Ready | InputError | UnusableGpu | MachineFault:
        try:
            return await self._slot.prepare(lambda activity: None)
        except (InputError, UnusableGpu, MachineFault) as error:
            return error
        except OSError as error:  # such as a shared folder that this node lacks
            return InputError(f"the worker does not start: {error}")

    async def receive(self, checkpoint: str, parcel: Parcel) -> str | None:
        """Take a part of the next job's checkpoint, or say why not."""
        try:
            unpack(parcel, self._checkpoints.root / checkpoint)
        except OSError as error:
            return f"The disk of the node {_own_address()} is full ({error})."
        return None

    async def start(self, assignment: Assignment) -> None:
        self._stopping = anyio.Event()
        self._jobs.start_soon(self._attempt, assignment)

    async def stop(self) -> None:
        self._stopping.set()

    async def answer(self, reply: Reply) -> None:
        self._slot.answer(reply)

    async def news(self) -> list[JobUpdate | Ended]:
        return await self._outbox.take()

    async def next_parcel(self) -> Parcel | None:
        """Return the next parcel of the checkpoint or the files with which the news ended."""
        return next(self._outbox.parcels, None)

    async def output(self) -> bytes:
        await self._log.has_unsent.wait()
        return self._log.take()

    async def close(self) -> bytes:
        """Kill any job, end the worker, and give the last of its output."""
        self._closing.set()
        await self._life
        return self._log.take()

    async def _live(self, opened: asyncio.Event) -> None:
        """A task group must be left by the task that entered it, and every call is a new task."""
        self._closing = anyio.Event()
        async with anyio.create_task_group() as self._tasks:
            # A job must be killed first, or `aclose` would wait for it to leave by itself.
            async with anyio.create_task_group() as self._jobs:
                opened.set()
                await self._closing.wait()
                self._jobs.cancel_scope.cancel()
            await self._slot.aclose()
            self._tasks.cancel_scope.cancel()

    async def _attempt(self, assignment: Assignment) -> None:
        ready = await self.prepare()  # the worker may have died while idle
        self._log.begin()
        if not isinstance(ready, Ready):
            cause = Cause.DIED if isinstance(ready, InputError) else Cause.LOST
            self._outbox.put(Ended(cause, str(ready)))
        else:
            self._outbox.put(await self._slot.run(assignment, self._outbox.put, self._stopping))

    def _make_home(self) -> Path:
        """Return a folder that is removed once this process ends, however it does."""
        home = tempfile.mkdtemp(prefix="evoladder-")
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, home], stdin=subprocess.PIPE, start_new_session=True
        )
        return Path(home)


def _own_address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


def _unpacked(files: list[Parcel], folder: Path) -> Path:
    folder.mkdir()
    for parcel in files:
        unpack(parcel, folder)
    return folder


class _ForwardedLog(WorkerLog):
    def __init__(self) -> None:
        super().__init__()
        self.has_unsent = asyncio.Event()
        self._unsent = b""

    def write(self, output: bytes) -> None:
        super().write(output)
        self._unsent = (self._unsent + output)[-UNSENT_OUTPUT_BYTES:]
        self.has_unsent.set()

    def take(self) -> bytes:
        unsent, self._unsent = self._unsent, b""
        self.has_unsent.clear()
        return unsent

"""A job's messages and checkpoints, on their node until the coordinator has fetched them."""

import asyncio
from collections import deque
from collections.abc import Iterator

from evo.backends.ray.transfer import Parcel, parcels_of
from evo.core.messages import Attached, Ended, JobUpdate, Saved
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

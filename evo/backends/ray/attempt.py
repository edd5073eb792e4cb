"""One attempt on a node, seen from the coordinator: a checkpoint goes out, and others come back."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync
from ray.exceptions import RayError

from evo.backends.ray.transfer import parcels_of, unpack
from evo.core.messages import (
    Assignment,
    Attached,
    Cause,
    Checkpoint,
    Ended,
    JobUpdate,
    Question,
    Reply,
    Saved,
)
from evo.store.checkpoints import CheckpointFolders, flush_all


class AttemptAbandoned(Exception):
    """The attempt cannot go on, though its node may think otherwise."""

    def __init__(self, cause: Cause, message: str) -> None:
        self.ended = Ended(cause, message)


@dataclass(frozen=True)
class RemoteAttempt:
    actor: Any
    assignment: Assignment
    checkpoints: CheckpointFolders
    next_reply: Callable[[Assignment], Future[Reply]]

    async def run(self, emit: Callable[[JobUpdate], None], stopping: anyio.Event) -> Ended:
        """Raises AttemptAbandoned or RayError, perhaps in a group."""
        if self.assignment.checkpoint:
            await self._send(self.assignment.checkpoint)
        await self.actor.start.remote(self.assignment)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._pass_on_stop, stopping)
            ended = await self._listen(emit)
            tasks.cancel_scope.cancel()
        return ended

    async def _listen(self, emit: Callable[[JobUpdate], None]) -> Ended:
        while True:
            for message in await self.actor.news.remote():
                if isinstance(message, Ended):
                    return message
                if isinstance(message, Saved):
                    adopt = partial(self.checkpoints.adopt, checkpoint=message.checkpoint)
                    await self._fetch(adopt)
                    emit(message)
                elif isinstance(message, Attached):
                    draft = await self._fetch(flush_all)
                    emit(Attached(str(draft.relative_to(self.checkpoints.root))))
                elif isinstance(message, Question):
                    verdict = self.next_reply(self.assignment)
                    emit(message)
                    await self.actor.answer.remote(await asyncio.wrap_future(verdict))
                else:
                    emit(message)

    async def _pass_on_stop(self, stopping: anyio.Event) -> None:
        await stopping.wait()
        await self.actor.stop.remote()

    async def _send(self, checkpoint: Checkpoint) -> None:
        """The worker verifies what arrives, and so finds a damaged or missing one."""
        parcels = parcels_of(self.checkpoints.root / checkpoint.name)
        while True:
            try:
                parcel = await run_sync(next, parcels, None)
            except OSError as error:
                message = f"the checkpoint {checkpoint.name} cannot be read ({error.strerror})"
                raise AttemptAbandoned(Cause.CHECKPOINT, message) from None
            if parcel is None:
                return
            if refusal := await self.actor.receive.remote(checkpoint.name, parcel):
                raise AttemptAbandoned(Cause.DISK, refusal)

    async def _fetch(self, finish: Callable[[Path], None]) -> Path:
        job, attempt = self.assignment.job, self.assignment.attempt
        try:
            draft = await run_sync(self.checkpoints.new_draft, job, attempt)
            while parcel := await self.actor.next_parcel.remote():
                await run_sync(unpack, parcel, draft)
            await run_sync(finish, draft)
        except RayError:
            raise  # an actor's OSError is both
        except OSError as error:
            raise AttemptAbandoned(Cause.DISK, f"The disk is full or failing ({error}).") from None
        return draft

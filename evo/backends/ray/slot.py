"""A slot on a cluster. It outlives any actor, and any node."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from ray.exceptions import RayError

from evaluators.errors import InputError
from evo.backends.base import Slot
from evo.backends.process import STARTS
from evo.backends.ray.attempt import AttemptAbandoned, RemoteAttempt
from evo.backends.ray.cluster import Cluster
from evo.backends.ray.handle import ActorHandle, Reservation
from evo.core.messages import STARTING, Assignment, Cause, Ended, JobUpdate, Ready
from evo.store.checkpoints import CheckpointFolders


class RaySlot(Slot):
    def __init__(
        self, cluster: Cluster, checkpoints: CheckpointFolders, may_try_any_node: bool
    ) -> None:
        super().__init__()
        self._cluster = cluster
        self._checkpoints = checkpoints
        self._may_try_any_node = may_try_any_node
        self._reservation: Reservation | None = None
        self._handle: ActorHandle | None = None
        self._ready: Ready | None = None
        self._has_run = False

    @property
    def is_lost(self) -> bool:
        return self._ready is None or self._handle is None or self._handle.gone.is_set()

    async def until_lost(self) -> None:
        if self._handle and not self.is_lost:
            await self._handle.gone.wait()

    async def prepare(self, announce: Callable[[str], None]) -> Ready:
        deaths = 0
        while True:
            try:
                return await (
                    self._acquire_node(announce) if self.is_lost else self._renew(announce)
                )
            except RayError as error:
                announce(STARTING)
                ended = await self._explain(error)
                await self.aclose()
            deaths += ended.cause == Cause.DIED
            if deaths == STARTS:
                raise InputError(
                    f"no worker starts. Does every node have this evoladder? {ended.error}"
                )

    async def run(
        self, assignment: Assignment, emit: Callable[[JobUpdate], None], stopping: anyio.Event
    ) -> Ended:
        assert self._handle is not None
        attempt = RemoteAttempt(self._handle.actor, assignment, self._checkpoints, self.next_reply)
        self._has_run, is_over_there = True, False
        try:
            ended = await attempt.run(emit, stopping)
            is_over_there = True
        except* (AttemptAbandoned, RayError) as errors:
            error = errors.exceptions[0]
            ended = (
                error.ended if isinstance(error, AttemptAbandoned) else await self._explain(error)
            )
        finally:
            if not is_over_there:
                await self.aclose()
        return ended

    async def aclose(self) -> None:
        await self._dismiss_actor()
        if self._reservation:
            self._reservation.release()
            self._reservation = None

    async def _renew(self, announce: Callable[[str], None]) -> Ready:
        """Between jobs only: a slot that holds a job must not find itself without a node here."""
        assert self._handle is not None and self._ready is not None
        if self._has_run and not await self._handle.actor.is_sound.remote():
            announce(STARTING)
            self._ready = await self._handle.prepare()
        self._has_run = False
        return self._ready

    async def _acquire_node(self, announce: Callable[[str], None]) -> Ready:
        may_try_any_node, self._may_try_any_node = self._may_try_any_node, False
        announce(STARTING)
        await self.aclose()
        self._reservation = reservation = Reservation(self._cluster)
        if not await reservation.is_granted_soon():
            announce(f"waiting for a node with {self._cluster.resources} free")
            if may_try_any_node and (ready := await self._try_any_node()):
                return ready
            await reservation.granted()
            announce(STARTING)
        self._ready = await self._start_actor(reservation.actor_options)
        return self._ready

    async def _try_any_node(self) -> Ready | None:
        """Try the evaluator on any node, so that the search can open, and show what it awaits."""
        try:
            with suppress(InputError):  # it may load only on the nodes that are yet to come
                return await self._start_actor({"num_cpus": 0})
            return None
        finally:
            await self._dismiss_actor()

    async def _start_actor(self, options: dict[str, Any]) -> Ready:
        self._handle = handle = ActorHandle(self._cluster, options, self.log)
        self.device = (await handle.open()).device
        self._has_run = False
        return await handle.prepare()

    async def _dismiss_actor(self) -> None:
        handle, self._handle, self._ready = self._handle, None, None
        if handle:
            await handle.close()

    async def _explain(self, error: BaseException) -> Ended:
        return await self._handle.explain(error) if self._handle else Ended(Cause.DIED, str(error))

"""The coordinator's side of a slot on a cluster. A slot outlives any actor, and any node."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import ray
from anyio.to_thread import run_sync
from ray.exceptions import ActorUnavailableError, RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from evaluators.errors import InputError
from evaluators.files import flush_all
from evo.backends.base import Slot
from evo.backends.logs import WorkerLog
from evo.backends.process import EXIT_SECONDS, STARTS
from evo.backends.ray.actor import NodeActor, Placement
from evo.backends.ray.cluster import Cluster, live_nodes
from evo.backends.ray.transfer import parcels_of, unpack
from evo.core.messages import (
    STARTING,
    Assignment,
    Attached,
    Cause,
    Checkpoint,
    Ended,
    JobUpdate,
    Question,
    Ready,
    Reply,
    Saved,
)
from evo.store.checkpoints import CheckpointFolders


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
        """Run the attempt on its node.

        It may raise AttemptAbandoned or RayError, perhaps in a group.
        """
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
                    reply = self.next_reply(self.assignment)
                    emit(message)
                    await self.actor.answer.remote(await asyncio.wrap_future(reply))
                else:
                    emit(message)

    async def _pass_on_stop(self, stopping: anyio.Event) -> None:
        await stopping.wait()
        await self.actor.stop.remote()

    async def _send(self, checkpoint: Checkpoint) -> None:
        """Send a checkpoint.

        The worker verifies what arrives, and so finds a damaged or missing one.
        """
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


PLACEMENT_SECONDS = 1
DEATH_NOTICE_SECONDS = 5
CLOSE_SECONDS = 2 * EXIT_SECONDS
OUTPUT_PAUSE_SECONDS = 0.1

_RemoteActor = ray.remote(NodeActor)


class Reservation:
    """This is one slot's resources.

    Unlike an actor's, its wait tells a full cluster from a slow start.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._resources = cluster.resources
        self._group: PlacementGroup = ray.util.placement_group([cluster.resources.bundle])
        self._granted = self._group.ready()

    @property
    def actor_options(self) -> dict[str, Any]:
        return {
            "num_cpus": self._resources.cpus,
            "num_gpus": self._resources.gpus,
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group),
        }

    async def is_granted_soon(self) -> bool:
        with anyio.move_on_after(PLACEMENT_SECONDS) as patience:
            await self.granted()
        return not patience.cancelled_caught

    async def granted(self) -> None:
        await self._granted

    def release(self) -> None:
        ray.util.remove_placement_group(self._group)


class ActorHandle:
    """The actor belongs to this process, so Ray ends it if the coordinator is killed."""

    def __init__(self, cluster: Cluster, options: dict[str, Any], log: WorkerLog) -> None:
        environment = {"env_vars": cluster.variables}
        self.actor: Any = _RemoteActor.options(**options, runtime_env=environment).remote()
        self.place: Placement | None = None
        self.gone = anyio.Event()
        self._cluster = cluster
        self._log = log

    async def open(self) -> Placement:
        cluster = self._cluster
        place: Placement = await self.actor.open.remote(
            cluster.packed, cluster.files, cluster.resources
        )
        self.place = place
        cluster.tasks.start_soon(self._copy_output)
        return place

    async def prepare(self) -> Ready:
        answer: Ready | Exception = await self.actor.prepare.remote()
        if isinstance(answer, InputError):
            raise InputError(f"{self._on_node}{answer}")
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def explain(self, error: BaseException) -> Ended:
        """Tell a lost node from an actor that died on a live one, as for lack of memory."""
        error = await self._final_error(error)
        nodes = await anyio.to_thread.run_sync(live_nodes)
        if isinstance(error, ActorUnavailableError) or self._node_is_gone(error, nodes):
            where = f" {self.place.address}" if self.place else ""
            return Ended(Cause.LOST, f"the node{where} was lost")
        return Ended(Cause.DIED, self._log.with_tail(f"{self._on_node}Ray says: {error}"))

    async def close(self) -> None:
        with anyio.move_on_after(CLOSE_SECONDS, shield=True), suppress(RayError):
            if self.place and not self.gone.is_set():
                self._log.write(await self.actor.close.remote())
        ray.kill(self.actor)
        self.gone.set()

    @property
    def _on_node(self) -> str:
        return f"on the node {self.place.address}: " if self.place else ""

    def _node_is_gone(self, error: BaseException, nodes: dict[str, Any]) -> bool:
        if self.place:
            return self.place.node not in nodes
        return "node has died" in str(error)  # it never said which node it was on

    async def _final_error(self, error: BaseException) -> BaseException:
        """A live node soon reports its actor's death, and a dead one says nothing."""
        with anyio.move_on_after(DEATH_NOTICE_SECONDS):
            while isinstance(error, ActorUnavailableError):
                try:
                    await self.actor.is_sound.remote()
                    break
                except RayError as latest:
                    error = latest
                await anyio.sleep(DEATH_NOTICE_SECONDS / 10)
        return error

    async def _copy_output(self) -> None:
        """One call is always open, so the actor's end shows at once, even while it is idle."""
        with suppress(RayError):
            while True:
                self._log.write(await self.actor.output.remote())
                await anyio.sleep(OUTPUT_PAUSE_SECONDS)
        self.gone.set()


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
        """Replace a spent worker. Call it between jobs only, as the slot may lose its node here."""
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

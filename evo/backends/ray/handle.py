"""The coordinator's handle on one actor."""

from contextlib import suppress
from typing import Any

import anyio
import ray
from ray.exceptions import ActorUnavailableError, RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from evaluators.errors import InputError
from evo.backends.logs import WorkerLog
from evo.backends.ray.actor import NodeActor, Placement
from evo.backends.ray.cluster import Cluster, live_nodes
from evo.backends.worker_process import EXIT_SECONDS
from evo.core.messages import Cause, Ended, Ready

PLACEMENT_SECONDS = 1
VERDICT_SECONDS = 5
CLOSE_SECONDS = 2 * EXIT_SECONDS
OUTPUT_PAUSE_SECONDS = 0.1

_RemoteActor = ray.remote(NodeActor)


class Reservation:
    """One slot's resources. Unlike an actor's, its wait tells a full cluster from a slow start."""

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
        error = await self._verdict(error)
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

    async def _verdict(self, error: BaseException) -> BaseException:
        """A live node soon reports its actor's death, and a dead one says nothing."""
        with anyio.move_on_after(VERDICT_SECONDS):
            while isinstance(error, ActorUnavailableError):
                try:
                    await self.actor.is_sound.remote()
                    break
                except RayError as latest:
                    error = latest
                await anyio.sleep(VERDICT_SECONDS / 10)
        return error

    async def _copy_output(self) -> None:
        """One call is always open, so the actor's end shows at once, even while it is idle."""
        with suppress(RayError):
            while True:
                self._log.write(await self.actor.output.remote())
                await anyio.sleep(OUTPUT_PAUSE_SECONDS)
        self.gone.set()

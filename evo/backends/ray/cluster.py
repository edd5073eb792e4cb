"""The cluster, as all the slots of one search share it."""

import math
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio
import ray
from anyio.abc import TaskGroup

from evo.backends.process import PackedSetup
from evo.backends.ray.connection import connected
from evo.backends.ray.local import local_ray
from evo.backends.ray.options import RayOptions
from evo.backends.ray.resources import SlotResources
from evo.backends.ray.transfer import Parcel

# Ray would kill the worker's guardian along with the actor, before it has cleaned up.
_ACTOR_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "0"}


@dataclass(frozen=True)
class Cluster:
    resources: SlotResources
    packed: PackedSetup
    files: "ray.ObjectRef[list[Parcel] | None]"
    """The config's folder, or None where the nodes have it."""
    variables: dict[str, str]
    """Added to the actors' environment."""
    tasks: TaskGroup

    async def capacity(self) -> int:
        nodes = await anyio.to_thread.run_sync(live_nodes)
        return sum(map(self.resources.slots_on, nodes.values()))


def live_nodes() -> dict[str, dict[str, float]]:
    """Each one's resources, by its id."""
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}


@asynccontextmanager
async def open_cluster(
    address: str | None,
    options: RayOptions,
    workers: int | None,
    packed: PackedSetup,
    files: list[Parcel] | None,
) -> AsyncIterator[Cluster]:
    """A program that has connected to Ray itself keeps its connection, and lends it to us."""
    variables = dict(_ACTOR_VARIABLES)
    async with AsyncExitStack() as stack:
        if not ray.is_initialized():
            is_private = address is None
            if address is None:
                cpus = math.ceil((workers or 1) * options.cpus)
                address = await stack.enter_async_context(local_ray(cpus))
                variables["HOME"] = str(Path.home())  # that Ray has a home of its own
            await stack.enter_async_context(connected(address, is_private))
        nodes = await anyio.to_thread.run_sync(live_nodes)
        has_gpus = any(node.get("GPU") for node in nodes.values())
        resources = SlotResources(
            options.cpus, int(has_gpus) if options.gpus is None else options.gpus
        )
        tasks = await stack.enter_async_context(anyio.create_task_group())
        yield Cluster(resources, _portable(packed), ray.put(files), variables, tasks)
        tasks.cancel_scope.cancel()


def _portable(packed: PackedSetup) -> PackedSetup:
    """Each node has its own Python, and its own copy of the folder."""
    installed = {Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")}
    own = [entry for entry in packed.import_path if installed.isdisjoint(entry.parents)]
    folder = packed.folder.absolute()
    path = [entry.relative_to(folder) if entry.is_relative_to(folder) else entry for entry in own]
    return replace(packed, folder=folder, import_path=path)

"""The connection to a Ray cluster, which all the slots of one search share."""

import logging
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
from ray._private import ray_constants
from ray.job_config import JobConfig

from evaluators.errors import InputError
from evo.backends.process import PackedSetup
from evo.backends.ray.local import LOOPBACK, local_ray
from evo.backends.ray.options import RayOptions, SlotResources
from evo.backends.ray.transfer import Parcel

CONNECT_SECONDS = 10


@asynccontextmanager
async def connected(address: str, is_private: bool) -> AsyncIterator[None]:
    if address != "auto":
        await _knock(address)
    try:
        # In the main thread, Ray would replace our handler of SIGTERM.
        await anyio.to_thread.run_sync(_join, address, is_private)
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(ray.shutdown)


async def _knock(address: str) -> None:
    """Check that something listens there, as Ray itself tries a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with anyio.fail_after(CONNECT_SECONDS):
            stream = await anyio.connect_tcp(host.strip("[]"), int(port))
    except OSError:
        raise InputError(
            f"no Ray cluster answers at {address}. "
            "Start one with `ray start --head`, or correct options.ray.address."
        ) from None
    await stream.aclose()


def _join(address: str, is_private: bool) -> None:
    # Ray reads these from the environment at import, which may be long past.
    constants = {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True}  # it takes SIGTERM for a crash
    if is_private:
        constants["ENABLE_RAY_CLUSTER"] = False
    before = {name: getattr(ray_constants, name) for name in constants}
    vars(ray_constants).update(constants)
    try:
        ray.init(
            address,
            # So that our working directory is not on the actors' path, to shadow our packages.
            job_config=JobConfig(_client_job=True),
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address=LOOPBACK if is_private else None,
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot join the Ray cluster at {address}: {error.__cause__ or error}\n"
            "The search must run on one of its nodes, with the same versions of Python and Ray."
        ) from None
    finally:
        vars(ray_constants).update(before)


# Ray would kill the worker's guardian along with the actor, before it has cleaned up.
_ACTOR_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "0"}


@dataclass(frozen=True)
class Cluster:
    resources: SlotResources
    packed: PackedSetup
    files: "ray.ObjectRef[list[Parcel] | None]"
    """This is the config's folder, or None where the nodes have it."""
    variables: dict[str, str]
    """These are added to the actors' environment."""
    tasks: TaskGroup

    async def capacity(self) -> int:
        nodes = await anyio.to_thread.run_sync(live_nodes)
        return sum(map(self.resources.slots_on, nodes.values()))


def live_nodes() -> dict[str, dict[str, float]]:
    """Return the resources of each live node, by its id."""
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
    """Adapt the import path to nodes that each have their own Python and copy of the folder."""
    installed = {Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")}
    own = [entry for entry in packed.import_path if installed.isdisjoint(entry.parents)]
    folder = packed.folder.absolute()
    path = [entry.relative_to(folder) if entry.is_relative_to(folder) else entry for entry in own]
    return replace(packed, folder=folder, import_path=path)

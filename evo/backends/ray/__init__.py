"""The ray backend, with one lasting actor a slot. Importing this package does not import Ray."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

import anyio

from evaluators.errors import InputError
from evo.backends import MOST_WORKERS
from evo.backends.base import Backend, Slot, WorkerSetup
from evo.backends.process import PackedSetup
from evo.backends.ray.options import RayOptions, checked_address
from evo.backends.ray.transfer import pack_project

GROWTH_POLL_SECONDS = 1


class RayBackend(Backend):
    Options = RayOptions

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        if find_spec("ray") is None:
            raise InputError(
                "the ray backend needs Ray. On every node, in evoladder's source folder, run "
                "`pip install '.[ray]'`, or from anywhere `pip install 'evoladder[ray] @ git+URL'`."
            )
        setup = self.setup
        options = _with_devices(setup)
        packed, address = PackedSetup.of(setup), options.address or _address_in_environment()
        files = None
        if address and not options.shared_folder:
            chosen = (options.exclude, options.include)
            files = await anyio.to_thread.run_sync(pack_project, setup.folder, *chosen)

        self.sends_its_files = files is not None

        from evo.backends.ray.cluster import open_cluster

        async with open_cluster(address, options, setup.workers, packed, files) as self._cluster:
            self.workers = setup.workers or max(await self._capacity(), 1)
            yield

    def new_slot(self, number: int) -> Slot:
        from evo.backends.ray.slot import RaySlot

        return RaySlot(self._cluster, self.setup.checkpoints, may_try_any_node=number == 0)

    async def room_for_another(self, slots: int) -> None:
        if self.setup.workers:
            await anyio.sleep_forever()
        while await self._capacity() <= slots:
            await anyio.sleep(GROWTH_POLL_SECONDS)

    async def _capacity(self) -> int:
        return min(await self._cluster.capacity(), MOST_WORKERS)


def _with_devices(setup: WorkerSetup) -> RayOptions:
    options: RayOptions = setup.options
    if setup.devices not in (None, "cpu"):
        raise InputError(
            'Ray chooses each worker\'s GPUs, so search.devices can only be "cpu". To keep it to '
            "some, set CUDA_VISIBLE_DEVICES where each node is started."
        )
    if setup.devices is None and setup.gpus_per_job == 1:
        return options
    gpus = 0 if setup.devices == "cpu" else setup.gpus_per_job
    if options.gpus not in (None, gpus):
        raise InputError(f"options.ray.gpus is {options.gpus:g}, but [search] asks for {gpus}.")
    return options.model_copy(update={"gpus": gpus})


def _address_in_environment() -> str | None:
    address = os.environ.get("RAY_ADDRESS", "local")
    try:
        return None if address in ("", "local") else checked_address(address)
    except ValueError as error:
        raise InputError(f"RAY_ADDRESS: {error}.") from None

"""Open a backend and prove that the evaluator loads, before any run directory is touched."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio

from evaluators.settings import EvaluatorSettings
from evo.backends import backend_class
from evo.backends.base import Backend, Slot, WorkerSetup
from evo.backends.devices import UnusableGpu
from evo.backends.runner import EvaluatorSpec, is_async
from evo.config.config import SearchConfig
from evo.core.messages import STARTING, Ready
from evo.session.actors.coordinator import Workforce
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import RunDirectory
from evo.strategies import STRATEGIES, strategy_class

logger = logging.getLogger("evoladder")


@asynccontextmanager
async def open_workforce(config: SearchConfig, directory: RunDirectory) -> AsyncIterator[Workforce]:
    name = config.search.backend
    if name is None and is_async(getattr(config.evaluator, "function", None)):
        name = "task"
    async with _open(name or "process", config, directory) as workforce:
        # Only a worker may import the user's file, until it is known to be meant for the loop.
        if name or not workforce.ready.is_async:
            yield workforce
            return
    async with _open("task", config, directory) as workforce:
        yield workforce


@asynccontextmanager
async def _open(
    name: str, config: SearchConfig, directory: RunDirectory
) -> AsyncIterator[Workforce]:
    search = config.search
    assert isinstance(config.evaluator, EvaluatorSettings)
    setup = WorkerSetup(
        EvaluatorSpec(config.evaluator, config.context),
        config.folder,
        CheckpointFolders(directory.checkpoints),
        search.workers,
        search.recycle_jobs,
        search.recycle_memory,
        config.options_for(name),
        search.devices,
        search.gpus_per_job,
        dict(config.settled),
    )
    backend = backend_class(name)(setup)
    async with backend.opened():
        while True:
            slot = backend.new_slot(0)
            try:
                if ready := await _prepared(slot, backend, search.strategy):
                    setup.settled.update(ready.settled)
                    if ready.account:
                        logger.warning(ready.account)
                    yield Workforce(backend, slot, ready)
                    return
            finally:
                with anyio.CancelScope(shield=True):
                    await slot.aclose()


async def _prepared(slot: Slot, backend: Backend, strategy: str | type) -> Ready | None:
    async with anyio.create_task_group() as meanwhile:
        if strategy in STRATEGIES:  # ours take a second to import, which this wait can hide
            meanwhile.start_soon(anyio.to_thread.run_sync, partial(strategy_class, strategy))
        try:
            return await slot.prepare(_announce)
        except UnusableGpu as unusable:
            await backend.do_without(unusable)
    return None


def _announce(activity: str) -> None:
    if activity != STARTING:
        logger.warning(f"The first worker is {activity}.")

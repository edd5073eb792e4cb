"""Join a Ray cluster as a driver, and leave it."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from unittest.mock import patch

import anyio
import ray
from ray._private import ray_constants
from ray.job_config import JobConfig

from evaluators.errors import InputError
from evo.backends.ray.local import LOOPBACK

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
    """Ray itself tries a wrong address for minutes."""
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
    try:
        with patch.multiple(ray_constants, **constants):  # type: ignore[call-overload]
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

"""A private Ray on this machine, in a process of its own.

Started in the coordinator, Ray would move it to another process group, and would be ended by the
very signal that asks the jobs to save.
"""

import os
import signal
import site
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from evaluators.errors import InputError
from evo.backends.guardian import STOP_SIGNALS
from evo.backends.logs import WorkerLog

SHUTDOWN_SECONDS = 30
OBJECT_STORE_BYTES = 256 << 20  # it holds only parcels on their way
# A Unix socket's path has at most 103 bytes on a Mac and 107 on Linux. Ours adds up to 76:
# /rayXXXXXXXX/session_2026-01-31_23-59-59_999999_4194304/sockets/plasma_store
LONGEST_TEMPORARY_PATH = 27
LOOPBACK = "127.0.0.1"
QUIET_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address by way of a public one
}


def furnish_home(home: Path) -> None:
    """Without this file in $HOME, Ray asks the clouds' metadata servers where it runs."""
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")


@asynccontextmanager
async def local_ray(least_cpus: int) -> AsyncIterator[str]:
    """Start a private Ray, and yield its address.

    It ends with our process, even if that is killed.
    """
    paths = [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | QUIET_SETTINGS
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    environment["PYTHONUSERBASE"] = site.getuserbase()
    command = [sys.executable, "-P", "-m", __name__, str(least_cpus)]
    with TemporaryFile() as errors:
        process = await anyio.open_process(
            command, stderr=errors, env=environment, start_new_session=True
        )
        assert process.stdin is not None and process.stdout is not None
        try:
            try:
                address = await BufferedByteReceiveStream(process.stdout).receive_until(b"\n", 99)
            except anyio.IncompleteRead:
                with anyio.move_on_after(SHUTDOWN_SECONDS):
                    await process.wait()  # it is still writing the cause
                errors.seek(0)
                log = WorkerLog()
                log.write(errors.read())
                raise InputError(log.with_tail("a local Ray did not start")) from None
            yield address.decode()
        finally:
            with anyio.move_on_after(SHUTDOWN_SECONDS, shield=True):
                await process.stdin.aclose()
                await process.wait()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _serve(least_cpus: int) -> None:
    is_short = len(os.fsencode(gettempdir())) <= LONGEST_TEMPORARY_PATH
    folder = TemporaryDirectory(prefix="ray", dir=None if is_short else "/tmp")
    with os.fdopen(os.dup(1), "w") as answer, folder as name:
        os.dup2(2, 1)
        home = Path(name)
        furnish_home(home)

        import ray
        from ray._private.authentication import authentication_token_setup

        from evo.backends.devices import usable_cores

        # The token is made in the user's real home, where the coordinator will look for it.
        authentication_token_setup.ensure_token_if_auth_enabled()
        (home / ".ray").symlink_to(Path.home() / ".ray")
        os.environ["HOME"] = name
        ray.init(
            "local",
            num_cpus=max(usable_cores(), least_cpus),
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _node_ip_address=LOOPBACK,
            _temp_dir=name,
        )
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        try:
            print(ray.get_runtime_context().gcs_address, file=answer, flush=True)
            sys.stdin.read()
        finally:
            ray.shutdown(wait_for_processes=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

"""Ray with no way out: a process whose network is loopback alone, and a cluster inside it.

Ray's defaults contact outside addresses, so tests and benchmarks start it nowhere else. The process
is also the first of a PID namespace, so whatever it starts ends with it.
"""

import os
import shutil
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import cloudpickle
import psutil

from evo.backends.ray.local import LOOPBACK, QUIET_SETTINGS, furnish_home

_NAMESPACES = ["--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
# The shell stays as process 1, to reap orphans.
_INSIDE = ["sh", "-c", 'ip link set lo up || exit; "$@"; exit', "sh"]


class Unavailable(Exception):
    """Ray cannot be run in isolation here. The message says why."""


class FailedInside(Exception):
    """The message is the traceback from the isolated process."""


@contextmanager
def isolated() -> Iterator[Callable[..., Any]]:
    """Give `call(function, *args, **kwargs)`, which runs the function in isolation."""
    command = [*_entrance(), sys.executable, "-u", "-m", __name__]
    ours, theirs = socket.socketpair()
    with TemporaryDirectory(prefix="ray") as home, Connection(ours.detach()) as channel:
        with theirs:
            process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=_environment(Path(home)),
                pass_fds=[theirs.fileno()],
            )

        def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            try:
                channel.send_bytes(cloudpickle.dumps((function, args, kwargs)))
                failure, result = channel.recv()
            except BaseException:
                process.kill()  # or its late answer would be taken for the next call's
                raise
            if failure:
                raise FailedInside(failure)
            return result

        try:
            channel.send(sys.path)
            yield call
        finally:
            channel.close()
            process.wait()


def _entrance() -> list[str]:
    if find_spec("ray") is None:
        raise Unavailable("Ray is not installed: pip install '.[ray]'")
    if not (shutil.which("unshare") and shutil.which("ip")):
        raise Unavailable("isolating Ray needs Linux, with `unshare` and `ip`")
    as_root = [] if os.getuid() == 0 else ["--user", "--map-root-user"]
    command = ["unshare", *as_root, *_NAMESPACES, *_INSIDE]
    trial = subprocess.run([*command, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise Unavailable(f"no network namespace can be made for Ray: {trial.stderr.strip()}")
    return command


def _environment(home: Path) -> dict[str, str]:
    furnish_home(home)
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
    return {
        **inherited,
        **QUIET_SETTINGS,
        "RAY_USAGE_STATS_REPORT_URL": "",  # a cluster's head reports even that reports are off
        "HOME": str(home),
        "TMPDIR": str(home),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }


def _serve(channel: Connection) -> None:
    sys.path[:] = channel.recv()
    with suppress(EOFError):
        while True:
            function, args, kwargs = channel.recv()
            try:
                channel.send((None, function(*args, **kwargs)))
            except BaseException:
                channel.send((traceback.format_exc(), None))


class LoopbackCluster:
    """Real nodes, each with its own working and temporary folder. The head takes no jobs."""

    def __init__(self) -> None:
        if [name for name, nic in psutil.net_if_stats().items() if nic.isup] != ["lo"]:
            raise Unavailable("Ray may be started only through `isolated`")
        from ray.cluster_utils import Cluster

        self._cluster = Cluster(shutdown_at_exit=False)
        self._nodes: dict[Path, Any] = {}
        self._count = 0
        self.add_node(cpus=0, _system_config={"health_check_period_ms": 500})
        self.address: str = self._cluster.address

    @property
    def nodes(self) -> list[Path]:
        """The folders of the live ones, without the head."""
        return list(self._nodes)[1:]

    def add_node(self, cpus: int, gpus: int = 0, **settings: Any) -> Path:
        """Give the node's folder. Its GPUs are only declared."""
        folder = Path.home() / f"node{self._count}"
        folder.mkdir()
        self._count += 1
        variables = {"TMPDIR": str(folder), "RAY_TMPDIR": str(Path.home()), "NODE": folder.name}
        with chdir(folder), patch.dict(os.environ, variables):
            self._nodes[folder] = self._cluster.add_node(
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                node_ip_address=LOOPBACK,
                **settings,
            )
        return folder

    def kill_node(self, folder: Path) -> None:
        """As if its machine were gone: every process at once, and then its disk."""
        processes = self._processes_of(folder)
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)
        self._cluster.remove_node(self._nodes.pop(folder), allow_graceful=False)
        shutil.rmtree(folder, ignore_errors=True)

    def settle(self) -> None:
        """Wait until Ray has noticed each death. Until then it counts the node's resources."""
        self._cluster.wait_for_nodes()

    def _processes_of(self, folder: Path) -> list[psutil.Process]:
        started = self._nodes[folder].all_processes.values()
        roots = [psutil.Process(info.process.pid) for infos in started for info in infos]
        return [process for root in roots for process in (root, *root.children(recursive=True))]


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
    os._exit(0)  # the kernel ends all the rest, sooner than Ray would

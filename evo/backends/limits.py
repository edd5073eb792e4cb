"""The cores and memory that this process may use, in a container or a batch job too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match _numbers(group, names):
                case [quota, period] if quota > 0:
                    cores.append(math.ceil(quota / period))
    return min(cores)


def usable_memory() -> int:
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [n for group in _groups("memory") for name in names for n in _numbers(group, [name])]
    return min([psutil.virtual_memory().total, *limits])


def _groups(controller: str) -> Iterator[Path]:
    """Ours and all above it, in both versions of cgroups. A container may see only the top one."""
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = CGROUPS / (controllers and controller), Path(path.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))


def _numbers(group: Path, names: list[str]) -> list[int]:
    """None, where a file is missing or says "max"."""
    try:
        return [int(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []

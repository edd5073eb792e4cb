"""Keep memory between steps, and give it back after running out."""

import ctypes
import functools
import gc
import platform
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**31 - 1
_LARGEST_HEAP_BLOCK = 32 * 2**20  # glibc's own ceiling


def keep_freed_memory() -> None:
    """By default glibc hands each step's activations back, and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)


def releasing_memory(work: Callable[P, T]) -> Callable[P, T]:
    """Let go of what a failed job held, so that a worker on the same GPU can have it."""

    @functools.wraps(work)
    def released(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the network and activations
            gc.collect()
            raise

    return released

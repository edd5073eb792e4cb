"""Keep memory between steps, and give it back after running out."""

import ctypes
import gc
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**31 - 1
_LARGEST_HEAP_BLOCK = 32 * 2**20  # glibc's own ceiling


def keep_freed_memory() -> None:
    """By default glibc hands each step's activations back, and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)


def release_gpu_cache() -> None:
    """So that a worker which shares the GPU can have the memory."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()

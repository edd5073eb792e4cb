"""Find this machine's GPUs and cores, without torch and without taking any GPU memory."""

import os
from contextlib import suppress

import pynvml


def visible_gpus() -> list[str]:
    """Their names, as CUDA_VISIBLE_DEVICES takes them."""
    count = 0
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        pynvml.nvmlShutdown()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not count:
        return [str(index) for index in range(count)]
    names = [name.strip() for name in chosen.split(",")]
    return [name for name in names if name and not name.startswith("-")]


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

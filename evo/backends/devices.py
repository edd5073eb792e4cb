"""Find this machine's GPUs, without torch and without taking any GPU memory."""

import logging
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Literal, TypeVar

import pynvml

from evaluators.device_errors import Fault, fault_of
from evaluators.errors import InputError

Devices = Literal["cpu"] | Sequence[int] | None
"""The setting: numbers among the visible GPUs, or None for all of them."""
ROCM_DEVICE = Path("/dev/kfd")
TRIAL_SECONDS = 120

T = TypeVar("T")
logger = logging.getLogger("evoladder")


class UnusableGpu(Exception):
    """The evaluator's torch cannot compute on the worker's GPU."""

    def __init__(self, reason: str, nor_any_other: bool) -> None:
        super().__init__(reason, nor_any_other)
        self.reason = reason
        self.nor_any_other = nor_any_other

    def __str__(self) -> str:
        return self.reason


def visible_gpus() -> list[str]:
    """Their names, as CUDA_VISIBLE_DEVICES takes them."""
    with _nvml() as count:
        names = [str(index) for index in range(count)]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not names:
        return names
    visible = []
    for name in map(str.strip, chosen.split(",")):
        if name not in names and not name.startswith(("GPU-", "MIG-")):
            break  # as CUDA does
        visible.append(name)
    return visible


def chosen_gpus(devices: Devices, per_job: int) -> list[str]:
    """Each worker's CUDA_VISIBLE_DEVICES, to be taken in turn. None, for the CPU."""
    if devices == "cpu":
        return []
    names = visible = visible_gpus()
    has = f"this machine shows {len(visible) or 'no'} NVIDIA GPU{'' if len(visible) == 1 else 's'}"
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        has += f" through CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']}"
    if devices is not None:
        if max(devices) >= len(visible):
            raise InputError(f"search.devices names GPU {max(devices)}, from 0, but {has}.")
        names = [visible[number] for number in devices]
    if per_job > max(len(names), 1):
        there = has if devices is None else f"search.devices names {len(names)}"
        raise InputError(f"search.gpus_per_job is {per_job}, but {there}.")
    starts = range(0, len(names) - per_job + 1, per_job)
    return [",".join(names[start : start + per_job]) for start in starts]


def device_of_this_process(devices: Devices) -> str:
    """For jobs that run in the user's own process, whose environment must stay as it is."""
    torch = sys.modules.get("torch")
    if not chosen_gpus(devices, 1) or (torch and not torch.cuda.is_available()):
        return "cpu"
    return f"cuda:{devices[0]}" if devices else "cuda"


def gpu_environment(gpus: str) -> dict[str, str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ or "CUDA_DEVICE_ORDER" in os.environ:
        return {"CUDA_VISIBLE_DEVICES": gpus}
    # The numbers are NVML's, and left to itself CUDA counts from the fastest GPU.
    return {"CUDA_VISIBLE_DEVICES": gpus, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def note_on_unused_devices(gpus: Sequence[str], per_job: int) -> str | None:
    """Of a search that was left to choose them."""
    on_the_cpu = 'is not used: job.device is "cpu". Set search.devices = "cpu" to hide this note.'
    if not gpus and ROCM_DEVICE.exists() and not visible_gpus():
        return f"This machine's AMD GPU (ROCm) {on_the_cpu}"
    if (sys.platform, platform.machine()) == ("darwin", "arm64"):
        return f"This Mac's GPU (MPS) {on_the_cpu}"
    if divided := [gpu for gpu in _divided_gpus() if gpu in gpus]:
        return (
            f"GPU {divided[0]} is divided by MIG, and a worker gets only its first part. To use "
            "all, list the MIG-... names from `nvidia-smi -L` in CUDA_VISIBLE_DEVICES."
        )
    if gpus and (idle := len(visible_gpus()) % per_job):
        return f"With {per_job} GPUs a job, {idle} of this machine's will stay idle."
    return None


def load_as_the_first_worker(load: Callable[[str], T], devices: Devices, per_job: int) -> T:
    """Call `load` with this process's device. It changes the environment, so it is for commands."""
    if not (gpus := chosen_gpus(devices, per_job)):
        os.environ.update({"CUDA_VISIBLE_DEVICES": ""} if devices == "cpu" else {})
        return load("cpu")
    os.environ.update(gpu_environment(gpus[0]))
    try:
        try:
            return load("cuda")
        finally:
            try_gpus_with_torch()
    except UnusableGpu as unusable:
        logger.warning(f"GPU {gpus[0]} cannot be used, as {unusable}.")
        return load("cpu")


def try_gpus_with_torch() -> None:
    """In a worker. NVML also lists GPUs that are broken, or too old or new for this torch.

    An evaluator that has not imported torch may use them in its own way. Raises UnusableGpu.
    """
    torch = sys.modules.get("torch")
    if torch is None or _works_in_a_child(torch):
        return
    try:
        _compute(torch)
    except Exception as error:
        if fault_of(error) == Fault.MEMORY:
            return  # a neighbour holds it for now
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        is_general = torch.version.cuda is None or "NVIDIA driver" in reason
        raise UnusableGpu(f"torch {torch.__version__} says: {reason}", is_general) from None


def _works_in_a_child(torch: ModuleType) -> bool:
    """Once this process has used CUDA, no process that the evaluator forks could."""
    if not (child := os.fork()):
        try:
            signal.alarm(TRIAL_SECONDS)
            _compute(torch)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _compute(torch: ModuleType) -> None:
    for number in range(len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))):
        torch.ones(1, device=f"cuda:{number}").add(1).item()


def _divided_gpus() -> Iterator[str]:
    with _nvml() as count:
        for index in range(count):
            with suppress(pynvml.NVMLError):
                current, _ = pynvml.nvmlDeviceGetMigMode(pynvml.nvmlDeviceGetHandleByIndex(index))
                if current == pynvml.NVML_DEVICE_MIG_ENABLE:
                    yield str(index)


@contextmanager
def _nvml() -> Iterator[int]:
    """Give the number of GPUs, which is 0 without a driver."""
    count = 0
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    try:
        yield count
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()

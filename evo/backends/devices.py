"""The GPUs, cores and memory that this process may use. This module never imports torch."""

import logging
import math
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Literal, TypeVar

import psutil
import pynvml

from evaluators.errors import Fault, InputError, fault_of
from evo.core.errors import MachineFault, with_remedy
from evo.core.messages import Cause

Devices = Literal["cpu"] | Sequence[int] | None
"""The setting is "cpu", numbers among the visible GPUs, or None for all of them."""
ROCM_DEVICE = Path("/dev/kfd")
TRIAL_SECONDS = 120
_BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
"""Our numbers are NVML's, and left to itself CUDA counts from the fastest GPU."""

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

    def as_a_fault(self) -> MachineFault:
        """Return the fault that stops a search which has no other device to turn to."""
        what = f"No GPU can be used: {self.reason}."
        return MachineFault(with_remedy(what, Cause.DEVICE), Cause.DEVICE)


def visible_gpus() -> list[str]:
    """Return the names of the visible GPUs, as CUDA_VISIBLE_DEVICES takes them."""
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
    """Return each worker's CUDA_VISIBLE_DEVICES, to be taken in turn. For the CPU there is none."""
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


def settle_for_the_cpu(unusable: UnusableGpu, devices: Devices) -> None:
    """Say that no GPU is left. If the user named some, raise MachineFault instead."""
    if devices is not None:
        raise unusable.as_a_fault()
    logger.warning(
        f"Jobs run on the CPU, as no GPU can be used: {unusable.reason}. Install a torch "
        'that suits the GPU and its driver, or set search.devices = "cpu".'
    )


def device_of_this_process(devices: Devices) -> str:
    """Choose the device of jobs in the user's own process: the first GPU that works, or the CPU."""
    if devices == "cpu" or not (names := chosen_gpus(devices, 1)):
        return "cpu"
    torch, numbers = sys.modules.get("torch"), devices or range(len(names))
    may_be_reordered = bool(devices) and not _is_order_fixed() and len(visible_gpus()) > 1
    if torch is None:
        os.environ.update(_BY_BUS if may_be_reordered else {})
        return f"cuda:{devices[0]}" if devices else "cuda"
    for number, name in zip(numbers, names, strict=True):
        try:
            with _blaming_the_gpu(torch):
                # CUDA may have counted its GPUs already, so it is too late to set their order.
                number = _torchs_number(torch, number) if may_be_reordered else number
                _compute(torch, [number])
            return f"cuda:{number}" if devices or number else "cuda"
        except UnusableGpu as unusable:
            if unusable.nor_any_other or name == names[-1]:
                settle_for_the_cpu(unusable, devices)
                break
            logger.warning(f"GPU {name} is not used, as {unusable.reason}.")
    return "cpu"


def load_in_this_process(load: Callable[[str], T], devices: Devices) -> T:
    """Call `load` with this process's device, and again if it brings a torch that needs another."""
    is_tried = "torch" in sys.modules
    device = device_of_this_process(devices)
    if is_tried or device == "cpu":
        return load(device)
    try:
        loaded = load(device)
    except Exception:
        if (usable := device_of_this_process(devices)) == device:
            raise
        return load(usable)
    return loaded if (usable := device_of_this_process(devices)) == device else load(usable)


def gpu_environment(gpus: str) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": gpus} | ({} if _is_order_fixed() else _BY_BUS)


def note_on_unused_devices(gpus: Sequence[str], per_job: int) -> str | None:
    """Return a note on the devices that stay idle in a search that was left to choose them."""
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
        if gpus[1:] and not unusable.nor_any_other:  # a search would go on with the others
            logger.warning(f"GPU {gpus[0]} is not used, as {unusable}. This runs on the CPU.")
        else:
            settle_for_the_cpu(unusable, devices)
        return load("cpu")


def try_gpus_with_torch() -> None:
    """Try a worker's GPUs, as NVML also lists those that are broken or do not suit this torch.

    An evaluator that has not imported torch may use them in its own way. Raises UnusableGpu.
    """
    if (torch := sys.modules.get("torch")) is None:
        return
    numbers = range(len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    if not _works_in_a_child(torch, numbers):
        with _blaming_the_gpu(torch):
            _compute(torch, numbers)


@contextmanager
def _blaming_the_gpu(torch: ModuleType) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if fault_of(error) == Fault.MEMORY:
            return  # a neighbour holds it for now
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        is_general = torch.version.cuda is None or "NVIDIA driver" in reason
        raise UnusableGpu(f"torch {torch.__version__} says: {reason}", is_general) from None


def _works_in_a_child(torch: ModuleType, numbers: Sequence[int]) -> bool:
    """Try the GPUs in a child: once this process has used CUDA, none that it forks could."""
    if not (child := os.fork()):
        try:
            signal.alarm(TRIAL_SECONDS)
            _compute(torch, numbers)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _compute(torch: ModuleType, numbers: Sequence[int]) -> None:
    for number in numbers:
        torch.ones(1, device=f"cuda:{number}").add(1).item()


def _is_order_fixed() -> bool:
    return "CUDA_VISIBLE_DEVICES" in os.environ or "CUDA_DEVICE_ORDER" in os.environ


def _torchs_number(torch: ModuleType, number: int) -> int:
    """Return the number under which torch knows the GPU that NVML lists under this one."""
    with _nvml(), suppress(pynvml.NVMLError):
        uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(number))
        for own in range(torch.cuda.device_count()):
            if uuid == f"GPU-{torch.cuda.get_device_properties(own).uuid}":
                return own
    return number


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
    """Yield our cgroup and all above it, in both versions. A container may see only the top one."""
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = CGROUPS / (controllers and controller), Path(path.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))


def _numbers(group: Path, names: list[str]) -> list[int]:
    """Read the numbers in these files. There are none where a file is missing or says "max"."""
    try:
        return [int(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []

"""The errors that name a user's mistake, and the test that tells a device's fault from a model's.

This module does not import torch.
"""

import difflib
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto


class InputError(ValueError):
    """A config, file or argument cannot be used. The message names the cause and the remedy."""


class ContractError(Exception):
    """An evaluator broke the Job contract. It fails that one job."""


class Diverged(ContractError):
    """The search metric is NaN or infinite. It is the candidate's doing, and no mistake of code."""


class InfinitelyBad(Diverged):
    """The search metric is infinite on the bad side, as for genes that do not go together."""


class SetupError(ContractError):
    """The evaluator does not fit the search's settings. It stops the search, and blames no job."""


class Pruned(ContractError):
    """An Optuna objective gave its trial up unasked, as for genes that do not go together."""


class ScriptFailed(ContractError):
    """A command ended badly. The message ends with its last output, which may say why."""


class Killed(ScriptFailed):
    """A signal ended a command. Like a worker's death, it is tried again before it is blamed."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence to append to a message, or nothing where no known name is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


class Fault(Enum):
    MEMORY = auto()
    """The candidate did not fit in memory, which may be because of the jobs beside it."""
    DEVICE = auto()
    """The GPU, its driver or this build of torch is unfit: any candidate would have failed."""
    KERNEL = auto()
    """The candidate is the likely cause, as with a label out of range.

    A failing GPU gives these errors too. Any later call to the GPU from this process may fail.
    """


_CALL = r"(CUDA|HIP) (driver )?error"
# Only torch's own GPU allocator has a class for its error. The rest are told by their words.
_WORDS = {
    Fault.MEMORY: re.compile(
        rf"DefaultCPUAllocator|{_CALL}: out of memory|(CUDA|HIP|MPS backend) out of memory"
        r"|(CU|HIP)[A-Z]+_(STATUS_)?ALLOC_FAILED|CUDNN_STATUS_\w+_ALLOCATION_FAILED|std::bad_alloc"
    ),
    Fault.DEVICE: re.compile(
        rf"{_CALL}: .*(uncorrectable (ECC|NVLink)|busy or unavailable|no CUDA-capable device"
        r"|no kernel image|driver version is insufficient|driver is a stub|unsupported display"
        r"|forward compatibility|system not yet initialized|launch timed out|unknown error)"
        r"|No (CUDA|HIP) GPUs are available|Found no NVIDIA driver|driver on your system is too old"
        r"|CUDA (unknown error|driver initialization failed)|Torch not compiled with CUDA"
        r"|Unexpected error from cudaGetDeviceCount|is not compatible with devices with SM"
    ),
    Fault.KERNEL: re.compile(
        rf"{_CALL}|CUDNN_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)"
    ),
}


def fault_of(error: BaseException | str) -> Fault | None:
    """Return the device's part in an exception or a command's last output, or None if it had none.

    Clean-up after a GPU's error fails too, so the first error of a chain decides.
    """
    if isinstance(error, str):
        return next((fault for fault, words in _WORDS.items() if words.search(error)), None)
    for link in reversed(list(_chain(error))):
        if isinstance(link, MemoryError) or type(link).__name__ == "OutOfMemoryError":
            return Fault.MEMORY
        if fault := fault_of(str(link)):
            return fault
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)

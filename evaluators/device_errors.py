"""Tell the errors of a device from those of a model. This module does not import torch."""

import re

# Only torch's own GPU allocator has a class for it. The rest are RuntimeErrors with these words.
_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator|(CUDA|HIP) (driver )?error: out of memory|MPS backend out of memory"
    r"|(CU|HIP)[A-Z]+_(STATUS_)?ALLOC_FAILED|CUDNN_STATUS_\w+_ALLOCATION_FAILED"
)
_DEVICE = re.compile(
    r"(CUDA|HIP) (driver )?error|CUDNN_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)"
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error)))


def is_device_error(error: BaseException) -> bool:
    """Whether every later call to the GPU may fail too, for as long as the process lives."""
    return isinstance(error, RuntimeError) and bool(_DEVICE.search(str(error)))

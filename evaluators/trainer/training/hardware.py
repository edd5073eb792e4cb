"""Keep a GPU's arithmetic right, and keep a worker's memory between steps."""

import ctypes
import functools
import gc
import platform
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

import torch


@contextmanager
def plain_float32() -> Iterator[None]:
    """Compute without TF32 or bfloat16, however the user's code has asked for them.

    torch has older flags and newer ones, and raises on reading the older while the two disagree,
    as `torch.export` does. So both are set.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operators = (
        cudnn.conv,
        cudnn.rnn,
        backends.cuda.matmul,
        mkldnn.conv,
        mkldnn.rnn,
        mkldnn.matmul,
    )
    newer = [operator.fp32_precision for operator in operators]
    allow_tf32, matmul = True, "highest"
    with suppress(RuntimeError):
        allow_tf32 = cudnn.allow_tf32
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()

    def apply(allow_tf32: bool, matmul: str, newer: list[str]) -> None:
        cudnn.allow_tf32 = allow_tf32
        torch.set_float32_matmul_precision(matmul)
        for operator, precision in zip(operators, newer, strict=True):
            operator.fp32_precision = precision

    apply(False, "highest", ["ieee"] * len(operators))
    try:
        yield
    finally:
        apply(allow_tf32, matmul, newer)


@functools.cache
def trains_channels_last(device: torch.device) -> bool:
    """Whether padded average pooling has the right gradient in that layout.

    On CUDA it is silently wrong up to torch 2.13 (pytorch/pytorch#188344). On Apple's MPS it can
    abort the process (pytorch/pytorch#175190), so there it is not even tried.
    """
    if device.type == "mps":
        return False
    found = _pooling_gradient(device, torch.channels_last)
    return torch.allclose(found, _pooling_gradient(torch.device("cpu"), torch.contiguous_format))


def _pooling_gradient(device: torch.device, layout: torch.memory_format) -> torch.Tensor:
    inputs = torch.arange(32.0).view(1, 2, 4, 4).to(device, memory_format=layout).requires_grad_()
    with torch.enable_grad():
        pooled = torch.nn.functional.avg_pool2d(inputs, 3, stride=1, padding=1)
        return torch.autograd.grad(pooled.square().sum(), inputs)[0].cpu()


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

"""Keep a GPU's arithmetic right."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch


@contextmanager
def plain_float32() -> Iterator[None]:
    """Without TF32 or bfloat16, however the user's code has asked for them.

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

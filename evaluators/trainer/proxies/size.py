"""A model's parameters and FLOPs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from evaluators.trainer.proxies.watching import ACTIVATIONS

Shape = Sequence[int]


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_flops(model: nn.Module, inputs: Tensor) -> int:
    """Count FLOPs for one input as Suite-Zero does, and leave the model in evaluation mode.

    A multiply-add is 1, batch norm 2 an element, an activation 1, average pooling its window.
    """
    counter = FlopCounterMode(display=False, custom_mapping=_RULES)
    # The counter cannot see into the fused attention kernels that these two settings turn off.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), counter:
        model.eval()(inputs[:1])
    return counter.get_total_flops() // 2


# torch counts a multiply-add as two operations, so these rules count double too.
def _activation(shape: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(shape)


def _batch_norm(shape: Shape, *_: Any, **__: Any) -> int:
    return 4 * math.prod(shape)


def _average_pool(shape: Shape, window: Shape, *_: Any, out_shape: Shape, **__: Any) -> int:
    return 2 * window[0] * window[-1] * math.prod(out_shape)


def _global_pool(
    shape: Shape, dims: Shape | None = None, *_: Any, out_shape: Shape, **__: Any
) -> int:
    # Suite-Zero's window is one wider than the map on each axis, at 32 pixels and at 16 alike.
    return 2 * math.prod(shape[dim] + 1 for dim in dims or ()) * math.prod(out_shape)


_aten = torch.ops.aten
_RULES: dict[Any, Any] = {
    **{getattr(_aten, name + suffix): _activation for name in ACTIVATIONS for suffix in ("", "_")},
    _aten.native_batch_norm: _batch_norm,
    _aten._native_batch_norm_legit_no_training: _batch_norm,
    _aten.cudnn_batch_norm: _batch_norm,
    _aten.avg_pool2d: _average_pool,
    _aten.mean: _global_pool,
}

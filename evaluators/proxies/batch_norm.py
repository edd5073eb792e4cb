"""Batch norm with its second derivative in closed form.

torch's own makes dozens of passes over each activation, which was half of grasp's time.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.overrides import TorchFunctionMode


class TwiceDifferentiableNorms(TorchFunctionMode):
    """Reroutes training-mode batch norm. Its scale and shift get no gradient."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.batch_norm and kwargs["training"]:
            return _Norm.apply(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **kwargs)


class _Channels(NamedTuple):
    scale: Tensor
    mean: Tensor
    precision: Tensor
    """One over the standard deviation."""


class _Norm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor | None, shift: Tensor | None, eps: float) -> Any:
        y, mean, precision = torch.native_batch_norm(x, scale, shift, None, None, True, 0.0, eps)
        ctx.save_for_backward(x)
        scale = torch.ones_like(mean) if scale is None else scale.detach()
        ctx.channels = _Channels(scale, mean, precision)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _NormGradient.apply(*gradients, *ctx.saved_tensors, ctx.channels), None, None, None


class _NormGradient(Function):
    """d → Pd, where P is batch norm's Jacobian at x, a symmetric matrix."""

    @staticmethod
    def forward(ctx: Any, d: Tensor, x: Tensor, channels: _Channels) -> Any:
        p_d, ctx.d_dot_z = _project(d, x, channels)
        ctx.save_for_backward(x, p_d)
        ctx.channels = channels
        return p_d

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        # With z the standardised x, and n values a channel:
        # ∂(u·Pd)/∂d = Pu, and ∂(u·Pd)/∂x = −((u·Pd) z + (d·z) Pu + (u·z) Pd) / (σ n).
        (u,), (x, p_d), (_, mean, precision) = gradients, ctx.saved_tensors, ctx.channels
        p_u, u_dot_z = _project(u, x, ctx.channels)
        u_dot_p_d = (u * p_d).movedim(1, -1).flatten(0, -2).sum(0)
        factors = torch.stack([u_dot_p_d * precision, ctx.d_dot_z, u_dot_z])
        factors *= -precision * x.shape[1] / x.numel()
        of_x, of_p_u, of_p_d = factors.view(3, -1, *[1] * (x.dim() - 2))
        for_x = (x - mean.view_as(of_x)).mul_(of_x).addcmul_(p_u, of_p_u).addcmul_(p_d, of_p_d)
        return p_u, for_x, None


def _project(v: Tensor, x: Tensor, channels: _Channels) -> tuple[Tensor, Tensor]:
    """Pv, and v·z for each channel."""
    scale, mean, precision = channels
    p_v, v_dot_z, _ = torch.ops.aten.native_batch_norm_backward(
        v, x, scale, None, None, mean, precision, True, 0.0, [True, True, True]
    )
    return p_v, v_dot_z

"""Convolution, ReLU and batch norm with cheap second derivatives, for grasp.

torch's general ones take over twice as long: they make dozens of passes over each activation of a
batch norm, and copy each activation of a convolution into another order.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

_aten = torch.ops.aten


class CheapSecondDerivatives(TorchFunctionMode):
    """Reroutes the calls that `nn` layers make, and leaves out what the proxies never read.

    Biases and norms' scales get no gradient. Unless the backward pass creates a graph, a
    convolution's weight gets only the part of its gradient that lies along it: grasp needs no
    more, and that part costs a dot product instead of a convolution.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.batch_norm and kwargs["training"]:
            return _Norm.apply(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        if func is nn.functional.relu and not kwargs["inplace"]:
            return _Relu.apply(args[0])
        if func is torch.conv2d and _is_plain_conv(args):
            return _Conv.apply(*args[:3], args[3:])
        return func(*args, **kwargs)


def _is_plain_conv(args: tuple[Any, ...]) -> bool:
    geometry = [type(arg) for arg in args[3:]]
    return geometry == [tuple, tuple, tuple, int] and isinstance(args[1], nn.Parameter)


class _Relu(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        y = x.relu()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        # Detached, as the derivative to it is zero, and torch would fill and add those zeros.
        return _aten.threshold_backward(*gradients, ctx.saved_tensors[0].detach(), 0)


class _Conv(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Any) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return torch.conv2d(x, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (d,), (x, weight) = gradients, ctx.saved_tensors
        if torch.is_grad_enabled():
            return *_ConvGradients.apply(d, x, weight, ctx.geometry), None, None
        for_x, _ = _conv_gradients(d, x, weight, ctx.geometry, to_weight=False)
        return for_x, _along(weight, (x * for_x).sum()), None, None


class _ConvGradients(Function):
    """A convolution is bilinear, so the derivatives of its gradients are more of the same."""

    @staticmethod
    def forward(ctx: Any, d: Tensor, x: Tensor, weight: Tensor, geometry: Any) -> Any:
        ctx.save_for_backward(d, x, weight)
        ctx.geometry = geometry
        return _conv_gradients(d, x, weight, geometry, to_weight=True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (u, v), (d, x, weight), geometry = gradients, ctx.saved_tensors, ctx.geometry
        for_d = torch.conv2d(u, weight, None, *geometry)
        for_weight = _along(weight, (d * for_d).sum())
        for_x, _ = _conv_gradients(d, x, v, geometry, to_weight=False)
        return for_d.add_(torch.conv2d(x, v, None, *geometry)), for_x, for_weight, None


def _conv_gradients(d: Tensor, x: Tensor, weight: Tensor, geometry: Any, to_weight: bool) -> Any:
    stride, padding, dilation, groups = geometry
    wanted = [True, to_weight, False]
    return _aten.convolution_backward(
        d, x, weight, None, stride, padding, dilation, False, [0, 0], groups, wanted
    )[:2]


def _along(weight: Tensor, product: Tensor) -> Tensor:
    """Return the multiple of the weight that has this inner product with it."""
    return weight * (product / weight.square().sum()).nan_to_num()


class _Channels(NamedTuple):
    scale: Tensor
    mean: Tensor
    precision: Tensor
    """The precision is one over the standard deviation."""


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
    """This maps d to Pd, where P is batch norm's Jacobian at x, a symmetric matrix."""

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
    """Return Pv, and v·z for each channel."""
    scale, mean, precision = channels
    p_v, v_dot_z, _ = _aten.native_batch_norm_backward(
        v, x, scale, None, None, mean, precision, True, 0.0, [True, True, True]
    )
    return p_v, v_dot_z

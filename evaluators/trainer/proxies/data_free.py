"""The five proxies that need only the shape of the input."""

import copy
import math

import torch
from torch import Tensor, nn

from evaluators.trainer.networks.outputs import main_output
from evaluators.trainer.proxies.passes import Passes
from evaluators.trainer.proxies.size import count_flops, count_parameters
from evaluators.trainer.proxies.watching import BATCH_NORMS, Watch, weighted_layers

_NORMS = (*BATCH_NORMS, nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm2d)
_GLOBAL_POOLS = ("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d")
_ZEN_STEP = 0.01


def params(passes: Passes) -> float:
    return count_parameters(passes.model) / 1e6


def flops(passes: Passes) -> float:
    return count_flops(passes.model, passes.inputs.clone()) / 1e6


@torch.no_grad()
def l2_norm(passes: Passes) -> float:
    return float(torch.stack([weight.norm() for weight in passes.weights]).sum())


def synflow(passes: Passes) -> float:
    model = copy.deepcopy(passes.model).double().eval()  # the sum overflows float32
    for layer in model.modules():
        if isinstance(layer, _NORMS):
            layer.forward = nn.Identity().forward  # type: ignore[method-assign]
    for parameter in model.parameters():
        parameter.detach().abs_()
    first = passes.inputs[:1]
    ones = torch.ones_like(first, dtype=torch.float64 if first.is_floating_point() else None)
    weights = [layer.weight for layer in weighted_layers(model)]
    gradients = torch.autograd.grad(main_output(model(ones)).sum(), weights, materialize_grads=True)
    flows = [(w.detach() * g).abs().sum() for w, g in zip(weights, gradients, strict=True)]
    flow = float(torch.stack(flows).sum())
    return math.log(flow) if flow else 0.0


@torch.no_grad()
def zen(passes: Passes) -> float:
    model = copy.deepcopy(passes.model).train()
    norms = [layer for layer in model.modules() if isinstance(layer, BATCH_NORMS)]
    for norm in norms:
        norm.reset_parameters()
        norm.momentum = 0.1
    for layer in weighted_layers(model):
        _fill_with_noise(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()
    x, noise = (_fill_with_noise(passes.inputs.clone()) for _ in range(2))
    # Two passes, not one of both batches: batch norm must see each on its own.
    nudged = _features(model, x + _ZEN_STEP * noise)
    sensitivity = (_features(model, x) - nudged).abs().sum() / len(x)
    scales = [n.running_var.mean().log() / 2 for n in norms if n.running_var is not None]
    return float(torch.stack([sensitivity.log(), *scales]).sum())


def _fill_with_noise(tensor: Tensor) -> Tensor:
    """On a channels-last tensor, `normal_` is several times slower and draws other values."""
    return tensor.copy_(torch.randn_like(tensor, memory_format=torch.contiguous_format))


def _features(model: nn.Module, inputs: Tensor) -> Tensor:
    """The map before the last global pooling or, in a model without one, the output."""
    maps: list[Tensor] = []
    with Watch(_GLOBAL_POOLS, maps.append):
        outputs = model(inputs)
    return maps[-1] if maps else main_output(outputs)

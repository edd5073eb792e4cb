"""Score an untrained model with zero-cost proxies.

Each of the 13 is a formula over forward and backward passes that they all share.
"""

import copy
import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from evaluators.errors import InputError, did_you_mean, fault_of
from evaluators.job import finite_numbers
from evaluators.settings import short_name
from evaluators.trainer.networks.outputs import main_output
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.proxies import ALL_PROXIES, DEFAULT_PROXIES
from evaluators.trainer.proxies.second_order import CheapSecondDerivatives
from evaluators.trainer.proxies.size import count_flops, count_parameters
from evaluators.trainer.proxies.watching import (
    ACTIVATIONS,
    BATCH_NORMS,
    Watch,
    WeightedLayer,
    weighted_layers,
)

log = logging.getLogger(__name__)

Loss = Callable[[Any, Any], Tensor]
Extra = Literal["activation_kernel", "jacobian", "layer_outputs", "hessian"]
"""The shared passes record these only if a proxy asks, because they slow the passes."""


class Passes:
    """Each pass runs when first asked for, and records only the `extras` given.

    `model` is a private copy, but all proxies share it: copy it again before changing it.
    """

    def __init__(
        self,
        model: nn.Module,
        inputs: Tensor,
        targets: Tensor | None,
        loss: Loss,
        extras: Collection[Extra],
    ) -> None:
        self.model, self.inputs = model, inputs.detach()
        self._targets, self._loss, self._extras = targets, loss, extras
        self._tracked_inputs = inputs.detach()
        if "jacobian" in extras and inputs.is_floating_point():
            self._tracked_inputs.requires_grad_()
        self._calls: list[tuple[WeightedLayer, Tensor]] = []
        self._agreements: list[Tensor] = []

    @property
    def targets(self) -> Tensor:
        if self._targets is None:
            raise ValueError("it needs targets")
        return self._targets

    @property
    def output_width(self) -> int:
        return int(main_output(self._outputs).shape[-1])

    @cached_property
    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in weighted_layers(self.model)]

    @cached_property
    def activation_kernel(self) -> Tensor:
        """For each pair of samples, this counts the activations' inputs whose signs agree."""
        _ = self._outputs
        if not self._agreements:
            raise ValueError("the model has no ReLU or like activation")
        return torch.stack(self._agreements).cpu().double().sum(0)

    @cached_property
    def jacobian_correlations(self) -> Tensor:
        """This correlates the samples' gradients of the summed outputs to the input."""
        (jacobian,) = _gradients(main_output(self._outputs).sum(), [self._tracked_inputs])
        return torch.corrcoef(jacobian.flatten(1).cpu().double())

    @property
    def gradients(self) -> Sequence[Tensor]:
        """These are the loss's gradients, one for each of `weights`."""
        return self._loss_gradients[: len(self.weights)]

    @property
    def layer_outputs(self) -> list[tuple[WeightedLayer, Tensor, Tensor]]:
        """Each call of a layer gives the layer, its output, and the loss's gradient to that."""
        gradients = self._loss_gradients[len(self.weights) :]
        return [(*call, g) for call, g in zip(self._calls, gradients, strict=True)]

    def hessian_times_gradient(self) -> Sequence[Tensor]:
        square = torch.stack([(g * g.detach()).sum() for g in self.gradients]).sum()
        return _gradients(square, self.weights)

    @cached_property
    def _outputs(self) -> Any:
        self._calls, self._agreements = [], []  # a failed pass may have left some
        with ExitStack() as stack:
            if "activation_kernel" in self._extras:
                stack.enter_context(Watch(ACTIVATIONS, self._count_agreements))
            if "hessian" in self._extras:
                stack.enter_context(CheapSecondDerivatives())
            if "layer_outputs" in self._extras:
                for layer in weighted_layers(self.model):
                    stack.callback(layer.register_forward_hook(self._keep_output).remove)
            return self.model.train()(self._tracked_inputs.clone())

    @cached_property
    def _loss_gradients(self) -> Sequence[Tensor]:
        loss = self._loss(self._outputs, self.targets)
        outputs = [output for _, output in self._calls]
        return _gradients(loss, self.weights + outputs, differentiable="hessian" in self._extras)

    def _keep_output(self, layer: WeightedLayer, _: object, output: Tensor) -> Tensor:
        self._calls.append((layer, output))
        return output.clone()  # the model may go on to edit it in place

    def _count_agreements(self, values: Tensor) -> None:
        if values.dim() > 1 and len(values) == len(self.inputs):
            rows = values.detach().movedim(1, -1).flatten(1)  # no copy, if channels-last
            on = rows.float().sign().relu_()  # a comparison and a cast take twice as long
            both = on @ on.T
            count = both.diagonal()
            self._agreements.append(on.shape[1] - count - count[:, None] + 2 * both)


def _gradients(
    value: Tensor, sources: Sequence[Tensor], differentiable: bool = False
) -> Sequence[Tensor]:
    """Return the value's gradients, with zeros for a source that it does not depend on."""
    return torch.autograd.grad(
        value, sources, retain_graph=True, create_graph=differentiable, materialize_grads=True
    )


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
    nudged = _pooled_features(model, x + _ZEN_STEP * noise)
    sensitivity = (_pooled_features(model, x) - nudged).abs().sum() / len(x)
    scales = [n.running_var.mean().log() / 2 for n in norms if n.running_var is not None]
    return float(torch.stack([sensitivity.log(), *scales]).sum())


def _fill_with_noise(tensor: Tensor) -> Tensor:
    """On a channels-last tensor, `normal_` is several times slower and draws other values."""
    return tensor.copy_(torch.randn_like(tensor, memory_format=torch.contiguous_format))


def _pooled_features(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the map before the last global pooling or, in a model without one, the output."""
    maps: list[Tensor] = []
    with Watch(_GLOBAL_POOLS, maps.append):
        outputs = model(inputs)
    return maps[-1] if maps else main_output(outputs)


_FLOOR = 1e-5
_MANY_CLASSES = 100


def nwot(passes: Passes) -> float:
    return float(torch.linalg.slogdet(passes.activation_kernel).logabsdet)


def jacov(passes: Passes) -> float:
    correlations = passes.jacobian_correlations
    if not correlations.isfinite().all():  # the output does not depend on the input
        return torch.nan
    eigenvalues = torch.linalg.eigvalsh(correlations) + _FLOOR
    return -float((eigenvalues.log() + 1 / eigenvalues).sum())


def epe_nas(passes: Passes) -> float:
    labels = passes.targets.cpu()
    if labels.dim() != 1 or labels.is_floating_point():
        raise ValueError("it needs class indices as targets")
    logs = (passes.jacobian_correlations.abs() + _FLOOR).log()
    members = [labels == label for label in torch.unique(labels)]
    if passes.output_width <= _MANY_CLASSES:
        return _total(logs[rows][:, rows].sum().abs() for rows in members)
    scores = torch.tensor(
        [float(logs[rows][:, rows].sum() / rows.sum()) for rows in members if rows.sum() > 1]
    )
    return float((scores[:, None] - scores).abs().sum() / len(scores))


def grad_norm(passes: Passes) -> float:
    return _total(gradient.norm() for gradient in passes.gradients)


def plain(passes: Passes) -> float:
    return _total(_times_weights(passes, passes.gradients))


def snip(passes: Passes) -> float:
    return _total(product.abs() for product in _times_weights(passes, passes.gradients))


def fisher(passes: Passes) -> float:
    return _total(_channel_information(*call) for call in passes.layer_outputs)


@torch.no_grad()
def _channel_information(layer: WeightedLayer, output: Tensor, gradient: Tensor) -> Tensor:
    """Return each channel's Fisher information, times the number of weights that it has."""
    products = (output * gradient).movedim(-1 if isinstance(layer, nn.Linear) else 1, -1)
    saliences = products.reshape(len(products), -1, products.shape[-1]).sum(1)
    return saliences.square().mean(0) / 2 * layer.weight[0].numel()


def grasp(passes: Passes) -> float:
    return -_total(_times_weights(passes, passes.hessian_times_gradient()))


def _times_weights(passes: Passes, factors: Iterable[Tensor]) -> Iterable[Tensor]:
    return (w.detach() * f.detach() for w, f in zip(passes.weights, factors, strict=True))


def _total(tensors: Iterable[Tensor]) -> float:
    return float(torch.stack([t.detach().sum(dtype=torch.float64) for t in tensors]).sum())


_FORMULAS = {
    formula.__name__: formula
    for formula in (
        params,
        flops,
        l2_norm,
        synflow,
        zen,
        nwot,
        jacov,
        epe_nas,
        grad_norm,
        plain,
        snip,
        fisher,
        grasp,
    )
}
_EXTRAS: dict[str, Extra] = {
    "nwot": "activation_kernel",
    "jacov": "jacobian",
    "epe_nas": "jacobian",
    "fisher": "layer_outputs",
    "grasp": "hessian",
}


def _cross_entropy(outputs: object, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(main_output(outputs), targets)


def zero_cost_scores(
    model: nn.Module,
    inputs: Tensor,
    targets: Tensor | None = None,
    *,
    names: Iterable[str | Callable[..., Any]] = DEFAULT_PROXIES,
    loss: Loss = _cross_entropy,
    seed: int = 0,
) -> dict[str, float]:
    """Return zero-cost proxies of an untrained model by name, computed on one batch.

    A proxy that fails or is not finite on this model is left out, and a failure is logged.
    Running out of memory and a GPU's errors are raised, as they say nothing of the proxy. The
    model, the batch and torch's random state are left as they were.

    Args:
        model: the untrained network.
        inputs: one batch, on the model's device.
        targets: the batch's targets, which six of the proxies need.
        names: any of params, flops, l2_norm, synflow, zen, nwot, jacov, and, given `targets`,
            epe_nas, grad_norm, plain, snip, fisher and grasp. Or functions of your own,
            `proxy(model, inputs, targets)`, that return a number or a dict of numbers. Each gets
            copies, which it may change.
        loss: `loss(model(inputs), targets)`, for the last five. By default cross-entropy.
        seed: seeds any randomness, afresh for each proxy.
    """
    wanted = [names] if isinstance(names, str) else list(names)
    ours = [name for name in wanted if isinstance(name, str)]
    for name in ours:
        if name not in ALL_PROXIES:
            hint = did_you_mean(name, ALL_PROXIES) or f" They are {', '.join(ALL_PROXIES)}."
            raise InputError(f"{name!r} is not a proxy.{hint}")
    extras = {_EXTRAS[name] for name in ours if name in _EXTRAS}
    passes = Passes(copy.deepcopy(model).requires_grad_(), inputs, targets, loss, extras)
    scores: dict[str, float] = {}
    for proxy in wanted:
        name = short_name(proxy) if callable(proxy) else proxy
        try:
            # Seeded afresh, so that no score depends on which others were asked for.
            with seeded(seed, inputs.device), torch.enable_grad():
                if callable(proxy):
                    given = proxy(*copy.deepcopy((model, inputs.detach(), targets)))
                    named = given if isinstance(given, Mapping) else {name: given}
                    scores |= finite_numbers(named, name)
                else:
                    scores[name] = _FORMULAS[name](passes)
        except Exception as error:
            if fault_of(error):
                raise
            log.warning("The proxy %s is missing: %s: %s", name, type(error).__name__, error)
    return {name: score for name, score in scores.items() if math.isfinite(score)}

"""The eight proxies that need a batch of data, each a formula over the shared passes."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from evaluators.trainer.proxies.passes import Passes
from evaluators.trainer.proxies.watching import WeightedLayer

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
    """For each channel, times the number of weights that it has."""
    products = (output * gradient).movedim(-1 if isinstance(layer, nn.Linear) else 1, -1)
    saliences = products.reshape(len(products), -1, products.shape[-1]).sum(1)
    return saliences.square().mean(0) / 2 * layer.weight[0].numel()


def grasp(passes: Passes) -> float:
    return -_total(_times_weights(passes, passes.hessian_times_gradient()))


def _times_weights(passes: Passes, factors: Iterable[Tensor]) -> Iterable[Tensor]:
    return (w.detach() * f.detach() for w, f in zip(passes.weights, factors, strict=True))


def _total(tensors: Iterable[Tensor]) -> float:
    return float(torch.stack([t.detach().sum(dtype=torch.float64) for t in tensors]).sum())

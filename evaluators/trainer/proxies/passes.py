"""What every proxy is given: a model, a batch, and the passes over them that all share."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from evaluators.trainer.networks.outputs import main_output
from evaluators.trainer.proxies import Extra
from evaluators.trainer.proxies.second_order import CheapSecondDerivatives
from evaluators.trainer.proxies.watching import ACTIVATIONS, Watch, WeightedLayer, weighted_layers

Loss = Callable[[Any, Any], Tensor]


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
        """For each pair of samples, at how many activations' inputs their signs agree."""
        _ = self._outputs
        if not self._agreements:
            raise ValueError("the model has no ReLU or like activation")
        return torch.stack(self._agreements).cpu().double().sum(0)

    @cached_property
    def jacobian_correlations(self) -> Tensor:
        """Between samples, of the gradient of the summed outputs to the input."""
        (jacobian,) = _gradients(main_output(self._outputs).sum(), [self._tracked_inputs])
        return torch.corrcoef(jacobian.flatten(1).cpu().double())

    @property
    def gradients(self) -> Sequence[Tensor]:
        """Of the loss, one for each of `weights`."""
        return self._loss_gradients[: len(self.weights)]

    @property
    def layer_outputs(self) -> list[tuple[WeightedLayer, Tensor, Tensor]]:
        """For each call of a layer: the layer, its output, and the loss's gradient to that."""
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
    """Zeros for a source that the value does not depend on."""
    return torch.autograd.grad(
        value, sources, retain_graph=True, create_graph=differentiable, materialize_grads=True
    )

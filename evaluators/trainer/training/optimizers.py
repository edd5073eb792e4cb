"""The optimisers of a recipe. Each has one group of parameters, whose `lr` the loop sets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from evaluators.trainer.training.recipe import Recipe

_MOMENTUM = 0.9
_MATRIX_RATE = 7
"""As a multiple of AdamW's, so that one `lr` suits both."""
_LEAST_INPUTS = 4
"""A layer with fewer reads the image itself, or is depthwise."""
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 3


def optimizer_for(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(parameters, weight_decay=recipe.weight_decay, fused=True)
    if recipe.optimizer == "muon":
        return Muon(parameters, _hidden_weights(model), recipe.weight_decay)
    sgd = torch.optim.SGD(
        parameters, momentum=_MOMENTUM, nesterov=True, weight_decay=recipe.weight_decay, fused=True
    )
    for parameter in parameters:  # the fused step fails if a layer gets its first gradient late
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def load_state(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Load a state that may have been saved in another memory layout.

    torch keeps the saved strides, but a fused step pairs values by their places in memory.
    """
    optimizer.load_state_dict(saved)
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if value.dim():
                state[name] = torch.empty_like(parameter).copy_(value)


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for the hidden weights (Jordan et al., 2024); AdamW for the rest.

    torch's own takes no convolutions, and works in bfloat16, which many CPUs only emulate.
    """

    def __init__(
        self, parameters: Sequence[Tensor], hidden: Sequence[Tensor], weight_decay: float
    ) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})
        self._hidden = set(hidden)
        for parameter in parameters:
            self.state[parameter]["mean"] = torch.zeros_like(parameter)
            if parameter not in self._hidden:
                self.state[parameter]["square"] = torch.zeros_like(parameter)
                self.state[parameter]["steps"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rate, decay, others = group["lr"], group["weight_decay"], []
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            if parameter in self._hidden:
                mean = self.state[parameter]["mean"].lerp_(parameter.grad, 1 - _MOMENTUM)
                change = orthogonalised(parameter.grad.lerp(mean, _MOMENTUM))
                parameter.mul_(1 - _MATRIX_RATE * rate * decay)
                parameter.sub_(change, alpha=_MATRIX_RATE * rate)
            else:
                others.append(parameter)
        means, squares, steps = (
            [self.state[parameter][key] for parameter in others]
            for key in ("mean", "square", "steps")
        )
        gradients = [parameter.grad for parameter in others]
        usual: dict[str, Any] = {"beta1": _MOMENTUM, "beta2": 0.999, "eps": 1e-8}
        usual |= {"fused": True, "amsgrad": False, "maximize": False}
        adamw(others, gradients, means, squares, [], steps, lr=rate, weight_decay=decay, **usual)


def orthogonalised(weights: Tensor) -> Tensor:
    """As a matrix with a row for each output, its singular values are all drawn towards 1."""
    rows = weights.flatten(1)
    is_tall = rows.shape[0] > rows.shape[1]
    wide: Tensor = (rows.T if is_tall else rows) / (rows.norm() + 1e-7)
    first, third, fifth = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), wide, beta=first)
    return (wide.T if is_tall else wide).reshape(weights.shape)


def _hidden_weights(model: nn.Module) -> list[Tensor]:
    kinds = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)
    weights = [layer.weight for layer in model.modules() if isinstance(layer, kinds)]
    return [weight for weight in weights[:-1] if weight.shape[1] >= _LEAST_INPUTS]

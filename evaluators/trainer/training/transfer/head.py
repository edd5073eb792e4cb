"""Solve for a linear head: ridge regression, scaled to the task's loss on left-out predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from evaluators.trainer.networks.pretrained import Head

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_CHOOSING_ROWS = 500
_LEAST_SPREAD = 0.1
"""As a share of its stage's mean, so that a feature which is nearly dead is not blown up."""
_CALIBRATION_STEPS = 40

Loss = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Solution:
    centre: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor
    left_out: Tensor
    """Each sample's outputs, had the head been fitted to the others."""

    @torch.no_grad()
    def write_to(self, head: Head) -> None:
        head.centre.copy_(self.centre)
        head.spread.copy_(self.spread)
        head.linear.weight.copy_(self.weight)
        head.linear.bias.copy_(self.bias)


def solve(stages: Sequence[Tensor], aims: Tensor, weights: Tensor, loss: Loss) -> Solution:
    """`loss` is given a row of outputs for every sample."""
    weights = (weights / weights.mean())[:, None]
    deviations = [stage.std(0) for stage in stages]
    spread = torch.cat([d + _LEAST_SPREAD * d.mean() + 1e-12 for d in deviations])
    inputs = torch.cat(list(stages), 1)
    centre, mean = (weights * inputs).mean(0), (weights * aims).mean(0)
    norm = inputs.shape[1] ** -0.5
    inputs.sub_(centre).mul_(norm / spread)
    some = slice(None, None, -(-len(inputs) // _CHOOSING_ROWS))
    trial = _Ridge(inputs[some], aims[some], weights[some])
    penalty = min(_PENALTIES, key=lambda p: float((weights[some] * trial.solve(p)[1] ** 2).sum()))
    whole = trial if len(inputs) <= _CHOOSING_ROWS else _Ridge(inputs, aims, weights)
    weight, errors = whole.solve(penalty)
    scale, shift = _calibration(aims - errors, loss)
    return Solution(
        centre,
        spread,
        (weight * norm * scale).T,
        mean * scale + shift,
        (aims - errors) * scale + shift,
    )


class _Ridge:
    """Weighted, with a free intercept, and by whichever Gram matrix is the smaller."""

    def __init__(self, inputs: Tensor, aims: Tensor, weights: Tensor) -> None:
        self._root, self._shares = weights.sqrt(), weights / weights.sum()
        self._x, self._y = (self._root * (v - self._shares.T @ v) for v in (inputs, aims))
        self._is_wide = inputs.shape[0] < inputs.shape[1]
        self._gram = self._x @ self._x.T if self._is_wide else self._x.T @ self._x

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """The weights, and each sample's error when it is left out."""
        x, y, gram = self._x, self._y, self._gram.clone()
        gram.diagonal().add_(penalty)
        factor = torch.linalg.cholesky(gram)
        if self._is_wide:
            inverse = torch.cholesky_inverse(factor)
            weight, free = x.T @ (inverse @ y), penalty * inverse.diagonal()
        else:
            weight = torch.cholesky_solve(x.T @ y, factor)
            free = 1 - torch.linalg.solve_triangular(factor, x.T, upper=False).square().sum(0)
        free = (free[:, None] - self._shares).clamp(min=1e-6)
        return weight, (y - x @ weight) / (free * self._root).clamp(min=1e-12)


@torch.enable_grad()
def _calibration(outputs: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    """A scale and a shift for each output. A prior draws them towards those that all share."""
    shared = outputs.new_zeros(2, 1, requires_grad=True)
    own = outputs.new_zeros(2, outputs.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [shared, own], max_iter=_CALIBRATION_STEPS, line_search_fn="strong_wolfe"
    )

    def scale_and_shift() -> tuple[Tensor, Tensor]:
        log_scale, shift = shared + own
        return log_scale.clamp(-8, 8).exp(), shift

    def cost() -> Tensor:
        optimizer.zero_grad()
        scale, shift = scale_and_shift()
        prior = 10 * own[0].square().sum() + own[1].square().sum() + 0.1 * shared.square().sum()
        total = loss(outputs * scale + shift) + prior / len(outputs)
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimizer.step(cost)  # type: ignore[no-untyped-call]
    scale, shift = scale_and_shift()
    return scale.detach(), shift.detach()

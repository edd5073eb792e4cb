"""Predict one number of a sample, or several."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.task import Task
from evaluators.trainer.training.wording import Reading


class Regression(Task):
    """Networks and the loss work in standard scores, so one recipe suits targets of any unit."""

    metric_titles: ClassVar = {
        "rmse": ("RMSE", "{:.4g}"),
        "mae": ("mean absolute error", "{:.4g}"),
        "r2": ("R²", "{:.4f}"),
    }
    headline, direction = "rmse", "minimize"
    reading = Reading(
        "regressor",
        "value",
        "dict(zip(names, outputs.tolist()))",
        " Each is in the units of the data.",
    )
    survives_shifts = False  # a position or a phase may be what is asked for

    @cached_property
    def output_scale(self) -> tuple[Tensor, Tensor]:
        targets = torch.from_numpy(self.train.targets).double()
        deviations = targets.std(0, correction=0)
        return deviations.where(deviations > 0, 1).float(), targets.mean(0).float()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.float()

    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]:
        wanted = targets.cpu().double()
        errors = predictions.cpu().double() - wanted
        squares, spreads = errors.square().mean(0), wanted.var(0, correction=0)
        explained = (1 - squares / spreads).where(spreads > 0, (squares == 0).double())
        return {
            "rmse": float(squares.mean().sqrt()),
            "mae": float(errors.abs().mean()),
            "r2": float(explained.mean()),
        }

    def constant_outputs(self) -> Tensor:
        return self.output_scale[1]

    def dense_targets(self, targets: Tensor) -> Tensor:
        deviations, means = (values.to(targets.device) for values in self.output_scale)
        return (targets - means) / deviations

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs((outputs - targets) / self.output_scale[0].numpy()).sum(1))

    def truth_in_words(self, target: np.ndarray) -> str:
        return ", ".join(f"{value:.4g}" for value in target)

    def answer_in_words(self, outputs: np.ndarray) -> str:
        return self.truth_in_words(outputs)

    def _loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None) -> Tensor:
        """Huber's: the squared error, but for outliers, whose gradients would throw SGD off."""
        if outputs.device not in self._deviations:
            self._deviations[outputs.device] = self.output_scale[0].to(outputs.device)
        errors = (outputs - targets) / self._deviations[outputs.device]
        return torch.nn.functional.huber_loss(errors, torch.zeros_like(errors))

    @cached_property
    def _deviations(self) -> dict[torch.device, Tensor]:
        """On each device, since a copy at every step would make a GPU wait."""
        return {}

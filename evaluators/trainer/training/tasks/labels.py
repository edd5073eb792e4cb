"""Tell which of several labels a sample has."""

from itertools import compress
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.task import Task
from evaluators.trainer.training.wording import Reading


class Labelling(Task):
    metric_titles: ClassVar = {
        "macro_f1": ("macro-F1", "{:.2f}%"),
        "micro_f1": ("micro-F1", "{:.2f}%"),
        "mean_ap": ("mean average precision", "{:.2f}%"),
        "acc": ("all labels right", "{:.2f}%"),
    }
    headline, direction = "macro_f1", "maximize"
    reading = Reading(
        "labeller",
        "logit",
        "[name for name, logit in zip(names, outputs) if logit > 0]",
        " A label applies where it is above 0.",
    )

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.float()

    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]:
        return label_scores(predictions.numpy(force=True), targets.numpy(force=True) > 0)

    def constant_outputs(self) -> Tensor:
        return -torch.tensor(self._rarities()).log().float()

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(targets > 0, -outputs, outputs).clip(min=0).sum(1))

    def truth_in_words(self, target: np.ndarray) -> str:
        return " + ".join(compress(self.output_names, target > 0)) or "no label"

    def answer_in_words(self, outputs: np.ndarray) -> str:
        return self.truth_in_words(outputs)

    def _loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None) -> Tensor:
        smoothing = recipe.label_smoothing if recipe else 0.0
        weights = self.weights(recipe, outputs.device)
        if recipe and weights is not None and recipe.class_weights == "adjusted":
            aims = targets.lerp(1 / (1 + weights), smoothing)
            return nn.functional.binary_cross_entropy_with_logits(outputs - weights.log(), aims)
        return nn.functional.binary_cross_entropy_with_logits(
            outputs,
            targets * (1 - smoothing) + smoothing / 2,
            weight=None if weights is None else 1 + targets * (weights - 1),
        )

    def _rarities(self) -> np.ndarray:
        """Of the samples that have a label, against those that do not."""
        having = self.train.targets.sum(0)
        return np.asarray((len(self.train) - having).clip(min=1) / having.clip(min=1))


def label_scores(logits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """In percent. A label that is neither present nor predicted has no F1, and does not count."""
    predicted = logits > 0
    right, either = (predicted & truth).sum(0), predicted.sum(0) + truth.sum(0)
    precisions = [
        _average_precision(*pair) for pair in zip(logits.T, truth.T, strict=True) if pair[1].any()
    ]
    scores = {
        "macro_f1": np.mean(2 * right[either > 0] / either[either > 0]) if either.any() else 1,
        "micro_f1": 2 * right.sum() / either.sum() if either.any() else 1,
        "mean_ap": np.mean(precisions) if precisions else 0,
        "acc": (predicted == truth).all(1).mean(),
    }
    return {name: 100 * float(score) for name, score in scores.items()}


def _average_precision(logits: np.ndarray, truth: np.ndarray) -> float:
    """Over the samples that have the label, the precision among all that score as high."""
    every, having = np.sort(logits), np.sort(logits[truth])
    hits, claims = (len(scores) - np.searchsorted(scores, having) for scores in (having, every))
    return float(np.mean(hits / claims))

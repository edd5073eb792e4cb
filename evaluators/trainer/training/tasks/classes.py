"""Tell which one class a sample is of."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.task import Task
from evaluators.trainer.training.wording import Reading


class Classification(Task):
    metric_titles: ClassVar = {
        "acc": ("accuracy", "{:.2f}%"),
        "balanced_acc": ("balanced accuracy", "{:.2f}%"),
        "macro_f1": ("macro-F1", "{:.2f}%"),
    }
    headline, direction = "acc", "maximize"
    reading = Reading("classifier", "logit", "names[outputs.argmax()]")

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]:
        return classification_scores(predictions.numpy(force=True), targets.numpy(force=True))

    def constant_outputs(self) -> Tensor:
        return torch.tensor(self._counts() / len(self.train)).log().float()

    def dense_targets(self, targets: Tensor) -> Tensor:
        return nn.functional.one_hot(targets, len(self.output_names)).float()

    def sample_weights(self, targets: Tensor, recipe: Recipe) -> Tensor | None:
        weights = self.weights(recipe, targets.device)
        return None if weights is None else weights[targets]

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.max(1) - outputs[np.arange(len(targets)), targets])

    def truth_in_words(self, target: np.ndarray) -> str:
        return self.output_names[int(target)]

    def answer_in_words(self, outputs: np.ndarray) -> str:
        chance = 1 / np.exp(outputs - outputs.max()).sum()
        return f"{self.output_names[int(outputs.argmax())]} ({chance:.0%})"

    def _loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None) -> Tensor:
        smoothing = recipe.label_smoothing if recipe else 0.0
        if recipe and recipe.class_weights == "adjusted":
            return self._adjusted_loss(outputs, targets, recipe)
        weights = self.sample_weights(targets, recipe) if recipe else None
        if weights is None:
            return nn.functional.cross_entropy(outputs, targets, label_smoothing=smoothing)
        # torch's own `weight` would smooth every label towards the rare classes.
        each = nn.functional.cross_entropy(
            outputs, targets, label_smoothing=smoothing, reduction="none"
        )
        return (each * weights).sum() / weights.sum()

    def _adjusted_loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
        """The loss supplies how common each class is, so the model does not (Menon et al., 2021).

        Labels are smoothed towards those shares. An even floor would far outweigh a rare class's.
        """
        weights = self.weights(recipe, outputs.device)
        assert weights is not None
        shares = 1 / (weights * len(weights))
        aims = self.dense_targets(targets).lerp(shares, recipe.label_smoothing)
        return nn.functional.cross_entropy(outputs + shares.log(), aims)

    def _rarities(self) -> np.ndarray:
        return np.asarray(self._counts().mean() / self._counts())

    def _counts(self) -> np.ndarray:
        return np.bincount(self.train.targets, minlength=len(self.output_names)).clip(min=1)


def classification_scores(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """In percent, as the benchmark tables give them."""
    classes = int(max(predicted.max(), labels.max())) + 1
    right, present, claimed = (
        np.bincount(values, minlength=classes)
        for values in (labels[predicted == labels], labels, predicted)
    )
    either = present + claimed
    return {
        "acc": 100 * int(right.sum()) / len(labels),
        "balanced_acc": 100 * float(np.mean(right[present > 0] / present[present > 0])),
        "macro_f1": 100 * float(np.mean(2 * right[either > 0] / either[either > 0])),
    }

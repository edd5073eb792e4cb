"""The three tasks, which `TASKS` lists by the value of `task` in the config."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import InputError
from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.task import Marks, OutputWording, Task


class Classification(Task):
    """This task tells which one class a sample is of."""

    metric_titles: ClassVar = {
        "acc": ("accuracy", "{:.2f}%"),
        "balanced_acc": ("balanced accuracy", "{:.2f}%"),
        "macro_f1": ("macro-F1", "{:.2f}%"),
    }
    headline, direction = "acc", "maximize"
    constant_title = "the commonest class"
    output_wording = OutputWording("classifier", "logit", "names[outputs.argmax()]")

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

    def marks(self, outputs: np.ndarray, targets: np.ndarray) -> Marks:
        every = np.arange(len(self.output_names))
        return targets[:, None] == every, outputs.argmax(1)[:, None] == every

    @staticmethod
    def columns(names: Sequence[str], probabilities: bool) -> list[str]:
        return ["class", "probability", *[f"probability:{name}" for name in names] * probabilities]

    @staticmethod
    def cells(names: Sequence[str], outputs: np.ndarray, probabilities: bool) -> list[str | float]:
        chances = [round(c, 6) for c in torch.from_numpy(outputs).double().softmax(0).tolist()]
        best = int(outputs.argmax())
        return [names[best], chances[best], *chances * probabilities]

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
    """Score in percent. Every epoch calls this, so it spares workers scikit-learn's slow import."""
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


class Labelling(Task):
    """This task tells which of several labels a sample has."""

    metric_titles: ClassVar = {
        "macro_f1": ("macro-F1", "{:.2f}%"),
        "micro_f1": ("micro-F1", "{:.2f}%"),
        "mean_ap": ("mean average precision", "{:.2f}%"),
        "acc": ("all labels right", "{:.2f}%"),
    }
    headline, direction = "macro_f1", "maximize"
    constant_title = "the commonest labels"
    output_wording = OutputWording(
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

    def marks(self, outputs: np.ndarray, targets: np.ndarray) -> Marks:
        return targets > 0, outputs > 0

    @staticmethod
    def columns(names: Sequence[str], probabilities: bool) -> list[str]:
        return ["labels", *[f"probability:{name}" for name in names] * probabilities]

    @staticmethod
    def cells(names: Sequence[str], outputs: np.ndarray, probabilities: bool) -> list[str | float]:
        chances = [round(c, 6) for c in torch.from_numpy(outputs).double().sigmoid().tolist()]
        return [";".join(compress(names, outputs > 0)), *chances * probabilities]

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
        """Weigh the samples that have a label against those that do not."""
        having = self.train.targets.sum(0)
        return np.asarray((len(self.train) - having).clip(min=1) / having.clip(min=1))


def label_scores(logits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Score in percent. A label that is neither present nor predicted does not count for F1."""
    from sklearn.metrics import average_precision_score  # it is slow to import

    predicted, ranks = logits > 0, np.nan_to_num(logits).astype(float)
    right, either = (predicted & truth).sum(0), predicted.sum(0) + truth.sum(0)
    precisions = [
        average_precision_score(*pair)
        for pair in zip(truth.T, ranks.T, strict=True)
        if pair[0].any()
    ]
    scores = {
        "macro_f1": np.mean(2 * right[either > 0] / either[either > 0]) if either.any() else 1,
        "micro_f1": 2 * right.sum() / either.sum() if either.any() else 1,
        "mean_ap": np.mean(precisions) if precisions else 0,
        "acc": (predicted == truth).all(1).mean(),
    }
    return {name: 100 * float(score) for name, score in scores.items()}


class Regression(Task):
    """This task predicts one number of a sample, or several.

    Networks and the loss work in standard scores, so one recipe suits targets of any unit.
    """

    metric_titles: ClassVar = {
        "rmse": ("RMSE", "{:.4g}"),
        "mae": ("mean absolute error", "{:.4g}"),
        "r2": ("R²", "{:.4f}"),
    }
    headline, direction = "rmse", "minimize"
    constant_title = "the mean"
    output_wording = OutputWording(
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

    @staticmethod
    def columns(names: Sequence[str], probabilities: bool) -> list[str]:
        if probabilities:
            raise InputError("a regression has no probabilities: leave out --probabilities")
        return list(names)

    @staticmethod
    def cells(names: Sequence[str], outputs: np.ndarray, probabilities: bool) -> list[str | float]:
        return [float(str(value)) for value in outputs]  # float32's own digits

    def _loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None) -> Tensor:
        """Return Huber's loss, since the squared error of an outlier would throw SGD off."""
        if outputs.device not in self._deviations:
            self._deviations[outputs.device] = self.output_scale[0].to(outputs.device)
        errors = (outputs - targets) / self._deviations[outputs.device]
        return torch.nn.functional.huber_loss(errors, torch.zeros_like(errors))

    @cached_property
    def _deviations(self) -> dict[torch.device, Tensor]:
        """These are kept on each device, since a copy at every step would make a GPU wait."""
        return {}


TASKS: dict[str, type[Task]] = {
    "classes": Classification,
    "labels": Labelling,
    "regression": Regression,
}

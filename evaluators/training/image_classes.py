"""The task of telling which class an image is of."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.data.description import describe
from evaluators.data.samples import Samples
from evaluators.data.settings import DataSettings
from evaluators.data.splits import load_splits
from evaluators.training.recipe import Recipe
from evaluators.training.task import Task, Wording

_USAGE = """\
{scale}. Resize other images to that size, bilinearly and
without cropping. Normalisation is inside. It gives one logit for each name in `classes.json`.

```python
import json
import torch

model = torch.export.load("model.pt2").module()
with open("classes.json", encoding="utf-8") as file:
    classes = json.load(file)
images = torch.rand(1, {shape})
print(classes[model(images).argmax(1)[0]])
```"""


@dataclass(frozen=True)
class ShiftAndMirror:
    flip: bool
    shift: int
    fill: float = 0

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        offsets = torch.randint(2 * self.shift + 1, (count, 2), generator=generator)
        return offsets, (torch.rand(count, generator=generator) < 0.5) & self.flip

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        """Pad, then crop and mirror every image its own way, in one gather."""
        if not (self.flip or self.shift):
            return inputs
        (offsets, mirrored), (count, height, width, channels) = draws, inputs.shape
        padded = nn.functional.pad(inputs, (0, 0, *[self.shift] * 4), value=self.fill)
        images, ys, xs = (torch.arange(n, device=inputs.device) for n in (count, height, width))
        ys = images[:, None] * padded.shape[1] + ys + offsets[:, :1]
        xs = torch.where(mirrored[:, None], xs.flip(0), xs) + offsets[:, 1:]
        places = ys[:, :, None] * padded.shape[2] + xs[:, None, :]
        return padded.view(-1, channels).index_select(0, places.flatten()).view(inputs.shape)


class ImageClassification(Task):
    metric_names = ("acc", "balanced_acc", "macro_f1")
    headline = "acc"

    def __init__(self, settings: DataSettings, resumed: str = "") -> None:
        self._splits = splits = load_splits(settings, resumed)
        self.train, self.validation = splits.train, splits.validation
        self.output_names = splits.source.classes
        # Pictures that use a narrow band of their 16 bits would be swamped by a black border.
        some = self.train[:: 1 + len(self.train) // 64]
        self._fill = float(some.read().mean(dtype=float)) if splits.source.sixteen_bits else 0

    def load_everything(self) -> Samples:
        return self._splits.load_everything()

    def load_test(self) -> Samples | None:
        return self._splits.load_test()

    def fingerprint(self) -> str:
        return f"images {self._splits.digest}"

    def description(self) -> str:
        return describe(self._splits)

    def augmentation(self, recipe: Recipe) -> ShiftAndMirror:
        side = min(self.train.shape[1:])
        return ShiftAndMirror(
            flip=self._splits.source.mirrors if recipe.flip is None else recipe.flip,
            shift=side // 8 if recipe.shift is None else min(recipe.shift, side),
            fill=self._fill,
        )

    def loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None = None) -> Tensor:
        smoothing = recipe.label_smoothing if recipe else 0.0
        return nn.functional.cross_entropy(outputs, targets, label_smoothing=smoothing)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]:
        return classification_scores(predictions.numpy(force=True), targets.numpy(force=True))

    def wording(self) -> Wording:
        scale = "scaled as the data was"
        if self._splits.source.sixteen_bits:
            scale = "with 16-bit values divided by 65535, and grey repeated as RGB"
        elif self.train.stored.dtype == np.uint8:
            scale = "with bytes divided by 255"
        return Wording(
            title="Image classifier",
            one_input="an image",
            inputs="images",
            outputs="logits",
            metrics={
                "acc": ("accuracy", "{:.2f}%"),
                "balanced_acc": ("balanced accuracy", "{:.2f}%"),
                "macro_f1": ("macro-F1", "{:.2f}%"),
                "loss": ("loss", "{:.4f}"),
            },
            usage=_USAGE.format(
                scale=scale,
                shape=", ".join(map(str, self.train.shape)),
            ),
        )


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

"""What the trainer learns: data, a loss and metrics. The rest of it knows only this class."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from evaluators.errors import InputError, did_you_mean
from evaluators.references import name_of
from evaluators.trainer.data.description import describe
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.splits import load_splits
from evaluators.trainer.training.augmentation import ShiftAndMirror, ShiftAndReverse
from evaluators.trainer.training.batches import Augmentation
from evaluators.trainer.training.distortion import Distorted
from evaluators.trainer.training.own_scores import OwnLoss, OwnMetrics
from evaluators.trainer.training.recipe import Recipe, TrainingSettings
from evaluators.trainer.training.wording import Reading, Wording, wording_of


class Task(ABC):
    metric_titles: ClassVar[Mapping[str, tuple[str, str]]]
    """What `metrics` gives, each with its title and format."""
    headline: ClassVar[str]
    """The first of them, which is reported for the training data too."""
    direction: ClassVar[Literal["maximize", "minimize"]]
    """The headline's."""
    reading: ClassVar[Reading]
    survives_shifts: ClassVar[bool] = True
    """Whether an input that is moved a little is taken to keep its target."""

    def __init__(
        self, settings: TrainingSettings, resumed: str = "", picture_side: int | None = None
    ) -> None:
        """Load and split the data, or raise InputError. The arguments are `load_splits`'s."""
        self.settings = settings
        # Before the data, which may take minutes to load.
        self.own_loss = None if settings.loss is None else OwnLoss(settings.loss)
        self._own_metrics = None if settings.metrics is None else OwnMetrics(settings.metrics)
        self.splits = splits = load_splits(settings, resumed, picture_side)
        self.train, self.validation = splits.train, splits.validation
        self.output_names: Sequence[str] = splits.source.classes
        """A model gives one number for each."""
        self._weights: dict[tuple[str, torch.device], Tensor] = {}
        self.weights(settings, torch.device("cpu"))
        self._try_own_functions()

    @classmethod
    def built_in_names(cls) -> tuple[str, ...]:
        validation = (f"val_{name}" for name in (*cls.metric_titles, "loss"))
        return (*validation, f"train_{cls.headline}", "train_loss")

    def reported_names(self) -> tuple[str, ...]:
        return (*self.built_in_names(), *(f"val_{name}" for name in self._own_names))

    def load_everything(self, but: Samples | None = None) -> Samples:
        """All that may be trained on: the validation set too, and what is outside the subset."""
        return self.splits.load_everything(but)

    def load_test(self) -> Samples | None:
        return self.splits.load_test()

    def fingerprint(self) -> str:
        """Of what is trained and validated on. Run directories keep it, so it must not change."""
        settings = self.settings
        words = [f"{settings.inputs} {self.splits.digest}"]
        words += [f"task {settings.task}"] * (settings.task != "classes")
        words += [f"loss {name_of(settings.loss)}"] if settings.loss else []
        return ", ".join(words)

    def description(self) -> str:
        """What was understood of the data, and what was left out."""
        return describe(self.splits)

    def wording(self) -> Wording:
        metrics = {**self.metric_titles, "loss": ("loss", "{:.4f}")}
        metrics |= {name: (name, "{:.4g}") for name in self._own_names}
        return wording_of(self.splits, self.reading, metrics)

    def augmentation(self, recipe: Recipe) -> Augmentation:
        if self.settings.inputs == "arrays":
            return ShiftAndMirror(flip=False, shift=0)
        side = min(self.train.shape[1:])
        usual = side // 8 if self.survives_shifts else 0
        kind = ShiftAndMirror if self.settings.inputs == "images" else ShiftAndReverse
        moved = kind(
            flip=self.splits.source.mirrors if recipe.flip is None else recipe.flip,
            shift=usual if recipe.shift is None else min(recipe.shift, side),
            fill=self._fill,
        )
        return Distorted(moved, recipe.distortion) if recipe.distortion else moved

    def loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None = None) -> Tensor:
        """The mean over a batch. With a recipe, it is the loss to train on."""
        if self.own_loss:
            return self.own_loss(outputs, targets)
        return self._loss(outputs, targets, recipe)

    def scores(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        """The loss and every metric, of a whole held-out set."""
        scores = {"loss": float(self.loss(outputs, targets))}
        scores |= self.metrics(self.predictions(outputs), targets)
        return scores | (self._own_metrics(outputs, targets) if self._own_metrics else {})

    def weights(self, recipe: Recipe | None, device: torch.device) -> Tensor | None:
        """Of each class or label in the loss, if the recipe has `class_weights`."""
        if recipe is None or not (given := recipe.class_weights):
            return None
        if (key := (repr(given), device)) not in self._weights:
            if isinstance(given, dict):
                weights = self._named_weights(given)
            else:
                weights = self._rarities() ** (1 if isinstance(given, str) else given)
            self._weights[key] = torch.tensor(weights, dtype=torch.float32, device=device)
        return self._weights[key]

    def sample_weights(self, targets: Tensor, recipe: Recipe) -> Tensor | None:
        """What `class_weights` make of each sample, where it has a single class."""
        return None

    @property
    def output_scale(self) -> tuple[Tensor, Tensor] | None:
        """What a network's outputs are multiplied by, and what is then added, if anything."""
        return None

    def dense_targets(self, targets: Tensor) -> Tensor:
        """A row for each, at which a least-squares fit of a network's own outputs would aim."""
        return targets

    @abstractmethod
    def constant_outputs(self) -> Tensor:
        """The best that a model can give without looking at its input."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """All that `metrics` needs of a batch's outputs."""

    @abstractmethod
    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """How far off each sample's answer is; 0 if it is right."""

    @abstractmethod
    def truth_in_words(self, target: np.ndarray) -> str: ...

    @abstractmethod
    def answer_in_words(self, outputs: np.ndarray) -> str:
        """Of one sample."""

    @abstractmethod
    def _loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None) -> Tensor: ...

    def _rarities(self) -> np.ndarray:
        """The weights that would balance the training data."""
        raise InputError(f"a {self.settings.task} has no classes to weigh")

    def _named_weights(self, given: Mapping[str, float]) -> np.ndarray:
        for name in sorted(given.keys() - set(self.output_names)):
            hint = did_you_mean(name, self.output_names)
            raise InputError(f"class_weights: the data has no class {name!r}.{hint}")
        return np.array([given.get(name, 1.0) for name in self.output_names])

    @property
    def _own_names(self) -> Sequence[str]:
        return self._own_metrics.names if self._own_metrics else ()

    def _try_own_functions(self) -> None:
        """On made-up outputs, so that a mistake ends no job and the metrics' names are known."""
        targets, generator = torch.from_numpy(self.validation.targets), torch.Generator()
        noise = torch.rand(len(targets), len(self.output_names), generator=generator.manual_seed(0))
        outputs = self.constant_outputs() + noise * (self.output_scale or (1,))[0]
        if self.own_loss:
            self.own_loss.try_on(outputs, targets)
        if self._own_metrics:
            self._own_metrics.try_on(outputs, targets, taken=(*self.metric_titles, "loss"))

    @cached_property
    def _fill(self) -> float:
        """Pictures that use a narrow band of their 16 bits would be swamped by a black border."""
        if not self.splits.source.sixteen_bits:
            return 0
        return float(self.train[:: 1 + len(self.train) // 64].read().mean(dtype=float))

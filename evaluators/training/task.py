"""What the trainer learns: data, a loss and metrics. The rest of it knows only this class."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from evaluators.data.samples import Samples
from evaluators.data.settings import DataSettings
from evaluators.training.batches import Augmentation
from evaluators.training.recipe import Recipe


@dataclass(frozen=True)
class Wording:
    """How messages and an exported model's card speak of a task."""

    title: str
    one_input: str
    inputs: str
    outputs: str
    metrics: Mapping[str, tuple[str, str]]
    """Each one's title and format, the chief one first."""
    usage: str
    """Markdown on how to prepare inputs and read outputs."""


class Task(ABC):
    metric_names: ClassVar[tuple[str, ...]]
    """What `metrics` gives."""
    headline: ClassVar[str]
    """The one of them that is reported for the training data too."""

    train: Samples
    validation: Samples
    output_names: Sequence[str]
    """A model gives one number for each."""

    @abstractmethod
    def __init__(self, settings: DataSettings, resumed: str = "") -> None:
        """Load and split the data, or raise InputError. `resumed` is as in `Context`."""

    @classmethod
    def reported_names(cls) -> tuple[str, ...]:
        validation = (f"val_{name}" for name in (*cls.metric_names, "loss"))
        return (*validation, f"train_{cls.headline}", "train_loss")

    @abstractmethod
    def load_everything(self) -> Samples:
        """All that may be trained on: the validation set too, and what is outside the subset."""

    @abstractmethod
    def load_test(self) -> Samples | None: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Of what is trained and validated on. Run directories keep it, so it must not change."""

    @abstractmethod
    def description(self) -> str:
        """What was understood of the data, and what was left out."""

    @abstractmethod
    def augmentation(self, recipe: Recipe) -> Augmentation: ...

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None = None) -> Tensor:
        """The mean over a batch. With a recipe, it is the loss to train on."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """All that `metrics` needs of a batch's outputs."""

    @abstractmethod
    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def wording(self) -> Wording: ...

"""What the trainer learns: data, a loss and metrics. The rest of the trainer knows only `Task`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from evaluators.errors import ContractError, InputError, did_you_mean
from evaluators.job import as_number
from evaluators.settings import Function, name_of, resolve, short_name
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.splits import describe, load_splits
from evaluators.trainer.training.augmentation import ShiftAndMirror, ShiftAndReverse
from evaluators.trainer.training.batches import Augmentation
from evaluators.trainer.training.distortion import Distorted
from evaluators.trainer.training.recipe import Recipe, TrainingSettings

Marks = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class OutputWording:
    """These words say how a model's outputs are read."""

    model: str
    output: str
    code: str
    """This code turns one input's `outputs` and their `names` into an answer."""
    remark: str = ""


@dataclass(frozen=True)
class Wording:
    """Messages and the model's card speak of a task in these words."""

    title: str
    one_input: str
    inputs: str
    outputs: str
    metrics: Mapping[str, tuple[str, str]]
    """Each metric has its title and format here, the chief one first."""
    usage: str
    """This Markdown says how to prepare inputs and read outputs."""
    answer: str
    """This code turns one input's `outputs` and their `names` into an answer."""


class Task(ABC):
    """A task holds its data, and knows how to score a model's outputs and how to read them."""

    metric_titles: ClassVar[Mapping[str, tuple[str, str]]]
    """These are the metrics that `metrics` gives, each with its title and format."""
    headline: ClassVar[str]
    """This is the first metric, which is reported for the training data too."""
    direction: ClassVar[Literal["maximize", "minimize"]]
    """The headline metric improves in this direction."""
    output_wording: ClassVar[OutputWording]
    constant_title: ClassVar[str]
    """A report calls the answer of `constant_outputs` this."""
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
        """A model gives one number for each of these names."""
        self._weights: dict[tuple[str, torch.device], Tensor] = {}
        self.weights(settings, torch.device("cpu"))
        self._try_own_functions()

    @classmethod
    def built_in_names(cls) -> tuple[str, ...]:
        validation = (f"val_{name}" for name in (*cls.metric_titles, "loss"))
        return (*validation, f"train_{cls.headline}", "train_loss")

    @property
    def is_single_class(self) -> bool:
        """Whether each sample has exactly one class."""
        return self.splits.source.targets.is_single_class

    @property
    def has_classes(self) -> bool:
        """Whether each output stands for a class or a label, and not for an amount."""
        return self.splits.source.targets.has_classes

    def reported_names(self) -> tuple[str, ...]:
        return (*self.built_in_names(), *(f"val_{name}" for name in self._own_names))

    def load_everything(self, but: Samples | None = None) -> Samples:
        """Load all that may be trained on, with the validation set and beyond the subset."""
        return self.splits.load_everything(but)

    def load_test(self) -> Samples | None:
        return self.splits.load_test()

    def fingerprint(self) -> str:
        """Identify what is trained and validated on. Runs store this, so it must not change."""
        settings = self.settings
        words = [f"{settings.inputs} {self.splits.digest}"]
        words += [f"task {settings.task}"] * (not self.is_single_class)
        words += [f"loss {name_of(settings.loss)}"] if settings.loss else []
        return ", ".join(words)

    def description(self) -> str:
        """Say how the data was read, and what was left out."""
        return describe(self.splits)

    def wording(self) -> Wording:
        metrics = {**self.metric_titles, "loss": ("loss", "{:.4f}")}
        metrics |= {name: (name, "{:.4g}") for name in self._own_names}
        preprocessing, words = self.splits.preprocessing, self.output_wording
        noun = preprocessing.kind.noun
        return Wording(
            title=f"{noun.capitalize()} {words.model}",
            one_input=f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}",
            inputs=f"{noun}s",
            outputs=f"{words.output}s",
            metrics=metrics,
            usage=f"{preprocessing.in_words()} Normalisation is inside.\n"
            f"It gives one {words.output} for each name in `classes.json`.{words.remark}",
            answer=words.code,
        )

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
        """Return the mean loss over a batch. With a recipe, it is the loss to train on."""
        if self.own_loss:
            return self.own_loss(outputs, targets)
        return self._loss(outputs, targets, recipe)

    def scores(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        """Return the loss and every metric of a whole held-out set."""
        scores = {"loss": float(self.loss(outputs, targets))}
        scores |= self.metrics(self.predictions(outputs), targets)
        return scores | (self._own_metrics(outputs, targets) if self._own_metrics else {})

    def weights(self, recipe: Recipe | None, device: torch.device) -> Tensor | None:
        """Return each class's or label's weight in the loss, if the recipe has `class_weights`."""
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
        """Return each sample's weight under `class_weights`, if it has a single class."""
        return None

    @property
    def output_scale(self) -> tuple[Tensor, Tensor] | None:
        """A network's outputs are multiplied by the first of these, and the second is added."""
        return None

    def dense_targets(self, targets: Tensor) -> Tensor:
        """Return a row for each sample, at which a least-squares fit of the outputs would aim."""
        return targets

    @abstractmethod
    def constant_outputs(self) -> Tensor:
        """Return the best outputs that a model can give without looking at its input."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """Reduce a batch's outputs to what `metrics` needs."""

    @abstractmethod
    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Measure how far off each sample's answer is. A right answer gets 0."""

    def marks(self, outputs: np.ndarray, targets: np.ndarray) -> Marks | None:
        """Mark the classes that each sample has, and those that it gets. A regression has none."""
        return None

    def truth_in_words(self, target: np.ndarray) -> str:
        return self.splits.source.targets.in_words(target)

    def answer_in_words(self, outputs: np.ndarray) -> str:
        """Spell out what a model says of one sample."""
        return self.truth_in_words(outputs)

    @staticmethod
    @abstractmethod
    def columns(names: Sequence[str], probabilities: bool) -> list[str]:
        """Return the headers that `evoladder predict` prints for outputs of those names."""

    @staticmethod
    @abstractmethod
    def cells(names: Sequence[str], outputs: np.ndarray, probabilities: bool) -> list[str | float]:
        """Return what `evoladder predict` prints under `columns` for one input's outputs."""

    @abstractmethod
    def _loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe | None) -> Tensor: ...

    def _rarities(self) -> np.ndarray:
        """Return the weights that would balance the training data."""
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
        """Try the user's loss and metrics on made-up outputs, so that a mistake ends no job."""
        targets, generator = torch.from_numpy(self.validation.targets), torch.Generator()
        noise = torch.rand(len(targets), len(self.output_names), generator=generator.manual_seed(0))
        outputs = self.constant_outputs() + noise * (self.output_scale or (1,))[0]
        if self.own_loss:
            self.own_loss.try_on(outputs, targets)
        if self._own_metrics:
            self._own_metrics.try_on(outputs, targets, taken=(*self.metric_titles, "loss"))

    @cached_property
    def _fill(self) -> float:
        """Choose a border's value. Black would swamp pictures in a narrow band of their 16 bits."""
        if self.splits.preprocessing.values != "16 bits":
            return 0
        return float(self.train[:: 1 + len(self.train) // 64].read().mean(dtype=float))


class OwnLoss:
    def __init__(self, reference: str | Function) -> None:
        self._name, self._function = short_name(reference), resolve(reference)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if hasattr(self._function, "to"):  # a module, which may hold weights
            self._function.to(outputs.device)
        loss = self._function(outputs, targets)
        if not isinstance(loss, Tensor):
            raise ContractError(f"a loss must return a tensor, not {loss!r:.80}")
        return loss.mean()

    def try_on(self, outputs: Tensor, targets: Tensor) -> None:
        with _trying(f"loss: {self._name}", outputs, targets):
            if not self(outputs.clone().requires_grad_(), targets.clone()).requires_grad:
                raise ContractError("it has no gradient: compute it with torch, from the outputs")


class OwnMetrics:
    """This calls the user's metrics. A bare number takes the function's name."""

    def __init__(self, reference: str | Function) -> None:
        self._name, self._function = short_name(reference), resolve(reference)
        self.names: Sequence[str] = ()

    def __call__(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        given = self._function(outputs.to("cpu", copy=True), targets.to("cpu", copy=True))
        named = given if isinstance(given, Mapping) else {self._name: given}
        return {str(k).removeprefix("val_"): as_number(k, value) for k, value in named.items()}

    def try_on(self, outputs: Tensor, targets: Tensor, taken: Collection[str]) -> None:
        with _trying(f"metrics: {self._name}", outputs, targets):
            self.names = list(self(outputs, targets))
        for name in self.names:
            if name in taken:
                raise InputError(f"metrics: the trainer has a {name!r} of its own. Rename yours.")


@contextmanager
def _trying(who: str, outputs: Tensor, targets: Tensor) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{who} fails on outputs of shape {tuple(outputs.shape)} and {targets.dtype} targets "
            f"of shape {tuple(targets.shape)}: {cause}"
        ) from error

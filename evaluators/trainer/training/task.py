"""What the trainer learns: data, a loss and metrics. `TASKS` lists the three kinds by name."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import ContractError, InputError, did_you_mean
from evaluators.job import as_number
from evaluators.settings import Function, name_of, resolve, short_name
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.splits import describe, load_splits
from evaluators.trainer.training.augmentation import Distorted, ShiftAndMirror, ShiftAndReverse
from evaluators.trainer.training.batches import Augmentation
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

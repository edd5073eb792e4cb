"""Turn the data that `fit` takes into batches, prepared as the model expects them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.data.errors import TooFewSamples
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.splits import Splits, describe, load_splits
from evaluators.trainer.export.prediction import Predictor
from evaluators.trainer.networks.outputs import main_output
from evaluators.trainer.training.batches import for_torch
from evaluators.trainer.training.recipe import TrainingSettings
from evo.fit.data import recognise

Scaling = tuple[Sequence[float], Sequence[float]]
"""A model gets `(inputs - mean) / std`, where bytes have been divided by 255."""

_AS_THEY_ARE: Scaling = ([0.0], [1.0])
_USUAL: dict[str, Scaling] = {
    "from 0 to 1": _AS_THEY_ARE,
    "as for ImageNet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "from -1 to 1": ([0.5], [0.5]),
    "from 0 to 255": ([0.0], [1 / 255]),
}
_BATCH_SIZE, _TRIED, _USUAL_SIDE = 64, 128, 224
_SHARES = {"test": 0.15, "validation": 0.1}


@dataclass(frozen=True)
class Expectations:
    """This is what a model is known to expect of files."""

    keys: Mapping[str, Any] = field(default_factory=dict)
    """These are settings of the data."""
    scaling: Scaling | None = None
    names: Sequence[str] = ()
    """These name its outputs."""

    @property
    def size(self) -> object:
        return self.keys.get("image_size")

    @classmethod
    def of_fit(cls, predictor: Predictor) -> Self:
        steps = predictor.preprocessing
        keys: dict[str, Any] = {"task": predictor.record.task, "inputs": steps.inputs}
        keys |= {"image_size": steps.size} if steps.inputs == "images" else {}
        keys |= {"length": steps.length} if steps.length else {}
        return cls(keys, _AS_THEY_ARE, predictor.names)

    @classmethod
    def of_module(cls, model: nn.Module, processor: Mapping[str, Any] | None = None) -> Self:
        """`processor` is the content of a Hugging Face folder's preprocessor_config.json."""
        labels = getattr(getattr(model, "config", None), "id2label", None) or {}
        names = [labels[at] for at in sorted(labels) if labels[at] != f"LABEL_{at}"]
        if not processor:
            return cls(names=names)
        size = (processor.get("do_center_crop") and processor.get("crop_size")) or processor.get(
            "size"
        )
        if isinstance(size, Mapping):
            size = (
                (size["height"], size["width"]) if "height" in size else size.get("shortest_edge")
            )
        is_normalised = processor.get("do_normalize", True) and "image_mean" in processor
        scaling = (processor["image_mean"], processor["image_std"]) if is_normalised else None
        return cls({"image_size": size} if size else {}, scaling, names)


@dataclass(frozen=True)
class _Batches:
    samples: Samples
    scaling: Scaling

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = np.random.default_rng(0).permutation(len(self.samples))
        for start in range(0, len(order), _BATCH_SIZE):
            some = self.samples[np.sort(order[start : start + _BATCH_SIZE])]
            inputs = for_torch(torch.from_numpy(some.read())).contiguous()
            if self.scaling != _AS_THEY_ARE:
                mean, std = (torch.tensor(values).view(-1, 1, 1) for values in self.scaling)
                inputs = (inputs - mean) / std
            yield inputs, torch.from_numpy(some.targets)


def batches_of_files(
    data: object,
    given: Mapping[str, Any],
    model: nn.Module,
    expects: Expectations,
    say: Callable[[str], None],
) -> tuple[dict[str, Any], bool]:
    """Return each part's batches, as `fit` splits them, and whether the data has a test set."""
    keys = {**expects.keys, **given, "data": data}
    keys, source = (keys, None) if keys.get("inputs") == "arrays" else recognise(keys, say)
    has_test = bool(source and (source.test_share or (source.test and source.test())))
    shares: dict[str, Any] = {"test": _SHARES["test"]} if source and not has_test else {}
    shares |= {"validation": _SHARES["validation"]} if source and not source.validation else {}
    try:
        splits = load_splits(TrainingSettings(**shares | keys), picture_side=_USUAL_SIDE)
    except TooFewSamples:
        splits = load_splits(TrainingSettings(**keys), picture_side=_USUAL_SIDE)
    say(describe(splits))
    found = {"train": splits.train, "validation": splits.validation, "test": splits.load_test()}
    parts = {name: _renumbered(own, splits, expects.names) for name, own in found.items() if own}
    scaling = expects.scaling or _scaling(model, parts["train"], say)
    batches = {name: _Batches(samples, scaling) for name, samples in parts.items()}
    return batches, has_test and splits.held_test is None


def _renumbered(samples: Samples, splits: Splits, names: Sequence[str]) -> Samples:
    """Put the classes in the order of the model's outputs, if those have names."""
    classes = list(splits.source.classes)
    if not names or classes == list(names):
        return samples
    if wrong := [name for name in classes if name not in names]:
        hint = did_you_mean(wrong[0], names)
        raise InputError(f"the data has the class {wrong[0]!r}, which the model lacks.{hint}")
    places = np.array([names.index(name) for name in classes])
    if splits.source.targets.is_single_class:
        return replace(samples, targets=places[samples.targets])
    targets = np.zeros((len(samples), len(names)), samples.targets.dtype)
    targets[:, places] = samples.targets
    return replace(samples, targets=targets)


@torch.no_grad()
def _scaling(model: nn.Module, samples: Samples, say: Callable[[str], None]) -> Scaling:
    """Find how the model's pictures were scaled, by which way it predicts their labels best."""
    if samples.stored.dtype != np.uint8:
        return _AS_THEY_ARE
    some = samples[np.random.default_rng(0).permutation(len(samples))[:_TRIED]]
    pixels = for_torch(torch.from_numpy(some.read())).transpose(0, 1).flatten(1)
    ways = {name: way for name, way in _USUAL.items() if len(way[0]) in (1, len(pixels))}
    ways["by their own mean and deviation"] = pixels.mean(1).tolist(), pixels.std(1).tolist()
    remedy = (
        "Give batches as the model takes them: a DataLoader, or data.py:function that returns one."
    )
    losses, hits = {}, {}
    for name, way in ways.items():
        try:
            pairs = [(main_output(model(inputs)), labels) for inputs, labels in _Batches(some, way)]
            outputs, labels = map(torch.cat, zip(*pairs, strict=True))
            losses[name] = float(nn.functional.cross_entropy(outputs, labels))
        except Exception as error:
            raise InputError(
                f"the model cannot classify pictures of shape {some.shape}: {error!s:.200}\n"
                f"If it takes another size, give that as `image_size`. Or: {remedy}"
            ) from error
        hits[name] = float((outputs.argmax(1) == labels).float().mean())
    best = min(losses, key=losses.__getitem__)
    if hits[best] < np.bincount(some.targets).max() / len(some) + 0.1:
        raise InputError(
            f"however its pictures are scaled, the model is right on {max(hits.values()):.0%} at "
            f"most. It may number the classes otherwise than in alphabetical order. {remedy}"
        )
    say(f"The model gets its pictures scaled {best}, with which it is right on {hits[best]:.0%}.")
    return ways[best]

"""Choose how to read the data: its kind, the images' size, and how much of it to search on."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from evaluators.errors import InputError
from evaluators.trainer.data import pictures
from evaluators.trainer.data.doubts import SIGNAL_LIKE
from evaluators.trainer.data.errors import OtherKind
from evaluators.trainer.data.images import Examples, Source
from evaluators.trainer.data.preprocessing import Decoded
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.splits import open_source
from evaluators.trainer.training.recipe import TrainingSettings
from evaluators.trainer.training.task import Task

_GPU_IN_CORES = 20
_SAMPLES_A_CORE_SECOND = 40
_LEAST_SUBSET = 500
_SPARED = 1.25
"""Data that is only this much too large is taken whole."""
_READING_SHARE = 0.15
"""Of the time, at most, to decode files."""
_MOST_VALIDATED = 1500
_OWN_VALIDATED = (300, 5000)
"""Bounds on how much of the data's own validation set is taken."""
_TEST_SHARE, _MOST_TESTED = 0.15, 1000
"""Of data that has no test set, for the verdict and the card."""
_TEST_SHARE_OF_VALIDATION = 0.5
"""A validation set of the data's own gives the test set, as it may be unlike the training set."""
_MOST_BYTES = 6e8
_TIMED_FILES = 12
_NO_TIME = 1e-9
_FEW_CLASSES, _MOST_SENSORS = 20, 16


def core_seconds(seconds: float, device: str) -> float:
    """Roughly, for what must be sized before anything can be timed. Cores add less than alike."""
    return seconds * (math.sqrt(2 * torch.get_num_threads()) if device == "cpu" else _GPU_IN_CORES)


def recognise(keys: dict[str, Any], say: Callable[[str], None]) -> tuple[dict[str, Any], Source]:
    """The keys, with the `task`, `inputs` and `labels` that the data asks for; and the data."""
    while True:
        if keys.get("inputs") == "arrays":
            raise InputError(
                "fit has networks for images and signals. Other arrays need a model of your own, "
                'in a config with inputs = "arrays" and model = "model.py:build".'
            )
        try:
            source = open_source(TrainingSettings(**keys))
            called_for = {k: v for k, v in _likelier(source).items() if k not in keys}
            if not called_for:
                return keys, source
        except OtherKind as other:
            if not other.settings or other.settings.keys() & keys.keys():
                raise
            called_for = other.settings
        keys = keys | called_for
        say(f"The data calls for {', '.join(f'--{k} {v}' for k, v in called_for.items())}.")


def _likelier(source: Source) -> dict[str, str]:
    """Where the defaults can read the data, but nothing could be learnt that way."""
    found, examples, first = {}, source.train, _first(source.train)
    are_numbers = all(name.removeprefix("-").isdecimal() for name in source.classes)
    if are_numbers and len(source.classes) > max(len(examples.labels) / 2, _FEW_CLASSES):
        found["task"] = "regression"
    if examples.files:  # which have been resized
        is_array = examples.files[0].suffix.lower() == ".npy" and not isinstance(first, str)
        shape = np.load(examples.files[0], mmap_mode="r").shape if is_array else ()
    else:
        shape = np.shape(first)
    sides = shape[:2] if shape[2:] == (1,) else shape
    if len(sides) == 2 and min(sides) <= min(_MOST_SENSORS, max(sides) / SIGNAL_LIKE):
        found["inputs"] = "signals"
    return found


def sizes(
    keys: dict[str, Any], source: Source, longest_side: int, seconds: float, device: str
) -> dict[str, Any]:
    """How much to train, validate and test on, and `image_size`, where the defaults do not suit."""
    found: dict[str, Any] = {}
    examples = source.train
    most = min(
        _SAMPLES_A_CORE_SECOND * core_seconds(seconds, device),
        _READING_SHARE * seconds / _reading_pace(examples),
    )
    count, lacks_test = (
        len(examples.labels),
        not (source.test_share or (source.test and source.test())),
    )
    if count > _SPARED * (subset := keys.get("subset") or max(int(round(most, -2)), _LEAST_SUBSET)):
        found["subset"] = count = subset
    if source.validation is None:
        test = float(f"{min(_TEST_SHARE, _MOST_TESTED / count):.2g}")
        if (share := _MOST_VALIDATED / count) < TrainingSettings.model_fields["validation"].default:
            found["validation"] = float(f"{share:.2g}")
    else:
        test = _TEST_SHARE_OF_VALIDATION
        enough = int(np.clip(most / 4, *_OWN_VALIDATED) / (1 - test * lacks_test))
        if len(source.validation.labels) > max(enough, round(enough, -2)):
            found["validation_subset"] = round(enough, -2)
    found |= {"test": test} if lacks_test else {}
    if keys.get("inputs", "images") == "images" and (usual := _usual_size(examples)):
        room = math.sqrt(_MOST_BYTES / (3 * count * math.prod(usual)))
        scale = min(longest_side / math.sqrt(math.prod(usual)), room, 1)
        if examples.files or scale < 1:
            found["image_size"] = [min(max(round(side * scale), 1), 2048) for side in usual]
    return found


def everything(task: Task, seconds: float, but: Samples) -> Samples:
    """All but that part of the validation set, or what can be read in a share of that time."""
    source, train, validation = task.splits.source, task.train, task.validation
    count = len(source.train.labels) + (len(source.validation.labels) if source.validation else 0)
    is_loaded = source.validation is None and not task.settings.subset
    if not is_loaded and count * _reading_pace(source.train) <= _READING_SHARE * seconds:
        return task.splits.load_everything(but)
    if source.validation is not None:
        return train
    validation = validation[~np.isin(validation.rows, but.rows)]
    rows, targets = ([getattr(p, key) for p in (train, validation)] for key in ("rows", "targets"))
    return Samples(train.stored, np.concatenate(rows), np.concatenate(targets))


def _usual_size(examples: Examples) -> tuple[int, ...] | None:
    if examples.files:
        return pictures.median_size(examples.files)
    return None if isinstance(first := _first(examples), str) else first.shape[:2]


def _first(examples: Examples) -> Decoded:
    (first,) = examples.read(np.zeros(1, int))
    return first


def _reading_pace(examples: Examples) -> float:
    """The seconds that a sample takes. Beside files, arrays take none."""
    if not examples.files:
        return _NO_TIME
    rows = np.unique(np.linspace(0, len(examples.labels) - 1, _TIMED_FILES).astype(int))
    paces = []
    for _ in range(2):  # the first time also loads the decoders
        began = time.perf_counter()
        list(examples.read(rows))
        paces.append((time.perf_counter() - began) / len(rows))
    return max(min(paces), _NO_TIME)

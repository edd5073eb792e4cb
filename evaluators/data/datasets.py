"""The user's function that returns a torch `Dataset`, or a dict of them."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image

from evaluators.data.arrays import array_examples, as_pixels
from evaluators.data.images import PARTS, Examples, Size, Source, as_rgb, stacked
from evaluators.data.labels import Classes
from evaluators.errors import InputError
from evaluators.networks.seeding import seeded
from evaluators.references import Function


def dataset_source(function: Function, name: str, size: Size | None) -> Source:
    """Each item is an (image, label) pair, and is read once."""
    with _users_code(name):
        returned = function()
    given = returned if isinstance(returned, Mapping) else {"train": returned}
    parts = {PARTS.get(key): dataset for key, dataset in given.items()}
    if "train" not in parts or None in parts:
        raise InputError(f"{name} returned the keys {list(given)}: use train, and val or test")

    def read(key: str) -> tuple[np.ndarray, np.ndarray]:
        with _users_code(f"{name} ({key})"):
            return _read(parts[key], f"{name} ({key})", size)

    def examples(key: str, pixels: np.ndarray, labels: np.ndarray) -> Examples:
        return array_examples(pixels, classes.indices(labels, f"{name} ({key})"))

    pixels, labels = read("train")
    classes = Classes(labels, f"{name} (train)", _class_names(parts["train"]))
    validation = examples("val", *read("val")) if "val" in parts else None
    test = (lambda: examples("test", *read("test"))) if "test" in parts else None
    return Source(classes.names, examples("train", pixels, labels), validation, test)


@contextmanager
def _users_code(name: str) -> Iterator[None]:
    """Seeded, so that every worker gets the same `random_split` and random transforms."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with seeded(0):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _read(dataset: Any, where: str, size: Size | None) -> tuple[np.ndarray, np.ndarray]:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(
            f"{where} must be a Dataset with a length and an index, not {type(dataset).__name__}"
        )
    labels = []

    def images() -> Iterator[np.ndarray]:
        for row in range(len(dataset)):
            item = dataset[row]
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise InputError(
                    f"{where} must be a Dataset of (image, label) pairs, "
                    f"but its item {row} is a {type(item).__name__}"
                )
            labels.append(_as_array(item[1]))
            yield as_pixels(_as_array(item[0])[None], f"{where}, item {row},")[0]

    return stacked(images(), len(dataset), size), np.array(labels)


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, Image.Image):
        return as_rgb(value)
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def _class_names(dataset: Any) -> Any:
    """torchvision's `classes`, seen through any `Subset`, unless the labels are transformed."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    return None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)

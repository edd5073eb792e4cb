"""What a torch `Dataset` says beside its items: their classes' names, groups and origins."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from evaluators.errors import InputError
from evaluators.trainer.data.errors import accepting
from evaluators.trainer.data.images import copy_key, some_of
from evaluators.trainer.data.labels import IGNORED, UnknownClass, flat, loosely
from evaluators.trainer.data.settings import DataSettings

_CELLS = (str, int, np.generic)


def leaves(dataset: Any, rows: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """The data sets inside any `Subset` and `ConcatDataset`.

    Each comes with a mask of those `rows` that are its own, and with their indices in it.
    """
    if isinstance(dataset, Subset):
        yield from leaves(dataset.dataset, np.asarray(dataset.indices)[rows] % len(dataset.dataset))  # type: ignore[arg-type]
    elif isinstance(dataset, ConcatDataset):
        ends = dataset.cumulative_sizes
        for inner, start, end in zip(dataset.datasets, [0, *ends], ends, strict=False):
            inside = (start <= rows) & (rows < end)
            for leaf, among, indices in leaves(inner, rows[inside] - start):
                mask = inside.copy()
                mask[inside] = among
                yield leaf, mask, indices
    else:
        yield dataset, np.ones(len(rows), bool), rows


def origins_of(dataset: Any, rows: np.ndarray) -> list[object]:
    """What each item is made from. A random transform makes copies look different."""
    origins = np.empty(len(rows), object)
    for leaf, mask, indices in leaves(dataset, rows):
        for row, index in zip(np.flatnonzero(mask), indices.tolist(), strict=True):
            origins[row] = _origin(leaf, index)
    return list(origins)


def _origin(leaf: Any, index: int) -> object:
    """Only torchvision's own data sets are known to make an item from one file or row."""
    if getattr(leaf, "transform", None) and type(leaf).__module__.startswith("torchvision"):
        if hasattr(leaf, "samples"):
            return copy_key(Path(leaf.samples[index][0]).read_bytes())
        if getattr(getattr(leaf, "data", None), "shape", ())[:1] == (len(leaf),):
            return copy_key(np.asarray(leaf.data[index]))
    return id(leaf), index


def groups_of(dataset: Any, name: str, rows: np.ndarray, where: str) -> np.ndarray:
    """The group of each of those items, from an attribute or from a data frame's column."""
    groups = np.empty(len(rows), object)
    for leaf, mask, indices in leaves(dataset, rows):
        own = np.asarray(
            getattr(leaf, name) if hasattr(leaf, name) else _frame_columns(leaf).get(name)
        )
        if own.shape != (len(leaf),):
            raise InputError(
                f"`groups`: {where} needs an attribute {name!r}, with one for each item"
            )
        groups[mask] = own[indices].astype(str)
    return groups.astype(str)


def columns_of(dataset: Any, rows: np.ndarray, where: str) -> dict[str, np.ndarray]:
    """All that `groups` could name, with its value for each of those items."""
    leaf, *_ = next(leaves(dataset, rows[:0]))
    found = {}
    for name, values in (_frame_columns(leaf) | getattr(leaf, "__dict__", {})).items():
        if isinstance(values, list | tuple):
            is_column = len(values) == len(leaf) > 0 and isinstance(values[0], _CELLS)
        else:
            is_column = getattr(values, "shape", None) == (len(leaf),)
        if is_column:
            with suppress(ValueError, TypeError, RuntimeError):
                found[name] = groups_of(dataset, name, rows, where)
    return found


def _frame_columns(leaf: Any) -> dict[str, Any]:
    """The columns of numbers and short texts in any data frame that has a row for each item."""
    return {
        str(name): frame[name]
        for frame in getattr(leaf, "__dict__", {}).values()
        if type(frame).__name__ == "DataFrame" and len(frame) == len(leaf) > 0
        for name in frame.columns
        if isinstance(first := next(iter(frame[name])), _CELLS) and len(str(first)) < 100
    }


def class_names(dataset: Any) -> list[str] | None:
    """What its labels index, if torchvision's `classes` says."""
    found = [_own_names(leaf) for leaf, *_ in leaves(dataset, np.empty(0, int))]
    lists = [names for names in found if names is not None]
    if len(lists) < len(found):
        return None
    are_alike = all(names == lists[0] for names in lists)
    return lists[0] if are_alike else sorted({name for names in lists for name in names})


def renumbered(
    dataset: Any,
    labels: np.ndarray,
    rows: np.ndarray,
    names: Sequence[str] | None,
    where: str,
    settings: DataSettings,
) -> np.ndarray:
    """The labels of those rows, as indices into the training data's `names`.

    Classes are matched by name, as each `ImageFolder` numbers its own from 0.
    """
    if names is None:
        return labels
    labels = flat(labels, where).copy()
    if labels.dtype.kind != "i":
        return labels
    places = {loosely(name): at for at, name in enumerate(names)}
    places |= {name: at for at, name in enumerate(names)}
    for leaf, mask, _ in leaves(dataset, rows):
        own = _own_names(leaf)
        if own is None or own == names:
            continue
        matched = np.array([places.get(name, places.get(loosely(name), -1)) for name in own])
        if len(own) == len(names) and (matched < 0).all():
            if "numbering" in settings.accept:
                continue
            raise InputError(
                f"{where} calls its classes {some_of(own)}, and the training data "
                f"{some_of(names)}. Name them alike, or to match them in that order, set "
                f"{accepting(settings, 'numbering')}."
            )
        given = labels[mask]
        for label in np.unique(given).tolist():
            name = own[label] if 0 <= label < len(own) else label
            if isinstance(name, str) and matched[label] >= 0:
                index = matched[label]
            elif loosely(str(name)) in map(loosely, settings.ignore_classes):
                index = IGNORED
            else:
                raise UnknownClass(where, name, settings.ignore_classes)
            labels[np.flatnonzero(mask)[given == label]] = index
    return labels


def _own_names(dataset: Any) -> list[str] | None:
    """None also where the labels are transformed, and may no longer index them."""
    names = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not hasattr(names, "__len__"):
        return None
    return [name.decode() if isinstance(name, bytes) else str(name) for name in dataset.classes]

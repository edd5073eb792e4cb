"""Match the classes of torch `Dataset`s by name, as each `ImageFolder` numbers its own from 0."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from evaluators.data.errors import accepting
from evaluators.data.images import some_of
from evaluators.data.labels import IGNORED, UnknownClass, flat, loosely
from evaluators.data.settings import DataSettings
from evaluators.errors import InputError


def leaves(dataset: Any, rows: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """The data sets inside any `Subset` and `ConcatDataset`, each with a mask of its `rows`."""
    if isinstance(dataset, Subset):
        yield from leaves(dataset.dataset, np.asarray(dataset.indices)[rows] % len(dataset.dataset))  # type: ignore[arg-type]
    elif isinstance(dataset, ConcatDataset):
        ends = dataset.cumulative_sizes
        for inner, start, end in zip(dataset.datasets, [0, *ends], ends, strict=False):
            inside = (start <= rows) & (rows < end)
            for leaf, among in leaves(inner, rows[inside] - start):
                mask = inside.copy()
                mask[inside] = among
                yield leaf, mask
    else:
        yield dataset, np.ones(len(rows), bool)


def groups_of(dataset: Any, attribute: str, where: str) -> np.ndarray:
    """The attribute that lists each item's group."""
    if isinstance(dataset, Subset):
        return np.asarray(groups_of(dataset.dataset, attribute, where)[np.asarray(dataset.indices)])
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([groups_of(inner, attribute, where) for inner in dataset.datasets])
    groups = np.asarray(getattr(dataset, attribute, None))
    if groups.shape != (len(dataset),):
        raise InputError(
            f"`groups`: {where} needs an attribute {attribute!r}, with one for each item"
        )
    return groups.astype(str)


def columns_of(dataset: Any, where: str) -> dict[str, np.ndarray]:
    """The attributes that list a whole number or a text for each item, and so may be groups."""
    leaf, _ = next(leaves(dataset, np.empty(0, int)))
    found = {}
    for name, values in getattr(leaf, "__dict__", {}).items():
        if isinstance(values, list | tuple):
            is_column = len(values) == len(leaf) > 0 and isinstance(
                values[0], str | int | np.generic
            )
        else:
            is_column = getattr(values, "shape", None) == (len(leaf),)
        if is_column:
            with suppress(ValueError, TypeError, RuntimeError):
                found[name] = groups_of(dataset, name, where)
    return found


def class_names(dataset: Any) -> list[str] | None:
    """What its labels index, if torchvision's `classes` says."""
    found = [_own_names(leaf) for leaf, _ in leaves(dataset, np.empty(0, int))]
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
    """The labels of those rows, as indices into the training data's `names`."""
    if names is None:
        return labels
    labels = flat(labels, where).copy()
    if labels.dtype.kind != "i":
        return labels
    places = {loosely(name): at for at, name in enumerate(names)}
    places |= {name: at for at, name in enumerate(names)}
    for leaf, mask in leaves(dataset, rows):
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

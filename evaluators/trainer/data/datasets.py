"""Read the torch `Dataset`, or the dict of them, that a function of the user's returns."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from evaluators.errors import InputError
from evaluators.settings import Function
from evaluators.trainer.data import pictures
from evaluators.trainer.data.cache import Loader
from evaluators.trainer.data.errors import accepting, skipped_note, some_of
from evaluators.trainer.data.images import (
    Examples,
    Part,
    Source,
    content_signature,
    copy_key,
    part_of,
)
from evaluators.trainer.data.preprocessing import Arrays, Decoded, Preprocessing, all_readable
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import (
    IGNORED,
    TARGETS,
    UnknownClass,
    are_placeholders,
    flat,
    loosely,
    targets_of,
)
from evaluators.trainer.networks.seeding import seeded


def dataset_source(function: Function, name: str, loader: Loader) -> Source:
    """Call the user's function, and read each (input, label) pair of its data sets once."""
    settings, notes = loader.settings, list[str]()
    parts = _parts(function, name, notes)
    reader = _Reader(loader, notes)
    where = f"{name} (train)"
    pixels, labels, rows = reader.read(parts["train"], where)
    names = _class_names(parts["train"])
    matched = names if TARGETS[settings.task].is_single_class else None
    labels = _renumbered(parts["train"], labels, rows, matched, where, settings)
    targets = targets_of(settings, labels, where, names)
    key_of: dict[object, int] = {}

    def examples(
        dataset: Any, where: str, pixels: np.ndarray, labels: np.ndarray, rows: np.ndarray
    ) -> Examples:
        found = Examples.of(where, pixels, targets.encode(labels, where))
        with users_code(where):
            pairs = zip(_origins_of(dataset, rows), pixels, strict=True)
        keys = [key_of.setdefault(origin, copy_key(one)) for origin, one in pairs]
        return replace(
            found,
            keys=np.array(keys, np.int64),
            groups=_groups_of(dataset, settings.groups, rows, where) if settings.groups else None,
            columns=_columns_of(dataset, rows, where) if settings.groups is None else {},
        )

    def held_out(dataset: Any, where: str) -> Examples | None:
        if not _holds_bare_images(dataset, where):
            pixels, labels, rows = reader.read(dataset, where)
            if not are_placeholders(labels):
                labels = _renumbered(dataset, labels, rows, matched, where, settings)
                return examples(dataset, where, pixels, labels, rows)
        notes.append(f"Left out {where}: it has no labels.")
        return None

    train = examples(parts["train"], where, pixels, labels, rows)
    validation = held_out(parts["val"], f"{name} (val)") if "val" in parts else None
    test = held_out(parts["test"], f"{name} (test)") if "test" in parts else None
    return Source(
        targets,
        replace(Preprocessing.of(settings), depth=reader.depth or 8),
        train,
        validation,
        (lambda: test) if test else None,
        test.where if test else "",
        notes,
    )


def _parts(function: Function, name: str, notes: list[str]) -> dict[Part, Any]:
    with users_code(name):
        returned = function()
    given = returned if isinstance(returned, Mapping) else {"train": returned}
    parts: dict[Part, Any] = {}
    for key, dataset in given.items():
        part = part_of(str(key))
        if part == "unlabelled":
            notes.append(f"Left out {name} ({key}): it is no part to train or score on.")
        elif part is None or part in parts:
            break
        else:
            parts[part] = dataset
    else:
        if "train" in parts:
            return parts
    raise InputError(f"{name} returned the keys {list(given)}: use train, and val or test")


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Seed the user's code, so that every worker gets the same `random_split` and transforms."""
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


class _Reader:
    """Reads the parts of one source alike."""

    def __init__(self, loader: Loader, notes: list[str]) -> None:
        self._loader, self._notes = loader, notes
        self._settings, self._inputs = loader.settings, loader.inputs
        self.depth: pictures.BitDepth | None = None
        self._has_integers = self._needs_floats = False

    def read(self, dataset: Any, where: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the inputs, labels and indices of the items that can be read."""
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise InputError(
                f"{where} must be a Dataset with a length and an index, "
                f"not {type(dataset).__name__}"
            )
        self._refuse_lossy_loader(dataset, where)
        labels: dict[int, np.ndarray] = {}
        skipped: list[str] = []
        was_narrow = not self._needs_floats
        try:
            with users_code(where):
                pixels = self._store(dataset, where, labels, skipped)
        except InputError:
            if was_narrow and self._has_integers and self._needs_floats:
                return self.read(dataset, where)  # the first only happened to be dark, or whole
            raise
        if skipped:
            self._notes.append(skipped_note(skipped, self._inputs.noun))
        if len({label.shape for label in labels.values()}) > 1:
            raise InputError(
                f"{where} has labels of different shapes. Give several labels as a 0 or 1 for each."
            )
        return pixels, np.array(list(labels.values())), np.array(list(labels))

    def _store(
        self, dataset: Any, where: str, labels: dict[int, np.ndarray], skipped: list[str]
    ) -> np.ndarray:
        def readable(readings: Iterator[Decoded]) -> Iterator[np.ndarray]:
            for reading in readings:
                if isinstance(reading, str):
                    skipped.append(reading)
                else:
                    yield reading

        if not len(dataset):
            raise InputError(f"{where} is empty")
        readings = self._inputs.alike(
            self._readings(dataset, where, labels),
            self._settings.size,
            lambda row: f"{where}, {self._inputs.noun} {row}",
        )
        skips = self._settings.skip_unreadable
        images = readable(readings) if skips else all_readable(readings, self._inputs.noun)
        if (first := next(images, None)) is None:
            raise InputError(f"none of the images can be read: {some_of(skipped)}")
        name = f"{where} {content_signature(first)}"
        return self._loader.cache.fetch_by_content(name, len(dataset), chain([first], images))

    def _readings(
        self, dataset: Any, where: str, labels: dict[int, np.ndarray]
    ) -> Iterator[Decoded]:
        for row in range(len(dataset)):
            try:
                item = dataset[row]
                if isinstance(item, tuple | list) and item and isinstance(item[0], Image.Image):
                    decoding = pictures.Decoding(
                        self._depth(dataset, item[0]), self._settings.pages
                    )
                    pixels = pictures.pixels_of(item[0], decoding, f"{where}, item {row},")
                    item = (pixels, *item[1:])
            except (OSError, SyntaxError, Image.DecompressionBombError) as error:
                yield f"{where}, item {row} ({pictures.why_unreadable(error)})"
                continue
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise InputError(
                    f"{where} must be a Dataset of ({self._inputs.noun}, label) pairs, "
                    f"but its item {row} is a {type(item).__name__}"
                )
            labels[row] = _as_array(item[1])
            yield self._pixels(_as_array(item[0]), f"{where}, item {row},")

    def _pixels(self, given: np.ndarray, where: str) -> np.ndarray:
        (image,) = self._inputs.rows_of(given[None], where, [0])
        is_wide = given.dtype.kind in "iu" and given.dtype != np.uint8
        if not (is_wide or isinstance(self._inputs, Arrays)):
            return image
        self._has_integers |= image.dtype != np.float32
        self._needs_floats |= image.dtype == np.float32
        return image.astype(np.float32, copy=False) if self._needs_floats else image

    def _depth(self, dataset: Any, first: Image.Image) -> pictures.BitDepth:
        if self.depth is None:
            rows = pictures.sampled_rows(len(dataset)) if pictures.is_deep_grey(first) else ()
            with users_code("reading a sample of the images"):
                sample = _deep_items(dataset, rows)
                self.depth = pictures.choose_depth(sample, self._settings, self._notes)
        return self.depth

    def _refuse_lossy_loader(self, dataset: Any, where: str) -> None:
        """Refuse files that lose bits or pages as torchvision's loader converts them to RGB."""
        settings = self._settings
        for folder, *_ in _leaves(dataset, np.empty(0, int)):
            module = getattr(getattr(folder, "loader", None), "__module__", None) or ""
            if "loader" in settings.accept or not module.startswith("torchvision"):
                continue
            samples = getattr(folder, "samples", ())
            files = [Path(samples[row][0]) for row in pictures.sampled_rows(len(samples))]
            if any(True for _ in pictures.deep_images(files)):
                loss = "16-bit images, which torchvision's loader clips or cuts to 8 bits"
            elif settings.pages != "first" and any(map(_has_more_pages, files)):
                loss = "files with several pages, of which torchvision's loader reads the first"
            else:
                continue
            raise InputError(
                f"{where} has {loss}. Give the folder itself as `data`, or to go on with that "
                f"loader, set {accepting(settings, 'loader')}."
            )


def _has_more_pages(file: Path) -> bool:
    with suppress(*pictures.DECODING_ERRORS), Image.open(file) as image:
        return pictures.has_more_pages(image)
    return False


def _deep_items(dataset: Any, rows: Sequence[int]) -> Iterator[np.ndarray]:
    for row in rows:
        try:
            if pictures.is_deep_grey(image := dataset[row][0]):
                yield pictures.pixels_of(image, pictures.Decoding(16, "first"), row)
        except pictures.DECODING_ERRORS:
            continue  # it is named when its turn comes


def _holds_bare_images(dataset: Any, where: str) -> bool:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        return False
    with users_code(where):
        try:
            item = dataset[0]
        except pictures.DECODING_ERRORS:
            return False
    if isinstance(item, tuple | list):
        return len(item) == 1 or (len(item) == 2 and item[1] is None)
    return isinstance(item, Image.Image | np.ndarray | torch.Tensor)


def _as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


_CELLS = (str, int, np.generic)


def _leaves(dataset: Any, rows: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Yield the data sets inside any `Subset` and `ConcatDataset`.

    Each comes with a mask of those `rows` that are its own, and with their indices in it.
    """
    if isinstance(dataset, Subset):
        whole: Any = dataset.dataset
        yield from _leaves(whole, np.asarray(dataset.indices)[rows] % len(whole))
    elif isinstance(dataset, ConcatDataset):
        ends = dataset.cumulative_sizes
        for inner, start, end in zip(dataset.datasets, [0, *ends], ends, strict=False):
            inside = (start <= rows) & (rows < end)
            for leaf, among, indices in _leaves(inner, rows[inside] - start):
                mask = inside.copy()
                mask[inside] = among
                yield leaf, mask, indices
    else:
        yield dataset, np.ones(len(rows), bool), rows


def _origins_of(dataset: Any, rows: np.ndarray) -> list[object]:
    """Identify what each item is made from, as a random transform makes copies look different."""
    origins = np.empty(len(rows), object)
    for leaf, mask, indices in _leaves(dataset, rows):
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


def _groups_of(dataset: Any, name: str, rows: np.ndarray, where: str) -> np.ndarray:
    """Read each item's group from an attribute, or from a data frame's column."""
    groups = np.empty(len(rows), object)
    for leaf, mask, indices in _leaves(dataset, rows):
        own = np.asarray(
            getattr(leaf, name) if hasattr(leaf, name) else _frame_columns(leaf).get(name)
        )
        if own.shape != (len(leaf),):
            raise InputError(
                f"`groups`: {where} needs an attribute {name!r}, with one for each item"
            )
        groups[mask] = own[indices].astype(str)
    return groups.astype(str)


def _columns_of(dataset: Any, rows: np.ndarray, where: str) -> dict[str, np.ndarray]:
    """Return all that `groups` could name, with its value for each of those items."""
    leaf, *_ = next(_leaves(dataset, rows[:0]))
    found = {}
    for name, values in (_frame_columns(leaf) | getattr(leaf, "__dict__", {})).items():
        if isinstance(values, list | tuple):
            is_column = len(values) == len(leaf) > 0 and isinstance(values[0], _CELLS)
        else:
            is_column = getattr(values, "shape", None) == (len(leaf),)
        if is_column:
            with suppress(ValueError, TypeError, RuntimeError):
                found[name] = _groups_of(dataset, name, rows, where)
    return found


def _frame_columns(leaf: Any) -> dict[str, Any]:
    """Find the columns of numbers and short texts in any data frame with a row for each item."""
    return {
        str(name): frame[name]
        for frame in getattr(leaf, "__dict__", {}).values()
        if type(frame).__name__ == "DataFrame" and len(frame) == len(leaf) > 0
        for name in frame.columns
        if isinstance(first := next(iter(frame[name])), _CELLS) and len(str(first)) < 100
    }


def _class_names(dataset: Any) -> list[str] | None:
    """Return the names that a data set's labels index, if it has torchvision's `classes`."""
    found = [_own_names(leaf) for leaf, *_ in _leaves(dataset, np.empty(0, int))]
    lists = [names for names in found if names is not None]
    if len(lists) < len(found):
        return None
    are_alike = all(names == lists[0] for names in lists)
    return lists[0] if are_alike else sorted({name for names in lists for name in names})


def _renumbered(
    dataset: Any,
    labels: np.ndarray,
    rows: np.ndarray,
    names: Sequence[str] | None,
    where: str,
    settings: DataSettings,
) -> np.ndarray:
    """Turn the labels of those rows into indices of the training data's `names`.

    Classes are matched by name, as each `ImageFolder` numbers its own from 0.
    """
    if names is None:
        return labels
    labels = flat(labels, where).copy()
    if labels.dtype.kind != "i":
        return labels
    places = {loosely(name): at for at, name in enumerate(names)}
    places |= {name: at for at, name in enumerate(names)}
    for leaf, mask, _ in _leaves(dataset, rows):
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
    """Return its `classes`, unless its labels are transformed and may no longer index them."""
    names = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not hasattr(names, "__len__"):
        return None
    return [name.decode() if isinstance(name, bytes) else str(name) for name in dataset.classes]

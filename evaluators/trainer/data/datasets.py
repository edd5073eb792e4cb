"""The user's function that returns a torch `Dataset`, or a dict of them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from evaluators.errors import InputError
from evaluators.references import Function
from evaluators.trainer.data import pictures, released
from evaluators.trainer.data.dataset_attributes import (
    class_names,
    columns_of,
    groups_of,
    leaves,
    origins_of,
    renumbered,
)
from evaluators.trainer.data.errors import accepting
from evaluators.trainer.data.images import (
    Edition,
    Examples,
    Reading,
    Source,
    all_readable,
    content_signature,
    copy_key,
    skipped_note,
    some_of,
)
from evaluators.trainer.data.inputs import Arrays
from evaluators.trainer.data.labels import are_placeholders
from evaluators.trainer.data.loading import Loader
from evaluators.trainer.data.parts import Part, part_of
from evaluators.trainer.data.targets import targets_of
from evaluators.trainer.networks.seeding import seeded


def dataset_source(function: Function, name: str, loader: Loader) -> Source:
    """Each item is an (input, label) pair, and is read once."""
    settings, notes = loader.settings, list[str]()
    parts = _parts(function, name, notes)
    reader, is_first_edition = _Reader(loader, notes), loader.edition is Edition.FIRST
    where = f"{name} (train)"
    pixels, labels, rows = reader.read(parts["train"], where)
    names = (released.names_of_classes if is_first_edition else class_names)(parts["train"])
    matched = None if is_first_edition or settings.task != "classes" else names
    labels = renumbered(parts["train"], labels, rows, matched, where, settings)
    targets = targets_of(settings, labels, where, names)
    key_of: dict[object, int] = {}

    def examples(
        dataset: Any, where: str, pixels: np.ndarray, labels: np.ndarray, rows: np.ndarray
    ) -> Examples:
        found = Examples.of(where, pixels, targets.encode(labels, where))
        with _users_code(where):
            pairs = zip(origins_of(dataset, rows), pixels, strict=True)
        keys = [key_of.setdefault(origin, copy_key(one)) for origin, one in pairs]
        return replace(
            found,
            keys=np.array(keys, np.int64),
            groups=groups_of(dataset, settings.groups, rows, where) if settings.groups else None,
            columns=columns_of(dataset, rows, where) if settings.groups is None else {},
        )

    def held_out(dataset: Any, where: str) -> Examples | None:
        if not _holds_bare_images(dataset, where):
            pixels, labels, rows = reader.read(dataset, where)
            if not are_placeholders(labels):
                labels = renumbered(dataset, labels, rows, matched, where, settings)
                return examples(dataset, where, pixels, labels, rows)
        notes.append(f"Left out {where}: it has no labels.")
        return None

    train = examples(parts["train"], where, pixels, labels, rows)
    validation = held_out(parts["val"], f"{name} (val)") if "val" in parts else None
    given = [parts.get("test")] if loader.is_present else []

    @cache
    def test() -> Examples | None:
        # No worker holds on to the user's copy of the data, once it is read or if it never is.
        if given:
            return held_out(given.pop(), f"{name} (test)")
        key_of.clear()  # the objects that it names are gone
        return held_out(_parts(function, name, [])["test"], f"{name} (test)")

    has_test = "test" in parts and (not loader.is_present or test() is not None)
    return Source(
        targets,
        train,
        validation,
        test if has_test else None,
        f"{name} (test)" if has_test else "",
        notes,
        decoding=loader.decoding(reader.depth or 8),
    )


def _parts(function: Function, name: str, notes: list[str]) -> dict[Part, Any]:
    with _users_code(name):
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


class _Reader:
    """Reads the parts of one source alike."""

    def __init__(self, loader: Loader, notes: list[str]) -> None:
        self._loader, self._notes = loader, notes
        self._settings, self._inputs = loader.settings, loader.inputs
        self.depth: pictures.BitDepth | None = None
        self._has_integers = self._needs_floats = False

    def read(self, dataset: Any, where: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pixels, labels and indices of the items that can be read."""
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
            with _users_code(where):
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
        def readable(readings: Iterator[Reading]) -> Iterator[np.ndarray]:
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
    ) -> Iterator[Reading]:
        for row in range(len(dataset)):
            try:
                item = dataset[row]
                if isinstance(item, tuple | list) and item and isinstance(item[0], Image.Image):
                    decoding = self._loader.decoding(self._depth(dataset, item[0]))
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
            with _users_code("reading a sample of the images"):
                sample = _deep_items(dataset, rows)
                self.depth = pictures.choose_depth(
                    sample, self._settings, self._loader.is_present, self._notes
                )
        return self.depth

    def _refuse_lossy_loader(self, dataset: Any, where: str) -> None:
        """torchvision's loader converts each file to RGB before it is seen here."""
        settings = self._settings
        for folder, *_ in leaves(dataset, np.empty(0, int)):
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
    with _users_code(where):
        try:
            item = dataset[0]
        except pictures.DECODING_ERRORS:
            return False
    if isinstance(item, tuple | list):
        return len(item) == 1 or (len(item) == 2 and item[1] is None)
    return isinstance(item, Image.Image | np.ndarray | torch.Tensor)


def _as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)

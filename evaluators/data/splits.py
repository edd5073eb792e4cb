"""Open the data that the settings name, and split it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from evaluators.data import released
from evaluators.data.cache import ImageCache
from evaluators.data.datasets import dataset_source
from evaluators.data.folders import folder_source
from evaluators.data.images import Examples, Reading, Source
from evaluators.data.loading import Loader
from evaluators.data.named import NAMES, named_source
from evaluators.data.npz import npz_source
from evaluators.data.samples import Samples
from evaluators.data.settings import DataSettings
from evaluators.errors import InputError, did_you_mean
from evaluators.references import name_of, resolve


@dataclass(frozen=True)
class Splits:
    source: Source
    train: Samples
    validation: Samples
    loader: Loader

    @cached_property
    def digest(self) -> str:
        """Of what is trained and validated on, wherever it is stored."""
        digest = hashlib.sha256()
        for images in (self.train, self.validation):
            digest.update(repr((len(images), *images.stored.shape[1:])).encode())
            for chunk in images.chunks():
                digest.update(np.ascontiguousarray(chunk).data)
            digest.update(images.targets.data)
        return digest.hexdigest()[:16]

    def load_everything(self) -> Samples:
        """All that may be trained on: the validation images too, and those outside the subset."""
        train, validation = self.source.train, self.source.validation
        if validation is None:
            return self.loader.load(train)
        return self.loader.load_like(self.train, _joined(train, validation), "training")

    def load_test(self) -> Samples | None:
        test = self.source.test() if self.source.test else None
        return self.loader.load_like(self.train, test, "test") if test else None


def load_splits(settings: DataSettings, resumed: str = "") -> Splits:
    """`resumed` holds the digest of a search that goes on, whose way of reading is then kept."""
    try:
        splits = _split(settings, as_released=False)
    except InputError:
        if resumed and (earlier := _as_released(settings, resumed)):
            return earlier
        raise
    if resumed and splits.digest not in resumed:
        return _as_released(settings, resumed) or splits
    return splits


def _as_released(settings: DataSettings, resumed: str) -> Splits | None:
    with suppress(InputError):
        splits = _split(settings.model_copy(update={"bit_depth": 8}), as_released=True)
        if splits.digest in resumed:
            splits.source.notes.append(released.WARNING)
            return splits
    return None


def _split(settings: DataSettings, as_released: bool) -> Splits:
    folder = Path(settings.data_dir).expanduser().absolute() / "resized"
    cache = ImageCache(folder, f"{settings.bit_depth} {as_released}")
    source, loader = _open(settings, cache, as_released), Loader(settings, cache)
    labels, rows = source.train.labels, None
    rng = np.random.default_rng(settings.split_seed)
    if settings.subset is not None and settings.subset < len(labels):
        rows = np.flatnonzero(~stratified(labels, 1 - settings.subset / len(labels), rng))
    images = loader.load(source.train, rows)
    if len(np.unique(images.targets)) < 2:
        raise InputError(f"{name_of(settings.data)} needs images of at least two classes")
    if source.validation is not None:
        validation = loader.load_like(images, source.validation, "validation")
        return Splits(source, images, validation, loader)
    held_out = stratified(images.targets, settings.validation, rng)
    if not held_out.any():
        raise InputError(f"{name_of(settings.data)} has too few images a class to validate on any")
    return Splits(source, images[~held_out], images[held_out], loader)


def stratified(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Marks that share of each class: at least one of its images, and never the last one."""
    marked = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        marked[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    return marked


def _open(settings: DataSettings, cache: ImageCache, as_released: bool) -> Source:
    data = settings.data
    if not isinstance(data, str):
        return dataset_source(data, name_of(data), settings, cache, as_released)
    if data in NAMES:
        return named_source(data, Path(settings.data_dir).expanduser())
    path = Path(data).expanduser()
    try:
        if path.is_dir():
            return folder_source(path, settings, torch.get_num_threads(), as_released)
        if path.is_file() and path.suffix.lower() == ".npz":
            return npz_source(path, cache, as_released)
        if path.exists():
            raise InputError(
                f"data: {data} is neither a folder nor an .npz file. Unpack it, or read it in a "
                'function that returns a Dataset, and give that as "data.py:function".'
            )
    except OSError as error:
        raise InputError(f"{data} cannot be read: {error}") from None
    if data.rpartition(":")[2].isidentifier() and ":" in data:
        return dataset_source(resolve(data), data, settings, cache, as_released)
    hint = did_you_mean(data.lower(), NAMES) or f" The named data sets are {', '.join(NAMES)}."
    raise InputError(f"data: there is no folder or file {path.absolute()}.{hint}")


def _joined(first: Examples, second: Examples) -> Examples:
    cut = len(first.labels)

    def read(rows: np.ndarray) -> Iterator[Reading]:
        yield from first.read(rows[rows < cut])
        yield from second.read(rows[rows >= cut] - cut)

    return Examples(
        f"{first.where} and {second.where}",
        np.concatenate([first.labels, second.labels]),
        read,
        lambda: f"{first.signature()} {second.signature()}",
    )

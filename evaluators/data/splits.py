"""Open the data that the settings name, and split it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from evaluators.data.arrays import npz_source
from evaluators.data.datasets import dataset_source
from evaluators.data.folders import folder_source
from evaluators.data.images import Examples, Size, Source, stacked
from evaluators.data.named import NAMES, named_source
from evaluators.data.samples import Samples
from evaluators.data.settings import DataSettings
from evaluators.errors import InputError, did_you_mean
from evaluators.references import name_of, resolve


@dataclass(frozen=True)
class Splits:
    source: Source
    train: Samples
    validation: Samples

    def digest(self) -> str:
        """Of what is trained and validated on, wherever it is stored."""
        digest = hashlib.sha256()
        for images in (self.train, self.validation):
            digest.update(repr((len(images), *images.stored.shape[1:])).encode())
            for chunk in images.chunks():
                digest.update(chunk.data)
            digest.update(images.targets.data)
        return digest.hexdigest()[:16]

    def load_everything(self) -> Samples:
        """All that may be trained on: the validation images too, and those outside the subset."""
        parts = [part for part in (self.source.train, self.source.validation) if part is not None]
        labels = np.concatenate([part.labels for part in parts])
        images = (image for part in parts for image in part.read(np.arange(len(part.labels))))
        return Samples.of(stacked(images, len(labels), self.train.stored.shape[1:3]), labels)

    def load_test(self) -> Samples | None:
        return self.source.test and _load_like(self.train, self.source.test(), "test")


def load_splits(settings: DataSettings) -> Splits:
    size = settings.image_size
    size = (size, size) if isinstance(size, int) else size
    source = _open(settings, size)
    labels = source.train.labels
    if len(np.unique(labels)) < 2:
        raise InputError(f"{name_of(settings.data)} needs images of at least two classes")
    rng = np.random.default_rng(settings.split_seed)
    rows = np.arange(len(labels))
    if settings.subset is not None and settings.subset < len(rows):
        rows = rows[~stratified(labels, 1 - settings.subset / len(rows), rng)]
    if source.validation is not None:
        train = source.train.load(size, rows)
        return Splits(source, train, _load_like(train, source.validation, "validation"))
    held_out = stratified(labels[rows], settings.validation, rng)
    if not held_out.any():
        raise InputError(f"{name_of(settings.data)} has too few images a class to validate on any")
    both = source.train.load(size, np.concatenate([rows[~held_out], rows[held_out]]))
    cut = len(both) - held_out.sum()
    return Splits(source, both[:cut], both[cut:])


def stratified(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Marks that share of each class: at least one of its images, and never the last one."""
    marked = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        marked[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    return marked


def _open(settings: DataSettings, size: Size | None) -> Source:
    data = settings.data
    if not isinstance(data, str):
        return dataset_source(data, name_of(data), size)
    if data in NAMES:
        return named_source(data, Path(settings.data_dir).expanduser())
    path = Path(data).expanduser()
    try:
        if path.is_dir():
            return folder_source(path, size, torch.get_num_threads())
        if path.is_file() and path.suffix.lower() == ".npz":
            return npz_source(path)
        if path.exists():
            raise InputError(
                f"data: {data} is neither a folder nor an .npz file. Unpack it, or read it in a "
                'function that returns a Dataset, and give that as "data.py:function".'
            )
    except OSError as error:
        raise InputError(f"{data} cannot be read: {error}") from None
    if data.rpartition(":")[2].isidentifier() and ":" in data:
        return dataset_source(resolve(data), data, size)
    hint = did_you_mean(data.lower(), NAMES) or f" The named data sets are {', '.join(NAMES)}."
    raise InputError(f"data: there is no folder or file {path.absolute()}.{hint}")


def _load_like(train: Samples, examples: Examples, part: str) -> Samples:
    _, height, width, channels = train.stored.shape
    images = examples.load((height, width))
    if (images.stored.shape[3], images.stored.dtype) != (channels, train.stored.dtype):
        raise InputError(
            f"the {part} images have {images.stored.shape[3]} channels of {images.stored.dtype}, "
            f"but the training images {channels} of {train.stored.dtype}: make them alike"
        )
    return images

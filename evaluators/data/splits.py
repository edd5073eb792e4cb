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
from evaluators.data.holding_out import by_group, refuse_straddling, stratified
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
            digest.update(np.ascontiguousarray(images.targets).data)
        return digest.hexdigest()[:16]

    def name_of_validated(self, row: int) -> str:
        """Its file, or its place in an array."""
        examples = self.source.validation or self.source.train
        return examples.name_of(int(self.validation.places[row]))

    def load_everything(self) -> Samples:
        """All that may be trained on: the validation set too, and those outside the subset."""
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


def open_source(settings: DataSettings) -> Source:
    """No file's picture or signal is read yet."""
    return _open(settings, _cache(settings, as_released=False), as_released=False)


def _cache(settings: DataSettings, as_released: bool) -> ImageCache:
    folder = Path(settings.data_dir).expanduser().absolute() / "resized"
    form = settings.bit_depth if settings.inputs == "images" else settings.inputs
    return ImageCache(folder, f"{form} {as_released}")


def _split(settings: DataSettings, as_released: bool) -> Splits:
    cache, name = _cache(settings, as_released), name_of(settings.data)
    source, loader = _open(settings, cache, as_released), Loader(settings, cache)
    refuse_straddling(source.groups)
    noun, rng = loader.inputs.noun, np.random.default_rng(settings.split_seed)

    def some_of(examples: Examples, count: int | None) -> np.ndarray | None:
        if count is None or count >= len(examples.labels):
            return None
        left_out = 1 - count / len(examples.labels)
        return np.flatnonzero(~stratified(source.targets.strata(examples.labels), left_out, rng))

    samples = loader.load(source.train, some_of(source.train, settings.subset))
    if (samples.targets == samples.targets[0]).all():
        kinds = "classes" if settings.task == "classes" else "different targets"
        raise InputError(f"{name} needs {noun}s of at least two {kinds}")
    if source.validation is not None:
        rows = some_of(source.validation, settings.validation_subset)
        validation = loader.load_like(samples, source.validation, "validation", rows)
        return Splits(source, samples, validation, loader)
    strata = source.targets.strata(samples.targets)
    if source.groups:
        held_out = by_group(
            strata, source.groups["train"][samples.places], settings.validation, rng
        )
    else:
        held_out = stratified(strata, settings.validation, rng)
    if not held_out.any() or (~held_out).sum() < 2:
        each = " a class" * (settings.task == "classes")
        raise InputError(f"{name} has too few {noun}s{each} to validate on any")
    return Splits(source, samples[~held_out], samples[held_out], loader)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and path.is_file()


def _tables(settings: DataSettings) -> list[Path]:
    """Those of `labels`, which may be named from within the folder of the data."""
    names = [settings.labels] if isinstance(settings.labels, str) else settings.labels or []
    folder = Path(str(settings.data)).expanduser()
    if names and not (isinstance(settings.data, str) and folder.is_dir()):
        raise InputError(f"with labels, data must be the folder of the files, and {folder} is none")
    paths = (Path(name).expanduser() for name in names)
    return [folder / p if not p.exists() and (folder / p).exists() else p for p in paths]


def _open(settings: DataSettings, cache: ImageCache, as_released: bool) -> Source:
    data, tables = settings.data, _tables(settings)
    path, threads = Path(str(data)).expanduser(), torch.get_num_threads()
    if settings.target and not (tables or _is_table(path)):
        raise InputError("target names a column of a CSV: give that as labels, or as data")
    if not isinstance(data, str):
        return dataset_source(data, name_of(data), settings, cache, as_released)
    if data in NAMES and not tables:
        if (settings.task, settings.inputs, settings.groups) != ("classes", "images", None):
            raise InputError(f"{data} has classes of images: remove task, inputs and groups")
        return named_source(data, Path(settings.data_dir).expanduser())
    try:
        if tables or _is_table(path):
            from evaluators.data.listed.source import listed_source  # Arrow is slow to load

            return listed_source(
                path if tables else path.parent, tables or [path], settings, threads
            )
        if path.is_dir():
            return folder_source(path, settings, threads, as_released)
        if path.is_file() and path.suffix.lower() == ".npz":
            return npz_source(path, settings, cache, as_released)
        if path.exists():
            raise InputError(
                f"data: {data} is no folder, .npz file or CSV. Unpack it, or read it in a "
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

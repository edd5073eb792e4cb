"""Open the data that the settings name, split it, and describe the result."""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.settings import name_of, resolve
from evaluators.trainer.caches import cache_folder
from evaluators.trainer.data.cache import Loader
from evaluators.trainer.data.datasets import dataset_source
from evaluators.trainer.data.doubts import (
    refuse_mismatch,
    refuse_suspect_inputs,
    refuse_suspect_labels,
    refuse_untrained_classes,
    refuse_unused_settings,
)
from evaluators.trainer.data.errors import (
    TooFewSamples,
    accepting,
    counted,
    setting,
    skipped_note,
    some_of,
)
from evaluators.trainer.data.folders import folder_source
from evaluators.trainer.data.holding_out import by_group, by_unit, stratified
from evaluators.trainer.data.images import Examples, Source
from evaluators.trainer.data.leakage import (
    LoadedPart,
    refuse_straddling,
    refuse_unnamed_groups,
    set_apart,
    without_conflicts,
)
from evaluators.trainer.data.named import NAMES, named_source
from evaluators.trainer.data.npz import npz_source
from evaluators.trainer.data.preprocessing import Preprocessing
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import TARGETS

logger = logging.getLogger("evoladder")

_OTHER_SAMPLES = (
    "The stored search had other samples. If neither the data nor its settings have changed, then "
    "an earlier release misread the data or let it leak across the split."
)
_CANNOT_RESUME = (
    "The stored search cannot go on until that is settled. It resumes if its samples then stay as "
    "they were. Otherwise start a new search that is warm from it: give `evoladder run` a new "
    "--dir, and this search's directory as --warm-start."
)


@dataclass(frozen=True)
class Splits:
    """This holds the loaded data that a search trains and validates on."""

    source: Source
    trained: LoadedPart
    validated: LoadedPart
    loader: Loader
    held_test: LoadedPart | None = None
    """This is the test set, if it was held out here and is not the data's own."""

    @property
    def train(self) -> Samples:
        return self.trained.samples

    @property
    def validation(self) -> Samples:
        return self.validated.samples

    @cached_property
    def digest(self) -> str:
        """The digest covers all that is trained and validated on, wherever it is stored."""
        digest = hashlib.sha256()
        for images in (self.train, self.validation):
            digest.update(repr((len(images), *images.stored.shape[1:])).encode())
            for chunk in images.chunks():
                digest.update(np.ascontiguousarray(_by_value(chunk)).data)
            digest.update(np.ascontiguousarray(images.targets).data)
        return digest.hexdigest()[:16]

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """This turns new files into inputs like those of the training data."""
        return self.source.preprocessing.as_trained_on(self.train)

    def name_of_validated(self, row: int) -> str:
        """Name a validation sample by its file, or by its place in an array."""
        return self.validated.name_of(row)

    def units(self, samples: Samples, part: Literal["validation", "test"]) -> np.ndarray:
        """Give some samples of that part each a number, equal for copies and within a group."""
        whole = self.validated if part == "validation" else self._tested
        assert whole is not None
        return LoadedPart.of(whole.examples, samples, self.loader).units()

    def load_everything(self, but: Samples | None = None) -> Samples:
        """Load all that may be trained on, with the validation set and what the subset leaves out.

        It lacks the test set and `but`, some validation samples, with their copies and groups.
        """
        examples, loader = self.source.train, self.loader
        if self.source.validation is not None:
            examples = Examples.joined(examples, self.source.validation)
        samples = loader.load_like(self.train, examples, "training")
        everything = without_conflicts(LoadedPart.of(examples, samples, loader), loader)
        if self._tested is not None:
            everything = everything.apart_from(self._tested)
        if but is not None:
            everything = everything.apart_from(LoadedPart.of(self.validated.examples, but, loader))
        return everything.samples

    def load_test(self) -> Samples | None:
        return None if self._tested is None else self._tested.samples

    def refuse_enlarging(self, resolution: int) -> None:
        """Refuse to enlarge pictures that were shrunk by default, as they have lost detail."""
        if (side := self.source.shrunk_to) and resolution > side:
            raise InputError(
                f"the pictures are shrunk to about {side} px by default, and a resolution of "
                f"{resolution} would enlarge them again. Set {setting('image_size', resolution)}."
            )

    @cached_property
    def _tested(self) -> LoadedPart | None:
        if self.held_test is not None or not (examples := self.source.test and self.source.test()):
            return self.held_test
        loader = self.loader
        test = LoadedPart.of(examples, loader.load_like(self.train, examples, "test"), loader)
        # A search on a subset has not compared the whole test set.
        is_seen = np.isin(test.keys, np.concatenate([self.trained.keys, self.validated.keys]))
        if names := [test.name_of(row) for row in np.flatnonzero(is_seen).tolist()]:
            count = counted(len(names), f"test {loader.inputs.noun}")
            logger.warning(f"Left out {count} of which the search had a copy: {some_of(names)}.")
        return None if is_seen.all() else test[~is_seen]


def _by_value(inputs: np.ndarray) -> np.ndarray:
    """Whole numbers have the same digest as floats that equal them, so their type is no change."""
    is_exact = inputs.dtype == np.int64 and -(2**24) <= inputs.min() <= inputs.max() <= 2**24
    return inputs.astype(np.float32) if is_exact else inputs


def load_splits(
    settings: DataSettings, resumed: str = "", picture_side: int | None = None
) -> Splits:
    """Read the data and split it, or raise InputError.

    Args:
        settings: which data it is, and how to split it.
        resumed: the data's fingerprint, if a stored search goes on. It never changes what is read.
        picture_side: without `image_size`, files keep their usual size up to about this side.
    """
    try:
        splits = _split(Loader(settings, picture_side), is_new=not resumed)
    except InputError as error:
        if resumed:
            raise InputError(f"{error}\n{_CANNOT_RESUME}") from error
        raise
    if resumed and splits.digest not in resumed:
        splits.source.notes.append(_OTHER_SAMPLES)
    return splits


def open_source(settings: DataSettings) -> Source:
    """List the data that the settings name, without reading any file's picture or signal."""
    return _pooled(_open(Loader(settings)), settings)


def _pooled(source: Source, settings: DataSettings) -> Source:
    if not settings.resplit:
        return source
    test = source.test and source.test()
    parts = [part for part in (source.train, source.validation, test) if part]
    train = Examples.joined(*parts) if len(parts) > 1 else source.train
    share = len(test.labels) / len(train.labels) if test else None
    return replace(
        source, train=train, validation=None, test=None, test_origin="", test_share=share
    )


def _split(loader: Loader, is_new: bool) -> Splits:
    settings, source = loader.settings, _pooled(_open(loader), loader.settings)
    rng = np.random.default_rng(settings.split_seed)
    test_rng = np.random.default_rng([settings.split_seed, 1])  # so that it changes no other draw
    given = {"train": source.train} | ({"val": source.validation} if source.validation else {})
    given |= {"test": test} if source.test and (test := source.test()) else {}
    if is_new:  # a setting without effect does no harm to a search that has begun with it
        refuse_unused_settings(source, loader)
    refuse_suspect_labels(source, loader)
    refuse_straddling(given)

    def some_rows(part: str, count: int | None, rng: np.random.Generator) -> np.ndarray | None:
        rows = given[part].rows
        if count is None or count >= len(rows):
            return None
        strata = source.targets.strata(given[part].labels[rows])
        return np.asarray(rows[~stratified(strata, 1 - count / len(rows), rng)])

    train = loader.load(source.train, some_rows("train", settings.subset, rng))
    _refuse_one_target(train, loader)
    loaded = {"train": train}
    if "val" in given:
        rows = some_rows("val", settings.validation_subset, rng)
        loaded["val"] = loader.load_like(train, given["val"], "validation", rows)
    if "test" in given:
        rows = some_rows("test", settings.subset, test_rng)
        loaded["test"] = loader.load_like(train, given["test"], "test", rows)
    parts = {part: LoadedPart.of(given[part], samples, loader) for part, samples in loaded.items()}
    refuse_suspect_inputs(parts["train"], loader)
    refuse_mismatch(list(parts.values()), source.targets, loader)
    parts = set_apart(parts, source, loader)
    _refuse_one_target(parts["train"].samples, loader)
    refuse_untrained_classes(list(parts.values()), source.targets, loader)
    held_test = None
    if share := settings.test or source.test_share:
        donor = "val" if "val" in parts else "train"
        parts[donor], held_test = _cut(parts[donor], share, test_rng, source, loader, "test")
        parts["test"] = held_test
    if "val" not in parts:
        parts["train"], parts["val"] = _cut(
            parts["train"], settings.validation, rng, source, loader, "validate"
        )
    if settings.groups is None:
        refuse_unnamed_groups(list(parts.values()), loader.inputs.noun)
    return Splits(source, parts["train"], parts["val"], loader, held_test)


def _refuse_one_target(train: Samples, loader: Loader) -> None:
    if (train.targets == train.targets[:1]).all():
        settings = loader.settings
        kinds = "classes" if TARGETS[settings.task].is_single_class else "different targets"
        raise InputError(
            f"{name_of(settings.data)} needs {loader.inputs.noun}s of at least two {kinds}"
        )


def _cut(
    whole: LoadedPart,
    share: float,
    rng: np.random.Generator,
    source: Source,
    loader: Loader,
    purpose: str,
) -> tuple[LoadedPart, LoadedPart]:
    """Hold out that share, in whole groups and sets of copies. Gives the rest, and the share."""
    settings, noun = loader.settings, loader.inputs.noun
    strata = source.targets.strata(whole.samples.targets)
    if settings.groups:
        held = by_group(strata, whole.units(), share, rng)
    else:
        held = by_unit(strata, whole.keys, share, rng)
    copies = len(whole) - len(np.unique(whole.keys))
    rest = whole[~held].apart_from(whole[held])
    if not held.any() or len(rest) < 2:
        each = " a class" * source.targets.is_single_class
        problem = f"{name_of(settings.data)} has too few {noun}s{each} to {purpose} on any"
        if copies:
            problem += (
                f", as {copies:,} are copies of others. If equal {noun}s are independent samples, "
                f"set {accepting(settings, 'copies')}."
            )
        raise TooFewSamples(problem)
    if lost := int((~held).sum()) - len(rest):
        source.notes.append(
            f"Left out {counted(lost, noun)} with a copy in a group to {purpose} on."
        )
    elif copies and purpose == "validate":
        source.notes.append(f"Copies stay on one side of the split: {copies:,} repeat another.")
    return rest, whole[held]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and path.is_file()


def _tables(settings: DataSettings) -> list[Path]:
    """Find the CSV files of `labels`, which may be named from within the folder of the data."""
    names = [settings.labels] if isinstance(settings.labels, str) else settings.labels or []
    folder = Path(str(settings.data)).expanduser()
    if names and not (isinstance(settings.data, str) and folder.is_dir()):
        raise InputError(f"with `labels`, `data` must be the files' folder, and {folder} is none")
    paths = (Path(name).expanduser() for name in names)
    return [folder / p if not p.exists() and (folder / p).exists() else p for p in paths]


def _open(loader: Loader) -> Source:
    settings = loader.settings
    data, tables = settings.data, _tables(settings)
    path = Path(str(data)).expanduser()
    if settings.target and not (tables or _is_table(path)):
        raise InputError("`target` names a column of a CSV: give that as `labels`, or as `data`")
    if not isinstance(data, str):
        return dataset_source(data, name_of(data), loader)
    if data in NAMES and not tables:
        is_plain = TARGETS[settings.task].is_single_class and settings.inputs == "images"
        if not is_plain or settings.groups or settings.ignore_classes:
            raise InputError(
                f"{data} has classes of images: remove `task`, `inputs`, `groups` and "
                "`ignore_classes`"
            )
        return named_source(data, cache_folder(settings.data_dir))
    try:
        if tables or _is_table(path):
            from evaluators.trainer.data.csv_labels import csv_source  # Arrow is slow to load

            return csv_source(path if tables else path.parent, tables or [path], loader)
        if path.is_dir():
            return folder_source(path, loader)
        if path.is_file() and path.suffix.lower() == ".npz":
            return npz_source(path, loader)
        if path.exists():
            raise InputError(
                f"data: {data} is no folder, .npz file or CSV. Unpack it, or read it in a "
                'function that returns a Dataset, and give that as "data.py:function".'
            )
    except OSError as error:
        raise InputError(f"{data} cannot be read: {error}") from None
    if data.rpartition(":")[2].isidentifier() and ":" in data:
        return dataset_source(resolve(data), data, loader)
    hint = did_you_mean(data.lower(), NAMES) or f" The named data sets are {', '.join(NAMES)}."
    raise InputError(f"data: there is no folder or file {path.absolute()}.{hint}")


def describe(splits: Splits) -> str:
    """Say how the data was read and split, and what was left out."""
    source, train, validation = splits.source, splits.train, splits.validation
    settings, inputs = splits.loader.settings, splits.loader.inputs
    noun = inputs.noun
    origin = f"in {source.validation.where}" if source.validation else "held out from the same"
    test = source.test_origin
    if splits.held_test is not None:
        test = f"{counted(len(splits.held_test.samples), noun)} held out from the same"
    lines = [
        f"train: {counted(len(train), noun)} in {source.train.where}",
        f"validation: {counted(len(validation), noun)} {origin}",
        f"test: {test}, to score the exported model alone" if test else "test: none",
        *source.targets.summary(train.targets, validation.targets, noun),
    ]
    if settings.groups:
        trained, validated = (len(np.unique(p.groups)) for p in (splits.trained, splits.validated))
        lines.append(f"groups: {trained:,} to train on, and {validated:,} others to validate on")
    if ignored := len(source.train.labels) - len(source.train.rows):
        names = some_of(settings.ignore_classes)
        lines.append(f"Left out {counted(ignored, f'training {noun}')} of the classes {names}.")
    if settings.subset and settings.subset < len(source.train.labels):
        lines.append(f"The search takes a subset of {len(source.train.labels):,} {noun}s.")
    lines += [*source.notes, *dict.fromkeys(splits.loader.cache.notes)]
    if splits.loader.skipped:
        lines.append(skipped_note(list(splits.loader.skipped), noun))
    title = f"Data: {name_of(settings.data)}, as {inputs.in_words(train.shape)}"
    return "\n  ".join(map(_printable, [title, *lines]))


def _printable(line: str) -> str:
    """Escape a terminal's control codes, which a file's name may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)

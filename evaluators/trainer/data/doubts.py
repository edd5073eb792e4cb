"""Refuse data that can be read, but is more likely a mistake than meant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.data.cache import Loader
from evaluators.trainer.data.errors import accepting, setting, some_of
from evaluators.trainer.data.images import Examples, Source
from evaluators.trainer.data.leakage import LoadedPart
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.targets import Classes, Targets, UnknownClass

SIGNAL_LIKE = 12
"""An array that is this many times longer than wide is seldom an image."""
_MANY_CLASSES = 20
_OTHER_SCALE = 8
_SCALED_SAMPLES, _MATCHED_SAMPLES, _MATCHED_VALUES = 128, 2000, 512
_ENOUGH = 6
"""Fewer samples may differ from the others by chance."""
_MOST_MATCHED_CLASSES = 200


class _Levels(NamedTuple):
    """This holds the least, mean and greatest value of each of some samples."""

    lows: np.ndarray
    means: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, samples: Samples) -> "_Levels":
        some = samples[:: 1 + len(samples) // _SCALED_SAMPLES].read()
        rows = some.reshape(len(some), -1)
        return cls(rows.min(1).astype(float), rows.mean(1, float), rows.max(1).astype(float))

    def __str__(self) -> str:
        return f"from {self.lows.min():g} to {self.highs.max():g} (mean {self.means.mean():.3g})"

    @property
    def span(self) -> float:
        return float(self.highs.max() - self.lows.min())

    @property
    def peak(self) -> float:
        return float(np.median(np.maximum(self.highs, -self.lows)))

    def stands_out_from(self, other: "_Levels") -> bool:
        """Whether these are far larger, all far brighter, or alone in being centred on 0."""
        if self.span > _OTHER_SCALE * other.span and self.peak > _OTHER_SCALE * other.peak:
            return True
        gap, spread = (
            self.means.min() - other.means.max(),
            max(map(np.ptp, (self.means, other.means))),
        )
        is_brighter = gap > max(spread, 0.2 * min(self.span, other.span))
        is_signed = np.quantile(self.lows, 0.75) < -0.1 * self.span and other.lows.min() >= 0
        return bool(is_brighter or is_signed) and min(len(self.means), len(other.means)) >= _ENOUGH


def refuse_unused_settings(source: Source, loader: Loader) -> None:
    settings, given = loader.settings, loader.settings.model_fields_set
    has_parts, has_test = source.validation is not None, source.test is not None
    is_split = not has_parts or settings.test or settings.subset or settings.validation_subset
    usual = type(settings).model_fields["validation"].default
    has_pictures = bool(source.train.files) or source.train.stored is not None
    for key, is_unused, reason in (
        (
            "validation",
            has_parts and settings.validation != usual,
            "has a validation set of its own",
        ),
        ("validation_subset", not has_parts, "has no validation set of its own"),
        ("split_seed", not is_split, "has a validation set of its own"),
        ("test", has_test, "has a test set of its own"),
        ("resplit", not source.train.pieces, "has no parts of its own"),
        ("bit_depth", not has_pictures, "has no picture files"),
        ("pages", not has_pictures, "has no picture files"),
    ):
        if is_unused and key in given and getattr(settings, key):
            raise InputError(f"`{key}` would change nothing, as the data {reason}. Remove it.")


def refuse_suspect_labels(source: Source, loader: Loader) -> None:
    """Refuse labels that may be no classes. Call it once every part has been listed."""
    settings, noun = loader.settings, loader.inputs.noun
    if not isinstance(source.targets, Classes):
        return
    for name in source.targets.unmet.values():
        hint = did_you_mean(name, source.classes)
        raise InputError(f"`ignore_classes`: the data has no class {name!r}.{hint}")
    if not all(name.removeprefix("-").isdecimal() for name in source.classes):
        negative, numbers = [name for name in source.classes if name == "-1"], []
    else:
        numbers = sorted(map(int, source.classes))
        negative = [str(number) for number in numbers if number < 0]
    # Two classes may be -1 and 1, and several negative ones are a scale.
    if len(negative) == 1 and len(source.classes) > 2 and "negative" not in settings.accept:
        ignored = [*settings.ignore_classes, int(negative[0])]
        raise InputError(
            f"{source.train.where} has the label {negative[0]}. If it marks {noun}s without a "
            f"label, set {setting('ignore_classes', ignored)}. If it is a class, set "
            f"{accepting(settings, 'negative')}."
        )
    span = numbers[-1] - numbers[0] + 1 if numbers else 0
    has_gaps = span > 1.1 * (len(numbers) + len(settings.ignore_classes))
    if len(numbers) > _MANY_CLASSES and has_gaps and "task" not in settings.model_fields_set:
        raise InputError(
            f"the labels of {source.train.where} are {len(numbers):,} different numbers from "
            f"{numbers[0]:,} to {numbers[-1]:,}. If they are amounts, set "
            f"{setting('task', 'regression')}. If they are classes, set "
            f"{setting('task', 'classes')}."
        )


def refuse_suspect_inputs(train: LoadedPart, loader: Loader) -> None:
    settings, where = loader.settings, train.examples.where
    some = train.samples[:: 1 + len(train) // _SCALED_SAMPLES].read()
    if not np.ptp(some, axis=0).any() and all((c == some[0]).all() for c in train.samples.chunks()):
        raise InputError(
            f"the {loader.inputs.noun}s of {where} are all the same as they are read, so nothing "
            "can be learnt from them." + " Were they clipped to 8 bits?" * (some.dtype == np.uint8)
        )
    sides = () if "inputs" in settings.model_fields_set else _sides_of_array(train)
    if sides and max(sides) > SIGNAL_LIKE * min(sides):
        raise InputError(
            f"{where} has arrays of {sides[0]}x{sides[1]}. If they are signals, set "
            f"{setting('inputs', 'signals')}. If they are images, set "
            f"{setting('inputs', 'images')}."
        )


def refuse_mismatch(parts: Sequence[LoadedPart], targets: Targets, loader: Loader) -> None:
    """Compare each part that the user made with the first, even if they are then pooled."""
    names = targets.names
    (_, train), *others = (piece for part in parts for piece in _pieces(part))
    for examples, samples in others:
        if not len(samples):
            continue
        if "scale" not in loader.settings.accept:
            _refuse_other_scale(train, samples, examples.where, loader)
            if not targets.has_classes:
                _refuse_other_units(train, samples, examples.where, names, loader)
        if targets.is_single_class and "numbering" not in loader.settings.accept:
            _refuse_other_numbering(train, samples, examples.where, names, loader)


def refuse_untrained_classes(parts: Sequence[LoadedPart], targets: Targets, loader: Loader) -> None:
    """Refuse a named class that a later part has, and that the training data lacks."""
    if targets.is_single_class:
        for part in parts[1:]:
            for label in np.setdiff1d(part.samples.targets, parts[0].samples.targets).tolist():
                raise UnknownClass(
                    part.examples.where, targets.names[label], loader.settings.ignore_classes
                )


def _sides_of_array(train: LoadedPart) -> tuple[int, ...]:
    """Return the sides of a one-channel image that was given as an array, or else nothing."""
    if train.samples.shape[0] != 1:
        return ()
    if not (files := train.examples.files):
        return train.samples.shape[1:]
    first = files[train.samples.places[0]]
    shape = np.load(first, mmap_mode="r").shape if first.suffix.lower() == ".npy" else ()
    return shape if len(shape) == 2 else ()


def _pieces(part: LoadedPart) -> list[tuple[Examples, Samples]]:
    found, start, places = [], 0, part.samples.places
    for piece in part.examples.pieces or [part.examples]:
        end = start + len(piece.labels)
        found.append((piece, part.samples[(start <= places) & (places < end)]))
        start = end
    return found


def _refuse_other_scale(train: Samples, other: Samples, where: str, loader: Loader) -> None:
    """Compare the parts' usual samples, so that a few loud or dark ones are no mismatch."""
    if train.targets.ndim == 1 and (alike := np.isin(train.targets, other.targets)).any():
        train = train[alike]  # a class that the other part lacks may be the bright one
    its, theirs = _Levels.of(train), _Levels.of(other)
    if its.stands_out_from(theirs) or theirs.stands_out_from(its):
        raise InputError(
            f"the training values run {its}, but those of {where} {theirs}. Scale both alike, or "
            f"if they are, set {accepting(loader.settings, 'scale')}."
        )


def _refuse_other_units(
    train: Samples, other: Samples, where: str, names: Sequence[str], loader: Loader
) -> None:
    for name, its, theirs in zip(names, train.targets.T, other.targets.T, strict=True):
        small, large = sorted((np.abs(its), np.abs(theirs)), key=np.max)
        is_larger = large.max() > _OTHER_SCALE * small.max() and len(small) >= _ENOUGH
        if is_larger and np.median(large) > _OTHER_SCALE * np.median(small):
            raise InputError(
                f"{name} runs from {its.min():g} to {its.max():g} in the training data, but from "
                f"{theirs.min():g} to {theirs.max():g} for {where}. Give both in one unit, or if "
                f"they are, set {accepting(loader.settings, 'scale')}."
            )


def _refuse_other_numbering(
    train: Samples, other: Samples, where: str, names: Sequence[str], loader: Loader
) -> None:
    remedy = (
        "Give the labels as names, or give each Dataset its `classes`. If they are right, set "
        f"{accepting(loader.settings, 'numbering')}."
    )
    present = np.unique(other.targets)
    if (guesses := _by_class_means(train, other, len(names))) is not None:
        usual, confusion = guesses
        given, meant = linear_sum_assignment(confusion[present], maximize=True)
        count = confusion.sum()
        as_given, at_best = (
            confusion.trace() / count,
            confusion[present[given], meant].sum() / count,
        )
        if as_given > 0.9 * usual:
            return
        is_clear = count >= 3 * len(present) and (at_best - as_given) * count >= 6
        if is_clear and at_best > 0.9 * usual and at_best - as_given > 0.25:
            swaps = [
                f"its {names[label]} like {names[match]}"
                for label, match in zip(present[given], meant, strict=True)
                if label != match
            ]
            raise InputError(
                f"the labels of {where} seem not to match those of the training data, as the "
                f"{loader.inputs.noun}s look otherwise: {some_of(swaps)}. {remedy}"
            )
    lacks_the_last = present[-1] + 1 == len(present) < len(names)
    by_chance = np.mean(train.targets <= present[-1]) ** len(other)
    if lacks_the_last and by_chance < 0.05 and all(map(str.isdecimal, names)):
        raise InputError(
            f"{where} lacks just the last classes, {some_of(names[len(present) :])}, as it would "
            f"if each part numbered its own. {remedy}"
        )


def _by_class_means(train: Samples, other: Samples, count: int) -> tuple[float, np.ndarray] | None:
    """Return the nearest class mean's accuracy in training, and its confusion on the other part.

    The result is None if the classes cannot be told apart so simply.
    """
    if count > _MOST_MATCHED_CLASSES:
        return None
    rng = np.random.default_rng(0)
    train, other = (s[rng.permutation(len(s))[:_MATCHED_SAMPLES]] for s in (train, other))
    values, sizes = train.outline(_MATCHED_VALUES), np.bincount(train.targets, minlength=count)
    centre = values.mean(0)
    values -= centre
    means = np.eye(count, dtype=np.float32)[train.targets].T @ values / sizes.clip(1)[:, None]

    def distances(values: np.ndarray) -> np.ndarray:
        squares = np.square(values).sum(1)[:, None] - 2 * values @ means.T + np.square(means).sum(1)
        return np.where(sizes > 0, squares, np.inf)

    own, its_size = distances(values), sizes[train.targets]
    # Each sample is left out of its own class's mean, which moves that further from it.
    own[np.arange(len(own)), train.targets] *= (its_size / (its_size - 1).clip(1e-3)) ** 2
    usual = float(np.mean((own.argmin(1) == train.targets) & (its_size > 1)))
    if usual < max(0.7, sizes.max() / len(own) + 0.1):
        return None
    confusion = np.zeros((count, count), int)
    guesses = distances(other.outline(_MATCHED_VALUES) - centre).argmin(1)
    np.add.at(confusion, (other.targets, guesses), 1)
    return usual, confusion

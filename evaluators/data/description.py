"""Say what was understood of the data, before anything is trained on it."""

from collections.abc import Iterator

import numpy as np

from evaluators.data.images import counted, skipped_note, some_of
from evaluators.data.splits import Splits
from evaluators.references import name_of

_MOST_NAMED = 20
_OTHER_SCALE = 8
SIGNAL_LIKE = 12


def describe(splits: Splits) -> str:
    source, train, validation = splits.source, splits.train, splits.validation
    settings, inputs = splits.loader.settings, splits.loader.inputs
    noun = inputs.noun
    origin = f"in {source.validation.where}" if source.validation else "held out from the same"
    lines = [
        f"train: {counted(len(train), noun)} in {source.train.where}",
        f"validation: {counted(len(validation), noun)} {origin}",
        f"test: {source.test_origin}, for `evoladder model` alone" if source.test else "test: none",
        *(_ranges(splits) if settings.task == "regression" else _counts(splits)),
    ]
    if source.groups:
        every = source.groups["train"]
        held = source.groups["val"] if source.validation else every[validation.places]
        trained, validated = (len(np.unique(groups)) for groups in (every[train.places], held))
        lines.append(f"groups: {trained:,} to train on, and {validated:,} others to validate on")
    if settings.subset and settings.subset < len(source.train.labels):
        lines.append(f"The search takes a subset of {len(source.train.labels):,} {noun}s.")
    lines += [*_doubts(splits), *source.notes, *dict.fromkeys(splits.loader.cache.notes)]
    if splits.loader.skipped:
        lines.append(skipped_note(list(splits.loader.skipped), noun))
    title = f"Data: {name_of(settings.data)}, as {inputs.in_words(train.shape)}"
    return "\n  ".join(map(_printable, [title, *lines]))


def _counts(splits: Splits) -> Iterator[str]:
    names, task, noun = (
        splits.source.classes,
        splits.loader.settings.task,
        splits.loader.inputs.noun,
    )
    trained, validated = (
        np.bincount(s.targets, minlength=len(names))
        if task == "classes"
        else (s.targets > 0).sum(0)
        for s in (splits.train, splits.validation)
    )
    counts = [f"{n} {t:,}+{v:,}" for n, t, v in zip(names, trained, validated, strict=True)]
    yield f"{len(names):,} {task}, with train+validation {noun}s: {some_of(counts, _MOST_NAMED)}"
    for count, purpose in ((trained, "train"), (validated, "validate")):
        if absent := [names[at] for at in np.flatnonzero(count == 0).tolist()]:
            yield f"There is no {noun} to {purpose} on of {some_of(absent)}."


def _ranges(splits: Splits) -> Iterator[str]:
    ranges = [
        f"{name} from {column.min():.4g} to {column.max():.4g}"
        for name, column in zip(splits.source.classes, splits.train.targets.T, strict=True)
    ]
    yield f"{counted(len(ranges), 'number')} to predict: {some_of(ranges, _MOST_NAMED)}"


def _doubts(splits: Splits) -> Iterator[str]:
    """What is allowed, but more often a mistake."""
    settings, noun = splits.loader.settings, splits.loader.inputs.noun
    classes = splits.source.classes if settings.task == "classes" else []
    are_numbered = bool(classes) and all(map(str.isdecimal, classes))
    are_images = settings.inputs == "images"
    train, validation = (s[:: 1 + len(s) // 64].read() for s in (splits.train, splits.validation))
    if np.ptp(train, axis=0).max() == 0:
        yield (
            f"The training {noun}s all look the same."
            + " Were they clipped to 8 bits?" * are_images
        )
    if are_images and max(splits.train.shape[1:]) > SIGNAL_LIKE * min(splits.train.shape[1:]):
        yield 'The images are very narrow. If they are signals, set inputs = "signals".'
    if "-1" in classes and len(classes) > 2:
        yield f"The label -1 is taken as a class. If it marks {noun}s without one, remove those."
    if are_numbered and len(classes) > _MOST_NAMED and int(classes[-1]) > len(classes):
        yield 'The classes are numbers, with gaps. If they are amounts, set task = "regression".'
    if splits.source.validation is None:
        return
    spans = [float(part.max()) - float(part.min()) for part in (train, validation)]
    if max(spans) > _OTHER_SCALE * min(spans):
        values = "pixels" if are_images else "values"
        yield (
            f"Training {values} run from {train.min():g} to {train.max():g}, and validation "
            f"{values} from {validation.min():g} to {validation.max():g}. Are both scaled alike?"
        )
    present = np.unique(splits.validation.targets)
    if are_numbered and present[-1] + 1 == len(present) < len(classes):
        yield (
            "Validation lacks just the last classes, as it would if each part numbered its own. "
            "Then the labels do not match: give them as names, or give each Dataset its `classes`."
        )


def _printable(line: str) -> str:
    """A file's name may hold a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)

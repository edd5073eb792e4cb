"""Say what was understood of the data, before anything is trained on it."""

from collections.abc import Iterator

import numpy as np

from evaluators.references import name_of
from evaluators.trainer.data.images import counted, skipped_note, some_of
from evaluators.trainer.data.splits import Splits

_MOST_NAMED = 20


def describe(splits: Splits) -> str:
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
        *(_ranges(splits) if settings.task == "regression" else _counts(splits)),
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


def _printable(line: str) -> str:
    """A file's name may hold a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)

"""Say what was understood of the data, before anything is trained on it."""

from collections.abc import Iterator

import numpy as np

from evaluators.data.images import counted, skipped_note, some_of
from evaluators.data.splits import Splits
from evaluators.references import name_of

_MOST_NAMED = 20
_OTHER_SCALE = 8


def describe(splits: Splits) -> str:
    source, train, validation = splits.source, splits.train, splits.validation
    (channels, height, width), classes = train.shape, source.classes
    trained, validated = (
        np.bincount(s.targets, minlength=len(classes)) for s in (train, validation)
    )
    counts = [f"{n} {t:,}+{v:,}" for n, t, v in zip(classes, trained, validated, strict=True)]
    origin = f"in {source.validation.where}" if source.validation else "held out from the same"
    lines = [
        f"train: {counted(len(train), 'image')} in {source.train.where}",
        f"validation: {counted(len(validation), 'image')} {origin}",
        f"test: {source.test_origin}, for `evoladder model` alone" if source.test else "test: none",
        f"{len(classes):,} classes, with train+validation images: {some_of(counts, _MOST_NAMED)}",
    ]
    if (subset := splits.loader.settings.subset) and subset < len(source.train.labels):
        lines.append(f"The search takes a subset of {len(source.train.labels):,} images.")
    for count, purpose in ((trained, "train"), (validated, "validate")):
        if absent := [classes[at] for at in np.flatnonzero(count == 0).tolist()]:
            lines.append(f"There is no image to {purpose} on of {some_of(absent)}.")
    lines += [*_doubts(splits), *source.notes, *dict.fromkeys(splits.loader.cache.notes)]
    if splits.loader.skipped:
        lines.append(skipped_note(list(splits.loader.skipped)))
    title = (
        f"Data: {name_of(splits.loader.settings.data)}, "
        f"as images of {height}x{width} in {counted(channels, 'channel')}"
    )
    return "\n  ".join(map(_printable, [title, *lines]))


def _doubts(splits: Splits) -> Iterator[str]:
    """What is allowed, but more often a mistake."""
    classes = splits.source.classes
    train, validation = (s[:: 1 + len(s) // 64].read() for s in (splits.train, splits.validation))
    if np.ptp(train, axis=0).max() == 0:
        yield "The training images all look the same. Were they clipped to 8 bits?"
    if "-1" in classes and len(classes) > 2:
        yield "The label -1 is taken as a class. If it marks images without one, remove those."
    if splits.source.validation is None:
        return
    spans = [float(part.max()) - float(part.min()) for part in (train, validation)]
    if max(spans) > _OTHER_SCALE * min(spans):
        yield (
            f"Training pixels run from {train.min():g} to {train.max():g}, and validation pixels "
            f"from {validation.min():g} to {validation.max():g}. Are both scaled alike?"
        )
    present = np.unique(splits.validation.targets)
    if all(map(str.isdecimal, classes)) and present[-1] + 1 == len(present) < len(classes):
        yield (
            "Validation lacks just the last classes, as it would if each part numbered its own. "
            "Then the labels do not match: give them as names, or give each Dataset its `classes`."
        )


def _printable(line: str) -> str:
    """A file's name may hold a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)

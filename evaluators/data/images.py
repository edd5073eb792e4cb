"""The sources that images are read from."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from evaluators.errors import InputError

Size = tuple[int, int]
"""Height and width."""
Reading = np.ndarray | str
"""An image as (height, width, channel), or else which one cannot be read, and why."""

_NAMED_AT_MOST = 5


@dataclass(frozen=True)
class Examples:
    """Images that are not read until it is known which are wanted."""

    where: str
    """What the user calls them."""
    labels: np.ndarray
    read: Callable[[np.ndarray], Iterable[Reading]]
    """Gives those rows' images."""
    signature: Callable[[], str]
    """Changes whenever `read` would give other images."""
    stored: np.ndarray | None = None
    """All of them, if they had to be read already."""


@dataclass(frozen=True)
class Source:
    classes: Sequence[str]
    train: Examples
    validation: Examples | None = None
    test: Callable[[], Examples | None] | None = None
    """Nothing of the test set is read until this is called. None, if it has no labels."""
    test_origin: str = ""
    notes: list[str] = field(default_factory=list)
    """What was left out, or read otherwise than the user may expect."""
    mirrors: bool = False
    """Whether a mirrored image is known to keep its class."""
    sixteen_bits: bool = False
    """Whether the pixels are floats that were divided by 65,535."""


def content_signature(pixels: np.ndarray) -> str:
    return f"{pixels.shape} {hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()}"


def file_signature(about: os.stat_result) -> str:
    """Copying can keep the time of modification, but not that of the last change."""
    return f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"


def alike(readings: Iterable[Reading], size: Size | None) -> Iterator[Reading]:
    """The images at one size, which is by default that of the first."""
    first = None
    for row, image in enumerate(readings):
        if isinstance(image, str):
            yield image
            continue
        if first is None:
            first, size = image, size or (image.shape[0], image.shape[1])
        elif (image.shape[2], image.dtype) != (first.shape[2], first.dtype):
            raise InputError(
                f"image {row} has {image.shape[2]} channels of {image.dtype}, but the first has "
                f"{first.shape[2]} of {first.dtype}: make them alike"
            )
        yield resized(image, size)


def all_readable(readings: Iterable[Reading]) -> Iterator[np.ndarray]:
    """Goes on past an unreadable image, so that one message names several."""
    problems = []
    for image in readings:
        if not isinstance(image, str):
            yield image
            continue
        problems.append(image)
        if len(problems) == _NAMED_AT_MOST:
            break
    if problems:
        raise InputError(
            "these images cannot be read; convert or remove them, or set skip_unreadable = true "
            "under [evaluator]:\n  " + "\n  ".join(problems)
        )


def skipped_note(problems: Sequence[str]) -> str:
    return f"Left out {counted(len(problems), 'unreadable image')}: {some_of(problems)}."


def resized(image: np.ndarray, size: Size | None) -> np.ndarray:
    if size is None or image.shape[:2] == size:
        return image
    planes = [
        Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
        for plane in np.moveaxis(image, 2, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=2)


def some_of(names: Sequence[object], most: int = _NAMED_AT_MOST) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"

"""Images in the one form that the trainer reads, and the sources that they are read from."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import psutil
from PIL import Image

from evaluators.data.samples import Samples
from evaluators.errors import InputError

Size = tuple[int, int]
"""Height and width."""
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""What users call the parts of their data, and what we do."""
MEMORY_SHARE = 0.25
"""Pixels that would take more of the free memory are kept in a temporary file."""


@dataclass(frozen=True)
class Examples:
    """Images that are not read until it is known which are wanted."""

    labels: np.ndarray
    read: Callable[[np.ndarray], Iterable[np.ndarray]]
    """Gives those rows' images, each as (height, width, channel)."""

    def load(self, size: Size | None, rows: np.ndarray | None = None) -> Samples:
        rows = np.arange(len(self.labels)) if rows is None else rows
        return Samples.of(stacked(self.read(rows), len(rows), size), self.labels[rows])


@dataclass(frozen=True)
class Source:
    classes: Sequence[str]
    train: Examples
    validation: Examples | None = None
    test: Callable[[], Examples] | None = None
    """Nothing of the test set is read until this is called."""
    mirrors: bool = False
    """Whether a mirrored image is known to keep its class."""


def stacked(images: Iterable[np.ndarray], count: int, size: Size | None) -> np.ndarray:
    """One array of all the images. Without a `size`, they take that of the first."""
    pixels: np.ndarray = np.empty(0)
    for row, image in enumerate(images):
        if row == 0:
            size = size or (image.shape[0], image.shape[1])
            pixels = _allocate((count, *size, image.shape[2]), image.dtype)
        elif (image.shape[2], image.dtype) != (pixels.shape[3], pixels.dtype):
            raise InputError(
                f"image {row} has {image.shape[2]} channels of {image.dtype}, but the first has "
                f"{pixels.shape[3]} of {pixels.dtype}: make them alike"
            )
        pixels[row] = resized(image, size)
    return pixels


def resized(image: np.ndarray, size: Size | None) -> np.ndarray:
    if size is None or image.shape[:2] == size:
        return image
    planes = [
        Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
        for plane in np.moveaxis(image, 2, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=2)


def as_rgb(image: Image.Image) -> np.ndarray:
    """Any mode as 8-bit RGB, with what is transparent laid on white."""
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range")
    if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    needed = math.prod(shape) * dtype.itemsize
    if needed <= MEMORY_SHARE * psutil.virtual_memory().available:
        return np.empty(shape, dtype)
    if needed > shutil.disk_usage(tempfile.gettempdir()).free:
        raise InputError(
            f"the images take {needed / 1e9:,.1f} GB, more than {tempfile.gettempdir()} has free: "
            "lower image_size, set subset, or point TMPDIR at a larger disk"
        )
    with tempfile.TemporaryFile() as file:  # has no name, so even a killed worker leaves nothing
        return np.memmap(file, dtype, "w+", shape=shape)

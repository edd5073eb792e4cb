"""Images held in arrays, and in .npz files of them."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from evaluators.data.images import PARTS, Examples, Source
from evaluators.data.labels import Classes
from evaluators.errors import InputError


def array_examples(pixels: np.ndarray, labels: np.ndarray) -> Examples:
    return Examples(labels, lambda rows: (pixels[row] for row in rows))


def as_pixels(images: np.ndarray, where: str) -> np.ndarray:
    """A batch of images, channels last. Whole numbers that fit in a byte become uint8."""
    if images.ndim not in (3, 4) or images.size == 0 or images.dtype.kind not in "biuf":
        raise InputError(
            f"{where} must hold images of (height, width), with or without channels, "
            f"not {images.dtype} of shape {images.shape[1:]}"
        )
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] <= images.shape[3]:  # the channels are the shorter end
        images = np.moveaxis(images, 1, 3)
    if images.dtype.kind in "iu" and images.min() >= 0 and images.max() <= 255:
        return images.astype(np.uint8, copy=False)
    images = images.astype(np.float32, copy=False)
    if not np.isfinite(images).all():
        raise InputError(f"{where} holds NaN or infinity")
    return images


def npz_source(path: Path) -> Source:
    """`x_train` and `y_train`, with `x_val`, `y_val`, `x_test`, `y_test` and `classes` optional."""
    archive = _Archive(path)
    names = archive.read("classes").ravel().tolist() if "classes" in archive.keys else None
    classes = Classes(archive.read("y_train"), f"{path}: y_train", names)

    def part(name: str) -> Examples:
        pixels = as_pixels(archive.read(f"x_{name}"), f"{path}: x_{name}")
        labels = classes.indices(archive.read(f"y_{name}"), f"{path}: y_{name}")
        if len(pixels) != len(labels):
            raise InputError(
                f"{path}: x_{name} has {len(pixels)} images, but y_{name} {len(labels)} labels"
            )
        return array_examples(pixels, labels)

    held = {role: name for name, role in PARTS.items() if archive.has(name)}
    validation = part(held["val"]) if "val" in held else None
    test = (lambda: part(held["test"])) if "test" in held else None
    return Source(classes.names, part("train"), validation, test)


class _Archive:
    """An .npz file, open only while an array is read. `X_train` is `x_train`."""

    def __init__(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not a whole .npz file: write it with numpy.savez")
        self._path = path
        with np.load(path) as arrays:
            self.keys = {key.lower(): key for key in arrays}

    def has(self, part: str) -> bool:
        return f"x_{part}" in self.keys or f"y_{part}" in self.keys

    def read(self, key: str) -> np.ndarray:
        if key not in self.keys:
            held = ", ".join(self.keys.values())
            raise InputError(f"{self._path} has no array {key!r}, only {held:.200}")
        try:
            with np.load(self._path) as arrays:
                return np.asarray(arrays[self.keys[key]])
        except (ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self._path}: {key} must be a plain array of numbers or text ({error})"
            ) from None

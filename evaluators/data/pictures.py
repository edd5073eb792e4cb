"""Pillow's images, of any mode and depth, as RGB arrays."""

import errno
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

BitDepth = Literal[8, 16]
DECODING_ERRORS = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)

_TURNED = (5, 6, 7, 8)
_WHITE = 2**16 - 1
_SAMPLED_IMAGES = 256
_SAMPLED_VALUES = 4096
_ENOUGH_LEVELS = 64
_OF_THE_MACHINE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE)
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def decode(file: Path, depth: BitDepth) -> np.ndarray:
    """Upright, as its EXIF says. Raises one of `DECODING_ERRORS`."""
    with Image.open(file) as image:
        if depth == 16 and _has_deep_colour(image):
            return _deep_colour(file)
        if image.mode == "I" and image.format == "PPM":  # how Pillow holds a 16-bit PGM
            return as_rgb(Image.fromarray(np.asarray(image).astype(np.uint16)), depth)
        return as_rgb(ImageOps.exif_transpose(image), depth)


def why_unreadable(error: Exception) -> str:
    """Raises the error again if it says nothing about the image."""
    if isinstance(error, OSError) and error.errno in _OF_THE_MACHINE:
        raise error
    if isinstance(error, UnidentifiedImageError):
        return "not a format that Pillow reads"
    return getattr(error, "strerror", None) or str(error)


def as_rgb(image: Image.Image, depth: BitDepth) -> np.ndarray:
    """Bytes, or for 16 bits floats from 0 to 1. What is transparent is laid on white."""
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range: give them in an .npz file")
    if is_deep_grey(image):  # Pillow would clip these, not scale them
        grey = np.asarray(image)
        if depth == 16:
            return np.repeat(grey[..., None].astype(np.float32) / _WHITE, 3, axis=2)
        image = Image.fromarray((grey >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(image.convert("RGB"))
    return pixels.astype(np.float32) / 255 if depth == 16 else pixels


def is_deep_grey(image: object) -> bool:
    return isinstance(image, Image.Image) and image.mode.startswith("I;16")


def sampled_rows(count: int) -> range:
    return range(0, count, -(-count // _SAMPLED_IMAGES) or 1)


def median_size(files: Sequence[Path]) -> tuple[int, int] | None:
    """Height and width, as they stand upright, of a sample. Only headers are read."""
    sizes = []
    for row in sampled_rows(len(files))[::4]:
        with suppress(*DECODING_ERRORS), Image.open(files[row]) as image:
            # A PNG would be decoded whole, in case its EXIF came last.
            is_turned = "exif" in image.info and image.getexif().get(Base.Orientation) in _TURNED
            sizes.append(image.size if is_turned else image.size[::-1])
    if not sizes:
        return None
    height, width = np.median(sizes, axis=0)
    return int(height), int(width)


def deep_images(files: Iterable[Path]) -> Iterable[np.ndarray]:
    """Those that have 16 bits, at that depth. Of the others, only the header is read."""
    for file in files:
        with suppress(*DECODING_ERRORS), Image.open(file) as image:
            if image.mode == "I" or is_deep_grey(image) or ";16" in _raw_mode(image):
                yield decode(file, 16)


def choose_depth(deep: Iterable[np.ndarray], wanted: BitDepth | None, notes: list[str]) -> BitDepth:
    """Floats take four times the room, so bytes are kept where they leave levels enough."""
    rng = np.random.default_rng(0)
    sample = [rng.choice(image.ravel(), _SAMPLED_VALUES) for image in deep]
    if not sample:
        return wanted or 8
    values = np.rint(np.concatenate(sample) * _WHITE)
    low, high = np.percentile(values, [1, 99])
    only_bytes = not (values % 256).any() or not (values % 257).any()
    depth = wanted or (8 if only_bytes or high - low >= 256 * _ENOUGH_LEVELS else 16)
    treatment = "keep their depth" if depth == 16 else "are cut to 8 bits, unless bit_depth = 16"
    notes.append(f"16-bit images, with values mostly from {low:,.0f} to {high:,.0f}, {treatment}.")
    return depth


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """How the file holds a pixel. "BGR;16" is 16 bits for all three channels, so it is left out."""
    arguments = image.tile[0][3] if image.tile else ""
    mode = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    return mode if isinstance(mode, str) and mode[-1:] in _OTHER_BYTE else ""


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    return _raw_mode(image)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", "LA;16")


def _deep_colour(file: Path) -> np.ndarray:
    """Pillow keeps a colour's high bytes. Told the other byte order, it gives the low ones."""
    with Image.open(file) as image, Image.open(file) as again:
        mode = _raw_mode(image)
        # Grey with alpha has no other order, but its four bytes pass for a colour's.
        other = "RGBA" if mode.startswith("LA") else mode[:-1] + _OTHER_BYTE[mode[-1]]
        again.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in again.tile
        ]
        high, low = (np.asarray(ImageOps.exif_transpose(one)) for one in (image, again))
    if mode.startswith("LA"):
        low = low[..., [1, 1, 1, 3]]
    pixels = (high.astype(np.float32) * 256 + low) / _WHITE
    alpha = pixels[..., 3:] if image.mode == "RGBA" else np.float32(1)
    return np.asarray(pixels[..., :3] * alpha + (1 - alpha))

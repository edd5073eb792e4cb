"""Pillow's images, of any mode and depth, as RGB arrays."""

import errno
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from evaluators.errors import InputError
from evaluators.trainer.data.errors import setting
from evaluators.trainer.data.settings import DataSettings, Pages

BitDepth = Literal[8, 16]
DECODING_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    SyntaxError,
    struct.error,
    Image.DecompressionBombError,
)

_TURNED = (5, 6, 7, 8)
_WHITE = 2**16 - 1
_SAMPLED_IMAGES = 256
_SAMPLED_VALUES = 4096
_ENOUGH_LEVELS = 64
_PALE = 0.85
"""Above this brightness, from 0 to 1, a pixel hardly shows on white."""
_GREY_MODES = ("1", "L", "LA")
_OF_THE_MACHINE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE)
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class Decoding:
    """These choices decide how a picture's file becomes an array."""

    depth: BitDepth = 8
    pages: Pages | None = None
    always_on_white: bool = False
    """Whether even white shapes on transparency are laid on white, as older models learnt."""


def decode(file: Path, decoding: Decoding) -> np.ndarray:
    """Read a picture upright, as its EXIF says, or raise one of `DECODING_ERRORS`."""
    with Image.open(file) as image:
        if image.mode == "I" and image.format == "PPM":  # how Pillow holds a 16-bit PGM
            return pixels_of(Image.fromarray(np.asarray(image).astype(np.uint16)), decoding, file)
        if decoding.depth == 16 and _has_deep_colour(image) and not has_more_pages(image):
            return _deep_colour(file, decoding)
        return pixels_of(image, decoding, file, upright=True)


def pixels_of(
    image: Image.Image, decoding: Decoding, where: object, upright: bool = False
) -> np.ndarray:
    """Return an image's RGB values, or its pages as channels: one if grey, and else three."""

    def rgb(page: Image.Image) -> np.ndarray:
        return _as_rgb(ImageOps.exif_transpose(page) if upright else page, decoding)

    if decoding.pages == "channels":
        planes = [rgb(page)[..., : 1 if _is_grey(page) else 3] for page in _pages(image)]
        if len({plane.shape[:2] for plane in planes}) > 1:
            raise ValueError("its pages differ in size, so they are no channels")
        return np.concatenate(planes, axis=2)
    if decoding.pages is None and has_more_pages(image):
        raise InputError(
            f"{where} has several pages or frames. To stack them as the channels of one image, "
            f"set {setting('pages', 'channels')}. To read only the first, set "
            f"{setting('pages', 'first')}."
        )
    return rgb(image)


def has_more_pages(image: Image.Image) -> bool:
    """Whether pages follow the first. If a Dataset has turned to a page, that is the picture."""
    if not getattr(image, "is_animated", False) or image.tell():
        return False
    pages = _pages(image)
    found = next(pages) is not None and next(pages, None) is not None
    image.seek(0)
    return found


def _pages(image: Image.Image) -> Iterator[Image.Image]:
    """Turns the image to each page. Previews, and a camera's depth and gain maps, are no pages."""
    yield image
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return
    width, height = image.size
    for number in range(1, getattr(image, "n_frames", 1)):
        image.seek(number)
        is_marked = getattr(image, "tag_v2", {}).get(Base.NewSubfileType, 0) & 1
        is_to_scale = abs(image.width * height - image.height * width) <= width + height
        if not (is_marked or (is_to_scale and 2 * image.width <= width + 1)):
            yield image


def why_unreadable(error: Exception) -> str:
    """Say why an image cannot be read. An error that is the machine's fault is raised again."""
    if isinstance(error, OSError) and error.errno in _OF_THE_MACHINE:
        raise error
    if isinstance(error, UnidentifiedImageError):
        return "not a format that Pillow reads"
    return getattr(error, "strerror", None) or str(error)


def _as_rgb(image: Image.Image, decoding: Decoding) -> np.ndarray:
    """Return RGB as bytes, or at 16 bits as floats from 0 to 1."""
    depth = decoding.depth
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range: give them in an .npz file")
    if is_deep_grey(image):  # Pillow would clip these, not scale them
        grey = np.asarray(image)
        if depth == 16:
            return np.repeat(grey[..., None].astype(np.float32) / _WHITE, 3, axis=2)
        image = Image.fromarray((grey >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        level = _backdrop(np.asarray(image), 255, decoding)
        image = Image.alpha_composite(Image.new("RGBA", image.size, (level,) * 3), image)
    pixels = np.asarray(image.convert("RGB"))
    return pixels.astype(np.float32) / 255 if depth == 16 else pixels


def _backdrop(rgba: np.ndarray, white: float, decoding: Decoding) -> int:
    """Choose the byte for transparency: white, or grey where shapes would be lost on white."""
    alpha = rgba[..., 3]
    if decoding.always_on_white or alpha.min() == white:
        return 255
    sheer = np.pad(alpha < white, 1)
    is_edge = sheer[1:-1, 1:-1] | sheer[2:, 1:-1] | sheer[:-2, 1:-1]
    is_edge |= sheer[1:-1, 2:] | sheer[1:-1, :-2]
    darkest = np.minimum(np.minimum(rgba[..., 0], rgba[..., 1]), rgba[..., 2])
    pale = np.where(darkest > _PALE * white, alpha, 0)
    # A cut-out photo may have a pale fringe, and an outlined shape a pale filling. Both show.
    is_lost = 4 * pale[is_edge].sum() > alpha[is_edge].sum() and 10 * pale.sum() > alpha.sum()
    return 128 if is_lost else 255


def _is_grey(image: Image.Image) -> bool:
    return image.mode in _GREY_MODES or is_deep_grey(image)


def is_deep_grey(image: object) -> bool:
    return isinstance(image, Image.Image) and image.mode.startswith("I;16")


def sampled_rows(count: int) -> range:
    return range(0, count, -(-count // _SAMPLED_IMAGES) or 1)


def median_size(files: Sequence[Path]) -> tuple[int, int] | None:
    """Return the median upright height and width of a sample of files, from their headers."""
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
    """Yield the first page of each 16-bit file. Of the others, only the header is read."""
    for file in files:
        with suppress(*DECODING_ERRORS), Image.open(file) as image:
            if image.mode == "I" or is_deep_grey(image) or ";16" in _raw_mode(image):
                yield decode(file, Decoding(16, "first"))


def choose_depth(deep: Iterable[np.ndarray], settings: DataSettings, notes: list[str]) -> BitDepth:
    """Choose bytes where they leave the usual image enough levels, as floats take more room."""
    rng, wanted = np.random.default_rng(0), settings.bit_depth
    sample = [rng.choice(image.ravel(), _SAMPLED_VALUES) for image in deep]
    if not sample:
        return wanted or 8
    values = np.rint(np.concatenate(sample) * _WHITE)
    low, high = np.percentile(values, [1, 99])
    only_bytes = not (values % 256).any() or not (values % 257).any()
    each = np.median(np.diff(np.percentile(sample, [1, 99], axis=1), axis=0)) * _WHITE
    has_levels = only_bytes or each >= 256 * _ENOUGH_LEVELS
    # A further page may use a narrower band than the first.
    depth = wanted or (8 if has_levels and settings.pages != "channels" else 16)
    treatment = "keep their depth" if depth == 16 else "are cut to 8 bits, unless `bit_depth = 16`"
    notes.append(f"16-bit images, with values mostly from {low:,.0f} to {high:,.0f}, {treatment}.")
    return depth


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """Say how the file holds a pixel. "BGR;16" has 16 bits for all channels, so is left out."""
    arguments = image.tile[0][3] if image.tile else ""
    mode = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    return mode if isinstance(mode, str) and mode[-1:] in _OTHER_BYTE else ""


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    return _raw_mode(image)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", "LA;16")


def _deep_colour(file: Path, decoding: Decoding) -> np.ndarray:
    """Read 16-bit colour. Pillow keeps high bytes, so the other byte order gives the low ones."""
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
    if image.mode != "RGBA":
        return np.asarray(pixels[..., :3])
    alpha, backdrop = pixels[..., 3:], _backdrop(pixels, 1, decoding) / 255
    return np.asarray(pixels[..., :3] * alpha + (1 - alpha) * backdrop)

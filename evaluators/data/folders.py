"""A folder of images, with a subfolder for each class."""

import os
import re
import struct
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from evaluators.data.images import PARTS, Examples, Size, Source, as_rgb, resized
from evaluators.data.labels import Classes
from evaluators.errors import InputError

DEFAULT_SIZE = (32, 32)
# Pillow reads HEIC only with a plug-in. It is listed so that such photos are named, not ignored.
_IMAGE_NAME = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jpe?g|p[bgp]m|png|tiff?|webp)$", re.I)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)
_NAMED_AT_MOST = 5
_DECODED_AT_ONCE = 256


def folder_source(root: Path, size: Size | None, threads: int) -> Source:
    """The class folders stand in `root`, or in its `train`, and optional `val` and `test`."""
    parts = _parts(root)
    classes = Classes(_listing(parts["train"])[1], str(parts["train"]))

    def part(folder: Path) -> Examples:
        files, names = _listing(folder)
        return Examples(
            classes.indices(names, str(folder)),
            lambda rows: _decode_all([files[row] for row in rows], size or DEFAULT_SIZE, threads),
        )

    validation = part(parts["val"]) if "val" in parts else None
    # Competitions ship a test folder of loose images, which have no labels to score.
    labelled = "test" in parts and _subfolders(parts["test"])
    test = (lambda: part(parts["test"])) if labelled else None
    return Source(classes.names, part(parts["train"]), validation, test)


def _parts(root: Path) -> dict[str, Path]:
    folders = _subfolders(root)
    parts = {
        PARTS[folder.name.lower()]: folder for folder in folders if folder.name.lower() in PARTS
    }
    if "train" not in parts or not _files_by_class(parts["train"]):  # a class may be called train
        return {"train": root}
    for folder in folders:
        if folder not in parts.values() and _image_files(folder):
            raise InputError(
                f"{folder} stands beside {parts['train'].name}/, so it could be a class or a part "
                "of the data: call it val or test, or move it away"
            )
    return parts


def _listing(folder: Path) -> tuple[list[Path], np.ndarray]:
    by_class = _files_by_class(folder)
    if not by_class:
        raise InputError(
            f"{folder} has no class folders with images: lay it out as {folder / 'cat' / '1.jpg'}"
        )
    names = [name for name, files in by_class.items() for _ in files]
    return [file for files in by_class.values() for file in files], np.array(names)


def _files_by_class(folder: Path) -> dict[str, list[Path]]:
    # macOS stores names decomposed. Composed, they sort and compare alike on any system.
    found = {_composed(sub.name): _image_files(sub) for sub in _subfolders(folder)}
    return {name: found[name] for name in sorted(found) if found[name]}


def _image_files(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = filter(_visible, folders)
        files += (Path(parent, name) for name in names if _visible(name))
    images = [file for file in files if _IMAGE_NAME.search(file.name)]
    return sorted(images, key=lambda file: _composed(file.as_posix()))


def _raise(error: OSError) -> None:
    raise error  # os.walk would pass over a folder that it may not read


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.is_dir() and _visible(entry.name)]


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _decode_all(files: list[Path], size: Size, threads: int) -> Iterator[np.ndarray]:
    """Goes on past an unreadable file, so that one message names several."""
    problems = []
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), _DECODED_AT_ONCE):
            for image in pool.map(
                lambda f: _decode(f, size), files[start : start + _DECODED_AT_ONCE]
            ):
                if isinstance(image, str):
                    problems.append(image)
                else:
                    yield image
            if len(problems) >= _NAMED_AT_MOST:
                break
    if problems:
        raise InputError(
            "these images cannot be read; convert or remove them:\n  "
            + "\n  ".join(problems[:_NAMED_AT_MOST])
        )


def _decode(file: Path, size: Size) -> np.ndarray | str:
    """The image, or what is wrong with it."""
    try:
        with Image.open(file) as image:
            return resized(as_rgb(ImageOps.exif_transpose(image)), size)
    except UnidentifiedImageError:
        return f"{file} (not a format that Pillow reads)"
    except _DECODING_ERRORS as error:
        return f"{file} ({error})"

"""Keep resized images in files that all workers map, so that they share the memory or need none.

An entry is one file: the pixels, a footer of JSON, and the footer's length. It appears whole, and
one that is replaced or removed stays good for those who have it mapped.
"""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from evaluators.errors import InputError
from evaluators.trainer.caches import private_file, private_folder
from evaluators.trainer.data.images import Reading, some_of

IN_MEMORY_BYTES = 2**23
"""Less than this is not worth a file."""
KEPT_DAYS = 30
_FORMAT = 2  # raise it whenever the same source would give other pixels
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Stored:
    pixels: np.ndarray
    """Of the images that could be read."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """The others, by their place among the readings."""
    signature: str = ""


@dataclass
class ImageCache:
    folder: Path
    reader: str = ""
    """Sets apart the entries of those who read the same source otherwise."""
    notes: list[str] = field(default_factory=list)

    def fetch(
        self, name: str, signature: str, count: int, read: Callable[[], Iterable[Reading]]
    ) -> Stored:
        """The entry of that name, which is written anew if it has another signature."""
        file = self._file(name)
        return _signed(file, signature) or self._store(file, signature, count, read())

    def fetch_by_content(self, name: str, count: int, images: Iterator[np.ndarray]) -> np.ndarray:
        """For images with no signature: all are read, but written only if the entry differs."""
        file = self._file(name)
        if (entry := _opened(file)) is not None:
            same = 0
            for image in images:
                if same == len(entry.pixels) or not _equal(image, entry.pixels[same]):
                    images = chain([image], images)
                    break
                same += 1
            else:
                return entry.pixels[:same]
            images = chain(entry.pixels[:same], images)
        return self._store(file, None, count, images).pixels

    def scratch_file(self, size: int) -> IO[bytes]:
        """It has no name, so even a killed worker leaves nothing."""
        shared = size > IN_MEMORY_BYTES and self._problem(size) is None
        return tempfile.TemporaryFile(dir=self.folder if shared else None)

    def _file(self, name: str) -> Path:
        key = hashlib.sha256(os.fsencode(f"{_FORMAT} {self.reader} {name}")).hexdigest()[:32]
        return self.folder / f"{key}.pixels"

    def _store(
        self, file: Path, signature: str | None, count: int, readings: Iterable[Reading]
    ) -> Stored:
        first, readings = _first_image(iter(readings))
        size = count * first.nbytes
        if size <= IN_MEMORY_BYTES:
            held = list(readings)
            unreadable = {at: why for at, why in enumerate(held) if isinstance(why, str)}
            return Stored(np.array([i for i in held if not isinstance(i, str)]), unreadable)
        try:
            if problem := self._problem(size):
                return self._store_alone(readings, size, problem)
            with FileLock(file.with_suffix(".lock"), mode=0o600):
                if signature and (entry := _signed(file, signature)):
                    return entry  # another worker was first
                return _replace(file, readings, signature or "")
        except OSError as error:
            raise InputError(
                f"the resized images cannot be stored in {self.folder}: {error}"
            ) from error

    def _store_alone(self, readings: Iterable[Reading], size: int, problem: str) -> Stored:
        if size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise InputError(
                f"the images take {size / 1e9:,.1f} GB, and {problem}: "
                "lower `image_size`, set `subset`, or point `data_dir` at a larger disk"
            )
        self.notes.append(f"Each worker keeps its own copy, as {problem}. Set `data_dir` to share.")
        with tempfile.TemporaryFile() as file:
            _write(file, readings, "")
            return _mapped(file)

    def _problem(self, size: int) -> str | None:
        """Why the folder cannot take a file of that size, even once it is swept."""
        try:
            tempfile.TemporaryFile(dir=private_folder(self.folder)).close()
        except OSError as error:
            return f"{self.folder} cannot be written ({error.strerror})"
        for suffix in ("pixels", "partial"):
            for file in self.folder.glob(f"{'[0-9a-f]' * 32}.{suffix}"):
                with suppress(OSError):
                    if time.time() - file.stat().st_mtime > KEPT_DAYS * 86_400:
                        file.unlink()
        free = shutil.disk_usage(self.folder).free
        return f"{self.folder} has only {free / 1e9:,.1f} GB free" if size > free else None


def _first_image(readings: Iterator[Reading]) -> tuple[np.ndarray, Iterator[Reading]]:
    """Returns the first readable image, and the readings from their start."""
    problems: list[str] = []
    for reading in readings:
        if not isinstance(reading, str):
            return reading, chain(problems, [reading], readings)
        problems.append(reading)
    raise InputError(f"none of the images can be read: {some_of(problems)}")


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    return one.dtype == other.dtype and np.array_equal(one, other)


def _replace(file: Path, readings: Iterable[Reading], signature: str) -> Stored:
    partial = file.with_suffix(".partial")
    try:
        with private_file(partial) as stream:
            _write(stream, readings, signature)
            os.fsync(stream.fileno())
            partial.replace(file)
            return _mapped(stream)
    finally:
        partial.unlink(missing_ok=True)


def _write(stream: IO[bytes], readings: Iterable[Reading], signature: str) -> None:
    """Not through a mapping, where a full disk would kill the process."""
    unreadable, count = {}, 0
    for at, reading in enumerate(readings):
        if isinstance(reading, str):
            unreadable[at] = reading
        else:
            stream.write(np.ascontiguousarray(reading).data)
            image, count = reading, count + 1
    about = [signature, image.dtype.str, [count, *image.shape], list(unreadable.items())]
    footer = json.dumps(about).encode()
    stream.write(footer + len(footer).to_bytes(_LENGTH_BYTES))
    stream.flush()


def _mapped(stream: IO[bytes]) -> Stored:
    end = stream.seek(-_LENGTH_BYTES, os.SEEK_END)
    length = int.from_bytes(stream.read())
    start = stream.seek(end - length)
    signature, dtype, shape, unreadable = json.loads(stream.read(length))
    pixels = np.memmap(stream, dtype, "r", shape=tuple(shape))
    if pixels.nbytes != start:
        raise ValueError("the footer does not fit the file")
    return Stored(np.asarray(pixels), dict(unreadable), signature)


def _opened(file: Path) -> Stored | None:
    """None for an entry that is absent or damaged."""
    try:
        with file.open("rb") as stream:
            entry = _mapped(stream)
    except (OSError, ValueError, TypeError):
        return None
    with suppress(OSError):
        os.utime(file)  # in use, so not to be swept
    return entry


def _signed(file: Path, signature: str) -> Stored | None:
    entry = _opened(file)
    return entry if entry and entry.signature == signature else None

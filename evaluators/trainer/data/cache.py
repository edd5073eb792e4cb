"""Load inputs into files that all workers map, so that they share the memory or need none.

An entry is one file: the pixels, a footer of JSON, and the footer's length. It appears whole, and
one that is replaced or removed stays good for those who have it mapped.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from evaluators.errors import InputError
from evaluators.files import DRAFT_SUFFIX, whole_file
from evaluators.trainer.caches import KEPT_DAYS as KEPT_DAYS
from evaluators.trainer.caches import cache_folder, private_folder, sweep
from evaluators.trainer.data.errors import some_of
from evaluators.trainer.data.images import Examples, content_signature
from evaluators.trainer.data.preprocessing import Decoded, Inputs, Preprocessing, Size, all_readable
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.settings import DataSettings

IN_MEMORY_BYTES = 2**23
"""Inputs that take less than this are not worth a file."""
_FORMAT = 2  # raise it whenever the same source would give other pixels
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class CacheEntry:
    pixels: np.ndarray
    """These are the inputs that could be read."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """This says why each of the others could not, by its place among all."""
    signature: str = ""


@dataclass
class ImageCache:
    folder: Path
    reader: str = ""
    """This keeps apart the entries of searches that read the same source in other ways."""
    notes: list[str] = field(default_factory=list)

    def fetch(
        self, name: str, signature: str, count: int, read: Callable[[], Iterable[Decoded]]
    ) -> CacheEntry:
        """Return the entry of that name, and write it anew if it has another signature."""
        file = self._file(name)
        return _signed(file, signature) or self._store(file, signature, count, read())

    def fetch_by_content(self, name: str, count: int, images: Iterator[np.ndarray]) -> np.ndarray:
        """Read all of some images that have no signature, and write them if the entry differs."""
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
        """Open a file without a name, so that even a killed worker leaves nothing behind."""
        shared = size > IN_MEMORY_BYTES and self._problem(size) is None
        return tempfile.TemporaryFile(dir=self.folder if shared else None)

    def _file(self, name: str) -> Path:
        key = hashlib.sha256(os.fsencode(f"{_FORMAT} {self.reader} {name}")).hexdigest()[:32]
        return self.folder / f"{key}.pixels"

    def _store(
        self, file: Path, signature: str | None, count: int, readings: Iterable[Decoded]
    ) -> CacheEntry:
        first, readings = _first_image(iter(readings))
        size = count * first.nbytes
        if size <= IN_MEMORY_BYTES:
            held = list(readings)
            unreadable = {at: why for at, why in enumerate(held) if isinstance(why, str)}
            return CacheEntry(np.array([i for i in held if not isinstance(i, str)]), unreadable)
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

    def _store_alone(self, readings: Iterable[Decoded], size: int, problem: str) -> CacheEntry:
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
        """Sweep the folder, and say why it cannot take a file of that size, if it cannot."""
        try:
            tempfile.TemporaryFile(dir=private_folder(self.folder)).close()
        except OSError as error:
            return f"{self.folder} cannot be written ({error.strerror})"
        name = "[0-9a-f]" * 32
        for pattern in (f"{name}.pixels", f".{name}.*{DRAFT_SUFFIX}"):
            sweep(self.folder, pattern)
        free = shutil.disk_usage(self.folder).free
        return f"{self.folder} has only {free / 1e9:,.1f} GB free" if size > free else None


def _first_image(readings: Iterator[Decoded]) -> tuple[np.ndarray, Iterator[Decoded]]:
    """Returns the first readable image, and the readings from their start."""
    problems: list[str] = []
    for reading in readings:
        if not isinstance(reading, str):
            return reading, chain(problems, [reading], readings)
        problems.append(reading)
    raise InputError(f"none of the images can be read: {some_of(problems)}")


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    return one.dtype == other.dtype and np.array_equal(one, other)


def _replace(file: Path, readings: Iterable[Decoded], signature: str) -> CacheEntry:
    """Write an entry anew. The caller holds its lock, so any draft of it is a killed worker's."""
    for stale in file.parent.glob(f".{file.name}.*{DRAFT_SUFFIX}"):
        stale.unlink(missing_ok=True)
    with whole_file(file, private=True) as draft, draft.open("w+b") as stream:
        _write(stream, readings, signature)
        return _mapped(stream)


def _write(stream: IO[bytes], readings: Iterable[Decoded], signature: str) -> None:
    """Write through the stream, since under a mapping a full disk would kill the process."""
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


def _mapped(stream: IO[bytes]) -> CacheEntry:
    end = stream.seek(-_LENGTH_BYTES, os.SEEK_END)
    length = int.from_bytes(stream.read())
    start = stream.seek(end - length)
    signature, dtype, shape, unreadable = json.loads(stream.read(length))
    pixels = np.memmap(stream, dtype, "r", shape=tuple(shape))
    if pixels.nbytes != start:
        raise ValueError("the footer does not fit the file")
    return CacheEntry(np.asarray(pixels), dict(unreadable), signature)


def _opened(file: Path) -> CacheEntry | None:
    """Map an entry, or return None if it is absent or damaged."""
    try:
        with file.open("rb") as stream:
            entry = _mapped(stream)
    except (OSError, ValueError, TypeError):
        return None
    with suppress(OSError):
        os.utime(file)  # in use, so not to be swept
    return entry


def _signed(file: Path, signature: str) -> CacheEntry | None:
    entry = _opened(file)
    return entry if entry and entry.signature == signature else None


@dataclass
class Loader:
    """Reads a source's inputs at one size, through the cache."""

    settings: DataSettings
    picture_side: int | None = None
    """Without `image_size`, files keep their usual size up to about this, instead of 32."""
    skipped: dict[str, None] = field(default_factory=dict)
    """These are the images found unreadable so far, in order."""

    @property
    def inputs(self) -> Inputs:
        return Preprocessing.of(self.settings).kind

    @cached_property
    def cache(self) -> ImageCache:
        settings = self.settings
        reader = (settings.inputs, settings.bit_depth, settings.pages, self.picture_side)
        return ImageCache(cache_folder(settings.data_dir, "resized"), repr(reader))

    def load(
        self, examples: Examples, subset: np.ndarray | None = None, size: Size | None = None
    ) -> Samples:
        """Load the inputs. Unreadable ones are left out if the settings allow, or else refused."""
        settings, noun = self.settings, self.inputs.noun
        size = settings.size if size is None else size
        rows = examples.rows if subset is None else subset
        if not len(rows):
            raise InputError(f"`ignore_classes` leaves nothing of {examples.where}")
        if examples.stored is not None and size in (None, examples.stored.shape[1:-1]):
            return Samples(examples.stored, rows, examples.labels[rows])

        def read() -> Iterable[Decoded]:
            readings = self.inputs.alike(
                examples.read(rows), size, lambda at: examples.name_of(rows[at])
            )
            return readings if settings.skip_unreadable else all_readable(readings, noun)

        # An entry replaces the one of its name, so that edits to the data leave no stale copies.
        choice = "" if subset is None else f"{settings.subset} {settings.split_seed}"
        name = f"{Path(examples.where).absolute()} {size} {choice}"
        try:
            signature = f"{examples.signature()} {content_signature(rows)}"
            stored = self.cache.fetch(name, signature, len(rows), read)
        except OSError as error:
            raise InputError(f"{examples.where} cannot be read: {error}") from None
        if not settings.skip_unreadable:
            # Another search may have skipped some.
            list(all_readable(stored.unreadable.values(), noun))
        self.skipped |= dict.fromkeys(stored.unreadable.values())
        kept = np.delete(rows, list(stored.unreadable))
        return Samples(stored.pixels, np.arange(len(kept)), examples.labels[kept], kept)

    def load_like(
        self, train: Samples, examples: Examples, part: str, subset: np.ndarray | None = None
    ) -> Samples:
        channels, noun = train.shape[0], self.inputs.noun
        images = self.load(examples, subset, train.shape[1:])
        if (images.shape[0], images.stored.dtype) != (channels, train.stored.dtype):
            raise InputError(
                f"the {part} {noun}s have {images.shape[0]} channels of {images.stored.dtype}, "
                f"but the training {noun}s {channels} of {train.stored.dtype}: make them alike"
            )
        return images

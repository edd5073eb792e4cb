"""A folder of images, with a subfolder for each class."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import PIL

from evaluators.data import pictures, released
from evaluators.data.images import (
    Examples,
    Reading,
    Size,
    Source,
    counted,
    file_signature,
    resized,
    some_of,
)
from evaluators.data.labels import Classes
from evaluators.data.layout import ClassFolders, understand
from evaluators.data.listing import list_folder
from evaluators.data.pictures import BitDepth
from evaluators.data.settings import DataSettings
from evaluators.errors import InputError

DEFAULT_SIZE = (32, 32)
_DECODED_AT_ONCE = 64


def folder_source(root: Path, settings: DataSettings, threads: int, as_released: bool) -> Source:
    notes: list[str] = []
    parts = (released.layout if as_released else understand)(list_folder(root, notes), notes)
    listings = {part: _Listing(folders) for part, folders in parts.items()}
    train = listings["train"]
    classes = Classes(train.names, train.where)
    searched = [listing.files for part, listing in listings.items() if part != "test"]
    sample = (files[row] for files in searched for row in pictures.sampled_rows(len(files)))
    depth = pictures.choose_depth(pictures.deep_images(sample), settings.bit_depth, notes)
    decode = partial(_decode, size=settings.size or DEFAULT_SIZE, depth=depth)

    def examples(listing: _Listing) -> Examples:
        def read(rows: np.ndarray) -> Iterator[Reading]:
            with ThreadPoolExecutor(threads) as pool:
                for start in range(0, len(rows), _DECODED_AT_ONCE):
                    files = (listing.files[row] for row in rows[start : start + _DECODED_AT_ONCE])
                    yield from pool.map(decode, files)

        labels = classes.indices(listing.names, listing.where)
        return Examples(listing.where, labels, read, lambda: f"{depth} {listing.signature}")

    for listing in listings.values():
        if listing is not train and (shared := len(listing.identities.keys() & train.identities)):
            count = counted(shared, "image")
            notes.append(
                f"{listing.where} shares {count} with {train.where}, which flatters scores."
            )
    if train.ambiguous:
        count, files = counted(len(train.ambiguous), "image"), some_of(train.ambiguous, 3)
        notes.append(f"Through links, {count} stand in more than one class: {files}.")
    validation, test = listings.get("val"), listings.get("test")
    if test:
        try:
            examples(test)
        except InputError as error:
            notes.append(f"Left out the test set: {error}.")
            test = None
    return Source(
        classes.names,
        examples(train),
        examples(validation) if validation else None,
        partial(examples, test) if test else None,
        f"{counted(len(test.files), 'image')} in {test.where}" if test else "",
        notes,
        sixteen_bits=depth == 16,
    )


class _Listing:
    """One part's files, each with its class."""

    def __init__(self, folders: ClassFolders) -> None:
        by_class = {name: folder.all_images() for name, folder in folders.by_name.items()}
        self.where = folders.where
        self.files = [file for files in by_class.values() for file in files]
        self.names = np.array([name for name, files in by_class.items() for _ in files])
        self.identities: dict[tuple[int, int], str] = {}
        """The class of each file on the disk, whatever links lead to it."""
        self.ambiguous: list[Path] = []
        digest = hashlib.sha256(PIL.__version__.encode())
        for file, name in zip(self.files, self.names.tolist(), strict=True):
            digest.update(os.fsencode(file))
            if os.path.exists(file):
                about = file.stat()
                digest.update(file_signature(about).encode())
                if self.identities.setdefault((about.st_dev, about.st_ino), name) != name:
                    self.ambiguous.append(file)
        self.signature = digest.hexdigest()


def _decode(file: Path, size: Size, depth: BitDepth) -> Reading:
    try:
        return resized(pictures.decode(file, depth), size)
    except pictures.DECODING_ERRORS as error:
        return f"{file} ({pictures.why_unreadable(error)})"

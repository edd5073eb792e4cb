"""A frozen backbone's features of each image, computed once and kept on disk."""

import functools
import hashlib
import os
import time
import uuid
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from evaluators.trainer.caches import private_file, private_folder
from evaluators.trainer.data.cache import KEPT_DAYS
from evaluators.trainer.data.samples import Samples

_SECONDS_BETWEEN_SAVES = 5.0
_KEY_BYTES = 16


class FeatureStore:
    """By each image's content, so that any part of the data reuses what another has paid for.

    Workers share the folder. What cannot be read from it or written to it is computed again.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._prefix = hashlib.sha256(name.encode()).hexdigest()[:24]
        self._known: dict[bytes, np.ndarray] = {}
        self._read: set[Path] = set()

    def has(self, samples: Samples) -> np.ndarray:
        self._catch_up()
        return np.array([key in self._known for key in _keys(samples)], bool)

    def read(self, samples: Samples) -> Tensor:
        return torch.from_numpy(np.stack([self._known[key] for key in _keys(samples)]))

    def write(self, batches: Iterable[tuple[Samples, Tensor]]) -> None:
        """If making a batch raises, those before it are kept."""
        unsaved: list[bytes] = []
        last_save = time.monotonic()
        try:
            for samples, features in batches:
                keys = _keys(samples)
                self._known.update(zip(keys, features.numpy(force=True), strict=True))
                unsaved += keys
                if time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                    self._save(unsaved)
                    unsaved, last_save = [], time.monotonic()
        finally:
            self._save(unsaved)

    def _catch_up(self) -> None:
        for file in set(self._folder.glob(f"{self._prefix}-*.npz")) - self._read:
            self._read.add(file)
            with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(file) as kept:
                self._known.update(zip(map(bytes, kept["keys"]), kept["features"], strict=True))
                os.utime(file)  # in use, so not to be swept

    def _save(self, keys: list[bytes]) -> None:
        if not keys:
            return
        file = self._folder / f"{self._prefix}-{uuid.uuid4().hex}.npz"
        partial = file.with_suffix(".partial")
        self._read.add(file)
        try:
            private_folder(self._folder)
            with private_file(partial) as stream:
                np.savez(
                    stream,
                    keys=np.frombuffer(b"".join(keys), np.uint8).reshape(-1, _KEY_BYTES),
                    features=np.stack([self._known[key] for key in keys]),
                )
            partial.replace(file)
        except OSError:
            with suppress(OSError):
                partial.unlink()


@functools.cache
def open_store(folder: Path, name: str) -> FeatureStore:
    """One for the process, so that no features are held twice."""
    _sweep(folder)
    return FeatureStore(folder, name)


def _sweep(folder: Path) -> None:
    for file in folder.glob(f"{'[0-9a-f]' * 24}-{'[0-9a-f]' * 32}.*"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > KEPT_DAYS * 86_400:
                file.unlink()


def _keys(samples: Samples) -> list[bytes]:
    images = (image for chunk in samples.chunks() for image in chunk)
    return [hashlib.sha1(image.tobytes()).digest()[:_KEY_BYTES] for image in images]

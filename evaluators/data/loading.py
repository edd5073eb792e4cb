"""Read a source's images through the cache."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from evaluators.data.cache import ImageCache
from evaluators.data.images import Examples, Reading, Size, alike, all_readable, content_signature
from evaluators.data.samples import Samples
from evaluators.data.settings import DataSettings
from evaluators.errors import InputError


@dataclass
class Loader:
    settings: DataSettings
    cache: ImageCache
    skipped: dict[str, None] = field(default_factory=dict)
    """The unreadable images so far, in order."""

    def load(
        self, examples: Examples, subset: np.ndarray | None = None, size: Size | None = None
    ) -> Samples:
        """Without any that cannot be read, if the settings allow that."""
        settings, size = self.settings, size or self.settings.size
        rows = np.arange(len(examples.labels)) if subset is None else subset
        if examples.stored is not None and size in (None, examples.stored.shape[1:3]):
            return Samples(examples.stored, rows, examples.labels[rows])

        def read() -> Iterable[Reading]:
            readings = alike(examples.read(rows), size)
            return readings if settings.skip_unreadable else all_readable(readings)

        # An entry replaces the one of its name, so that edits to the data leave no stale copies.
        choice = "" if subset is None else f"{settings.subset} {settings.split_seed}"
        name = f"{Path(examples.where).absolute()} {size} {choice}"
        try:
            signature = f"{examples.signature()} {content_signature(rows)}"
            stored = self.cache.fetch(name, signature, len(rows), read)
        except OSError as error:
            raise InputError(f"{examples.where} cannot be read: {error}") from None
        if not settings.skip_unreadable:
            list(all_readable(stored.unreadable.values()))  # another search may have skipped some
        self.skipped |= dict.fromkeys(stored.unreadable.values())
        return Samples.of(stored.pixels, np.delete(examples.labels[rows], list(stored.unreadable)))

    def load_like(self, train: Samples, examples: Examples, part: str) -> Samples:
        channels, height, width = train.shape
        images = self.load(examples, size=(height, width))
        if (images.shape[0], images.stored.dtype) != (channels, train.stored.dtype):
            raise InputError(
                f"the {part} images have {images.shape[0]} channels of {images.stored.dtype}, "
                f"but the training images {channels} of {train.stored.dtype}: make them alike"
            )
        return images

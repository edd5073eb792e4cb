"""Read a source's inputs through the cache."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data.cache import ImageCache
from evaluators.trainer.data.images import (
    Edition,
    Examples,
    Reading,
    Size,
    all_readable,
    content_signature,
)
from evaluators.trainer.data.inputs import Inputs, inputs_named
from evaluators.trainer.data.pictures import BitDepth, Decoding
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.settings import DataSettings


@dataclass
class Loader:
    settings: DataSettings
    edition: Edition = Edition.PRESENT
    picture_side: int | None = None
    """Without `image_size`, files keep their usual size up to about this, instead of 32."""
    skipped: dict[str, None] = field(default_factory=dict)
    """The unreadable images so far, in order."""

    @property
    def inputs(self) -> Inputs:
        return inputs_named(self.settings.inputs, self.settings.length, self.is_present)

    @property
    def is_present(self) -> bool:
        return self.edition is Edition.PRESENT

    @cached_property
    def cache(self) -> ImageCache:
        settings = self.settings
        folder = Path(settings.data_dir).expanduser().absolute() / "resized"
        reader = (settings.inputs, settings.bit_depth, settings.pages, self.edition.value)
        return ImageCache(folder, f"{reader} {self.picture_side}")

    def decoding(self, depth: BitDepth) -> Decoding:
        return Decoding(depth, self.settings.pages, always_on_white=not self.is_present)

    def load(
        self, examples: Examples, subset: np.ndarray | None = None, size: Size | None = None
    ) -> Samples:
        """Without any that cannot be read, if the settings allow that."""
        settings, noun = self.settings, self.inputs.noun
        size = settings.size if size is None else size
        rows = examples.rows if subset is None else subset
        if not len(rows):
            raise InputError(f"`ignore_classes` leaves nothing of {examples.where}")
        if examples.stored is not None and size in (None, examples.stored.shape[1:-1]):
            return Samples(examples.stored, rows, examples.labels[rows])

        def read() -> Iterable[Reading]:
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

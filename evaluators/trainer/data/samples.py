"""Inputs and their targets, in the one form that the trainer reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Samples:
    """Samples are some rows of an array, which may be a file that other processes map too."""

    stored: np.ndarray
    """The array is (row, ..., channel), of float32, or uint8 for images, or int64 for arrays."""
    rows: np.ndarray
    targets: np.ndarray
    """There is one target for each of `rows`."""
    origins: np.ndarray | None = None
    """If some samples were left out, this has the place in the source of each stored row."""

    @classmethod
    def of(cls, inputs: np.ndarray, targets: np.ndarray) -> "Samples":
        return cls(inputs, np.arange(len(inputs)), targets)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Samples":
        return Samples(self.stored, self.rows[which], self.targets[which], self.origins)

    @property
    def shape(self) -> tuple[int, ...]:
        """This is the shape of one input as torch orders it, with the channels first."""
        return self.stored.shape[-1], *self.stored.shape[1:-1]

    @property
    def places(self) -> np.ndarray:
        """These are the samples' rows in their source."""
        return self.rows if self.origins is None else self.origins[self.rows]

    def read(self) -> np.ndarray:
        """Copy the inputs into memory."""
        return np.asarray(self.stored[self.rows])

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the inputs, a few megabytes at a time."""
        step = max(1, _CHUNK_BYTES // self.stored[0].nbytes)
        return (self[start : start + step].read() for start in range(0, len(self), step))

    def outline(self, most: int) -> np.ndarray:
        """Return each input's values as a row of floats, or the same `most` of them at random."""
        size = self.stored[0].size
        picked = np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))
        rows = [chunk.reshape(-1, size)[:, picked] for chunk in self.chunks()]
        return np.concatenate([np.empty((0, len(picked))), *rows])

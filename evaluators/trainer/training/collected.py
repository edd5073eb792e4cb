"""Gather each batch's results in one block of memory."""

from torch import Tensor


class Collected:
    """A list of small tensors would pin the heap between the batches' large ones, without end."""

    def __init__(self, rows: int) -> None:
        self._rows, self._filled = rows, 0
        self._block: Tensor | None = None

    def add(self, values: Tensor) -> None:
        if self._block is None:
            self._block = values.new_empty((self._rows, *values.shape[1:]))
        self._block[self._filled : self._filled + len(values)] = values.detach()
        self._filled += len(values)

    def all(self) -> Tensor:
        assert self._block is not None
        return self._block[: self._filled]

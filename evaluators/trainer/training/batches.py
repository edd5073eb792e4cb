"""Make shuffled and augmented batches on the device, and gather a model's outputs for them."""

from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

from evaluators.trainer.data.samples import Samples
from evaluators.trainer.training.hardware import plain_float32

Batch = tuple[Tensor, Tensor]
"""Inputs as (sample, channel, ...), with bytes scaled to [0, 1]; and their targets."""

DEVICE_SHARE = 0.2
"""Inputs that would take more of a GPU's free memory stay on the host, and stream."""
CHUNK_VALUES = 2**22
"""Batches are made this many values at a time, to spread the cost of each operation."""


class Augmentation(Protocol):
    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Make an epoch's random choices, each with a row for every sample."""

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        """Change inputs as they are stored, channels last, by their rows of the draws."""


class Feed:
    """This serves samples in batches, without a DataLoader."""

    def __init__(self, samples: Samples, device: torch.device) -> None:
        self.device = device
        self.targets = torch.from_numpy(samples.targets).to(device)
        self.samples = samples
        self.resident: Tensor | None = None
        """This holds the inputs, if they are kept on a GPU."""
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if len(samples) * samples.stored[0].nbytes <= DEVICE_SHARE * free:
                collected = Collected(len(samples))  # the host may have less memory than the GPU
                for chunk in samples.chunks():
                    collected.add(torch.from_numpy(chunk).to(device))
                self.resident = collected.all()
        self._home = torch.device("cpu") if self.resident is None else device

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor) -> Batch:
        return for_torch(self._fetch(rows.to(self._home))), self.targets[rows]

    def in_order(self, batch_size: int) -> Iterator[Tensor]:
        for rows in torch.split(torch.arange(len(self), device=self._home), batch_size):
            yield for_torch(self._fetch(rows))

    def batching(self, batch_size: int) -> tuple[int, int]:
        """Return the number and size of equal batches. A short last one would upset batch norm."""
        steps = min(-(-len(self) // batch_size), len(self) // 2)
        return steps, len(self) // steps

    def shuffled(self, batch_size: int, augmentation: Augmentation, seed: int) -> Iterator[Batch]:
        """Yield one epoch. It depends on the seed alone, not on the device or the chunks."""
        steps, size = self.batching(batch_size)
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self), generator=generator)[: steps * size]
        chunk = size * max(1, CHUNK_VALUES // (size * self.samples.stored[0].size))
        epoch = (
            order.to(self._home),
            self.targets[order],
            *(draw.to(self.device) for draw in augmentation.draw(len(order), generator)),
        )
        for rows, targets, *draws in zip(*(torch.split(e, chunk) for e in epoch), strict=True):
            inputs = for_torch(augmentation.apply(self._fetch(rows), *draws))
            yield from zip(torch.split(inputs, size), targets.split(size), strict=True)

    def _fetch(self, rows: Tensor) -> Tensor:
        if self.resident is not None:
            return self.resident.index_select(0, rows)
        inputs = torch.from_numpy(self.samples[rows.numpy()].read())
        if self.device.type == "cuda":
            inputs = inputs.pin_memory()
        return inputs.to(self.device, non_blocking=True)


def for_torch(stored: Tensor) -> Tensor:
    """Put channels first in the shape, but leave them last in memory. Scale bytes to [0, 1]."""
    return (stored / 255 if stored.dtype == torch.uint8 else stored).movedim(-1, 1)


class Collected:
    """This gathers each batch's results in one block of memory.

    A list of small tensors would pin the heap between the batches' large ones, without end.
    """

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


@torch.no_grad()
def outputs_of(model: Callable[[Tensor], Tensor], feed: Feed, batch_size: int) -> Tensor:
    """Run a model in plain float32, as an exported one runs, so that both give the same scores."""
    collected = Collected(len(feed))
    with plain_float32():
        for inputs in feed.in_order(batch_size):
            collected.add(model(inputs))
    return collected.all()

"""Shuffled and augmented batches, made on the device without a DataLoader."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from evaluators.data.images import Images

Batch = tuple[Tensor, Tensor]
"""Images as float32 (image, channel, height, width), with bytes scaled to [0, 1]; and labels."""

DEVICE_SHARE = 0.2
"""Pixels that would take more of a GPU's free memory stay on the host, and stream."""
CHUNK_VALUES = 2**22
"""Batches are made this many pixel values at a time, to spread the cost of each operation."""


@dataclass(frozen=True)
class Augmentation:
    flip: bool
    shift: int


class Feed:
    def __init__(self, images: Images, device: torch.device) -> None:
        self.device = device
        self.labels = torch.from_numpy(images.labels).to(device)
        self.pixels = torch.from_numpy(images.pixels)
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if self.pixels.nbytes <= DEVICE_SHARE * free:
                self.pixels = self.pixels.to(device)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> Batch:
        return _as_inputs(self._fetch(rows.to(self.pixels.device))), self.labels[rows]

    def in_order(self, batch_size: int) -> Iterator[Tensor]:
        for rows in torch.split(torch.arange(len(self), device=self.pixels.device), batch_size):
            yield _as_inputs(self._fetch(rows))

    def batching(self, batch_size: int) -> tuple[int, int]:
        """The number and size of an epoch's batches. A short last one would upset batch norm."""
        steps = min(-(-len(self) // batch_size), len(self) // 2)
        return steps, len(self) // steps

    def shuffled(self, batch_size: int, augmentation: Augmentation, seed: int) -> Iterator[Batch]:
        """One epoch. It depends on the seed alone, not on the device or the chunks."""
        steps, size = self.batching(batch_size)
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self), generator=generator)[: steps * size]
        offsets = torch.randint(2 * augmentation.shift + 1, (len(order), 2), generator=generator)
        mirrored = (torch.rand(len(order), generator=generator) < 0.5) & augmentation.flip
        chunk = size * max(1, CHUNK_VALUES // (size * self.pixels[0].numel()))
        draws = (
            order.to(self.pixels.device),
            self.labels[order],
            offsets.to(self.device),
            mirrored.to(self.device),
        )
        for rows, labels, *moves in zip(*(torch.split(draw, chunk) for draw in draws), strict=True):
            pixels = self._fetch(rows)
            if augmentation.flip or augmentation.shift:
                pixels = _augmented(pixels, augmentation.shift, *moves)
            yield from zip(torch.split(_as_inputs(pixels), size), labels.split(size), strict=True)

    def _fetch(self, rows: Tensor) -> Tensor:
        pixels = self.pixels.index_select(0, rows)
        if pixels.device.type != self.device.type:
            pixels = pixels.pin_memory().to(self.device, non_blocking=True)
        return pixels


def _augmented(pixels: Tensor, shift: int, offsets: Tensor, mirrored: Tensor) -> Tensor:
    """Pad with zeros, then crop and mirror every image its own way, in one gather."""
    count, height, width, channels = pixels.shape
    padded = torch.nn.functional.pad(pixels, (0, 0, shift, shift, shift, shift))
    images, ys, xs = (torch.arange(n, device=pixels.device) for n in (count, height, width))
    ys = images[:, None] * padded.shape[1] + ys + offsets[:, :1]
    xs = torch.where(mirrored[:, None], xs.flip(0), xs) + offsets[:, 1:]
    places = ys[:, :, None] * padded.shape[2] + xs[:, None, :]
    return padded.view(-1, channels).index_select(0, places.flatten()).view(pixels.shape)


def _as_inputs(pixels: Tensor) -> Tensor:
    """The result is channels-last in memory."""
    return (pixels / 255 if pixels.dtype == torch.uint8 else pixels).permute(0, 3, 1, 2)

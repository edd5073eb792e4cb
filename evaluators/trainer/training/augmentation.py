"""Random changes to the training inputs, as they are stored: with their channels last."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class ShiftAndMirror:
    flip: bool
    shift: int
    fill: float = 0

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        offsets = torch.randint(2 * self.shift + 1, (count, 2), generator=generator)
        return offsets, (torch.rand(count, generator=generator) < 0.5) & self.flip

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        """Pad, then crop and mirror every image its own way, in one gather."""
        if not (self.flip or self.shift):
            return inputs
        (offsets, mirrored), (count, height, width, channels) = draws, inputs.shape
        padded = nn.functional.pad(inputs, (0, 0, *[self.shift] * 4), value=self.fill)
        images, ys, xs = (torch.arange(n, device=inputs.device) for n in (count, height, width))
        ys = images[:, None] * padded.shape[1] + ys + offsets[:, :1]
        xs = torch.where(mirrored[:, None], xs.flip(0), xs) + offsets[:, 1:]
        places = ys[:, :, None] * padded.shape[2] + xs[:, None, :]
        return padded.view(-1, channels).index_select(0, places.flatten()).view(inputs.shape)


@dataclass(frozen=True)
class ShiftAndReverse(ShiftAndMirror):
    """For signals. The end values go on, since a signal need not rest at zero."""

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        if not (self.flip or self.shift):
            return inputs
        (offsets, backwards), length = draws, inputs.shape[1]
        times = torch.arange(length, device=inputs.device)
        times = torch.where(backwards[:, None], times.flip(0), times) + offsets[:, :1] - self.shift
        return inputs.gather(1, times.clamp(0, length - 1)[:, :, None].expand_as(inputs))

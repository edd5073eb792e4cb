"""Change training inputs at random: shift, mirror, distort and blend them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.trainer.training.batches import Augmentation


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
    """This moves signals. The end values go on, since a signal need not rest at zero."""

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        if not (self.flip or self.shift):
            return inputs
        (offsets, backwards), length = draws, inputs.shape[1]
        times = torch.arange(length, device=inputs.device)
        times = torch.where(backwards[:, None], times.flip(0), times) + offsets[:, :1] - self.shift
        return inputs.gather(1, times.clamp(0, length - 1)[:, :, None].expand_as(inputs))


# The most that a strength of 1 does.
_TURN = math.radians(20)
_LOG_ZOOM, _LOG_STRETCH = 0.35, 0.2
_LOG_CONTRAST, _LOG_BRIGHTNESS, _SATURATION = 0.6, 0.4, 0.8
_BLANKED_SIDE = 0.6
_DRAWS = 9


@dataclass(frozen=True)
class Distorted:
    """After another augmentation, this turns, zooms, recolours and blanks a part of each image."""

    first: Augmentation
    strength: float

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        others = self.first.draw(count, generator)
        amounts = 2 * torch.rand(count, _DRAWS, generator=generator) - 1
        # Each image has a strength of its own, so that some stay like those that are tested on.
        strengths = self.strength * torch.rand(count, 1, generator=generator).sqrt()
        amounts[:, :-2] *= strengths
        return amounts, *others

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        images = self.first.apply(inputs, *draws[1:]).movedim(-1, 1)
        is_bytes = images.dtype == torch.uint8
        turn, zoom, stretch, contrast, brightness, saturation, blank, x, y = draws[0].T
        images = _warped(images / 255 if is_bytes else images, turn, zoom, stretch)
        images = _recoloured(images, contrast, brightness, saturation)
        images = _blanked(images.clamp(0, 1) if is_bytes else images, blank, x, y)
        return images.movedim(1, -1).contiguous()


def _warped(images: Tensor, turn: Tensor, zoom: Tensor, stretch: Tensor) -> Tensor:
    cos, sin, aspect = (_TURN * turn).cos(), (_TURN * turn).sin(), images.shape[2] / images.shape[3]
    wide, high = ((_LOG_ZOOM * zoom + sign * _LOG_STRETCH * stretch).exp() for sign in (1, -1))
    zero = torch.zeros_like(cos)
    rows = [wide * cos, -wide * sin * aspect, zero, high * sin / aspect, high * cos, zero]
    grid = nn.functional.affine_grid(
        torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False
    )
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _recoloured(images: Tensor, *amounts: Tensor) -> Tensor:
    contrast, brightness, saturation = (amount.view(-1, 1, 1, 1) for amount in amounts)
    if images.shape[1] == 3:
        images = images.lerp(images.mean(1, keepdim=True), _SATURATION * saturation)
    mean = images.mean((1, 2, 3), keepdim=True)
    images = mean.lerp(images, (_LOG_CONTRAST * contrast).exp())
    return images * (_LOG_BRIGHTNESS * brightness).exp()


def _blanked(images: Tensor, amount: Tensor, x: Tensor, y: Tensor) -> Tensor:
    ys, xs = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    reach = _BLANKED_SIDE * amount.abs()[:, None]
    rows, columns = (ys - y[:, None]).abs() < reach, (xs - x[:, None]).abs() < reach
    patch = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(patch, images.mean((2, 3), keepdim=True), images)


_BETA_SHAPE = 0.5
"""Under 1, most blends are slight."""


def mixed(inputs: Tensor, chance: float, rng: np.random.Generator) -> tuple[Tensor, float]:
    """Blend each input with its neighbour, as mixup does (Zhang et al., 2018).

    Returns:
        The batch, and how much of each input is its neighbour's, which is at most half.
    """
    if rng.random() >= chance:
        return inputs, 0.0
    share = 0.5 - abs(0.5 - rng.beta(_BETA_SHAPE, _BETA_SHAPE))
    return inputs.float().lerp(neighbours(inputs).float(), share), share


def neighbours(batch: Tensor) -> Tensor:
    return batch.roll(1, 0)

"""Stronger augmentation of images, which a long training on little data needs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from evaluators.trainer.training.batches import Augmentation

# The most that a strength of 1 does.
_TURN = math.radians(20)
_LOG_ZOOM, _LOG_STRETCH = 0.35, 0.2
_LOG_CONTRAST, _LOG_BRIGHTNESS, _SATURATION = 0.6, 0.4, 0.8
_BLANKED_SIDE = 0.6
_DRAWS = 9


@dataclass(frozen=True)
class Distorted:
    """After another augmentation: turn, zoom and stretch; recolour; and blank a patch."""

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

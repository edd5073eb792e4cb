"""The small convolutional network that anyone would try first."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from evaluators.trainer.networks.spaces import LAYERS_BY_DIMENSIONS

_WIDENING = (1, 2, 4, 4)
_KERNELS = {1: 7, 2: 3}
_LONGEST_SIDES = {1: 512, 2: 40}
"""The first layer strides over longer inputs, so that they cost no more."""


def build(shape: Sequence[int], outputs: int, width: int) -> nn.Module:
    """Build four convolutions, each with batch norm, and pooling between them."""
    channels, *sides = shape
    convolution, norm, pool, average = LAYERS_BY_DIMENSIONS[len(sides)]
    stride = -(-max(sides) // _LONGEST_SIDES[len(sides)])
    layers: list[nn.Module] = []
    for inputs, made in pairwise([channels, *(width * times for times in _WIDENING)]):
        kernel = max(_KERNELS[len(sides)], stride | 1)
        layers += [pool(2, ceil_mode=True)] if layers else []
        layers += [convolution(inputs, made, kernel, stride, kernel // 2, bias=False)]
        layers += [norm(made), nn.ReLU(inplace=True)]
        stride = 1
    return nn.Sequential(*layers, average(1), nn.Flatten(), nn.Linear(made, outputs))

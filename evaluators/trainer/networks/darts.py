"""DARTS networks in their evaluation form, without drop-path or the auxiliary head."""

import torch
from torch import Tensor, nn

from evaluators.architectures import darts
from evaluators.trainer.networks.layers import (
    FactorisedReduction,
    average_pool,
    conv_bn,
    head,
    relu_conv_bn,
    total,
)

_STEM_MULTIPLIER = 3


def build(arch: str, channels: int, classes: int, width: int = 36) -> nn.Module:
    """The depth is part of the notation."""
    return _Network(darts.parse(arch), channels, classes, width)


class _Network(nn.Module):
    def __init__(self, network: darts.Network, channels: int, classes: int, width: int) -> None:
        super().__init__()
        older = newer = _STEM_MULTIPLIER * width
        self.stem = conv_bn(channels, newer, 3)
        self.cells = nn.ModuleList()
        for place in range(network.depth):
            reduces = place in network.reductions
            if reduces:
                width *= 2
            follows_reduction = place - 1 in network.reductions
            adapters = (
                FactorisedReduction(older, width)
                if follows_reduction
                else relu_conv_bn(older, width, 1),
                relu_conv_bn(newer, width, 1),
            )
            cell = network.reduction if reduces else network.normal
            self.cells.append(_Cell(cell, adapters, width, reduces))
            older, newer = newer, len(darts.STATES) * width
        self.head = head(newer, classes)

    def forward(self, x: Tensor) -> Tensor:
        older = newer = self.stem(x)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        logits: Tensor = self.head(newer)
        return logits


class _Cell(nn.Module):
    def __init__(
        self, cell: darts.Cell, adapters: tuple[nn.Module, nn.Module], width: int, reduces: bool
    ) -> None:
        super().__init__()
        self.older, self.newer = adapters
        edges = [edge for state in cell.states for edge in state]
        self.sources = [source for _, source in edges]
        self.edges = nn.ModuleList(
            _operation(name, width, stride=2 if reduces and source < 2 else 1)
            for name, source in edges
        )

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        states = [self.older(older), self.newer(newer)]
        for first in range(0, len(self.sources), 2):
            pair = (first, first + 1)
            states.append(total([self.edges[i](states[self.sources[i]]) for i in pair]))
        return torch.cat(states[2:], dim=1)


def _operation(name: str, width: int, stride: int) -> nn.Module:
    match name:
        case "max_pool_3x3":
            return nn.MaxPool2d(3, stride, padding=1)
        case "avg_pool_3x3":
            return average_pool(stride)
        case "skip_connect":
            return nn.Identity() if stride == 1 else FactorisedReduction(width, width)
        case "dil_conv_3x3" | "dil_conv_5x5":
            return _separable(width, int(name[-1]), stride, dilation=2)
        case _:
            kernel = int(name[-1])
            return nn.Sequential(_separable(width, kernel, stride), _separable(width, kernel, 1))


def _separable(width: int, kernel: int, stride: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel // 2)
    depthwise = nn.Conv2d(width, width, kernel, stride, padding, dilation, width, bias=False)
    return nn.Sequential(nn.ReLU(), depthwise, *conv_bn(width, width, 1))

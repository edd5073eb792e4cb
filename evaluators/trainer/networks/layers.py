"""The layers that the spaces share."""

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, kernel, stride), nn.BatchNorm2d(outputs))


def relu_conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), *conv_bn(inputs, outputs, kernel, stride))


def average_pool(stride: int = 1) -> nn.AvgPool2d:
    return nn.AvgPool2d(3, stride, padding=1, count_include_pad=False)


def head(channels: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def total(terms: list[Tensor]) -> Tensor:
    """The sum, without the pass over memory that starting from 0 would cost."""
    return sum(terms[1:], terms[0])


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(
            relu_conv_bn(inputs, outputs, 3, stride), relu_conv_bn(outputs, outputs, 3)
        )
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return total([self.body(x), self.shortcut(x)])


class FactorisedReduction(nn.Module):
    """Two 1×1 convolutions one pixel apart, so that a stride of 2 sees twice the pixels."""

    def __init__(self, inputs: int, outputs: int, stride: int = 2) -> None:
        super().__init__()
        self.relu = nn.ReLU()
        self.first = conv(inputs, outputs // 2, 1, stride)
        self.second = conv(inputs, outputs - outputs // 2, 1, stride)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.relu(x)
        shifted = nn.functional.pad(x, (0, 1, 0, 1))[:, :, 1:, 1:]  # padded, to suit odd sizes
        reduced: Tensor = self.norm(torch.cat([self.first(x), self.second(shifted)], dim=1))
        return reduced

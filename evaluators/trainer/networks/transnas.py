"""TransNAS-Bench-101 networks, with the benchmark's classification head."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import nn

from evaluators.architectures import transnas_macro, transnas_micro
from evaluators.trainer.networks.dense import DenseCell
from evaluators.trainer.networks.layers import ResidualBlock, conv_bn, head, relu_conv_bn

Block = Callable[[int, int, int], nn.Module]
"""Builds a block from its input channels, output channels and stride."""


def micro(arch: str, channels: int, classes: int, width: int = 64, depth: int = 2) -> nn.Module:
    block = partial(DenseCell, transnas_micro.parse(arch).operations)
    return _network(transnas_micro.MODULES, block, channels, classes, width, depth)


def macro(arch: str, channels: int, classes: int, width: int = 64, depth: int = 2) -> nn.Module:
    modules = transnas_macro.parse(arch).modules
    return _network(modules, _residual_block, channels, classes, width, depth)


def _network(
    modules: Sequence[int], block: Block, channels: int, classes: int, width: int, depth: int
) -> nn.Module:
    layers: list[nn.Module] = [
        conv_bn(channels, width // 2, 3, stride=2),
        relu_conv_bn(width // 2, width, 3, stride=2),
    ]
    for module in modules:
        inputs = width
        if transnas_macro.widens(module):
            width *= 2
        layers.append(block(inputs, width, 2 if transnas_macro.downsamples(module) else 1))
        layers += [block(width, width, 1) for _ in range(depth - 1)]
    network = nn.Sequential(*layers, head(width, classes))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return network


def _residual_block(inputs: int, outputs: int, stride: int) -> nn.Module:
    keeps_shape = inputs == outputs and stride == 1
    shortcut = nn.Identity() if keeps_shape else conv_bn(inputs, outputs, 1, stride)
    return ResidualBlock(inputs, outputs, stride, shortcut)

"""NAS-Bench-201 networks: three stages of cells, with a residual reduction between them."""

from torch import nn

from evaluators.architectures import nb201
from evaluators.trainer.networks.dense import DenseCell
from evaluators.trainer.networks.layers import ResidualBlock, conv, conv_bn, head

_STAGES = 3


def build(arch: str, channels: int, classes: int, width: int = 16, depth: int = 5) -> nn.Module:
    operations = nb201.parse(arch).operations
    layers: list[nn.Module] = [conv_bn(channels, width, 3)]
    for stage in range(_STAGES):
        if stage:
            shortcut = nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), conv(width, 2 * width, 1))
            layers.append(ResidualBlock(width, 2 * width, 2, shortcut))
            width *= 2
        layers += [DenseCell(operations, width, width, 1) for _ in range(depth)]
    return nn.Sequential(*layers, nn.BatchNorm2d(width), nn.ReLU(), head(width, classes))

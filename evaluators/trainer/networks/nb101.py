"""NAS-Bench-101 networks: three stacks of cells, with max pooling between them."""

import torch
from torch import Tensor, nn

from evaluators.architectures import nb101
from evaluators.trainer.networks.layers import conv_bn, head, total

_STACKS = 3
_KERNELS = {"conv1x1-bn-relu": 1, "conv3x3-bn-relu": 3}


def build(arch: str, channels: int, classes: int, width: int = 128, depth: int = 3) -> nn.Module:
    cell = nb101.parse(arch)
    layers: list[nn.Module] = [_conv_bn_relu(channels, width, 3)]
    inputs = width
    for stack in range(_STACKS):
        if stack:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            width *= 2
        for _ in range(depth):
            layers.append(_Cell(cell, inputs, width))
            inputs = width
    return nn.Sequential(*layers, head(width, classes))


class _Cell(nn.Module):
    def __init__(self, cell: nb101.Cell, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widths = _node_widths(cell, outputs)
        self.inner_parents = {node: [p for p in cell.parents(node) if p] for node in self.widths}
        self.projections = nn.ModuleDict(
            {str(node): _conv_bn_relu(inputs, self.widths[node], 1) for node in cell.children(0)}
        )
        self.operations = nn.ModuleList(
            _operation(name, self.widths[node])
            for node, name in enumerate(cell.operations[1:-1], start=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        nodes = [x]
        for node, operation in enumerate(self.operations, start=1):
            terms = [nodes[parent][:, : self.widths[node]] for parent in self.inner_parents[node]]
            nodes.append(operation(total(terms + self._projected(x, node))))
        output = len(nodes)
        parts = [nodes[parent] for parent in self.inner_parents[output]]
        joined = [torch.cat(parts, dim=1)] if len(parts) > 1 else parts
        return total(joined + self._projected(x, output))

    def _projected(self, x: Tensor, node: int) -> list[Tensor]:
        return [self.projections[str(node)](x)] if str(node) in self.projections else []


def _node_widths(cell: nb101.Cell, outputs: int) -> dict[int, int]:
    """The output's inner parents share its channels; other nodes are as wide as they need be."""
    output = len(cell.operations) - 1
    sharers = [parent for parent in cell.parents(output) if parent]
    widths = {output: outputs}
    for place, node in enumerate(sharers):
        widths[node] = outputs // len(sharers) + (place < outputs % len(sharers))
    for node in range(output - 1, 0, -1):
        if node not in widths:
            widths[node] = max(widths[child] for child in cell.children(node))
    return widths


def _operation(name: str, width: int) -> nn.Module:
    if name in _KERNELS:
        return _conv_bn_relu(width, width, _KERNELS[name])
    return nn.MaxPool2d(3, stride=1, padding=1)


def _conv_bn_relu(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(*conv_bn(inputs, outputs, kernel), nn.ReLU())

"""The networks of the built-in spaces, as their benchmarks define them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from evaluators.architectures import (
    darts,
    dense,
    mobile,
    nb101,
    nb201,
    transnas_macro,
    transnas_micro,
)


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
    """Add tensors, without the pass over memory that starting from 0 would cost."""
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
    """Its two 1×1 convolutions are one pixel apart, so a stride of 2 sees twice the pixels."""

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


_DENSE_KERNELS = {"nor_conv_1x1": 1, "nor_conv_3x3": 3}


class DenseCell(nn.Module):
    """This is the four-node cell of NAS-Bench-201 and TransNAS-Bench-101.

    Edges from the input carry the stride and the change of width.

    Dead branches are built and run, as in the benchmarks: their published counts include them.
    """

    def __init__(self, operations: Sequence[str], inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.outputs, self.stride = outputs, stride
        self.links: list[tuple[int, int]] = []
        self.edges = nn.ModuleList()
        for (source, target), name in zip(dense.EDGES, operations, strict=True):
            if name != dense.NONE:
                shape = (inputs, outputs, stride) if source == 0 else (outputs, outputs, 1)
                self.links.append((source, target))
                self.edges.append(_dense_operation(name, *shape))

    def forward(self, x: Tensor) -> Tensor:
        nodes = [x]
        for node in range(1, dense.OUTPUT + 1):
            terms = [
                edge(nodes[source])
                for (source, target), edge in zip(self.links, self.edges, strict=True)
                if target == node
            ]
            nodes.append(total(terms) if terms else self._zeros(x))
        return nodes[-1]

    def _zeros(self, x: Tensor) -> Tensor:
        height, width = (-(-side // self.stride) for side in x.shape[2:])
        return x.new_zeros(x.shape[0], height, width, self.outputs).permute(0, 3, 1, 2)


def _dense_operation(name: str, inputs: int, outputs: int, stride: int) -> nn.Module:
    if name in _DENSE_KERNELS:
        return relu_conv_bn(inputs, outputs, _DENSE_KERNELS[name], stride)
    if name == dense.POOL:
        return average_pool(stride)
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return FactorisedReduction(inputs, outputs, stride)


_NB201_STAGES = 3


def nb201_network(
    arch: str, channels: int, classes: int, width: int = 16, depth: int = 5
) -> nn.Module:
    operations = nb201.parse(arch).operations
    layers: list[nn.Module] = [conv_bn(channels, width, 3)]
    for stage in range(_NB201_STAGES):
        if stage:
            shortcut = nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), conv(width, 2 * width, 1))
            layers.append(ResidualBlock(width, 2 * width, 2, shortcut))
            width *= 2
        layers += [DenseCell(operations, width, width, 1) for _ in range(depth)]
    return nn.Sequential(*layers, nn.BatchNorm2d(width), nn.ReLU(), head(width, classes))


Block = Callable[[int, int, int], nn.Module]
"""A block is built from its input channels, output channels and stride."""


def transnas_micro_network(
    arch: str, channels: int, classes: int, width: int = 64, depth: int = 2
) -> nn.Module:
    block = partial(DenseCell, transnas_micro.parse(arch).operations)
    return _transnas_network(transnas_micro.MODULES, block, channels, classes, width, depth)


def transnas_macro_network(
    arch: str, channels: int, classes: int, width: int = 64, depth: int = 2
) -> nn.Module:
    modules = transnas_macro.parse(arch).modules
    return _transnas_network(modules, _residual_block, channels, classes, width, depth)


def _transnas_network(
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


_NB101_STACKS = 3
_NB101_KERNELS = {"conv1x1-bn-relu": 1, "conv3x3-bn-relu": 3}


def nb101_network(
    arch: str, channels: int, classes: int, width: int = 128, depth: int = 3
) -> nn.Module:
    cell = nb101.parse(arch)
    layers: list[nn.Module] = [_conv_bn_relu(channels, width, 3)]
    inputs = width
    for stack in range(_NB101_STACKS):
        if stack:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            width *= 2
        for _ in range(depth):
            layers.append(_Nb101Cell(cell, inputs, width))
            inputs = width
    return nn.Sequential(*layers, head(width, classes))


class _Nb101Cell(nn.Module):
    def __init__(self, cell: nb101.Cell, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widths = _nb101_widths(cell, outputs)
        self.inner_parents = {node: [p for p in cell.parents(node) if p] for node in self.widths}
        self.projections = nn.ModuleDict(
            {str(node): _conv_bn_relu(inputs, self.widths[node], 1) for node in cell.children(0)}
        )
        self.operations = nn.ModuleList(
            _nb101_operation(name, self.widths[node])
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


def _nb101_widths(cell: nb101.Cell, outputs: int) -> dict[int, int]:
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


def _nb101_operation(name: str, width: int) -> nn.Module:
    if name in _NB101_KERNELS:
        return _conv_bn_relu(width, width, _NB101_KERNELS[name])
    return nn.MaxPool2d(3, stride=1, padding=1)


def _conv_bn_relu(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(*conv_bn(inputs, outputs, kernel), nn.ReLU())


_STEM_MULTIPLIER = 3


def darts_network(arch: str, channels: int, classes: int, width: int = 36) -> nn.Module:
    """Build a DARTS network without drop-path or auxiliary head. The notation has its depth."""
    return _DartsNetwork(darts.parse(arch), channels, classes, width)


class _DartsNetwork(nn.Module):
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
            self.cells.append(_DartsCell(cell, adapters, width, reduces))
            older, newer = newer, len(darts.STATES) * width
        self.head = head(newer, classes)

    def forward(self, x: Tensor) -> Tensor:
        older = newer = self.stem(x)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        logits: Tensor = self.head(newer)
        return logits


class _DartsCell(nn.Module):
    def __init__(
        self, cell: darts.Cell, adapters: tuple[nn.Module, nn.Module], width: int, reduces: bool
    ) -> None:
        super().__init__()
        self.older, self.newer = adapters
        edges = [edge for state in cell.states for edge in state]
        self.sources = [source for _, source in edges]
        self.edges = nn.ModuleList(
            _darts_operation(name, width, stride=2 if reduces and source < 2 else 1)
            for name, source in edges
        )

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        states = [self.older(older), self.newer(newer)]
        for first in range(0, len(self.sources), 2):
            pair = (first, first + 1)
            states.append(total([self.edges[i](states[self.sources[i]]) for i in pair]))
        return torch.cat(states[2:], dim=1)


def _darts_operation(name: str, width: int, stride: int) -> nn.Module:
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


LAYERS_BY_DIMENSIONS: dict[int, tuple[type[nn.Module], ...]] = {
    1: (nn.Conv1d, nn.BatchNorm1d, nn.MaxPool1d, nn.AdaptiveAvgPool1d),
    2: (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d),
}


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


def mobile_network(arch: str, channels: int, outputs: int, dimensions: int = 2) -> nn.Module:
    network = mobile.parse(arch)
    convolution, norm, max_pool, average = LAYERS_BY_DIMENSIONS[dimensions]

    def layers(plans: Iterable[mobile.Convolution]) -> Iterable[nn.Module]:
        for inputs, width, kernel, stride, groups, is_linear, pool in plans:
            yield convolution(inputs, width, kernel, stride, kernel // 2, groups=groups, bias=False)
            if pool > 1:
                yield max_pool(pool, ceil_mode=True)
            yield norm(width)
            if not is_linear:
                yield nn.ReLU(inplace=True)

    stem = nn.Sequential(*layers([network.stem(channels)]))
    blocks = [
        (Residual if block.is_residual else nn.Sequential)(*layers(block.convolutions()))
        for block in network.blocks()
    ]
    head = network.head()
    return nn.Sequential(
        stem, *blocks, *layers([head]), average(1), nn.Flatten(), nn.Linear(head.outputs, outputs)
    )

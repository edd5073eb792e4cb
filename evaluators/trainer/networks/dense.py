"""The four-node cell of NAS-Bench-201 and TransNAS-Bench-101."""

from collections.abc import Sequence

from torch import Tensor, nn

from evaluators.architectures import dense
from evaluators.trainer.networks.layers import (
    FactorisedReduction,
    average_pool,
    relu_conv_bn,
    total,
)

_KERNELS = {"nor_conv_1x1": 1, "nor_conv_3x3": 3}


class DenseCell(nn.Module):
    """Edges from the input carry the stride and the change of width.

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
                self.edges.append(_operation(name, *shape))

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


def _operation(name: str, inputs: int, outputs: int, stride: int) -> nn.Module:
    if name in _KERNELS:
        return relu_conv_bn(inputs, outputs, _KERNELS[name], stride)
    if name == dense.POOL:
        return average_pool(stride)
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return FactorisedReduction(inputs, outputs, stride)

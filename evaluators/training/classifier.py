"""A network with its input's normalisation inside."""

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.data.images import Images

_SAMPLED_VALUES = 2**24


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.network = network
        self.layout = torch.contiguous_format
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def lay_out(self, layout: torch.memory_format) -> None:
        self.layout = layout
        for parameter in self.network.parameters():
            if parameter.dim() == 4:
                parameter.data = torch.empty_like(parameter, memory_format=layout).copy_(
                    parameter.data
                )

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=self.layout)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(self.normalised(images))
        return logits


def channel_statistics(images: Images) -> tuple[list[float], list[float]]:
    """The means and standard deviations of the inputs; of evenly spaced ones, if many."""
    sample = images.pixels[:: 1 + images.pixels.size // _SAMPLED_VALUES]
    scale = 255 if sample.dtype == np.uint8 else 1
    planes = np.moveaxis(sample, 3, 0)
    return (
        [float(plane.mean(dtype=np.float64)) / scale for plane in planes],
        [float(plane.std(dtype=np.float64)) / scale or 1.0 for plane in planes],
    )

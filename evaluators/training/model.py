"""A network with its input's normalisation inside."""

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.data.samples import Samples

_SAMPLED_VALUES = 2**24


class Model(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.network = network
        self.layout = torch.contiguous_format
        self.register_buffer("mean", mean.clone())
        self.register_buffer("std", std.clone())

    def lay_out(self, layout: torch.memory_format) -> None:
        self.layout = layout
        for parameter in self.network.parameters():
            if parameter.dim() == 4:
                parameter.data = torch.empty_like(parameter, memory_format=layout).copy_(
                    parameter.data
                )

    def normalised(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.std).contiguous(memory_format=self.layout)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(self.normalised(inputs))
        return outputs


def channel_statistics(samples: Samples) -> tuple[Tensor, Tensor]:
    """Means and standard deviations, shaped to fit an input; of evenly spaced ones, if many."""
    some = samples[:: 1 + len(samples) * samples.stored[0].size // _SAMPLED_VALUES].read()
    scale = 255 if some.dtype == np.uint8 else 1
    channels, shape = np.moveaxis(some, -1, 0), (-1, *[1] * (some.ndim - 2))
    means = [float(channel.mean(dtype=np.float64)) / scale for channel in channels]
    deviations = [float(channel.std(dtype=np.float64)) / scale or 1.0 for channel in channels]
    return torch.tensor(means).view(shape), torch.tensor(deviations).view(shape)

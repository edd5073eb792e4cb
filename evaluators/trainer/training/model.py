"""A network with the normalisation of its inputs, and any of its outputs, inside."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import ContractError
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.networks.outputs import tensors_in

_SAMPLED_VALUES = 2**24


@dataclass(frozen=True)
class Scaling:
    """A network gets `(inputs - mean) / std`."""

    mean: Tensor
    std: Tensor
    output_scale: tuple[Tensor, Tensor] | None
    """What its outputs are multiplied by, and what is then added, if anything."""

    def of_inputs_times(self, factor: float) -> Self:
        return replace(
            self, mean=torch.zeros_like(self.mean), std=torch.full_like(self.std, 1 / factor)
        )


class Model(nn.Module):
    mean: Tensor
    std: Tensor
    output_scale: Tensor | None

    def __init__(
        self,
        network: nn.Module,
        width: int,
        mean: Tensor,
        std: Tensor,
        output_scale: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.width = width
        """How many numbers it gives for an input."""
        self.layout = torch.contiguous_format
        self.averages_mirror = False
        self.input_dtype = torch.float32
        """Or int64, for a network that takes token ids, which are never scaled."""
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)
        self.register_buffer("output_scale", None)
        self.scale(Scaling(mean, std, output_scale))

    @property
    def scaling(self) -> Scaling:
        """On the CPU."""
        outputs = None if self.output_scale is None else self.output_scale.cpu()
        pair = None if outputs is None else (outputs[0], outputs[1])
        return Scaling(self.mean.cpu(), self.std.cpu(), pair)

    def scale(self, scaling: Scaling) -> None:
        device, outputs = self.mean.device, scaling.output_scale
        self.mean, self.std = scaling.mean.to(device, copy=True), scaling.std.to(device, copy=True)
        self.output_scale = torch.stack(outputs).to(device) if outputs else None

    def lay_out(self, layout: torch.memory_format) -> None:
        self.layout = layout
        for parameter in self.network.parameters():
            if parameter.dim() == 4:
                parameter.data = torch.empty_like(parameter, memory_format=layout).copy_(
                    parameter.data
                )

    def normalised(self, inputs: Tensor) -> Tensor:
        if not self.input_dtype.is_floating_point:
            return inputs.to(self.input_dtype).contiguous()
        # With one channel, `contiguous` would keep strides from which the other layout spreads.
        return ((inputs - self.mean) / self.std).clone(memory_format=self.layout)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.heads(inputs)[0]
        return (outputs + self.heads(inputs.flip(-1))[0]) / 2 if self.averages_mirror else outputs

    def heads(self, inputs: Tensor) -> list[Tensor]:
        return self.heads_in(self.network(self.normalised(inputs)), inputs.shape)

    def heads_in(self, outputs: object, shape: torch.Size) -> list[Tensor]:
        """The main output, and then any auxiliary ones. What has another shape is neither."""
        tensors, wanted = list(tensors_in(outputs)), (shape[0], self.width)
        heads = [tensor for tensor in tensors if tensor.shape == wanted]
        if not heads and self.width == 1:
            heads = [tensor[:, None] for tensor in tensors if tensor.shape == wanted[:1]]
        if heads and self.output_scale is not None:
            return [head * self.output_scale[0] + self.output_scale[1] for head in heads]
        if heads:
            return heads
        found = ", ".join(str(tuple(tensor.shape)) for tensor in tensors) or type(outputs).__name__
        raise ContractError(
            f"in {'training' if self.network.training else 'evaluation'} mode, for inputs of shape "
            f"{tuple(shape)}, the model must return a tensor of shape {wanted}, not {found}. "
            "It may stand in a tuple or a dict, with auxiliary outputs."
        )


def channel_statistics(samples: Samples) -> tuple[Tensor, Tensor]:
    """Means and standard deviations, shaped to fit an input; of evenly spaced ones, if many."""
    some = samples[:: 1 + len(samples) * samples.stored[0].size // _SAMPLED_VALUES].read()
    scale = 255 if some.dtype == np.uint8 else 1
    channels, shape = np.moveaxis(some, -1, 0), (-1, *[1] * (some.ndim - 2))
    means = [float(channel.mean(dtype=np.float64)) / scale for channel in channels]
    deviations = [float(channel.std(dtype=np.float64)) / scale or 1.0 for channel in channels]
    return torch.tensor(means).view(shape), torch.tensor(deviations).view(shape)

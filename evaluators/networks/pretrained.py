"""A pretrained backbone, cut after one of its four stages, under a linear head."""

import copy
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

STAGES = 4
_PHOTO_MEAN, _PHOTO_STD = 0.449, 0.226  # of ImageNet, over its three channels


@dataclass(frozen=True, eq=False)
class Backbone:
    network: Any
    """timm's own, which is only ever copied."""

    @property
    def taps(self) -> list[int]:
        """Where each stage ends, among timm's intermediate outputs."""
        count = len(self.network.feature_info)
        if count < 2 * STAGES:
            return list(range(count))[-STAGES:]
        return [count * stage // STAGES - 1 for stage in range(1, STAGES + 1)]

    def size_for(self, shape: Sequence[int], resolution: int) -> tuple[int, int]:
        """Of that shape and about `resolution` squared pixels, in whole patches."""
        patch = max(getattr(getattr(self.network, "patch_embed", None), "patch_size", [1]))
        scale = resolution / math.sqrt(math.prod(shape))
        height, width = (max(round(side * scale / patch), 1) * patch for side in shape)
        return height, width

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for values in self.network.state_dict().values():
            digest.update(values.flatten()[:256].numpy().tobytes())
        return digest.hexdigest()


class Span(NamedTuple):
    """One stage's part of the features: its channels in each quarter, then any class token."""

    channels: int
    quarters: int
    token: int

    @property
    def width(self) -> int:
        return self.channels * self.quarters + self.token


class Trunk(nn.Module):
    """From standardised images of any size and channels, to each stage's features in one row."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, shape: Sequence[int], resolution: int, stages: int):
        super().__init__()
        self.size = backbone.size_for(shape[1:], resolution)
        self._taps = backbone.taps[:stages]
        ends = [backbone.network.feature_info[tap]["module"] for tap in self._taps]
        self.backbone = network = copy.deepcopy(backbone.network)
        if hasattr(network, "set_input_size"):
            network.set_input_size(self.size)
        network.prune_intermediate_layers(self._taps)
        names = [name for name, _ in network.named_modules()]
        self._ends = [
            1 + max(at for at, name in enumerate(names) if f"{name}.".startswith(f"{end}."))
            for end in ends
        ]
        self._has_token = bool(getattr(network, "num_prefix_tokens", 0))
        for name in ("mean", "std"):
            values = torch.tensor(network.pretrained_cfg[name]).view(-1, 1, 1)
            self.register_buffer(name, values.mean(0, keepdim=True), persistent=False)
        with torch.no_grad():
            found = self.eval()._stages(torch.zeros(1, *shape))
        self.spans = [Span(maps.shape[1], maps.shape[2], token.shape[1]) for maps, token in found]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([part.flatten(1) for stage in self._stages(images) for part in stage], 1)

    def unfreeze(self, stages: int) -> None:
        """Let only the last `stages` learn. The stem goes with the first."""
        frozen = [0, *self._ends[:-1], None][max(len(self._ends) - stages, 0)]
        self.requires_grad_(True)
        for module in list(self.backbone.modules())[:frozen]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their statistics, so that training starts from what the head knows."""
        return super().train(False)

    def _stages(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        images = (images * _PHOTO_STD + _PHOTO_MEAN - self.mean) / self.std
        if images.shape[2:] != self.size:
            shrinks = images.shape[2] > 1.5 * self.size[0]
            images = nn.functional.interpolate(
                images, self.size, mode="bilinear", antialias=shrinks
            )
        if images.shape[1] != 3:
            images = images.mean(1, keepdim=True).expand(-1, 3, -1, -1)
        outputs = self.backbone.forward_intermediates(
            images.contiguous(memory_format=torch.channels_last),
            indices=self._taps,
            norm=True,
            stop_early=True,
            intermediates_only=True,
            **({"return_prefix_tokens": True} if self._has_token else {}),
        )
        if self._has_token:
            return [(_quarters(maps), tokens[:, 0]) for maps, tokens in outputs]
        return [(_quarters(maps), maps[:, :0, 0, 0]) for maps in outputs]


def _quarters(maps: Tensor) -> Tensor:
    window = [(side + 1) // 2 for side in maps.shape[2:]]
    stride = [max(side // 2, 1) for side in maps.shape[2:]]
    return nn.functional.avg_pool2d(maps, window, stride).flatten(2)


def read_by(head: str, features: Tensor, spans: Sequence[Span]) -> list[Tensor]:
    """What a head reads of each stage. The features may go on past the spans."""
    parts, start = [], 0
    for span in spans:
        part = features[:, start : start + span.width]
        start += span.width
        if head != "grid":
            maps, token = torch.split(part, [span.width - span.token, span.token], 1)
            part = torch.cat([torch.unflatten(maps, 1, (span.channels, -1)).mean(2), token], 1)
        parts.append(part)
    return parts[-1:] if head == "last" else parts


class Head(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, reads: str, spans: Sequence[Span], outputs: int) -> None:
        super().__init__()
        self.reads, self.spans = reads, spans
        nothing = torch.zeros(0, sum(span.width for span in spans))
        width = sum(part.shape[1] for part in read_by(reads, nothing, spans))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.linear = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        read = torch.cat(read_by(self.reads, features.float(), self.spans), 1)
        outputs: Tensor = self.linear((read - self.centre) / self.spread)
        return outputs


class Transferred(nn.Module):
    def __init__(self, trunk: Trunk, head: str, outputs: int) -> None:
        super().__init__()
        self.trunk, self.head = trunk, Head(head, trunk.spans, outputs)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.trunk(images))
        return outputs
